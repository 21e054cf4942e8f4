// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading bytes of any alignment and length, a word at a time.

use super::{
    address::Address,
    arch::{Checked, Memory, Peek, Peeker},
};

/// No architecture's page is smaller.
pub(super) const PAGE: u64 = 4096;

/// The `size` bytes at `address`, from 1 to 8. It touches no page that holds none of them.
#[inline(always)]
pub(super) fn load(memory: &impl Memory, address: u64, size: u64) -> Option<u64> {
    let spare = 8u64.wrapping_sub(size);
    let bits = spare.wrapping_mul(8) as u32;
    let word = match address % PAGE {
        // A null pointer is common, and a fault is slow.
        _ if address < PAGE => return None,
        ..8 => memory.read_u64(Address(address))?.wrapping_shl(bits),
        _ => memory.read_u64(Address(address.wrapping_sub(spare)))?,
    };
    Some(word.wrapping_shr(bits))
}

/// Runs a loop that calls nothing, with the cheapest reads that there are.
#[inline(always)]
pub(super) fn peeking<P: Peeker>(memory: &impl Memory, peeker: P) -> P::Output {
    match memory.can_peek() {
        true => memory.peeking(peeker),
        false => peeker.run(&Checked(memory)),
    }
}

/// Takes in words. Like a [`Peeker`], it must be inlined with all that it calls.
pub(super) trait Fold {
    fn take(&mut self, word: u64);
}

/// A hash whose collisions are hard to find for one who does not know its first value.
#[derive(Clone, Copy)]
pub(super) struct Hash(pub(super) u64);

impl Fold for Hash {
    #[inline(always)]
    fn take(&mut self, word: u64) {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mixed = (self.0 ^ word).wrapping_mul(ODD);
        self.0 = (mixed ^ (mixed >> 32)).wrapping_mul(ODD).rotate_left(29);
    }
}

/// Counts the line feeds among characters of one or two bytes.
pub(super) struct LineFeeds {
    /// The lowest bit of each character of a word, and how far above it the highest is.
    lowest: u64,
    top: u32,
    pub(super) count: u64,
}

impl LineFeeds {
    pub(super) fn new(is_wide: bool) -> Self {
        let (lowest, top) = match is_wide {
            true => (u64::MAX / 0xffff, 15),
            false => (u64::MAX / 0xff, 7),
        };
        Self {
            lowest,
            top,
            count: 0,
        }
    }
}

impl Fold for LineFeeds {
    #[inline(always)]
    fn take(&mut self, word: u64) {
        let others = word ^ self.lowest.wrapping_mul(b'\n'.into());
        let low = !self.lowest.wrapping_shl(self.top);
        // The highest bit of each character that has become zero.
        let zeros = !((others & low).wrapping_add(low) | others | low);
        // The product adds up all characters in the highest one.
        let sum = zeros.wrapping_shr(self.top).wrapping_mul(self.lowest);
        self.count = (self.count).wrapping_add(sum.wrapping_shr(63u32.wrapping_sub(self.top)));
    }
}

/// So many words, of which each page has been tried.
pub(super) struct Words<F> {
    pub(super) start: u64,
    pub(super) count: u64,
    pub(super) fold: F,
}

impl<F: Fold> Peeker for Words<F> {
    type Output = F;

    #[inline(always)]
    fn run(mut self, memory: &impl Peek) -> F {
        while self.count != 0 {
            self.fold.take(memory.peek(Address(self.start)));
            (self.start, self.count) = (self.start.wrapping_add(8), self.count.wrapping_sub(1));
        }
        self.fold
    }
}

/// Gives `fold` the `length` bytes at `start`, with zeros to fill the last word.
#[inline(never)]
pub(super) fn fold<F: Fold>(memory: &impl Memory, start: u64, length: u64, fold: F) -> Option<F> {
    let (rest, end) = (length % 8, start.checked_add(length & !7)?);
    // A peek that fails is slow and says nothing, so each page is tried first.
    let mut page = start;
    while page < end {
        load(memory, page, 1)?;
        page = (page | (PAGE - 1)).checked_add(1)?;
    }
    let count = length / 8;
    let words = Words { start, count, fold };
    let mut fold = peeking(memory, words);
    if rest != 0 {
        fold.take(load(memory, end, rest)?);
    }
    Some(fold)
}
