// SPDX-License-Identifier: GPL-2.0

//! The rules that were used last.

use super::table::Step;

const SLOTS: usize = 8192;
/// The slots among which an entry can be: two cache lines.
const WAYS: u64 = 8;

#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Slot {
    key: u64,
    step: Step,
}

/// A cache from a table's key for an offset to the short form of its rule. An entry starts in the
/// slot that is looked at first, and moves to a neighbour when it loses that to another.
///
/// Keys are never reused, so nothing has to be flushed when a table goes. No key is 0, so a cache
/// whose bytes are all zero is valid and empty.
#[repr(C, align(128))]
pub struct Cache {
    slots: [Slot; SLOTS],
    /// Chooses the victim when all neighbours are taken.
    misses: u64,
}

impl Cache {
    /// An empty cache.
    pub const EMPTY: Self = Self {
        slots: [Slot {
            key: 0,
            step: Step::SLOW,
        }; SLOTS],
        misses: 0,
    };

    /// The short form for `key`, which `look_up` finds if need be. The low bits of `hint` choose
    /// the first slot.
    #[inline(always)]
    pub(super) fn get(&mut self, key: u64, hint: u64, look_up: impl FnOnce() -> Step) -> &Step {
        if self.slot(hint).key == key {
            return &self.slot(hint).step;
        }
        self.get_further(key, hint, look_up)
    }

    #[cold]
    #[inline(never)]
    fn get_further(&mut self, key: u64, hint: u64, look_up: impl FnOnce() -> Step) -> &Step {
        if let Some(way) = self.neighbour_with(key, hint) {
            return &self.slot(hint ^ way).step;
        }
        let loser = *self.slot(hint);
        if loser.key != 0 {
            self.misses = self.misses.wrapping_add(1);
            let way = self.neighbour_with(0, hint).unwrap_or(self.misses % WAYS);
            *self.slot(hint ^ way) = loser;
        }
        let slot = self.slot(hint);
        *slot = Slot {
            key,
            step: look_up(),
        };
        &slot.step
    }

    #[inline(always)]
    #[expect(clippy::indexing_slicing, reason = "the index is masked")]
    fn slot(&mut self, number: u64) -> &mut Slot {
        &mut self.slots[number as usize % SLOTS]
    }

    #[inline(always)]
    fn neighbour_with(&mut self, key: u64, hint: u64) -> Option<u64> {
        (1..WAYS).find(|way| self.slot(hint ^ way).key == key)
    }
}
