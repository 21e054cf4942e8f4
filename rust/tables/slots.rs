// SPDX-License-Identifier: GPL-2.0

//! The bound on builds in flight, for each user and in all.

use super::quota::User;
use crate::sys::{gfp, lock, time::Instant};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use kernel::{prelude::*, sync::Arc};

const ALL: usize = 32;
/// A user whose files stall holds up only their own builds. As many are kept for root.
const EACH: usize = 4;
const FREE: u64 = 0;

#[derive(Default)]
struct SlotState {
    user: AtomicU32,
    /// The [`Instant`] at which it was taken, or `FREE`.
    since: AtomicU64,
}

pub(crate) struct Slots(Arc<[SlotState; ALL]>);

/// The right to have one build in flight.
pub(crate) struct Slot {
    places: Arc<[SlotState; ALL]>,
    index: usize,
}

impl Slots {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::new(Default::default(), gfp())?))
    }

    fn taken(&self) -> impl Iterator<Item = (User, Instant)> + '_ {
        let taken = self
            .0
            .iter()
            .filter(|place| place.since.load(Relaxed) != FREE);
        taken.map(|place| {
            (
                User(place.user.load(Relaxed)),
                Instant(place.since.load(Relaxed)),
            )
        })
    }

    pub(crate) fn claim(&self, user: User) -> Option<Slot> {
        let kept = if user == User::ROOT { 0 } else { EACH };
        let index = lock::with(0, || {
            if self.taken().filter(|&(owner, _)| owner == user).count() >= EACH {
                return None;
            }
            let mut open = self.0.iter().enumerate().skip(kept);
            let (index, place) = open.find(|(_, place)| place.since.load(Relaxed) == FREE)?;
            place.user.store(user.0, Relaxed);
            place.since.store(Instant::now().0, Relaxed);
            Some(index)
        })?;
        let places = self.0.clone();
        Some(Slot { places, index })
    }

    /// When the youngest of `user`'s builds began, or else of anybody's. If that is long ago, they
    /// have stalled, and there is no point in waiting for them.
    pub(crate) fn youngest(&self, user: User) -> Instant {
        let rank = |(owner, since): (User, Instant)| (owner == user, since);
        let youngest = lock::with(0, || self.taken().map(rank).max());
        youngest.map_or_else(Instant::now, |(_, since)| since)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(place) = self.places.get(self.index) {
            lock::with(0, || place.since.store(FREE, Relaxed));
        }
    }
}
