// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The name that a recipe is putting together: its hash, and its parts at first sight.

use super::{
    address::Address,
    arch::{Memory, Peek, Peeker},
    text::{self, Fold, Hash, Words, PAGE},
};

/// The most words in a name. Each part takes one for its length, and then its bytes.
pub const MAX_NAME_WORDS: usize = 4096;
/// In place of a hash: the name is too long, or is not in memory.
pub const UNREADABLE: u64 = 1;
/// A compiled function takes five for each one that is inlined into it.
const MAX_PARTS: usize = 256;

/// Whoever gets the names.
pub trait Names {
    /// Whether the name with this hash has been sent.
    fn is_known(&self, hash: u64) -> bool;

    /// Sends a name.
    fn send(&mut self, hash: u64, words: &[u64]);
}

#[derive(Clone, Copy)]
struct Part {
    /// The address of the text, or the number.
    value: u64,
    /// The bytes of the text, or [`NUMBER`].
    length: u64,
}

const NUMBER: u64 = u64::MAX;

impl Part {
    /// Takes it into `hash` as [`text::fold`] would, if it is a number, or lies well inside a page
    /// that is seen to be readable.
    #[inline(always)]
    fn hash_quickly(&self, memory: &impl Peek, hash: &mut Hash) -> Option<()> {
        let Self {
            value: start,
            length,
        } = *self;
        if length == NUMBER {
            hash.take(8);
            hash.take(start);
            return Some(());
        }
        hash.take(length);
        let is_inside = start >= PAGE && (start % PAGE).wrapping_add(length) < PAGE - 8;
        if length != 0 && (!is_inside || memory.peek(Address(start)) == 0) {
            return None;
        }
        *hash = Words {
            start,
            count: length / 8,
            fold: *hash,
        }
        .run(memory);
        if length % 8 != 0 {
            let last = memory.peek(Address(start.wrapping_add(length & !7)));
            hash.take(last & !u64::MAX.wrapping_shl((length as u32).wrapping_mul(8)));
        }
        Some(())
    }
}

/// Hashes the first of some parts, and counts those.
struct Quickly<'a>(&'a [Part], Hash);

impl Peeker for Quickly<'_> {
    type Output = (usize, Hash);

    #[inline(always)]
    fn run(self, memory: &impl Peek) -> (usize, Hash) {
        let (mut done, Self(parts, mut hash)) = (0, self);
        while let Some(part) = parts.get(done) {
            let mut longer = hash;
            let Some(()) = part.hash_quickly(memory, &mut longer) else {
                break;
            };
            (done, hash) = (done.wrapping_add(1), longer);
        }
        (done, hash)
    }
}

/// All zeros are an empty one.
pub(super) struct Name {
    /// The hash that stands for it in place of that of its parts, or 0.
    pub(super) key: u64,
    /// The parts that were added and their words, of which some may not have found room.
    count: usize,
    length: u64,
    parts: [Part; MAX_PARTS],
    words: [u64; MAX_NAME_WORDS],
}

/// Keeps a hash from looking like no name, or an unreadable one.
fn finish(hash: Hash) -> u64 {
    hash.0 | 2
}

/// The hash of some words that stand for something.
pub(super) fn key(seed: u64, words: [u64; 4]) -> u64 {
    let mut hash = Hash(!seed);
    words.into_iter().for_each(|word| hash.take(word));
    finish(hash)
}

impl Name {
    pub(super) const EMPTY: Self = Self {
        key: 0,
        count: 0,
        length: 0,
        parts: [Part {
            value: 0,
            length: 0,
        }; MAX_PARTS],
        words: [0; MAX_NAME_WORDS],
    };

    pub(super) fn clear(&mut self) {
        (self.key, self.count, self.length) = (0, 0, 0);
    }

    #[inline(always)]
    fn add(&mut self, part: Part, bytes: u64) {
        if let Some(slot) = self.parts.get_mut(self.count) {
            *slot = part;
        }
        self.count = self.count.wrapping_add(1);
        self.length = self.length.wrapping_add(bytes.wrapping_add(15) / 8);
    }

    #[inline(always)]
    pub(super) fn add_text(&mut self, value: u64, length: u64) {
        let length = if length >> 32 == 0 { length } else { 1 << 32 };
        self.add(Part { value, length }, length);
    }

    #[inline(always)]
    pub(super) fn add_number(&mut self, value: u64) {
        let length = NUMBER;
        self.add(Part { value, length }, 8);
    }

    /// The words that [`Self::hash`] may read.
    pub(super) fn cost(&self) -> u64 {
        self.length.min(MAX_NAME_WORDS as u64)
    }

    fn parts(&self) -> Option<&[Part]> {
        let fits = self.length <= MAX_NAME_WORDS as u64;
        self.parts.get(..self.count).filter(|_| fits)
    }

    /// Its hash, which is 0 if it has no parts.
    #[inline(never)]
    pub(super) fn hash(&self, memory: &impl Memory, seed: u64) -> Option<u64> {
        if self.key != 0 || self.count == 0 {
            return Some(self.key);
        }
        let (mut parts, mut hash) = (self.parts()?, Hash(seed));
        loop {
            let done;
            (done, hash) = text::peeking(memory, Quickly(parts, hash));
            let Some([text, rest @ ..]) = parts.get(done..) else {
                return Some(finish(hash));
            };
            hash.take(text.length);
            (parts, hash) = (rest, text::fold(memory, text.value, text.length, hash)?);
        }
    }

    /// Its words, unless another thread has changed them since they gave `expected`.
    #[inline(never)]
    pub(super) fn copy(
        &mut self,
        memory: &impl Memory,
        seed: u64,
        expected: u64,
    ) -> Option<&[u64]> {
        let (mut slots, mut hash) = (self.words.iter_mut(), Hash(seed));
        let mut put = |word: u64| {
            hash.take(word);
            slots.next().map(|slot| *slot = word)
        };
        for part in self.parts.get(..self.count)? {
            if part.length == NUMBER {
                put(8).and(put(part.value))?;
                continue;
            }
            put(part.length)?;
            let (mut address, mut left) = (part.value, part.length);
            while left != 0 {
                put(text::load(memory, address, left.min(8))?)?;
                (address, left) = (address.wrapping_add(8), left.saturating_sub(8));
            }
        }
        let is_same = self.key != 0 || finish(hash) == expected;
        self.words.get(..self.length as usize).filter(|_| is_same)
    }
}
