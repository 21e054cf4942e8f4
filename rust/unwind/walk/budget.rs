// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The time that a CPU may spend on reading code and searching stacks.
//!
//! Work is counted in estimates of the instructions that it takes, not by the clock, so a walk
//! gives the same stack on a slow machine as on a fast one. A CPU earns them as time passes.

use super::Task;

/// The instructions that each kind of work is taken to cost.
pub(super) mod cost {
    /// Decoding an instruction, and following it.
    pub(in super::super) const INSTRUCTION: u32 = 400;
    /// Fetching eight bytes for that. Long instructions cost more to decode, and this counts them.
    pub(in super::super) const CODE_WORD: u32 = 250;
    /// Looking at a word of the stack, or at a place where a function may start.
    pub(in super::super) const WORD: u32 = 50;
    /// Looking up the mapping of such a word.
    pub(in super::super) const MAPPING: u32 = 400;
    /// One step of a trial.
    pub(in super::super) const TRIAL_STEP: u32 = 1000;
}

/// A CPU earns one instruction in so many nanoseconds.
const NANOSECONDS: u64 = 8;
/// What it can save up for a burst, such as a new process's first samples.
const CAPACITY: u64 = 50_000_000;
/// The part of that which searches of code leave to cheaper work, such as searches of the stack.
const RESERVE: u64 = 10_000_000;
/// A walk that has spent this much starts no more searches, and with twice as much no other work.
const ONE_WALK: u32 = 5_000_000;

/// It lasts from walk to walk. All zeros are a full one.
pub(super) struct Budget {
    /// What has been spent and not earned back, as of `time`.
    debt: u64,
    time: u64,
}

impl Budget {
    pub(super) const FULL: Self = Self { debt: 0, time: 0 };
}

/// One walk's use of the budget.
pub(super) struct Meter<'a> {
    budget: &'a mut Budget,
    spent: u32,
    /// Some work has been refused.
    pub(super) has_run_out: bool,
}

impl<'a> Meter<'a> {
    #[inline(always)]
    pub(super) fn new(budget: &'a mut Budget) -> Self {
        Self {
            budget,
            spent: 0,
            has_run_out: false,
        }
    }

    #[inline(never)]
    fn allows(&mut self, task: &impl Task, debt: u64, spent: u32) -> Option<()> {
        // Most walks spend nothing, and so never read the clock.
        if self.spent == 0 {
            let now = task.now();
            let passed = now.map_or(u64::MAX, |now| now.saturating_sub(self.budget.time));
            self.budget.debt = self.budget.debt.saturating_sub(passed / NANOSECONDS);
            self.budget.time = now.unwrap_or(0);
        }
        let is_allowed = self.budget.debt < debt && self.spent < spent;
        self.has_run_out |= !is_allowed;
        is_allowed.then_some(())
    }

    /// Whether a search of code may start. Its cost is known only afterwards.
    #[inline]
    pub(super) fn allows_search(&mut self, task: &impl Task) -> Option<()> {
        self.allows(task, CAPACITY - RESERVE, ONE_WALK)
    }

    /// Pays for other work in advance, if that may be done.
    #[inline]
    pub(super) fn afford(&mut self, task: &impl Task, cost: u32) -> Option<()> {
        self.allows(task, CAPACITY, 2 * ONE_WALK)
            .map(|()| self.pay(cost))
    }

    #[inline]
    pub(super) fn pay(&mut self, cost: u32) {
        self.spent = self.spent.saturating_add(cost);
        self.budget.debt = self.budget.debt.saturating_add(cost.into());
    }
}
