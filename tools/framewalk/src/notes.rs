// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The module's notes, which tell for each callchain how its walk ended, and what a recipe has
//! listed.

use crate::{abi, sys, Device, End, Error, Process, Result};
use framewalk_unwind::recipe::{Frame, Op, Outcome, NO_NATIVE};
use std::fs::File;

/// The bytes that one ioctl reads. No note takes half as many.
const BATCH: usize = 96 << 10;

const OLDER_MODULE: &str =
    "the loaded module is older than this program; run `rmmod framewalk` as root";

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

/// What a recipe has listed for one walk.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Listed {
    /// That of the recipe.
    pub tag: u32,
    /// How it has ended.
    pub outcome: Outcome,
    /// The index of the innermost native frame in the recipe's file.
    pub anchor: Option<u32>,
    /// The frames, in the order in which it gave them.
    pub frames: Vec<Frame>,
}

/// Any note.
#[derive(Clone, Debug, PartialEq)]
pub enum Note<'a> {
    /// That of a walk.
    Walk(WalkNote, Option<Listed>),
    /// What the hash in the frames of a recipe stands for.
    Name {
        /// That of the recipe.
        tag: u32,
        /// As in [`WalkNote`].
        time: u64,
        /// The hash.
        hash: u64,
        /// As `struct framewalk_name_note` describes them.
        parts: &'a [u8],
    },
}

/// The bytes of a note that have not been read yet.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let first;
        (first, self.0) = self.0.split_first_chunk()?;
        Some(*first)
    }

    fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_ne_bytes)
    }

    fn listed(mut self) -> Option<Listed> {
        use Outcome::*;
        let [tag, outcome, anchor, _] = [self.u32()?, self.u32()?, self.u32()?, self.u32()?];
        let frame = || {
            Some(Frame {
                name: self.u64()?,
                position: self.u32()?,
                native: self.u32()?,
            })
        };
        Some(Listed {
            tag,
            outcome: *[Whole, Cut, Failed, OutOfBudget].get(outcome as usize)?,
            anchor: (anchor != NO_NATIVE).then_some(anchor),
            frames: std::iter::from_fn(frame).collect(),
        })
    }

    /// Reads all that follows a note's kind and size.
    fn note(mut self, kind: u32) -> Option<Note<'a>> {
        let (tid, time) = (self.u32()?, self.u64()?);
        match kind {
            abi::FRAMEWALK_NOTE_NAME => {
                let (hash, tag, _) = (self.u64()?, self.u32()?, self.u32()?);
                Some(Note::Name {
                    tag,
                    time,
                    hash,
                    parts: self.0,
                })
            }
            abi::FRAMEWALK_NOTE_WALK | abi::FRAMEWALK_NOTE_FRAMES => {
                let (frames, end) = (self.u32()?, *End::ALL.get(self.u32()? as usize)?);
                let listed = (kind == abi::FRAMEWALK_NOTE_FRAMES).then(|| self.listed());
                Some(Note::Walk(
                    WalkNote {
                        tid,
                        time,
                        frames,
                        end,
                    },
                    listed.flatten(),
                ))
            }
            _ => None,
        }
    }
}

/// The notes in `bytes`. Kinds and ends that are newer than we are skipped.
fn notes(mut bytes: &[u8]) -> impl Iterator<Item = Note<'_>> {
    let notes = std::iter::from_fn(move || {
        let [a, b, c, d] = *bytes.first_chunk()?;
        let (kind, size) = (u16::from_ne_bytes([a, b]), u16::from_ne_bytes([c, d]));
        let note;
        (note, bytes) = bytes.split_at_checked(size.into())?;
        Some(Fields(note.get(4..)?).note(kind.into()))
    });
    notes.flatten()
}

impl Device {
    /// Has each walk in a process that [`Self::attach_while_open`] covers leave a note, in a ring
    /// of `bytes`: a power of two from 4 KiB to 16 MiB. That of a walk takes 24.
    pub fn start_notes(&self, bytes: u32) -> Result {
        let request = abi::framewalk_start_notes {
            flags: abi::FRAMEWALK_NOTES_MONOTONIC,
            size: bytes,
        };
        sys::start_notes(&self.0, request).map_err(|errno| {
            let refused = |reason| Error::Refused { reason, errno };
            match errno {
                libc::ENOTTY => refused(OLDER_MODULE),
                libc::EBUSY => refused("too many rings for notes are open"),
                _ => Process::current().error()(errno),
            }
        })
    }

    /// Has `recipe` list the frames of each stack that has one in the file `runtime`, in the
    /// processes that [`Self::attach_with_memory`] covers. Its notes have `tag`, and its hashes
    /// start from `seed`, which should be secret. Notes must have been started.
    pub fn set_recipe(&self, runtime: &File, recipe: &[Op], tag: u32, seed: u64) -> Result {
        let raw = |op: &Op| abi::framewalk_op {
            code: op.code as u8,
            a: op.a,
            b: op.b,
            reserved: 0,
            to: op.to,
            immediate: op.immediate,
        };
        let ops = Vec::from_iter(recipe.iter().map(raw));
        sys::set_recipe(&self.0, runtime, &ops, tag, seed).map_err(|errno| {
            let refused = |reason| Error::Refused { reason, errno };
            match errno {
                libc::ENOTTY => refused(OLDER_MODULE),
                libc::EDQUOT => refused("too many files have a recipe"),
                libc::ENODATA => refused("notes have not been started"),
                _ => Process::current().error()(errno),
            }
        })
    }

    /// Gives `take` the notes of walks that have come, without waiting. Returns how many notes have
    /// found the ring full since it was made.
    pub fn read_notes(&self, mut take: impl FnMut(WalkNote)) -> Result<u64> {
        self.read_all_notes(|note| {
            if let Note::Walk(walk, _) = note {
                take(walk);
            }
        })
    }

    /// The same, for notes of all kinds.
    pub fn read_all_notes(&self, mut take: impl FnMut(Note<'_>)) -> Result<u64> {
        let mut buffer = Vec::with_capacity(BATCH);
        loop {
            let lost = sys::read_notes(&self.0, &mut buffer).map_err(Process::current().error())?;
            notes(&buffer).for_each(&mut take);
            // To wait for an empty read could take for ever on a busy machine.
            if buffer.len() < BATCH / 2 {
                return Ok(lost);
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
    let bytes = [note(9, 40, 0), note(1, 24, 99), note(1, 32, uncertain)].concat();
    let expected = WalkNote {
        tid: 7,
        time: 8,
        frames: 9,
        end: End::Uncertain,
    };
    assert_eq!(Vec::from_iter(notes(&bytes)), [Note::Walk(expected, None)]);
}
