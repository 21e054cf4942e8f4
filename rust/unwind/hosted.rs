// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The unwinder's surroundings in an ordinary process.

use super::{
    env::{Buffer, Env, TABLE_KEYS},
    error::{Error, Result},
};
use std::sync::atomic::{AtomicU64, Ordering};

/// An [`Env`] on the standard library.
pub enum Hosted {}

impl Env for Hosted {
    type Vec<T: Copy + Send + Sync> = Vec<T>;

    fn pause() -> Result {
        Ok(())
    }

    fn fresh_keys(count: u64) -> Result<u64> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |next| {
            next.checked_add(count).filter(|&end| end <= TABLE_KEYS)
        })
        .map_err(|_| Error::NoMemory)
    }
}

impl<T: Copy> Buffer<T> for Vec<T> {
    fn with_capacity(capacity: usize) -> Result<Self> {
        let mut vec = Self::new();
        vec.try_reserve_exact(capacity)
            .map_err(|_| Error::NoMemory)?;
        Ok(vec)
    }

    #[inline]
    fn push(&mut self, value: T) -> Result {
        Vec::push(self, value);
        Ok(())
    }

    fn filled(len: usize, value: T) -> Result<Self> {
        Ok(vec![value; len])
    }
}
