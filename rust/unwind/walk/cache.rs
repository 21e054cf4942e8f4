// SPDX-License-Identifier: GPL-2.0

//! The rules that were used last.

use super::table::Step;

const SLOTS: usize = 8192;

#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Slot {
    key: u64,
    step: Step,
}

/// A cache from a table's key for an offset to the short form of its rule. An entry that loses its
/// slot to another gets a second one.
///
/// Keys are never reused, so nothing has to be flushed when a table goes. No key is 0, so a cache
/// whose bytes are all zero is valid and empty.
pub struct Cache([Slot; SLOTS]);

impl Cache {
    /// An empty cache.
    pub const EMPTY: Self = Self(
        [Slot {
            key: 0,
            step: Step::SLOW,
        }; SLOTS],
    );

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
        if self.second_slot(key).key == key {
            return &self.second_slot(key).step;
        }
        let loser = *self.slot(hint);
        if loser.key != 0 {
            *self.second_slot(loser.key) = loser;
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
        &mut self.0[number as usize % SLOTS]
    }

    #[inline(always)]
    fn second_slot(&mut self, key: u64) -> &mut Slot {
        self.slot(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40)
    }
}
