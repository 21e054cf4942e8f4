// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Recipes: small programs that list the frames of a language from the memory of its runtime.
//!
//! User space writes one for each runtime, so nothing here knows a language. A recipe has loads,
//! arithmetic and jumps, and no stores. It and the memory are both hostile: a load that fails gives
//! 0, and fuel bounds the work. It runs after the native walk, in the same context.
//!
//! A frame is a name and a position. A name is a list of parts, which only the recipe's author can
//! read. The frame holds a hash of them, and the parts are copied out once. The hash is made anew
//! at each sample, so a function that was freed cannot lend its name to the next one at its
//! address.

mod inner;
mod machine;
mod name;
mod op;
mod stack;
#[cfg(test)]
mod tests;
mod text;

pub use self::{
    machine::{run, Frame, Outcome, Thread, Workspace, MAX_FRAMES},
    name::{Names, MAX_NAME_WORDS, UNREADABLE},
    op::{input, Code, Op, ANONYMOUS, MAX_OPS, NO_NATIVE, OTHER_FILE, REGISTERS},
    stack::Stack,
};
use super::{address, arch, machine as isa, walk};

/// Fails to compile unless the numbers of the module `$recipe` are those of the header, whose
/// bindings are the module `$abi`.
#[macro_export]
macro_rules! check_recipes_against_header {
    ($abi:ident, $($recipe:ident)::+) => {
        const _: () = {
            use $($recipe)::+::{input, Code, Outcome, MAX_OPS, REGISTERS, UNREADABLE};
            $crate::check_against_header!($abi, Code:
                Fail = FRAMEWALK_OP_FAIL, End = FRAMEWALK_OP_END, Load1 = FRAMEWALK_OP_LOAD1,
                Load2 = FRAMEWALK_OP_LOAD2, Load4 = FRAMEWALK_OP_LOAD4,
                Load8 = FRAMEWALK_OP_LOAD8, Add = FRAMEWALK_OP_ADD,
                Subtract = FRAMEWALK_OP_SUBTRACT, And = FRAMEWALK_OP_AND,
                Multiply = FRAMEWALK_OP_MULTIPLY, ShiftLeft = FRAMEWALK_OP_SHIFT_LEFT,
                ShiftRight = FRAMEWALK_OP_SHIFT_RIGHT,
                IfEqual = FRAMEWALK_OP_IF_EQUAL, IfNotEqual = FRAMEWALK_OP_IF_NOT_EQUAL,
                IfBelow = FRAMEWALK_OP_IF_BELOW, IfNotBelow = FRAMEWALK_OP_IF_NOT_BELOW,
                Text = FRAMEWALK_OP_TEXT, Number = FRAMEWALK_OP_NUMBER,
                Recall = FRAMEWALK_OP_RECALL, Frame = FRAMEWALK_OP_FRAME,
                Mark = FRAMEWALK_OP_MARK, Fetch = FRAMEWALK_OP_FETCH, Keep = FRAMEWALK_OP_KEEP,
                Pc = FRAMEWALK_OP_PC, Sp = FRAMEWALK_OP_SP,
                Fp = FRAMEWALK_OP_FP, Offset = FRAMEWALK_OP_OFFSET,
                Register = FRAMEWALK_OP_REGISTER, Lines = FRAMEWALK_OP_LINES);
            $crate::check_against_header!($abi, Outcome: Whole = FRAMEWALK_RECIPE_WHOLE,
                Cut = FRAMEWALK_RECIPE_CUT, Failed = FRAMEWALK_RECIPE_FAILED,
                OutOfBudget = FRAMEWALK_RECIPE_OUT_OF_BUDGET);
            assert!(input::ORIGIN as u32 == $abi::FRAMEWALK_INPUT_ORIGIN);
            assert!(input::THREAD as u32 == $abi::FRAMEWALK_INPUT_THREAD);
            assert!(input::NATIVES as u32 == $abi::FRAMEWALK_INPUT_NATIVES);
            assert!(REGISTERS as u32 == $abi::FRAMEWALK_RECIPE_REGISTERS);
            assert!(MAX_OPS as u32 == $abi::FRAMEWALK_RECIPE_MAX_OPS);
            assert!(UNREADABLE == $abi::FRAMEWALK_NAME_UNREADABLE as u64);
        };
    };
}
