// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading the memory of a task.

use super::address::Address;

/// How far ahead of a walk its stack is fetched, in bytes: about three frames. Frames differ in
/// size, so the processor does not see the pattern by itself.
pub const PREFETCH_DISTANCE: usize = 384;

/// The memory of the task whose stack is walked. A read fails if it would have to wait.
pub trait Memory {
    /// The four bytes at `address`, which need not be aligned.
    fn read_u32(&self, address: Address) -> Option<u32>;

    /// The eight bytes at `address`, which need not be aligned.
    fn read_u64(&self, address: Address) -> Option<u64>;

    /// A hint that the bytes [`PREFETCH_DISTANCE`] above `address` will soon be read.
    #[inline(always)]
    fn prefetch(&self, _address: Address) {}

    /// Whether [`Self::peeking`] is of use just now. If not, its reads may all fail.
    #[inline(always)]
    fn can_peek(&self) -> bool {
        true
    }

    /// Runs a loop that calls nothing, with reads that may be cheaper for that.
    #[inline(always)]
    fn peeking<P: Peeker>(&self, peeker: P) -> P::Output {
        peeker.run(&Checked(self))
    }
}

/// Reads that give zeros in place of a failure.
pub trait Peek {
    /// The eight bytes at `address`.
    fn peek(&self, address: Address) -> u64;

    /// The sixteen bytes at `address`.
    #[inline(always)]
    fn peek_twice(&self, address: Address) -> [u64; 2] {
        [self.peek(address), self.peek(address.plus(8))]
    }

    /// As [`Memory::prefetch`].
    #[inline(always)]
    fn prefetch(&self, _address: Address) {}
}

/// The loop that [`Memory::peeking`] runs.
pub trait Peeker {
    /// What it finds.
    type Output;

    /// It must be inlined, with all that it calls.
    fn run(self, memory: &impl Peek) -> Self::Output;
}

/// Peeks by ordinary reads.
pub(crate) struct Checked<'a, M: ?Sized>(pub(crate) &'a M);

impl<M: Memory + ?Sized> Peek for Checked<'_, M> {
    #[inline(always)]
    fn peek(&self, address: Address) -> u64 {
        self.0.read_u64(address).unwrap_or(0)
    }

    #[inline(always)]
    fn prefetch(&self, address: Address) {
        self.0.prefetch(address);
    }
}
