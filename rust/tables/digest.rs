// SPDX-License-Identifier: GPL-2.0

//! Telling whether the bytes on which a table rests have changed, at far less than a build's cost.
//!
//! The digest is not cryptographic. Whoever could forge one could as well write any code there.

use crate::{
    env::Kernel,
    sys::{array::Array, gfp},
    unwind::{self, elf::Source, Buffer, Env, FileOffset},
};
use core::{cell::Cell, ops::Range};
use kernel::{prelude::*, sync::Arc};

/// The bytes that are read, or mixed in, between two pauses.
const CHUNK: usize = 64 << 10;
/// The most reads of one build that are remembered. An ordinary file takes fewer than ten.
const READS: usize = 32;

/// Stands for the size of a file, and for its bytes in one range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Digest {
    start: FileOffset,
    end: FileOffset,
    value: u64,
}

/// Only the last `bytes` of a range may have a length that is no multiple of 8.
fn mix(mut value: u64, mut bytes: &[u8]) -> u64 {
    let step = |value: u64, word: u64| {
        let product = (value ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 32)
    };
    while let Some((word, rest)) = bytes.split_first_chunk() {
        (value, bytes) = (step(value, u64::from_ne_bytes(*word)), rest);
    }
    bytes
        .iter()
        .fold(value, |value, &byte| step(value, byte.into()))
}

impl Digest {
    /// Reads as much of `offsets` as `source` has.
    #[inline(never)]
    pub(crate) fn of(source: &impl Source, offsets: Range<FileOffset>) -> Result<Self> {
        let Range { start, end } = offsets;
        let (mut value, last) = (source.size(), end.0.min(source.size()));
        let mut buffer =
            Array::<u8>::filled(last.saturating_sub(start.0).min(CHUNK as u64) as usize, 0)?;
        for at in (start.0..last).step_by(CHUNK) {
            let length = last.saturating_sub(at).min(CHUNK as u64) as usize;
            let bytes = buffer.get_mut(..length).ok_or(EINVAL)?;
            source.read(FileOffset(at), bytes)?;
            value = mix(value, bytes);
        }
        Ok(Self { start, end, value })
    }

    pub(crate) fn offsets(&self) -> Range<FileOffset> {
        self.start..self.end
    }

    /// Whether `source` still has the bytes that this stands for.
    pub(crate) fn matches(&self, source: &impl Source) -> bool {
        Self::of(source, self.offsets()).is_ok_and(|now| now == *self)
    }
}

/// A source that keeps a digest of each read.
pub(crate) struct Recorder<'a, S: ?Sized> {
    source: &'a S,
    /// `None` once a read has failed, or there is no room for its digest.
    reads: Cell<Option<Array<Digest>>>,
}

impl<'a, S: Source + ?Sized> Recorder<'a, S> {
    pub(crate) fn new(source: &'a S) -> Self {
        let reads = Cell::new(Array::with_capacity(READS).ok());
        Self { source, reads }
    }

    /// The digests, if every read has one.
    #[inline(never)]
    pub(crate) fn finish(&self) -> Option<Arc<Array<Digest>>> {
        Arc::new(Array::copied(&self.reads.take()?).ok()?, gfp()).ok()
    }
}

impl<S: Source + ?Sized> Source for Recorder<'_, S> {
    fn size(&self) -> u64 {
        self.source.size()
    }

    fn read(&self, start: FileOffset, buffer: &mut [u8]) -> unwind::error::Result {
        let reads = self.reads.take().filter(|reads| reads.len() < READS);
        self.source.read(start, buffer)?;
        if let Some(mut reads) = reads {
            let (end, mut value) = (start.plus(buffer.len() as u64), self.size());
            for chunk in buffer.chunks(CHUNK) {
                Kernel::pause()?;
                value = mix(value, chunk);
            }
            Buffer::push(&mut reads, Digest { start, end, value })?;
            self.reads.set(Some(reads));
        }
        Ok(())
    }
}
