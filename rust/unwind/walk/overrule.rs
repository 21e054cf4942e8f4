// SPDX-License-Identifier: GPL-2.0

//! When a table's rule is not to be believed.
//!
//! To check that a rule leads to a call takes a read of code. So a walk does that only after it has
//! broken, and has started again from the top.

use super::{
    address::Address,
    arch::Arch,
    frame::Frame,
    rule::Format,
    slow::{Attempt, Walker},
    table::Found,
    Task,
};

/// How many of its last return addresses are suspected when a walk breaks.
const SUSPECTS: usize = 3;

impl<A: Arch, T: Task> Walker<'_, '_, '_, A, T> {
    /// Reads the code of a frame whose table is not to be believed.
    #[inline(never)]
    pub(super) fn overrule(&mut self, frame: &mut Frame) -> Attempt {
        // EHABI describes a function's body, and this may be its prologue or epilogue.
        let may_be_ehabi = A::THUMB_FP.is_some() && frame.stopped;
        if !may_be_ehabi && !self.checks_calls {
            return None;
        }
        match self.find(frame.rule_address()) {
            Found::Rule(Format::Ehabi) if may_be_ehabi => self.by_reading(frame),
            Found::Rule(_) if self.checks_calls && self.leads_to_no_call(frame) => {
                (self.by_reading(frame).or_else(|| self.by_growth(frame)))
                    .or_else(|| self.by_entry(frame))
            }
            _ => None,
        }
    }

    /// Whether `self.rule` finds a return address that cannot be one.
    pub(super) fn leads_to_no_call(&mut self, frame: &Frame) -> bool {
        let is_plain = !self.rule.signal && self.rule.ra.is_simple() && self.rule.ra.load;
        let Some(exit) = self.exit(frame).ok().filter(|_| is_plain) else {
            return false;
        };
        let word = exit.ra.read::<A>(self.task());
        let ra = word.and_then(|word| self.regions.resolve(word, exit.sp));
        ra.is_ok_and(|ra| !self.follows_call(ra, exit.sp))
    }

    /// After a walk has broken with the return addresses `chain`: whether a table's rule may have
    /// led it astray. If so, such rules are checked from now on.
    #[inline(never)]
    pub(super) fn begin_to_check_calls(&mut self, chain: &[u64]) -> bool {
        let task = self.task();
        if self.checks_calls || !task.reads_code() || A::THUMB_FP.is_some() {
            return false;
        }
        let mut inner = chain;
        for _ in 0..SUSPECTS {
            let Some((&ra, rest)) = inner.split_last() else {
                break;
            };
            let callee = rest.last().map_or(task.pc(), |&ra| Address(ra).minus(1));
            self.checks_calls |= A::call_before(task, Address(ra)).is_none()
                && matches!(self.find(callee), Found::Rule(_) if !self.rule.signal);
            inner = rest;
        }
        self.checks_calls
    }
}
