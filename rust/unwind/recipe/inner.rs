// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The inner loop of a recipe: the common operations, which call nothing.

use super::{
    address::Address,
    arch::{Peek, Peeker},
    name::Name,
    op::{Code, Op},
    stack::Stack,
    text::PAGE,
};

/// One for each value of a byte, so that no index needs a check. A recipe has only the first few.
pub(super) struct Registers(pub(super) [u64; 256]);

#[expect(clippy::indexing_slicing, reason = "each byte is an index")]
impl Registers {
    /// The register `a` of an operation, and its value.
    #[inline(always)]
    pub(super) fn operands(&self, op: &Op) -> (u64, u64) {
        let value = self.0[op.b as usize].wrapping_add(op.immediate);
        (self.0[op.a as usize], value)
    }

    #[inline(always)]
    pub(super) fn set(&mut self, number: u8, value: u64) {
        self.0[number as usize] = value;
    }
}

/// How far a run has come.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// The index of the next operation.
    pub(super) next: usize,
    pub(super) fuel: u64,
}

/// It stops when the fuel is spent, at an operation that it lacks, and at a load that gives 0,
/// which may have failed.
pub(super) struct Inner<'a> {
    pub(super) ops: &'a [Op],
    pub(super) stack: &'a Stack<'a>,
    pub(super) registers: &'a mut Registers,
    pub(super) name: &'a mut Name,
    pub(super) progress: Progress,
}

impl Peeker for Inner<'_> {
    type Output = Progress;

    #[inline(always)]
    fn run(self, memory: &impl Peek) -> Progress {
        let Progress { mut next, mut fuel } = self.progress;
        while let (Some(op), 1..) = (self.ops.get(next), fuel) {
            let (a, value) = self.registers.operands(op);
            let mut after = next.wrapping_add(1);
            macro_rules! set {
                ($result:expr) => {
                    self.registers.set(op.to as u8, $result)
                };
            }
            macro_rules! load {
                ($mask:expr) => {
                    match a.wrapping_add(value) {
                        ..PAGE => set!(0),
                        address => match memory.peek(Address(address)) {
                            0 => break,
                            word => set!(word & $mask),
                        },
                    }
                };
            }
            match op.code {
                Code::Load1 => load!(0xff),
                Code::Load2 => load!(0xffff),
                Code::Load4 => load!(0xffff_ffff),
                Code::Load8 => load!(u64::MAX),
                Code::Add => set!(a.wrapping_add(value)),
                Code::Subtract => set!(a.wrapping_sub(value)),
                Code::And => set!(a & value),
                Code::Multiply => set!(a.wrapping_mul(value)),
                Code::ShiftLeft => set!(a.wrapping_shl(value as u32)),
                Code::ShiftRight => set!(a.wrapping_shr(value as u32)),
                Code::IfEqual if a != value => {}
                Code::IfNotEqual if a == value => {}
                Code::IfBelow if a >= value => {}
                Code::IfNotBelow if a < value => {}
                Code::IfEqual | Code::IfNotEqual | Code::IfBelow | Code::IfNotBelow => {
                    after = op.to as usize
                }
                Code::Text => self.name.add_text(a, value),
                Code::Number => self.name.add_number(value),
                Code::Pc => set!(self.stack.pc(value)),
                Code::Sp => set!(self.stack.place(value).sp),
                Code::Fp => set!(self.stack.place(value).fp),
                _ => break,
            }
            (next, fuel) = (after, fuel.wrapping_sub(1));
        }
        Progress { next, fuel }
    }
}
