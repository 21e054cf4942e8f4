// SPDX-License-Identifier: GPL-2.0

//! Copying from and to the memory of the calling process.

use crate::{
    bindings,
    error::{code::EFAULT, Result},
};

#[derive(Clone, Copy)]
pub struct UserPtr(usize);

impl UserPtr {
    pub fn from_addr(address: usize) -> Self {
        Self(address)
    }
}

/// It is its own reader and writer.
pub struct UserSlice {
    address: usize,
    len: usize,
}

impl UserSlice {
    pub fn new(start: UserPtr, len: usize) -> Self {
        let address = start.0;
        Self { address, len }
    }

    pub fn reader(self) -> Self {
        self
    }

    pub fn writer(self) -> Self {
        self
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Moves past `count` bytes, if `copy` succeeds at their address.
    fn advance(&mut self, count: usize, copy: impl FnOnce(usize) -> bool) -> Result {
        let left = self.len.checked_sub(count).filter(|_| copy(self.address));
        self.len = left.ok_or(EFAULT)?;
        self.address = self.address.wrapping_add(count);
        Ok(())
    }

    pub fn read_slice(&mut self, to: &mut [u8]) -> Result {
        // SAFETY: The length is the slice's, and the helper checks the user's address.
        self.advance(to.len(), |from| unsafe {
            bindings::framewalk_copy_in(to.as_mut_ptr().cast(), from, to.len())
        })
    }

    pub fn write_slice(&mut self, from: &[u8]) -> Result {
        // SAFETY: The length is the slice's, and the helper checks the user's address.
        self.advance(from.len(), |to| unsafe {
            bindings::framewalk_copy_out(to, from.as_ptr().cast(), from.len())
        })
    }
}
