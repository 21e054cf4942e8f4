// SPDX-License-Identifier: GPL-2.0

//! An interpreter's frame that has grown past its rule.
//!
//! An interpreter in assembly can have one rule for all of its code, its entry included. The code
//! that it compiles runs in the same frame, makes that larger by an amount that only the runtime
//! knows, and leaves by a jump back. The frame's top is then where the call to that entry returns.

use super::{
    address::Address,
    arch::{Arch, Call},
    frame::Frame,
    regions::Regions,
    slow::{Attempt, Walker},
    table::{Kind, Step},
    Method, Task,
};

/// The words by which a frame can have grown.
const WORDS: u64 = 256;

impl<A: Arch, T: Task> Walker<'_, '_, '_, A, T> {
    fn step_at(&mut self, address: Address) -> Option<Step> {
        let (table, key) = self.regions.table_at(address)?;
        Some(table.step(key))
    }

    /// The lowest sp with which the rule at `interpreter` finds a call to the interpreter.
    #[inline(never)]
    pub(super) fn sp_before_growth(
        &mut self,
        frame: &Frame,
        interpreter: Address,
    ) -> Option<Address> {
        let step = self.step_at(interpreter)?;
        // No ordinary function has such a rule at its entry.
        if step.kind != Kind::FromSp || step.to_slot == 0 || !self.may_read(frame) {
            return None;
        }
        self.budget = self.budget.checked_sub(WORDS as u32 / 2)?;
        let (task, code) = (self.task(), self.regions.region(interpreter)?.code.clone());
        for index in 0..WORDS {
            let sp = frame.sp.plus(index.wrapping_mul(A::WORD));
            let word = A::read_word(task, sp.plus(step.to_slot.into()))?;
            let ra = Some(Regions::<A, T>::strip(task, word)).filter(|ra| code.contains(ra));
            if let Some(Call::Direct(entry)) = ra.and_then(|ra| A::call_before(task, ra)) {
                if code.contains(&entry) && self.step_at(entry) == Some(step) {
                    return Some(sp);
                }
            }
        }
        None
    }

    /// Leaves `frame` by the rule at `interpreter`, if rules lead from there to the outermost
    /// frame.
    /// `known` is from [`Self::sp_before_growth`].
    #[inline(never)]
    pub(super) fn leave_grown(
        &mut self,
        frame: &mut Frame,
        interpreter: Address,
        known: Address,
    ) -> Attempt {
        let suppose = |frame: &mut Frame, sp| {
            (frame.pc, frame.sp) = (interpreter.plus((!frame.stopped).into()), sp);
            frame.callee_record = None;
        };
        // A tail call may have entered the interpreter again since, which only a trial can show.
        let (mut guess, mut sp) = (*frame, frame.sp);
        loop {
            suppose(&mut guess, sp);
            if self.steps_to_call(&mut guess) && self.trial(&mut guess).is_some() {
                break;
            }
            sp = Some(sp.plus(A::WORD)).filter(|&sp| sp <= known)?;
            guess = *frame;
        }
        self.has_guessed |= sp != known;
        suppose(frame, sp);
        Some(self.step_exactly(frame).map(|_| Method::Code))
    }

    /// The same for a frame in the interpreter itself, whose rule has turned out wrong.
    #[inline(never)]
    pub(super) fn by_growth(&mut self, frame: &mut Frame) -> Attempt {
        let sp = self.sp_before_growth(frame, frame.rule_address())?;
        self.leave_grown(frame, frame.rule_address(), sp)
    }
}
