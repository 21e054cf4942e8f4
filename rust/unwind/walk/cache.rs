// SPDX-License-Identifier: GPL-2.0

//! The rules that were used last.

use super::table::Step;

const SLOTS: usize = 8192;
/// The slots among which an entry can be. Their keys fill a cache line.
const WAYS: u64 = 8;

/// A cache from a table's key for an offset to the short form of its rule. An entry goes into the
/// slot that is looked at first whenever it is used, and what was there moves to a neighbour.
///
/// Keys are never reused, so nothing has to be flushed when a table goes. No key is 0, so a cache
/// whose bytes are all zero is valid and empty.
#[repr(C, align(128))]
pub struct Cache {
    /// Two arrays, since a load can scale an index by 8 but not by 16, and each frame waits for it.
    steps: [Step; SLOTS],
    keys: [u64; SLOTS],
    /// Chooses the victim when all neighbours are taken.
    misses: u64,
}

impl Cache {
    /// An empty cache.
    pub const EMPTY: Self = Self {
        steps: [Step::SLOW; SLOTS],
        keys: [0; SLOTS],
        misses: 0,
    };

    /// The short form for `key`, which `look_up` finds if need be. The low bits of `hint` choose
    /// the first slot.
    #[inline(always)]
    pub(super) fn get(&mut self, key: u64, hint: u64, look_up: impl FnOnce() -> Step) -> &Step {
        if *self.key(hint) != key {
            self.bring(key, hint, look_up);
        }
        self.step(hint)
    }

    /// Puts `key` into its first slot.
    #[cold]
    #[inline(never)]
    fn bring(&mut self, key: u64, hint: u64, look_up: impl FnOnce() -> Step) {
        let (way, step) = match self.way_with(key, hint) {
            Some(way) => (way, *self.step(hint ^ way)),
            None => {
                self.misses = self.misses.wrapping_add(1);
                let way = self.way_with(0, hint).unwrap_or(self.misses % WAYS);
                (way, look_up())
            }
        };
        *self.key(hint ^ way) = *self.key(hint);
        *self.step(hint ^ way) = *self.step(hint);
        *self.key(hint) = key;
        *self.step(hint) = step;
    }

    #[inline(always)]
    #[expect(clippy::indexing_slicing, reason = "the index is masked")]
    fn key(&mut self, slot: u64) -> &mut u64 {
        &mut self.keys[slot as usize % SLOTS]
    }

    #[inline(always)]
    #[expect(clippy::indexing_slicing, reason = "the index is masked")]
    fn step(&mut self, slot: u64) -> &mut Step {
        &mut self.steps[slot as usize % SLOTS]
    }

    #[inline(always)]
    fn way_with(&mut self, key: u64, hint: u64) -> Option<u64> {
        (0..WAYS).find(|way| *self.key(hint ^ way) == key)
    }
}
