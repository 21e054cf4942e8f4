// SPDX-License-Identifier: GPL-2.0

//! Taking back the steps of a non-local jump.

use super::step::Step;
use std::collections::VecDeque;

/// The last steps, which do not count if they turn out to be a part of a non-local jump.
#[derive(Default)]
pub struct Recent {
    /// Each with the depth of the stack.
    steps: VecDeque<(usize, Step)>,
    /// Where the last call or return was.
    run: usize,
}

impl Recent {
    /// No `longjmp` takes more steps.
    pub const LONGJMP: usize = 100;
    /// Nor does the exception unwinder, once it has overwritten its own return address.
    pub const KEPT: usize = 3000;

    pub fn push(&mut self, depth: usize, step: Step) {
        self.steps.push_back((depth, step));
    }

    pub fn ends_in_miss(&self) -> bool {
        self.steps.back().is_some_and(|(_, step)| step.is_miss())
    }

    /// There has been a call or a return. Gives the steps that are now sure to count.
    pub fn settle(&mut self) -> impl Iterator<Item = Step> + '_ {
        let old = self.steps.len().saturating_sub(Self::KEPT);
        self.run = self.steps.len() - old;
        self.steps.drain(..old).map(|(_, step)| step)
    }

    pub fn finish(self) -> impl Iterator<Item = Step> {
        self.steps.into_iter().map(|(_, step)| step)
    }

    /// Drops the function that has jumped from `depth`. Of the exception unwinder, which runs for
    /// long, that is what follows its last call, and the unbroken run of misses before it, in
    /// which it has copied the destination's registers over its own. Returns the number of steps.
    pub fn leave_out(&mut self, depth: usize) -> u64 {
        let entry = self.steps.iter().rposition(|(at, _)| *at < depth);
        let entry = entry.filter(|before| self.steps.len() - before <= Self::LONGJMP);
        self.run = entry.map_or(self.run, |before| before + 1);
        if entry.is_none() {
            let before = self.steps.range(..self.run).rev();
            self.run -= before.take_while(|(_, step)| step.is_miss()).count();
        }
        self.steps.drain(self.run..).count() as u64
    }
}
