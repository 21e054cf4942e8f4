// SPDX-License-Identifier: GPL-2.0

//! The kernel as the unwinder's surroundings.

use crate::{
    sys::{array::Array, task},
    unwind::{self, env::TABLE_KEYS, error::Result, Buffer, Env, Error, Format},
};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use kernel::prelude::*;

/// A table in kernel memory.
pub(crate) type Table = unwind::Table<Kernel>;

pub(crate) enum Kernel {}

impl Env for Kernel {
    type Vec<T: Copy + Send + Sync> = Array<T>;

    #[inline]
    fn decodes(format: Format) -> bool {
        match format {
            Format::EhFrame => cfg!(CONFIG_FRAMEWALK_EH_FRAME),
            Format::SFrame => cfg!(CONFIG_FRAMEWALK_SFRAME),
            Format::DebugFrame => cfg!(CONFIG_FRAMEWALK_DEBUG_FRAME),
            Format::Ehabi => cfg!(CONFIG_FRAMEWALK_EHABI),
        }
    }

    fn pause() -> Result {
        task::pause().map_err(|_| Error::Interrupted)
    }

    fn fresh_keys(count: u64) -> Result<u64> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_update(Relaxed, Relaxed, |first| {
            first.checked_add(count).filter(|&end| end <= TABLE_KEYS)
        })
        .map_err(|_| Error::NoMemory)
    }
}

impl<T: Copy> Buffer<T> for Array<T> {
    fn with_capacity(capacity: usize) -> Result<Self> {
        let mut array = Self::default();
        array.reserve(capacity).map_err(|_| Error::NoMemory)?;
        Ok(array)
    }

    #[inline]
    fn push(&mut self, value: T) -> Result {
        Array::push(self, value).map_err(|_| Error::NoMemory)
    }

    fn filled(len: usize, value: T) -> Result<Self> {
        const CHUNK: usize = 1 << 20;
        let mut array = Self::with_capacity(len)?;
        loop {
            array.fill_up(CHUNK, value);
            if array.len() == len {
                return Ok(array);
            }
            Kernel::pause()?;
        }
    }
}

impl From<Error> for kernel::error::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::NotElf | Error::NotLoadable | Error::WrongMachine => ENOEXEC,
            Error::Truncated | Error::Malformed(_) => EBADMSG,
            Error::UnknownVersion(_) => EPROTONOSUPPORT,
            Error::TooBig(_) => EFBIG,
            Error::NoMemory => ENOMEM,
            Error::Interrupted => EINTR,
            Error::Io => EIO,
        }
    }
}
