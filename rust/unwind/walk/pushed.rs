// SPDX-License-Identifier: GPL-2.0

//! Keeping the rules that were read from 32-bit ARM code, which the fast path cannot follow.
//!
//! Nearly every function there saves lr and some of r4 to r11 with one `push`. So a [`Step`] has
//! room for the whole rule, with that set of registers in place of the frame pointer's slot.

use super::{
    arch::Arch,
    frame::Frame,
    machine::{Machine, Reg},
    rule::{Expr, Restore, Rule},
    slow::{Attempt, Walker},
    table::{Kind, Step},
    Method, Task,
};

/// The lowest register of the set.
const FIRST: u8 = 4;
const SP: Reg = Machine::Arm.sp();

/// The registers of a set from the highest down, each with its distance from the CFA.
fn slots(set: u8, ra: i32) -> impl Iterator<Item = (Reg, i32)> {
    let numbers = (0..8u8)
        .rev()
        .filter(move |&bit| set.wrapping_shr(bit.into()) & 1 != 0);
    numbers.scan(ra, |slot, bit| {
        *slot = slot.wrapping_sub(4);
        Some((Reg(bit.wrapping_add(FIRST)), *slot))
    })
}

/// The short form of `rule`, for code whose frame pointer is `fp`.
pub(super) fn pack(rule: &Rule, fp: Reg) -> Option<Step> {
    let (cfa, ra) = (rule.cfa.offset, rule.ra.offset);
    let kind = match rule.cfa {
        base if base == Expr::reg(SP, cfa) => Kind::ReadFromSp,
        base if base == Expr::reg(fp, cfa) => Kind::ReadFromFp,
        _ => return None,
    };
    let set = (rule.saved() >> FIRST) as u8;
    let is_pushed = rule.ra == Expr::saved_at(ra)
        && (rule.saved(), rule.lost()) == (u32::from(set) << FIRST, 0)
        && slots(set, ra).all(|(reg, slot)| rule.get(reg) == Restore::By(Expr::saved_at(slot)));
    let to_slot = cfa.checked_add(ra)?.try_into().ok()?;
    let to_cfa = ra.checked_neg()?.try_into().ok()?;
    is_pushed.then_some(Step::pushed(kind, to_slot, to_cfa, set))
}

/// The opposite of [`pack`].
fn unpack(step: Step, fp: Reg, rule: &mut Rule) -> Option<()> {
    let base = match step.kind {
        Kind::ReadFromSp => SP,
        Kind::ReadFromFp => fp,
        _ => return None,
    };
    let ra = i32::from(step.to_cfa).wrapping_neg();
    rule.cfa = Expr::reg(base, (step.to_slot as i32).wrapping_sub(ra));
    (rule.ra, rule.signal) = (Expr::saved_at(ra), false);
    rule.reset(0);
    for (reg, slot) in slots(step.pushed_registers(), ra) {
        rule.set(reg, Restore::By(Expr::saved_at(slot)));
    }
    Some(())
}

impl<A: Arch, T: Task> Walker<'_, '_, '_, A, T> {
    /// Applies the rule that an earlier walk has read for `frame`, if it leads to a call again.
    #[inline(never)]
    pub(super) fn by_earlier_reading(&mut self, frame: &mut Frame) -> Attempt {
        if A::THUMB_FP.is_none() || frame.callee_record.is_some() {
            return None;
        }
        unpack(self.remembered(frame)?, frame.fp::<A>(), self.rule)?;
        (!self.leads_to_no_call(frame)).then_some(())?;
        self.apply(frame).ok().map(|()| Ok(Method::Code))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FP: Reg = Reg(7);

    fn rule(cfa: Expr, ra: i32, saves: &[(u8, i32)]) -> Rule {
        let mut rule = Rule::new(cfa, Expr::saved_at(ra));
        for &(reg, slot) in saves {
            rule.set(Reg(reg), Restore::By(Expr::saved_at(slot)));
        }
        rule
    }

    #[test]
    fn a_push_comes_back_whole() {
        for given in [
            rule(Expr::reg(SP, 8), -4, &[]),
            rule(Expr::reg(SP, 4816), -4, &[(4, -16), (7, -12), (11, -8)]),
            // Variable arguments are pushed first.
            rule(Expr::reg(FP, 32), -20, &[(7, -24)]),
        ] {
            let mut found = rule(Expr::reg(SP, 0), 0, &[(9, -40)]);
            unpack(pack(&given, FP).unwrap(), FP, &mut found).unwrap();
            assert_eq!((found.cfa, found.ra), (given.cfa, given.ra));
            assert!(found.saves().eq(given.saves()));
        }
    }

    #[test]
    fn other_frames_are_not_kept() {
        let mut loses = rule(Expr::reg(SP, 8), -4, &[]);
        loses.set(Reg(5), Restore::Lost);
        for given in [
            loses,
            rule(Expr::reg(SP, 16), -4, &[(4, -12)]),
            rule(Expr::reg(SP, 16), -4, &[(4, -8), (5, -12)]),
            rule(Expr::reg(Reg(11), 8), -4, &[]),
            Rule::new(Expr::reg(SP, 0), Expr::reg(Reg(14), 0)),
        ] {
            assert_eq!(pack(&given, FP), None);
        }
    }
}
