// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Bytes of code at any address, from aligned words that are read once.

use super::{address::Address, Text};

/// No aligned word has this address.
const NOWHERE: u64 = 1;

pub(super) struct Window<'a, T> {
    pub(super) text: &'a mut T,
    /// Addresses and their words. Neighbours never share a place.
    words: [(u64, u64); 4],
}

impl<'a, T: Text> Window<'a, T> {
    pub(super) fn new(text: &'a mut T) -> Self {
        let words = [(NOWHERE, 0); 4];
        Self { text, words }
    }

    /// The aligned word that holds `address`.
    #[inline(always)]
    pub(super) fn word(&mut self, address: Address) -> Option<u64> {
        match self.words.get((address.0 >> 3) as usize & 3) {
            Some(&(at, word)) if at == address.0 & !7 => Some(word),
            _ => self.fetch(address.0 & !7),
        }
    }

    #[inline(never)]
    fn fetch(&mut self, at: u64) -> Option<u64> {
        let word = self.text.read(Address(at))?;
        *self.words.get_mut((at >> 3) as usize & 3)? = (at, word);
        Some(word)
    }

    /// The eight bytes from `address` on. Those beyond the end of the code are 0.
    #[inline]
    pub(super) fn peek(&mut self, address: Address) -> Option<u64> {
        let skipped = (address.0 as u32 & 7) << 3;
        let low = self.word(address)?.wrapping_shr(skipped);
        let high = self.word(address.plus(8)).unwrap_or(0);
        Some(low | (high << 1).wrapping_shl(skipped ^ 63))
    }

    /// The bytes from `address` to the end of its word, and at most four.
    #[inline]
    pub(super) fn aligned(&mut self, address: Address) -> Option<u32> {
        let skipped = (address.0 as u32 & 7) << 3;
        Some(self.word(address)?.wrapping_shr(skipped) as u32)
    }
}
