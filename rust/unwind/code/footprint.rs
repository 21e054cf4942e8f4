// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The code on which a rule rests: the start of its path, and the last places where that moves sp.
//!
//! For most paths that is all of it. In a longer one, code that has another frame differs there.

use super::{
    address::Address,
    arch::{Memory, Peek, Peeker},
};
use core::cell::Cell;

/// Code is noted in aligned chunks of 64 bytes.
const CHUNK_BITS: u32 = 6;
const FIRST: usize = 14;
const LAST: usize = 6;

/// Chunks, by the low bits of their numbers. Its bytes may all be zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Footprint {
    first: [u32; FIRST],
    /// The newest comes first.
    last: [u32; LAST],
    first_count: u8,
    last_count: u8,
    /// The path is longer than `first`. Until then, that has all of `last` too.
    is_long: bool,
}

fn chunks(start: Address, end: Address) -> impl Iterator<Item = u32> {
    (start.0 >> CHUNK_BITS..=end.minus(1).0 >> CHUNK_BITS).map(|chunk| chunk as u32)
}

impl Footprint {
    pub(crate) const EMPTY: Self = Self {
        first: [0; FIRST],
        last: [0; LAST],
        first_count: 0,
        last_count: 0,
        is_long: false,
    };

    #[inline(always)]
    fn parts(&self) -> [&[u32]; 2] {
        [
            self.first
                .get(..self.first_count.into())
                .unwrap_or_default(),
            self.last.get(..self.last_count.into()).unwrap_or_default(),
        ]
    }

    fn add_first(&mut self, chunk: u32) -> Option<()> {
        if !self.parts()[0].contains(&chunk) {
            self.is_long |= usize::from(self.first_count) == FIRST;
            *self.first.get_mut(usize::from(self.first_count))? = chunk;
            self.first_count = self.first_count.wrapping_add(1);
        }
        Some(())
    }

    fn add_last(&mut self, chunk: u32) {
        if !self.parts()[1].contains(&chunk) {
            let [a, b, c, d, e, _] = self.last;
            self.last = [chunk, a, b, c, d, e];
            self.last_count = self.last_count.wrapping_add(1).min(LAST as u8);
        }
    }

    /// The path has run from `start` to before `end`.
    #[inline(never)]
    pub(crate) fn add(&mut self, start: Address, end: Address) {
        chunks(start, end).try_for_each(|chunk| self.add_first(chunk));
    }

    /// It has moved sp there, or has ended there.
    #[inline(never)]
    pub(crate) fn add_decisive(&mut self, start: Address, end: Address) {
        chunks(start, end).for_each(|chunk| self.add_last(chunk));
    }

    /// It goes on as the path of `rest` does.
    #[inline(never)]
    pub(crate) fn append(&mut self, rest: &Self) {
        let [first, last] = rest.parts();
        first.iter().try_for_each(|&chunk| self.add_first(chunk));
        self.is_long |= rest.is_long;
        last.iter().rev().for_each(|&chunk| self.add_last(chunk));
    }

    /// A digest of the code, which is around `pc`. `None` if some of that is not in memory.
    #[inline(never)]
    pub(crate) fn digest(&self, memory: &impl Memory, pc: Address, seed: u64) -> Option<u64> {
        let strict = Strict(memory, Cell::new(true));
        let digest = Digest(self, pc, seed).run(&strict);
        strict.1.get().then_some(digest)
    }

    /// Whether [`Self::digest`] would give `digest` again.
    #[inline(never)]
    pub(crate) fn holds(&self, memory: &impl Memory, pc: Address, seed: u64, digest: u64) -> bool {
        // A peek can fail where a read does not.
        memory.peeking(Digest(self, pc, seed)) == digest
            || self.digest(memory, pc, seed) == Some(digest)
    }
}

/// Peeks that note whether all of them have succeeded.
struct Strict<'a, M>(&'a M, Cell<bool>);

impl<M: Memory> Peek for Strict<'_, M> {
    fn peek(&self, address: Address) -> u64 {
        let word = self.1.get().then(|| self.0.read_u64(address)).flatten();
        self.1.set(word.is_some());
        word.unwrap_or(0)
    }
}

/// A footprint, an address near it and a seed.
struct Digest<'a>(&'a Footprint, Address, u64);

/// It is one-to-one in each argument, so no change of a single word goes unnoticed.
#[inline(always)]
fn mix(digest: u64, word: u64) -> u64 {
    (digest.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Peeker for Digest<'_> {
    type Output = u64;

    #[inline(always)]
    fn run(self, code: &impl Peek) -> u64 {
        let (near, mut digest) = (self.1 .0 >> CHUNK_BITS, self.2);
        let [first, last] = self.0.parts();
        let last: &[u32] = if self.0.is_long { last } else { &[] };
        for part in [first, last] {
            for &chunk in part {
                let distance = chunk.wrapping_sub(near as u32) as i32;
                let at = Address(near.wrapping_add_signed(distance.into()) << CHUNK_BITS);
                for offset in [0, 16, 32, 48] {
                    let [low, high] = code.peek_twice(at.plus(offset));
                    digest = mix(mix(digest, low), high);
                }
            }
        }
        digest
    }
}
