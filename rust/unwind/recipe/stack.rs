// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a recipe is told of a sample.

use super::{address::Address, walk::Place};

/// What the native walk has found, and what else a recipe is told.
pub struct Stack<'a> {
    /// The sampled pc.
    pub pc: Address,
    /// The return addresses, innermost first.
    pub callers: &'a [u64],
    /// For the sampled frame and then for each caller, as far as they are known.
    pub places: &'a [Place],
    /// As in [`ORIGIN`](super::input::ORIGIN).
    pub origin: Address,
    /// The thread pointer.
    pub thread_pointer: u64,
    /// Names the address space, and never another.
    pub process: [u64; 2],
}

impl Stack<'_> {
    /// The pc of the native frame with this index, or 0.
    #[inline(always)]
    pub(super) fn pc(&self, index: u64) -> u64 {
        match self.callers.get(index.wrapping_sub(1) as usize) {
            Some(&pc) => pc,
            None if index == 0 => self.pc.0,
            None => 0,
        }
    }

    #[inline(always)]
    pub(super) fn place(&self, index: u64) -> Place {
        match self.places.get(index as usize) {
            Some(&place) => place,
            None => Place { sp: 0, fp: 0 },
        }
    }
}
