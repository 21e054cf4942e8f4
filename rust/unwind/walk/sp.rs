// SPDX-License-Identifier: GPL-2.0

//! Working out the sp of a frame that was reached by a record that gives only a lower bound.

use super::{
    address::Address,
    arch::{Arch, Call},
    frame::Frame,
    rule::{Expr, Restore},
    slow::Walker,
    table::Found,
    Task,
};

impl<A: Arch, T: Task> Walker<'_, '_, '_, A, T> {
    /// If `self.rule` saves a frame record, the frame pointer presumably points there.
    pub(super) fn sp_by_own_record(&self, frame: &Frame) -> Option<Address> {
        let fp = frame.fp::<A>();
        let Restore::By(saved) = self.rule.get(fp) else {
            return None;
        };
        let is_record = saved == Expr::saved_at(saved.offset)
            && self.rule.ra == Expr::saved_at(saved.offset.wrapping_add(A::WORD as i32));
        let to_record = i64::from(self.rule.cfa.offset).wrapping_add(saved.offset.into());
        let sp = Address(frame.get::<A>(self.task(), fp).ok()?).offset(to_record.wrapping_neg());
        (is_record && self.rule.cfa.is_simple() && sp >= frame.sp).then_some(sp)
    }

    /// The callee's first instructions tell how far above its record its frame ends.
    pub(super) fn sp_by_callee(&self, frame: &Frame) -> Option<Address> {
        let Call::Direct(callee) = A::call_before(self.task(), frame.address())? else {
            return None;
        };
        Some((frame.callee_record?).plus(A::record_to_cfa(self.task(), callee)?))
    }

    /// Gives `frame` its sp, if its table has a rule that needs it and there is evidence.
    #[inline(never)]
    pub(super) fn recover_sp(&mut self, frame: &mut Frame) {
        if frame.callee_record.is_none()
            || !matches!(self.find(frame.rule_address()), Found::Rule(_))
            || !self.needs_sp()
        {
            return;
        }
        let (by_own_record, by_callee) = (self.sp_by_own_record(frame), self.sp_by_callee(frame));

        let mut guess = *frame;
        let suppose = |guess: &mut Frame, sp| {
            *guess = *frame;
            (guess.sp, guess.callee_record) = (sp, None);
        };
        // Two independent signs that agree need no trial.
        let guesses = [by_callee, by_own_record, Some(frame.sp)];
        let agreed = by_own_record.filter(|&sp| by_callee == Some(sp) || sp == frame.sp);
        let mut tried = guesses.into_iter().flatten().filter(|&sp| {
            suppose(&mut guess, sp);
            self.trial(&mut guess).is_some()
        });
        let sp = agreed
            .or_else(|| tried.next())
            .or(by_callee)
            .or(by_own_record);

        // A trial fails at the next frame without a rule. The bound itself is right for most
        // compilers, and is taken if it leads to a call.
        suppose(&mut guess, frame.sp);
        if let Some(sp) = sp.or_else(|| self.steps_to_call(&mut guess).then_some(frame.sp)) {
            (frame.sp, frame.callee_record) = (sp, None);
        }
    }
}
