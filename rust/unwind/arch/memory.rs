// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading the memory of a task.

use super::address::Address;

/// The memory of the task whose stack is walked. A read fails if it would have to wait.
pub trait Memory {
    /// The four bytes at `address`, which need not be aligned.
    fn read_u32(&self, address: Address) -> Option<u32>;

    /// The eight bytes at `address`, which need not be aligned.
    fn read_u64(&self, address: Address) -> Option<u64>;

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
}

/// The loop that [`Memory::peeking`] runs.
pub trait Peeker {
    /// What it finds.
    type Output;

    /// It must be inlined, with all that it calls.
    fn run(self, memory: &impl Peek) -> Self::Output;
}

struct Checked<'a, M: ?Sized>(&'a M);

impl<M: Memory + ?Sized> Peek for Checked<'_, M> {
    #[inline(always)]
    fn peek(&self, address: Address) -> u64 {
        self.0.read_u64(address).unwrap_or(0)
    }
}
