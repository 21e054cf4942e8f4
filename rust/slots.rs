// SPDX-License-Identifier: GPL-2.0

//! The bound on builds in flight, for each user and in all.

use crate::{
    quota::User,
    sys::{gfp, lock, time::Instant},
};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use kernel::{prelude::*, sync::Arc};

const ALL: usize = 32;
/// A user whose files stall holds up only their own builds. As many are kept for root.
const EACH: usize = 4;
const FREE: u64 = 0;

#[derive(Default)]
struct Place {
    user: AtomicU32,
    /// The [`Instant`] at which it was taken, or `FREE`.
    since: AtomicU64,
}

pub(crate) struct Slots(Arc<[Place; ALL]>);

/// The right to have one build in flight.
pub(crate) struct Slot {
    places: Arc<[Place; ALL]>,
    index: usize,
}

impl Slots {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::new(Default::default(), gfp())?))
    }

    /// A slot, or else when the youngest of the builds that are in the way began.
    pub(crate) fn claim(&self, user: User) -> Result<Slot, Instant> {
        let since = |place: &Place| place.since.load(Relaxed);
        let kept = if user == User::ROOT { 0 } else { EACH };
        let open = || self.0.iter().enumerate().skip(kept);
        let own = || {
            let taken = self.0.iter().filter(|place| since(place) != FREE);
            taken.filter(|place| place.user.load(Relaxed) == user.0)
        };
        let index = lock::with(0, || {
            if own().count() >= EACH {
                return Err(own().map(since).max());
            }
            let free = open().find(|(_, place)| since(place) == FREE);
            let (index, place) = free.ok_or_else(|| open().map(|(_, place)| since(place)).max())?;
            place.user.store(user.0, Relaxed);
            place.since.store(Instant::now().0, Relaxed);
            Ok(index)
        });
        let index = index.map_err(|since| Instant(since.unwrap_or(FREE)))?;
        let places = self.0.clone();
        Ok(Slot { places, index })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(place) = self.places.get(self.index) {
            lock::with(0, || place.since.store(FREE, Relaxed));
        }
    }
}
