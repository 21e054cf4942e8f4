// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The short forms of the rules that were used last.

use super::{
    address::Address,
    arch::Arch,
    env::TABLE_KEYS,
    layout::{Layout, Span},
    regions::Regions,
    table::Step,
    Task,
};

const SLOTS: usize = 8192;
/// The slots among which an entry can be. Their keys fill a cache line.
const WAYS: u64 = 8;

/// From the key of an address to the short form of its rule. An entry goes into the slot that is
/// looked at first whenever it is used, and what was there moves to a neighbour.
///
/// No key is 0, and none is used twice. A table's keys serve all who map its file. Rules that were
/// read from code get keys of the cache's own, which serve one process for one epoch: its code and
/// its stack are its own to forge.
#[repr(C)]
pub(super) struct Steps {
    /// Two arrays, since a load can scale an index by 8 but not by 16, and each frame waits for it.
    steps: [Step; SLOTS],
    keys: [u64; SLOTS],
    /// Chooses the victim when all neighbours are taken.
    misses: u64,
    /// How many keys it has handed out.
    own_keys: u64,
}

/// A slot. A stride keeps this and not a reference, since each frame would wait for that sum.
#[derive(Clone, Copy)]
pub(super) struct Place(usize);

impl Place {
    /// The one that is looked at first for the byte before `next`. It depends on the pc alone,
    /// which keeps the chain of loads short.
    #[inline(always)]
    pub(super) fn of<A: Arch>(next: Address) -> Self {
        Self(next.0.wrapping_shr(A::CODE_ALIGN_BITS) as usize % SLOTS)
    }
}

#[expect(clippy::indexing_slicing, reason = "the indexes are masked")]
impl Steps {
    #[inline(always)]
    pub(super) fn holds(&self, place: Place, key: u64) -> bool {
        self.keys[place.0 % SLOTS] == key
    }

    #[inline(always)]
    pub(super) fn at(&self, place: Place) -> &Step {
        &self.steps[place.0 % SLOTS]
    }

    #[inline(always)]
    fn key(&mut self, slot: u64) -> &mut u64 {
        &mut self.keys[slot as usize % SLOTS]
    }

    #[inline(always)]
    fn step(&mut self, slot: u64) -> &mut Step {
        &mut self.steps[slot as usize % SLOTS]
    }
}

impl Steps {
    pub(super) const EMPTY: Self = Self {
        steps: [Step::SLOW; SLOTS],
        keys: [0; SLOTS],
        misses: 0,
        own_keys: 0,
    };

    /// Puts `key` into the slot `first`. `change` gives its short form, from the one that it had.
    #[inline(always)]
    fn bring(&mut self, key: u64, first: u64, change: impl FnOnce(Option<Step>) -> Step) -> Step {
        let known = self.way_with(key, first);
        let step = change(known.map(|way| *self.step(first ^ way)));
        let way = known.unwrap_or_else(|| {
            self.misses = self.misses.wrapping_add(1);
            self.way_with(0, first).unwrap_or(self.misses % WAYS)
        });
        *self.key(first ^ way) = *self.key(first);
        *self.step(first ^ way) = *self.step(first);
        (*self.key(first), *self.step(first)) = (key, step);
        step
    }

    #[inline(always)]
    fn way_with(&mut self, key: u64, first: u64) -> Option<u64> {
        (0..WAYS).find(|way| *self.key(first ^ way) == key)
    }

    /// The first of `count` new keys. They last for two billion of the longest spans.
    fn fresh_keys(&mut self, count: u64) -> Option<u64> {
        let first = TABLE_KEYS.checked_add(self.own_keys)?;
        first.checked_add(count)?;
        self.own_keys = self.own_keys.wrapping_add(count);
        Some(first)
    }
}

/// What is remembered for the task that is being walked.
pub(super) struct Memo<'a> {
    pub(super) steps: &'a mut Steps,
    pub(super) layout: &'a mut Layout,
}

impl Memo<'_> {
    /// The short form for `address`, which is in `span`.
    #[inline(always)]
    pub(super) fn step<A: Arch, T: Task>(
        &mut self,
        regions: &mut Regions<'_, A, T>,
        span: &Span,
        address: Address,
    ) -> Step {
        let Some(key) = span.key_of(address) else {
            return Step::NOTHING;
        };
        let place = Place::of::<A>(address.plus(1));
        match self.steps.holds(place, key) {
            true => *self.steps.at(place),
            false => Self::miss(self.steps, regions, key, address),
        }
    }

    #[cold]
    #[inline(never)]
    fn miss<A: Arch, T: Task>(
        steps: &mut Steps,
        regions: &mut Regions<'_, A, T>,
        key: u64,
        address: Address,
    ) -> Step {
        let look_up = || match regions.table_at(address) {
            Some((table, now)) if now == key || key >= TABLE_KEYS => table.step(now),
            None if key >= TABLE_KEYS => Step::NOTHING,
            // The table has just been replaced. Others may still use its keys, and this is never
            // wrong.
            _ => Step::SLOW,
        };
        let first = Place::of::<A>(address.plus(1)).0 as u64;
        steps.bring(key, first, |known| known.unwrap_or_else(look_up))
    }

    /// Keeps `step` for `address` until the epoch ends.
    #[inline(never)]
    pub(super) fn remember<A: Arch>(&mut self, address: Address, step: Step) -> Option<()> {
        let span = self.layout.find_mut(address)?;
        if span.key_of(address).is_none_or(|key| key < TABLE_KEYS) {
            span.set_key(self.steps.fresh_keys(span.len)?);
        }
        let first = Place::of::<A>(address.plus(1)).0 as u64;
        self.steps.bring(span.key_of(address)?, first, |_| step);
        Some(())
    }
}
