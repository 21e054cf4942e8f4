// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The module's notes, which tell for each callchain how its walk ended.

use crate::{abi, sys, Device, End, Error, Process, Result};

/// The bytes that one ioctl reads.
const BATCH: usize = 64 << 10;

/// How one walk ended. It belongs to the thread's sample that is nearest in time and has as many
/// user addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct WalkNote {
    /// The thread.
    pub tid: u32,
    /// In nanoseconds, by `CLOCK_MONOTONIC`.
    pub time: u64,
    /// The user addresses in the callchain, the sampled one included.
    pub frames: u32,
    /// Why the walk ended.
    pub end: End,
}

impl WalkNote {
    /// From a `struct framewalk_walk_note`, after its kind and size.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (tid, bytes) = bytes.split_first_chunk()?;
        let (time, bytes) = bytes.split_first_chunk()?;
        let (frames, bytes) = bytes.split_first_chunk()?;
        Some(Self {
            tid: u32::from_ne_bytes(*tid),
            time: u64::from_ne_bytes(*time),
            frames: u32::from_ne_bytes(*frames),
            end: *End::ALL.get(u32::from_ne_bytes(*bytes.first_chunk()?) as usize)?,
        })
    }
}

/// The notes of walks among those in `bytes`. Kinds and ends that are newer than we are skipped.
fn walk_notes(mut bytes: &[u8]) -> impl Iterator<Item = WalkNote> + '_ {
    let notes = std::iter::from_fn(move || {
        let [a, b, c, d] = *bytes.first_chunk()?;
        let (kind, size) = (u16::from_ne_bytes([a, b]), u16::from_ne_bytes([c, d]));
        let note;
        (note, bytes) = bytes.split_at_checked(size.into())?;
        Some((u32::from(kind), note.get(4..)?))
    });
    notes
        .filter(|(kind, _)| *kind == abi::FRAMEWALK_NOTE_WALK)
        .filter_map(|(_, note)| WalkNote::parse(note))
}

impl Device {
    /// Has each walk in a process that [`Self::attach_while_open`] covers leave a note, in a ring
    /// of `bytes`: a power of two from 4 KiB to 16 MiB. A note takes 24.
    pub fn start_notes(&self, bytes: u32) -> Result {
        let request = abi::framewalk_start_notes {
            flags: abi::FRAMEWALK_NOTES_MONOTONIC,
            size: bytes,
        };
        sys::start_notes(&self.0, request).map_err(|errno| {
            let refused = |reason| Error::Refused { reason, errno };
            match errno {
                libc::ENOTTY => refused(
                    "the loaded module is older than this program; run `rmmod framewalk` as root",
                ),
                libc::EBUSY => refused("too many rings for notes are open"),
                _ => Process::current().error()(errno),
            }
        })
    }

    /// Gives `take` the notes that have come, without waiting. Returns how many have found the
    /// ring full since it was made.
    pub fn read_notes(&self, mut take: impl FnMut(WalkNote)) -> Result<u64> {
        let mut buffer = vec![0; BATCH];
        loop {
            let read = sys::read_notes(&self.0, &mut buffer).map_err(Process::current().error())?;
            walk_notes(&buffer[..read.size as usize]).for_each(&mut take);
            // To wait for an empty read could take for ever on a busy machine.
            if (read.size as usize) < BATCH / 2 {
                return Ok(read.lost);
            }
        }
    }
}

#[cfg(test)]
#[test]
fn later_kinds_and_fields_are_skipped() {
    let note = |kind: u16, size: u16, end: u32| {
        let head = [kind.to_ne_bytes(), size.to_ne_bytes()].concat();
        let (tid, time, frames) = (7u32.to_ne_bytes(), 8u64.to_ne_bytes(), 9u32.to_ne_bytes());
        let mut bytes = [&head[..], &tid, &time, &frames, &end.to_ne_bytes()].concat();
        bytes.resize(size.into(), 0);
        bytes
    };
    let uncertain = End::Uncertain as u32;
    let bytes = [note(2, 40, 0), note(1, 24, 99), note(1, 32, uncertain)].concat();
    let expected = WalkNote {
        tid: 7,
        time: 8,
        frames: 9,
        end: End::Uncertain,
    };
    assert_eq!(Vec::from_iter(walk_notes(&bytes)), [expected]);
}
