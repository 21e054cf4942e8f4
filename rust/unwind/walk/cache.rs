// SPDX-License-Identifier: GPL-2.0

//! The rules that were used last.

use super::table::Step;

const SLOTS: usize = 4096;

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(super) struct Slot {
    pub(super) key: u64,
    pub(super) step: Step,
}

/// A direct-mapped cache from a table's key for an offset to the short form of its rule.
///
/// Keys are never reused, so nothing has to be flushed when a table goes. No key is 0, so a cache
/// whose bytes are all zero is valid and empty.
pub struct Cache([Slot; SLOTS]);

impl Cache {
    /// An empty cache.
    pub const EMPTY: Self = Self([Slot::EMPTY; SLOTS]);

    /// The slot for a number, of which only the low bits count.
    #[inline]
    #[expect(clippy::indexing_slicing, reason = "the index is masked")]
    pub(super) fn slot(&mut self, number: u64) -> &mut Slot {
        &mut self.0[number as usize % SLOTS]
    }
}

impl Slot {
    const EMPTY: Self = Self {
        key: 0,
        step: Step::SLOW,
    };
}
