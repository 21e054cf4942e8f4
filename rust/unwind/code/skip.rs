// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Skipping instructions that leave a frame as it is.
//!
//! Hot code has thousands of pcs at which a sample can fall. Going on to the start of the
//! next line of code makes them a few dozen, whose rules are worth keeping.

use super::{
    abi,
    address::Address,
    arch::Arch,
    cursor::{Cursor, Reader},
    instruction::{set, Effect, Flow, Instruction},
    machine::{Machine, Reg},
    rule::{Base, Expr, Restore, Rule},
    Text,
};

/// The bytes of a line.
pub(super) const LINE: u64 = 128;

/// What the instructions from a pc to [`Self::end`] do.
#[derive(Clone, Copy)]
pub(crate) struct Skipped {
    /// The first instruction of the next line, or the first before that which may change the frame.
    pub(crate) end: Address,
    pub(crate) count: u32,
    /// The set of registers that they may write.
    written: u32,
    /// They store nothing at this distance from sp or above.
    stored_below: i32,
}

impl Skipped {
    #[inline(never)]
    pub(crate) fn from<A: Arch>(text: &mut impl Text, pc: Address) -> Self {
        let (sp, fp) = (A::MACHINE.sp(), A::MACHINE.fp());
        let (mut reader, mut cursor) = (Reader::<A, _>::new(text, LINE as u32), Cursor::at(pc));
        let mut skipped = Self {
            end: pc,
            count: 0,
            written: 0,
            stored_below: i32::MIN,
        };
        let (mut next, mut at_branch) = (Instruction::BLANK, None);
        // 32-bit ARM's instructions have conditions, and data among them.
        while A::MACHINE != Machine::Arm
            && skipped.end.0 / LINE == pc.0 / LINE
            && reader.next(&mut cursor, &mut next).is_some()
        {
            let written = next.writes(sp, fp);
            match next.flow {
                Flow::Next | Flow::Padding if written & sp.bit() == 0 => {}
                Flow::Branch(_) if written & sp.bit() == 0 => at_branch = Some(skipped),
                // Reading may get nowhere from here, while the branch has a way round.
                Flow::Indirect(_) | Flow::Stop => return at_branch.unwrap_or(skipped),
                _ => break,
            }
            match next.effect {
                Effect::Store(store) if store.base == sp => {
                    let bytes = (store.rest.count_ones() as i32)
                        .wrapping_add(1)
                        .wrapping_mul(A::WORD as i32);
                    skipped.stored_below =
                        skipped.stored_below.max(store.offset.saturating_add(bytes));
                }
                // It may save a register, or move the return address.
                Effect::Store(store)
                    if store.base == fp
                        && (store.offset >= 0 || set(store.first) & abi::link(A::MACHINE) != 0) =>
                {
                    break
                }
                _ => {}
            }
            (skipped.end, skipped.written) = (cursor.pc, skipped.written | written);
            skipped.count = skipped.count.wrapping_add(1);
        }
        skipped
    }

    /// Turns the rule at [`Self::end`] into that at the start, if it is the same there. Registers
    /// other than fp that may not be become lost.
    #[inline(never)]
    pub(crate) fn carry_back(&self, machine: Machine, rule: &mut Rule) -> Option<()> {
        let cfa =
            Some(rule.cfa.offset).filter(|&offset| rule.cfa == Expr::reg(machine.sp(), offset));
        let holds = |expr: &Expr| match expr.base {
            Base::Reg(reg) => {
                self.written & reg.bit() == 0
                    && (reg != machine.sp() || !expr.load || expr.offset >= self.stored_below)
            }
            _ => cfa.is_none_or(|cfa| cfa.saturating_add(expr.offset) >= self.stored_below),
        };
        let is_lost = |reg: &Reg| match rule.get(*reg) {
            Restore::Same => self.written & reg.bit() != 0,
            // With a frame pointer, the store that saves it may be one of those that were skipped.
            Restore::By(expr) => !holds(&expr) || (cfa.is_none() && *reg != machine.fp()),
            Restore::Lost => false,
        };
        let lost = Reg::each(abi::preserved(machine))
            .filter(is_lost)
            .fold(0, |set, reg| set | reg.bit());
        (holds(&rule.cfa) && holds(&rule.ra) && lost & machine.fp().bit() == 0)
            .then(|| rule.lose(lost))
    }
}
