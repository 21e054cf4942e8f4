// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Storing each distinct string of words once.

use super::{
    env::{Buffer, Env},
    error::{Error, Limit, Result},
    limits,
};

#[derive(Clone, Copy)]
struct Slot {
    hash: u32,
    start: u32,
}

const EMPTY: Slot = Slot {
    hash: 0,
    start: u32::MAX,
};

/// A set of strings, none of which is a prefix of another.
pub(super) struct Interner<E: Env> {
    /// The strings, end to end.
    pub(super) words: E::Vec<u32>,
    /// An open hash table, at most a quarter full.
    slots: E::Vec<Slot>,
    count: usize,
}

impl<E: Env> Interner<E> {
    /// At this load, a longer search means that the input was made to collide.
    const PROBES: usize = 128;

    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            words: Default::default(),
            slots: Buffer::filled(32, EMPTY)?,
            count: 0,
        })
    }

    /// Where `string` starts in `self.words`, to which it is added if need be.
    #[inline(always)]
    pub(super) fn intern(&mut self, string: &[u32]) -> Result<u32> {
        // No multiplication waits for another.
        let mix = |hash: u64, word: &u32| {
            let spread = u64::from(*word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            hash.rotate_left(23).wrapping_add(spread)
        };
        let hash = (string.iter().fold(0, mix) >> 32) as u32;
        let is_string = |slot: Slot| {
            let stored = self.words.get(slot.start as usize..).unwrap_or_default();
            let equals = |stored: &[u32]| stored.iter().zip(string).all(|(a, b)| a == b);
            slot.hash == hash && stored.get(..string.len()).is_some_and(equals)
        };
        match Self::probe(&mut self.slots, hash, is_string)? {
            slot if slot.start != EMPTY.start => Ok(slot.start),
            _ => self.insert(hash, string),
        }
    }

    /// The first slot for `hash` that is empty or wanted.
    #[inline(always)]
    fn probe(slots: &mut [Slot], hash: u32, wanted: impl Fn(Slot) -> bool) -> Result<&mut Slot> {
        let mask = slots.len().wrapping_sub(1);
        let mut indexes = (0..Self::PROBES).map(|i| i.wrapping_add(hash as usize) & mask);
        let stops = |&slot: &Slot| slot.start == EMPTY.start || wanted(slot);
        let index = indexes.find(|&index| slots.get(index).is_some_and(stops));
        let slot = index.and_then(|index| slots.get_mut(index));
        slot.ok_or(Error::TooBig(Limit::Work))
    }

    #[cold]
    fn insert(&mut self, hash: u32, string: &[u32]) -> Result<u32> {
        if self.count >= limits::RULES {
            return Err(Error::TooBig(Limit::Rules));
        }
        self.count = self.count.wrapping_add(1);
        if self.count > self.slots.len() / 4 {
            let mut slots = E::Vec::filled(self.slots.len().wrapping_mul(2), EMPTY)?;
            for slot in self.slots.iter().filter(|slot| slot.start != EMPTY.start) {
                *Self::probe(&mut slots, slot.hash, |_| false)? = *slot;
            }
            self.slots = slots;
        }
        let start = self.words.len() as u32;
        self.words.extend(string)?;
        *Self::probe(&mut self.slots, hash, |_| false)? = Slot { hash, start };
        Ok(start)
    }
}
