// SPDX-License-Identifier: GPL-2.0

//! From a file's bytes, and nothing else, to a shared table or a refusal.

use super::{
    entry::{CodeDigest, Part, Refusal, RetryPolicy, BACK_OFF},
    quota::{Reservation, User},
};
use crate::{
    env::Kernel,
    sys::{array::Array, file, time::Instant, worker},
    unwind::{
        self,
        elf::{self, Source},
        Buffer, Env, FileOffset,
    },
};
use core::ops::Range;
use kernel::{fs::File, prelude::*};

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

/// What to build, and at whose cost.
pub(crate) struct BuildOrder<'a> {
    pub(crate) mapped: Range<FileOffset>,
    /// Whether the image can start before that, and after the start of the file.
    pub(crate) search_far: bool,
    pub(crate) options: unwind::Options<'a>,
    pub(crate) user: User,
}

/// Finds and compiles the image among the mapped bytes of `source`. In a worker, each allocation is
/// added to `reservation` first, so a build that cannot fit stops before it has read the sections.
pub(crate) fn part(
    source: &(impl Source + ?Sized),
    order: BuildOrder<'_>,
    reservation: &Reservation<'_>,
) -> Part {
    let reach = if order.search_far {
        elf::SEARCH_BYTES
    } else {
        0
    };
    let built = worker::metered(&|bytes| reservation.take(bytes).is_ok(), || {
        let image = elf::Image::<Kernel>::find(source, &order.mapped, reach)?;
        Ok((image.range(), image.compile(source, order.options)?))
    });
    let (error, is_transient) = match built {
        Ok((offsets, table)) => match reservation.charge(table) {
            Ok(charged) => {
                let table = Ok(charged);
                return Part { offsets, table };
            }
            Err(error) => (error, true),
        },
        Err::<_, unwind::Error>(error) => (error.into(), error.is_transient()),
    };
    let refusal = match reservation.shortage() {
        Some((error, bytes)) => {
            let until = Instant::now().plus(10 * BACK_OFF);
            let retry = RetryPolicy::Room { bytes, until };
            Refusal { error, retry }
        }
        None if is_transient => Refusal::for_now(error, order.user),
        None => {
            let retry = RetryPolicy::Contents;
            Refusal { error, retry }
        }
    };
    Part {
        offsets: order.mapped,
        table: Err(refusal),
    }
}

/// The digest of a part of a file. Whoever could forge it could as well write any code there.
#[inline(never)]
pub(crate) fn digest(source: &Contents<'_>, offsets: Range<FileOffset>) -> Result<CodeDigest> {
    const CHUNK: usize = 64 << 10;
    let mut buffer = Array::<u8>::filled(CHUNK, 0)?;
    let (mut digest, end) = (source.size(), offsets.end.0.min(source.size()));
    for at in (offsets.start.0..end).step_by(CHUNK) {
        let length = end.saturating_sub(at).min(CHUNK as u64) as usize;
        let (bytes, rest) = buffer.split_at_mut_checked(length).ok_or(EINVAL)?;
        source.read(FileOffset(at), bytes)?;
        rest.fill(0);
        for word in buffer.chunks_exact(8).take(length.div_ceil(8)) {
            let word = word.try_into().map_or(0, u64::from_ne_bytes);
            digest = (digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            digest ^= digest >> 32;
        }
    }
    Ok(CodeDigest { offsets, digest })
}
