// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading code for its rule.
//!
//! A decoder says where an instruction leads and what it does to the general registers. `search`
//! finds a path by the first alone, `replay` follows the second along that path in a `state`, and
//! `answer` turns the result into a [`Rule`].
//!
//! This runs in NMI, on hostile code. An answer depends on nothing but the [`Text`].

mod abi;
mod answer;
mod arm;
mod arm64;
mod cursor;
mod footprint;
pub mod instruction;
mod packed;
mod paths;
mod prologue;
mod replay;
mod search;
mod skip;
mod state;
#[cfg(test)]
mod tests;
mod text;
mod thumb;
mod trail;
mod window;
mod x86;

use self::{
    cursor::{Cursor, Reader},
    instruction::Instruction,
    paths::Goal,
    search::Search,
};
pub(super) use self::{footprint::Footprint, packed::PackedRule, skip::Skipped};
pub use self::{
    search::Scratch,
    text::{Reading, Start, Text, MAX_INSTRUCTIONS},
};
use super::{
    address::{self, Address},
    arch::{self, Arch},
    machine::{self, Machine},
    reader,
    rule::{self, Rule},
};

/// Finds the rule at `start`, by following the code from there to a return.
///
/// Each instruction that is read takes 1 from `budget`. Without an answer, `rule` holds anything.
/// As in CFI, the rule says nothing of the registers that a call may change.
pub fn read<A: Arch>(
    text: &mut impl Text,
    start: Start,
    scratch: &mut Scratch,
    budget: &mut u32,
    rule: &mut Rule,
) -> Option<Reading> {
    let thumb = start.thumb && A::MACHINE == Machine::Arm;
    let from = Address(start.pc.0 | u64::from(thumb));
    let goal = Goal::Return {
        pc_is_exact: start.pc_is_exact,
    };
    Search::<A, _>::new(text, from, goal, scratch, *budget).run(budget, rule)
}

/// Finds the rule at `target`, by following a function from its `entry`, which has its Thumb bit.
///
/// This serves where no return is within reach. Otherwise it is like [`read`].
pub fn read_from_entry<A: Arch>(
    text: &mut impl Text,
    entry: Address,
    target: Address,
    scratch: &mut Scratch,
    budget: &mut u32,
    rule: &mut Rule,
) -> Option<Reading> {
    let goal = Goal::Reach {
        target: abi::without_thumb_bit::<A>(target),
        is_return: false,
    };
    Search::<A, _>::new(text, entry, goal, scratch, *budget).run(budget, rule)
}

/// The instructions that lie one after the other from `from` on, which has its Thumb bit, up to the
/// first that is unknown.
pub fn instructions<'a, A: Arch + 'a>(
    text: &'a mut impl Text,
    from: Address,
) -> impl Iterator<Item = Instruction> + 'a {
    let (mut reader, mut cursor) = (Reader::<A, _>::new(text, u32::MAX), Cursor::at(from));
    core::iter::from_fn(move || {
        let mut instruction = Instruction::BLANK;
        reader.next(&mut cursor, &mut instruction)?;
        Some(instruction)
    })
}
