// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The short form of a rule, which is enough to get the caller's pc, sp and fp.

use super::{
    machine::{Machine, Reg},
    rule::{Expr, Restore, Rule},
};

/// How a frame is unwound. A table stores those from 0 to 6. The others come from a walk, which
/// has verified them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub(crate) enum Kind {
    /// As `FromSp`, for a rule that was read from the code.
    ReadFromSp = -4,
    /// As `FromFp`, for a rule that was read from the code.
    ReadFromFp,
    /// As `Leaf`, for a rule that was read from the code.
    ReadLeaf,
    /// As `FromFp`, where fp points at a plain frame record.
    Record,
    /// The CFA is sp plus a constant; the return address and perhaps fp are saved near it.
    FromSp = 0,
    /// The CFA is fp plus a constant; the return address and perhaps fp are saved near it.
    FromFp,
    /// The CFA is sp plus a constant, and the return address and fp are still in their registers.
    Leaf,
    /// There is no caller.
    Outermost,
    /// It takes the whole rule.
    Slow,
    /// The table has a rule with no closed form.
    Unsupported,
    /// The table has no rule.
    Nothing,
    /// There is no caller, if a frame record has led here and has left fp null.
    EndOfChain,
    /// fp points at the frame's own record, which gives only a lower bound for the caller's sp.
    FpWithoutSp,
    /// fp points at the frame's own record.
    FpVerified,
}

/// A rule in eight bytes, as the cache keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(8))]
pub(crate) struct Step {
    /// From the base register to the return address's slot. For a leaf, to the CFA.
    pub(crate) to_slot: u32,
    /// From that slot to the CFA.
    pub(crate) to_cfa: u16,
    /// From that slot to fp's, in words. 0 if fp is unchanged.
    pub(crate) to_fp: i8,
    pub(crate) kind: Kind,
}

impl Step {
    pub(crate) const SLOW: Self = Self::plain(Kind::Slow);
    pub(crate) const NOTHING: Self = Self::plain(Kind::Nothing);

    pub(crate) const fn plain(kind: Kind) -> Self {
        Self {
            to_slot: 0,
            to_cfa: 0,
            to_fp: 0,
            kind,
        }
    }

    /// The frame pointer's rule.
    #[inline(always)]
    pub(crate) const fn record(kind: Kind, machine: Machine) -> Self {
        Self {
            to_slot: machine.word() as u32,
            to_cfa: machine.word() as u16,
            to_fp: -1,
            kind,
        }
    }

    /// The short form of a rule that was read from code, and has been seen to lead through the
    /// frame record or not to.
    pub(crate) fn read(rule: &Rule, machine: Machine, is_record: bool) -> Self {
        let step = Self::of(rule, machine).unwrap_or(Self::SLOW);
        if is_record && step.to_fp == -1 {
            let to_cfa = step.to_cfa;
            return Self {
                to_cfa,
                ..Self::record(Kind::FpVerified, machine)
            };
        }
        let step = step.at(rule.cfa.offset, machine);
        let kind = match step.kind {
            Kind::FromSp => Kind::ReadFromSp,
            Kind::FromFp | Kind::Record => Kind::ReadFromFp,
            Kind::Leaf => Kind::ReadLeaf,
            _ => Kind::Slow,
        };
        Self { kind, ..step }
    }

    /// Completes the result of [`Self::of`]. It keeps an aligned base aligned, and never moves down
    /// from it.
    #[inline]
    pub(super) fn at(mut self, cfa_offset: i32, machine: Machine) -> Self {
        let to_slot = cfa_offset.saturating_sub(self.to_cfa.into());
        if to_slot < 0 || to_slot & i32::from(machine.word()).wrapping_sub(1) != 0 {
            return Self::SLOW;
        }
        self.to_slot = to_slot as u32;
        if self == Self::record(Kind::FromFp, machine) {
            self.kind = Kind::Record;
        }
        self
    }

    /// The short form of `rule`, but for `to_slot`.
    pub(super) fn of(rule: &Rule, machine: Machine) -> Option<Self> {
        let word = i32::from(machine.word());
        let slot = |expr: &Expr| {
            let saved = *expr == Expr::saved_at(expr.offset);
            (saved && expr.offset.checked_rem(word)? == 0).then_some(expr.offset)
        };
        let from = |reg: Reg| rule.cfa == Expr::reg(reg, rule.cfa.offset);
        let (from_sp, fp) = (from(machine.sp()), rule.get(machine.fp()));
        if rule.signal
            || rule.get(machine.sp()) != Restore::Same
            || !(from_sp || from(machine.fp()))
        {
            return None;
        }

        if machine
            .link()
            .is_some_and(|link| rule.ra == Expr::reg(link, 0))
        {
            let kind = Kind::Leaf;
            return (from_sp && fp == Restore::Same).then_some(Self { kind, ..Self::SLOW });
        }
        let ra = slot(&rule.ra).filter(|&offset| offset < 0)?;
        let to_fp = match fp {
            Restore::Same => 0,
            Restore::Lost => return None,
            Restore::By(expr) => {
                let words = slot(&expr)?.checked_sub(ra)?.checked_div(word)?;
                i8::try_from(words).ok().filter(|&words| words != 0)?
            }
        };
        Some(Self {
            to_slot: 0,
            to_cfa: ra.unsigned_abs().try_into().ok()?,
            to_fp,
            kind: if from_sp { Kind::FromSp } else { Kind::FromFp },
        })
    }
}
