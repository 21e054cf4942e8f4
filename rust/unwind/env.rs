// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What building a table needs from its surroundings: memory and time.

use super::{
    error::{Error, Limit, Result},
    limits,
    rule::Format,
};
use core::{marker::PhantomData, ops::DerefMut};

/// A growable array whose allocations can fail.
pub trait Buffer<T: Copy>: DerefMut<Target = [T]> + Default {
    /// An empty buffer with room for exactly `capacity` elements.
    fn with_capacity(capacity: usize) -> Result<Self>;

    /// Appends one element, in amortised constant time.
    fn push(&mut self, value: T) -> Result;

    /// Appends some elements.
    fn extend(&mut self, values: &[T]) -> Result {
        values.iter().try_for_each(|&value| self.push(value))
    }

    /// A buffer of `len` copies of `value`.
    fn filled(len: usize, value: T) -> Result<Self>;

    /// A copy of `values` with no room to spare.
    fn copied(values: &[T]) -> Result<Self> {
        let mut buffer = Self::with_capacity(values.len())?;
        buffer.extend(values)?;
        Ok(buffer)
    }
}

/// The keys of tables are below this. The rest are a cache's own.
pub const TABLE_KEYS: u64 = 1 << 63;

/// The kernel, or a process.
pub trait Env: 'static {
    /// Its growable array.
    type Vec<T: Copy + Send + Sync>: Buffer<T> + Send + Sync;

    /// Whether the decoder for `format` is to be compiled in.
    #[inline]
    fn decodes(_format: Format) -> bool {
        true
    }

    /// Lets others run, and fails if the build should stop.
    fn pause() -> Result;

    /// Returns the first of `count` consecutive numbers, from 1 to below [`TABLE_KEYS`], none of
    /// them ever returned before.
    fn fresh_keys(count: u64) -> Result<u64>;
}

/// One value in the heap. A rule is too large for a kernel stack with a file system still to come.
pub(super) struct Boxed<E: Env, T: Copy + Send + Sync>(E::Vec<T>);

impl<E: Env, T: Copy + Send + Sync + Default> Boxed<E, T> {
    /// Not inlined, so that the value is on the stack only for this moment.
    #[inline(never)]
    pub(super) fn new() -> Result<Self> {
        Buffer::filled(1, T::default()).map(Self)
    }

    #[inline]
    pub(super) fn get(&mut self) -> Result<&mut T> {
        self.0.first_mut().ok_or(Error::NoMemory)
    }
}

/// The work that is left to one build.
pub struct Budget<E> {
    until_pause: u64,
    after_pause: u64,
    env: PhantomData<E>,
}

impl<E: Env> Budget<E> {
    const SLICE: u64 = 1 << 16;

    /// The budget for sections of `bytes` bytes in all.
    pub fn for_input(bytes: u64) -> Self {
        let scaled = bytes.saturating_mul(limits::WORK_PER_BYTE);
        Self {
            until_pause: 0,
            after_pause: scaled.saturating_add(limits::BASE_WORK),
            env: PhantomData,
        }
    }

    /// Accounts for `units` of work, and pauses now and then.
    #[inline]
    pub fn spend(&mut self, units: usize) -> Result {
        match self.until_pause.checked_sub(units as u64) {
            Some(left) => self.until_pause = left,
            None => self.next_slice(units as u64)?,
        }
        Ok(())
    }

    #[cold]
    fn next_slice(&mut self, units: u64) -> Result {
        let left = self.after_pause.saturating_add(self.until_pause);
        let left = left.checked_sub(units).ok_or(Error::TooBig(Limit::Work))?;
        self.until_pause = left.min(Self::SLICE);
        self.after_pause = left.saturating_sub(Self::SLICE);
        E::pause()
    }
}

/// Pauses once in a while, in a loop whose length is bounded by other means.
#[inline]
pub(super) fn pause_at<E: Env>(iteration: usize) -> Result {
    if iteration & 0x3ffff == 0x3ffff {
        E::pause()?;
    }
    Ok(())
}
