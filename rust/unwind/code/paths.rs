// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The tree of paths that a search has found.
//!
//! A *run* is code that is read straight on, past conditional branches. Each knows after how many
//! instructions it leaves its parent, which is all that it takes to follow a path again.

use super::address::Address;

/// What a search looks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    Return {
        pc_is_exact: bool,
    },
    /// If `is_return`, the path must come by the call before `target`, whatever follows that.
    Reach {
        target: Address,
        is_return: bool,
    },
}

/// A place on a path: so many instructions into a run.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) run: u8,
    pub(super) steps: u16,
}

/// The number of no run.
pub(super) const NONE: u8 = u8::MAX;

/// How a path gets to a run.
pub(super) mod edge {
    /// By a jump, or as the start.
    pub(in super::super) const JUMP: u8 = 0;
    /// By a conditional branch.
    pub(in super::super) const BRANCH: u8 = 1;
    /// Added to one of those, if it comes from far away.
    pub(in super::super) const FAR: u8 = 2;
    /// By the return of a call.
    pub(in super::super) const CALL: u8 = 4;
    /// By a guess that a switch has a case right after its jump.
    pub(in super::super) const GUESS: u8 = 5;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Run {
    /// Its distance from the start of the search.
    pub(super) at: i32,
    /// The instructions of its parent that come before it.
    pub(super) steps: u16,
    pub(super) parent: u8,
    /// How doubtful the path to it is.
    pub(super) cost: u8,
    /// Thumb's IT state.
    pub(super) it: u8,
    /// The condition that holds, above the edge and `READ`.
    flags: u8,
    /// The next that waits. Once it is read, its child on the path that was traced last.
    next: u8,
    /// The next with the same hash.
    chain: u8,
}

const READ: u8 = 8;

impl Run {
    pub(super) const fn new(at: i32, edge: u8, holds: u8) -> Self {
        Self {
            at,
            steps: 0,
            parent: 0,
            cost: 0,
            it: 0,
            flags: (holds << 4) | edge,
            next: 0,
            chain: 0,
        }
    }

    pub(super) fn edge(&self) -> u8 {
        self.flags & 7
    }

    pub(super) fn holds(&self) -> u8 {
        self.flags >> 4
    }

    pub(super) fn child(&self) -> u8 {
        self.next
    }

    fn is_read(&self) -> bool {
        self.flags & READ != 0
    }
}

#[repr(C)]
pub(super) struct Paths {
    runs: [Run; NONE as usize],
    buckets: [u8; 128],
    len: u8,
    waiting: u8,
}

fn bucket(at: i32) -> usize {
    ((at as u32).wrapping_mul(0x9e37_79b1) >> 25) as usize
}

/// Hostile code can put all runs in one bucket. Missing one only means that it is read again.
const MAX_CHAIN: u8 = 8;

impl Paths {
    pub(super) const EMPTY: Self = Self {
        runs: [Run::new(0, 0, 0); NONE as usize],
        buckets: [0; 128],
        len: 0,
        waiting: 0,
    };

    pub(super) fn reset(&mut self) {
        self.buckets.fill(NONE);
        (self.len, self.waiting) = (0, NONE);
    }

    pub(super) fn get(&self, number: u8) -> Option<&Run> {
        self.runs.get(usize::from(number))
    }

    /// How many more runs there can be.
    pub(super) fn room(&self) -> u8 {
        NONE.wrapping_sub(self.len)
    }

    #[inline]
    fn find(&mut self, at: i32, holds: u8) -> Option<&mut Run> {
        let mut number = *self.buckets.get(bucket(at))?;
        for _ in 0..MAX_CHAIN {
            let run = self.get(number)?;
            if run.at == at && run.holds() == holds {
                return self.runs.get_mut(usize::from(number));
            }
            number = run.chain;
        }
        None
    }

    /// Lets `run` wait, unless its code is reached as well already.
    pub(super) fn add(&mut self, mut run: Run) -> Option<()> {
        let has_room = self.room() != 0;
        if let Some(old) = self.find(run.at, run.holds()) {
            if old.is_read() || old.cost <= run.cost || !has_room {
                return None;
            }
            old.flags |= READ;
        }
        let place = self.runs.get_mut(usize::from(self.len))?;
        run.chain = core::mem::replace(self.buckets.get_mut(bucket(run.at))?, self.len);
        run.next = core::mem::replace(&mut self.waiting, self.len);
        *place = run;
        self.len = self.len.wrapping_add(1);
        Some(())
    }

    /// Notes that a run has come to `at`, and says whether that is the first time.
    #[inline]
    pub(super) fn enter(&mut self, at: i32, holds: u8) -> bool {
        self.find(at, holds).is_none_or(|run| {
            let is_new = !run.is_read();
            run.flags |= READ;
            is_new
        })
    }

    /// Takes the waiting run of the lowest rank, and of those the newest.
    #[inline]
    pub(super) fn take(&mut self, rank: impl Fn(&Run) -> u32) -> Option<u8> {
        let mut best: Option<(u32, u8, u8)> = None;
        let (mut before, mut number) = (NONE, self.waiting);
        while let Some(run) = self.get(number) {
            let (next, rank) = (run.next, rank(run));
            if run.is_read() {
                self.link(before, next);
            } else {
                if best.is_none_or(|(lowest, ..)| rank < lowest) {
                    best = Some((rank, before, number));
                }
                before = number;
            }
            number = next;
        }
        let (_, before, number) = best?;
        let run = self.runs.get_mut(usize::from(number))?;
        run.flags |= READ;
        let next = run.next;
        self.link(before, next);
        Some(number)
    }

    fn link(&mut self, before: u8, next: u8) {
        match self.runs.get_mut(usize::from(before)) {
            Some(run) => run.next = next,
            None => self.waiting = next,
        }
    }

    /// Makes [`Run::child`] lead from run 0 to `last`, which has been taken.
    pub(super) fn trace(&mut self, last: u8) {
        let (mut child, mut number) = (NONE, last);
        while let Some(run) = self.runs.get_mut(usize::from(number)) {
            run.next = child;
            (child, number) = (number, run.parent);
        }
    }
}
