// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writing a recipe, with names for its registers and labels.

use framewalk_unwind::recipe::{input, Code, Op, NO_NATIVE, REGISTERS};
use std::ops::{Add, Range, Sub};

#[derive(Clone, Copy)]
pub struct Reg(u8);

pub const ZERO: Reg = Reg(0);
/// Where offset 0 of the runtime's file is.
pub const ORIGIN: Reg = Reg(input::ORIGIN);
pub const THREAD_POINTER: Reg = Reg(input::THREAD);
/// The number of native frames.
pub const NATIVES: Reg = Reg(input::NATIVES);

/// A register plus a constant.
#[derive(Clone, Copy)]
pub struct Value(Reg, u64);

impl From<Reg> for Value {
    fn from(reg: Reg) -> Self {
        Self(reg, 0)
    }
}

impl From<u64> for Value {
    fn from(constant: u64) -> Self {
        Self(ZERO, constant)
    }
}

impl Add<u64> for Reg {
    type Output = Value;

    fn add(self, constant: u64) -> Value {
        Value(self, constant)
    }
}

impl Sub<u64> for Reg {
    type Output = Value;

    fn sub(self, constant: u64) -> Value {
        Value(self, constant.wrapping_neg())
    }
}

#[derive(Clone, Copy)]
pub struct Label(u32);

/// Where a global variable of the runtime is, from [`ORIGIN`] on.
#[derive(Clone, Copy)]
pub enum Variable {
    At(u64),
    /// Its address is there. A program that links to the library can have the variable itself.
    Through(u64),
}

/// The operations so far. A jump has the number of its label until [`Self::finish`].
#[derive(Default)]
pub struct Assembler {
    ops: Vec<Op>,
    labels: Vec<u32>,
    registers: u8,
}

/// Defines methods that each add one operation.
macro_rules! operations {
    (results: $($result:ident = $r:ident),*; loads: $($load:ident = $l:ident),*;
     jumps: $($jump:ident = $j:ident),*) => {
        $(pub fn $result(&mut self, to: Reg, a: Reg, value: impl Into<Value>) {
            self.push(Code::$r, to.0.into(), a, value.into());
        })*
        $(pub fn $load(&mut self, to: Reg, value: impl Into<Value>) {
            self.push(Code::$l, to.0.into(), ZERO, value.into());
        })*
        $(pub fn $jump(&mut self, a: Reg, value: impl Into<Value>, label: Label) {
            self.push(Code::$j, label.0, a, value.into());
        })*
    };
}

impl Assembler {
    fn push(&mut self, code: Code, to: u32, a: Reg, Value(b, immediate): Value) {
        let (a, b) = (a.0, b.0);
        self.ops.push(Op {
            code,
            a,
            b,
            to,
            immediate,
        });
    }

    /// Registers that nothing else has. They start as 0.
    pub fn registers<const N: usize>(&mut self) -> [Reg; N] {
        [(); N].map(|()| {
            self.registers = self.registers.max(input::NATIVES) + 1;
            assert!(usize::from(self.registers) < REGISTERS);
            Reg(self.registers)
        })
    }

    pub fn labels<const N: usize>(&mut self) -> [Label; N] {
        [(); N].map(|()| {
            self.labels.push(u32::MAX);
            Label(self.labels.len() as u32 - 1)
        })
    }

    /// Puts a label before the next operation.
    pub fn at(&mut self, label: Label) {
        self.labels[label.0 as usize] = self.ops.len() as u32;
    }

    // `load_at` and its like add two values for the address. `pc`, `sp` and `fp` take the index of
    // a native frame. `recall` jumps if the name that its two values stand for has been sent.
    operations! {
        results: add = Add, subtract = Subtract, and = And, multiply = Multiply,
            shift_left = ShiftLeft, shift_right = ShiftRight, load_u8_at = Load1,
            load_u16_at = Load2, load_u32_at = Load4, load_at = Load8, fetch = Fetch;
        loads: set = Add, load_u8 = Load1, load_u16 = Load2, load_u32 = Load4, load = Load8,
            pc = Pc, sp = Sp, fp = Fp, sampled_register = Register;
        jumps: if_equal = IfEqual, if_not_equal = IfNotEqual, if_below = IfBelow,
            if_not_below = IfNotBelow, recall = Recall
    }

    pub fn go_to(&mut self, label: Label) {
        self.if_equal(ZERO, 0, label);
    }

    pub fn address_of(&mut self, to: Reg, variable: Variable) {
        match variable {
            Variable::At(offset) => self.set(to, ORIGIN + offset),
            Variable::Through(offset) => self.load(to, ORIGIN + offset),
        }
    }

    /// The offset of an address in the runtime's file, or `ANONYMOUS`, or `OTHER_FILE`.
    pub fn file_offset(&mut self, to: Reg, address: Reg) {
        self.push(Code::Offset, to.0.into(), address, 0.into());
    }

    /// The line feeds among `count` characters of `width` bytes, or all ones.
    pub fn count_lines(&mut self, to: Reg, text: Reg, count: Reg, width: u64) {
        self.push(Code::Lines, to.0.into(), text, count + width);
    }

    /// Keeps a value for the two of the last `fetch`, which may give it at a later sample.
    pub fn keep(&mut self, value: impl Into<Value>) {
        self.push(Code::Keep, 0, ZERO, value.into());
    }

    /// Adds bytes to the name of the next frame.
    pub fn text(&mut self, address: Reg, length: impl Into<Value>) {
        self.push(Code::Text, 0, address, length.into());
    }

    /// Adds a number to the name of the next frame.
    pub fn number(&mut self, value: impl Into<Value>) {
        self.push(Code::Number, 0, ZERO, value.into());
    }

    /// Adds a frame of an interpreter. Frames come innermost first.
    pub fn frame(&mut self, position: Reg) {
        self.frame_at(position, u64::from(NO_NATIVE));
    }

    /// Says that the frames since the last such call run in one call of the interpreter's loop.
    pub fn end_of_call(&mut self) {
        self.frame(ZERO);
    }

    /// Says which offsets in the file are that loop.
    pub fn interpreter_loop(&mut self, parts: &[Range<u64>], scratch: Reg) {
        for part in parts {
            self.set(scratch, ORIGIN + part.start);
            self.push(Code::Mark, 0, scratch, (part.end - part.start).into());
        }
    }

    /// Adds a frame that takes the place of a native one. With no name, it hides that.
    pub fn frame_at(&mut self, position: Reg, native: impl Into<Value>) {
        self.push(Code::Frame, 0, position, native.into());
    }

    /// Ends the recipe at `end` with its frames, and at `fail` without.
    pub fn finish(mut self, end: Label, fail: Option<Label>) -> Vec<Op> {
        self.at(end);
        self.push(Code::End, 0, ZERO, 0.into());
        if let Some(fail) = fail {
            self.at(fail);
            self.ops.push(Op::FAIL);
        }
        let length = self.ops.len();
        for op in &mut self.ops {
            if op.code.jumps() {
                op.to = self.labels[op.to as usize];
            }
            assert!(op.is_valid(length), "{op:?}");
        }
        self.ops
    }
}
