// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Going from one instruction to the next, whatever the instruction set.

use super::{
    abi,
    address::Address,
    arch::Arch,
    arm, arm64,
    instruction::{Cases, Flow, Instruction, ALWAYS},
    machine::Machine,
    thumb,
    window::Window,
    x86, Text,
};
use core::marker::PhantomData;

/// A place in the code.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// With its Thumb bit.
    pub(super) pc: Address,
    /// What is left of Thumb's IT block, as the processor keeps it.
    pub(super) it: u8,
    /// A condition that the path takes to hold, for as long as instructions have conditions.
    pub(super) holds: u8,
}

/// Whether a path executes an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Executes {
    Yes,
    No,
    /// Either way the path stays the same, and only loses what the instruction writes.
    Perhaps,
    /// Not on this path, but on another that parts here.
    Elsewhere,
}

impl Cursor {
    pub(super) const fn at(pc: Address) -> Self {
        Self {
            pc,
            it: 0,
            holds: ALWAYS,
        }
    }

    /// Decides on the instruction that has just been passed.
    #[inline]
    pub(super) fn decide<A: Arch>(&mut self, instruction: &Instruction) -> Executes {
        let (machine, condition) = (A::MACHINE, instruction.condition);
        if machine != Machine::Arm || condition == ALWAYS {
            self.holds = ALWAYS;
            Executes::Yes
        } else if condition == self.holds {
            Executes::Yes
        } else if condition == self.holds ^ 1 {
            Executes::No
        } else if !matches!(instruction.flow, Flow::Next | Flow::Padding | Flow::Call(_)) {
            Executes::Elsewhere
        } else if instruction.writes(machine.sp(), machine.fp()) & machine.sp().bit() != 0 {
            // An epilogue of several instructions is run or skipped as a whole.
            self.holds = condition ^ 1;
            Executes::Elsewhere
        } else {
            Executes::Perhaps
        }
    }
}

/// Decodes instructions, for as long as its budget lasts.
pub(super) struct Reader<'a, A, T> {
    pub(super) window: Window<'a, T>,
    pub(super) budget: u32,
    arch: PhantomData<A>,
}

impl<'a, A: Arch, T: Text> Reader<'a, A, T> {
    pub(super) fn new(text: &'a mut T, budget: u32) -> Self {
        Self {
            window: Window::new(text),
            budget,
            arch: PhantomData,
        }
    }

    /// Decodes the instruction at `cursor`, and moves that past it.
    #[inline(never)]
    pub(super) fn next(&mut self, cursor: &mut Cursor, out: &mut Instruction) -> Option<()> {
        self.budget = self.budget.checked_sub(1)?;
        *out = Instruction::BLANK;
        let (window, pc) = (&mut self.window, cursor.pc);
        match A::MACHINE {
            Machine::X86_64 | Machine::X86 => x86::decode::<A>(window, pc, out),
            Machine::Arm if pc.0 & 1 != 0 => thumb::decode(window, pc, &mut cursor.it, out),
            _ if pc.0 & 3 != 0 => None,
            Machine::Arm64 => arm64::decode(window, pc, out),
            Machine::Arm => arm::decode(pc, window.aligned(pc)?, out),
        }?;
        cursor.pc = pc.plus(out.length.into());
        Some(())
    }

    /// How many cases the table after `next` has, by the comparison that guards it.
    pub(super) fn count_cases(&mut self, next: Address) -> Option<u32> {
        let thumb = next.0 & 1 != 0;
        let (mut at, width) = (
            abi::without_thumb_bit::<A>(next).minus(4),
            if thumb { 2 } else { 4 },
        );
        for _ in 0..8 {
            at = at.minus(width);
            let code = self.window.peek(at)? as u32;
            let last = match thumb {
                true if code & 0xf800 == 0x2800 => code,
                true if code & 0xff00_fff0 == 0x0f00_f1b0 => code >> 16,
                false if code & 0xfff0_ff00 == 0xe350_0000 => code,
                _ => continue,
            };
            return Some((last & 0xff).wrapping_add(1));
        }
        None
    }

    /// The target of case `index`, and the end of its entry, in the table that follows `next`.
    pub(super) fn case(
        &mut self,
        cases: Cases,
        next: Address,
        index: u32,
    ) -> Option<(Address, Address)> {
        self.budget = self.budget.checked_sub(1)?;
        let next = abi::without_thumb_bit::<A>(next);
        let (table, width) = match cases {
            Cases::Bytes => (next, 1),
            Cases::Halfwords => (next, 2),
            Cases::Words => (Address(next.plus(3).0 & !3), 4),
            Cases::Branches => (next.plus(4), 4),
        };
        let at = table.plus(index.wrapping_mul(width).into());
        let entry = self.window.aligned(at)?;
        let target = match cases {
            Cases::Bytes => table.plus((((entry & 0xff) << 1) | 1).into()),
            Cases::Halfwords => table.plus((((entry & 0xffff) << 1) | 1).into()),
            Cases::Words if entry & 1 != 0 && (entry as i32).unsigned_abs() < 1 << 18 => {
                table.offset((entry as i32).into())
            }
            Cases::Branches if entry >> 24 == 0xea => arm::target(at, entry),
            _ => return None,
        };
        Some((target, at.plus(width.into())))
    }
}
