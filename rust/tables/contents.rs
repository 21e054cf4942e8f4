// SPDX-License-Identifier: GPL-2.0

//! A file as the decoders read it.

use crate::{
    env::Kernel,
    sys::file,
    unwind::{self, elf::Source, Env, FileOffset},
};
use kernel::fs::File;

/// A file, up to the size that it had when its stamp was taken.
pub(crate) struct Contents<'a>(pub(crate) &'a File, pub(crate) u64);

impl Source for Contents<'_> {
    fn size(&self) -> u64 {
        self.1
    }

    fn read(&self, mut offset: FileOffset, mut buffer: &mut [u8]) -> unwind::error::Result {
        while !buffer.is_empty() {
            Kernel::pause()?;
            let count = file::read(self.0, offset.0, buffer)
                .ok()
                .filter(|&count| count != 0);
            let count = count.ok_or(unwind::Error::Io)?;
            buffer = buffer.get_mut(count..).unwrap_or_default();
            offset = offset.plus(count as u64);
        }
        Ok(())
    }
}
