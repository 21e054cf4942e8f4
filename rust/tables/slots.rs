// SPDX-License-Identifier: GPL-2.0

//! The bounds on builds in flight. A build whose reads stall keeps its slot, so they decide whom a
//! file system that hangs can hold up.

use super::quota::User;
use crate::sys::{file::FileSystem, gfp, lock, time::Instant};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use kernel::{prelude::*, sync::Arc};

pub(crate) const IN_ALL: usize = 64;
/// A user whose files stall holds up only their own builds. As many are kept for root.
const PER_USER: usize = 8;
/// One file system that hangs leaves a user half of their slots.
const PER_FILE_SYSTEM: usize = 4;
const FREE: u64 = 0;

/// It changes only under the lock with the key 0.
#[derive(Default)]
struct SlotState {
    user: AtomicU32,
    file_system: AtomicUsize,
    /// The [`Instant`] at which it was taken, or `FREE`.
    since: AtomicU64,
}

impl SlotState {
    fn is_of(&self, user: User) -> bool {
        self.user.load(Relaxed) == user.0
    }
}

pub(crate) struct Slots(Arc<KVec<SlotState>>);

/// The right to have one build in flight.
pub(crate) struct Slot {
    states: Arc<KVec<SlotState>>,
    index: usize,
}

impl Slots {
    pub(crate) fn new() -> Result<Self> {
        let mut states = KVec::with_capacity(IN_ALL, gfp())?;
        (0..IN_ALL).try_for_each(|_| states.push(SlotState::default(), gfp()))?;
        Ok(Self(Arc::new(states, gfp())?))
    }

    /// When the youngest of the builds that `counts` began, if there are at least `count` of them.
    fn youngest_of(&self, count: usize, counts: impl Fn(&SlotState) -> bool) -> Option<Instant> {
        let starts = self
            .0
            .iter()
            .filter(|state| counts(state))
            .map(|state| state.since.load(Relaxed));
        let (found, latest) = starts
            .filter(|&since| since != FREE)
            .fold((0usize, FREE), |(found, latest), since| {
                (found.wrapping_add(1), latest.max(since))
            });
        (found >= count).then_some(Instant(latest))
    }

    /// Takes a slot, or says when the youngest build that is in the way began. If that is long ago,
    /// they have stalled, and there is no point in waiting for them.
    pub(crate) fn claim(&self, user: User, file_system: FileSystem) -> Result<Slot, Instant> {
        let kept = if user == User::ROOT { 0 } else { PER_USER };
        let is_beside = |state: &SlotState| {
            state.is_of(user) && state.file_system.load(Relaxed) == file_system.0
        };
        let index = lock::with(0, || {
            let in_the_way = self
                .youngest_of(PER_FILE_SYSTEM, is_beside)
                .or_else(|| self.youngest_of(PER_USER, |state| state.is_of(user)));
            in_the_way.map_or(Ok(()), Err)?;
            let mut open = self.0.iter().enumerate().skip(kept);
            let Some((index, state)) = open.find(|(_, state)| state.since.load(Relaxed) == FREE)
            else {
                return Err(self.youngest_of(1, |_| true).unwrap_or_default());
            };
            state.user.store(user.0, Relaxed);
            state.file_system.store(file_system.0, Relaxed);
            state.since.store(Instant::now().0, Relaxed);
            Ok(index)
        })?;
        let states = self.0.clone();
        Ok(Slot { states, index })
    }

    /// When the youngest of `user`'s builds began, or else of anybody's.
    pub(crate) fn youngest(&self, user: User) -> Instant {
        let own = || self.youngest_of(1, |state| state.is_of(user));
        let youngest = lock::with(0, || own().or_else(|| self.youngest_of(1, |_| true)));
        youngest.unwrap_or_else(Instant::now)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(state) = self.states.get(self.index) {
            lock::with(0, || state.since.store(FREE, Relaxed));
        }
    }
}
