// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The protocol buffer in an annex. Later releases must read it, so fields are only ever added.

use crate::{
    code::{MappedFile, RunningMapping, RunningProcess},
    languages::{LanguageStacks, StackId, Step},
    profile::{name, Frame, Map},
};
use prost::Message;
use std::{ffi::OsStr, io, os::unix::ffi::OsStrExt};

#[derive(Message)]
pub struct StoredAnnex {
    /// Four numbers for each: the thread, the time since the note before, the end and the frames.
    #[prost(uint64, repeated, tag = "1")]
    pub notes: Vec<u64>,
    #[prost(message, repeated, tag = "2")]
    pub processes: Vec<StoredProcess>,
    #[prost(message, repeated, tag = "3")]
    pub perf_maps: Vec<StoredPerfMap>,
    #[prost(message, repeated, tag = "4")]
    pub files: Vec<StoredFile>,
    #[prost(message, repeated, tag = "5")]
    pub names: Vec<StoredNames>,
    #[prost(message, optional, tag = "6")]
    pub languages: Option<StoredLanguages>,
}

#[derive(Message)]
pub struct StoredLanguages {
    #[prost(message, repeated, tag = "1")]
    pub frames: Vec<StoredFrame>,
    /// Three numbers for each stack: how many stacks earlier the one outside it is, the depth of
    /// its native frame, and its own frame. Stacks and frames count from 1, and 0 is none.
    #[prost(uint32, repeated, tag = "2")]
    pub stacks: Vec<u32>,
    /// The stack of each note.
    #[prost(uint32, repeated, tag = "3")]
    pub of_notes: Vec<u32>,
}

#[derive(Message)]
pub struct StoredFile {
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub inode: u64,
    #[prost(bytes = "vec", optional, tag = "3")]
    pub build_id: Option<Vec<u8>>,
    #[prost(uint64, tag = "4")]
    pub generation: u64,
}

#[derive(Message)]
pub struct StoredNames {
    #[prost(message, required, tag = "1")]
    pub file: StoredFile,
    /// Those with the same offset are a function, and then those that are inlined there.
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<StoredFrame>,
}

#[derive(Message)]
pub struct StoredFrame {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(string, tag = "2")]
    pub function: String,
    #[prost(string, tag = "3")]
    pub source: String,
    #[prost(uint32, tag = "4")]
    pub line: u32,
    #[prost(uint32, tag = "5")]
    pub start_line: u32,
    /// These two are for the frame of a language, which has no offset.
    #[prost(string, tag = "6")]
    pub file: String,
    #[prost(bool, tag = "7")]
    pub is_inlined: bool,
}

#[derive(Message)]
pub struct StoredProcess {
    #[prost(int32, tag = "1")]
    pub pid: i32,
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
    #[prost(int32, repeated, tag = "3")]
    pub threads: Vec<i32>,
    #[prost(message, repeated, tag = "4")]
    pub mappings: Vec<StoredMapping>,
}

#[derive(Message)]
pub struct StoredMapping {
    #[prost(uint64, tag = "1")]
    pub start: u64,
    #[prost(uint64, tag = "2")]
    pub end: u64,
    #[prost(uint64, tag = "3")]
    pub offset: u64,
    #[prost(uint64, tag = "4")]
    pub inode: u64,
    #[prost(bytes = "vec", tag = "5")]
    pub path: Vec<u8>,
}

#[derive(Message)]
pub struct StoredPerfMap {
    #[prost(int32, tag = "1")]
    pub pid: i32,
    /// When the process was last known to run.
    #[prost(uint64, tag = "2")]
    pub until: u64,
    /// Two numbers for each: a time, and the length that the map then had.
    #[prost(uint64, repeated, tag = "3")]
    pub lengths: Vec<u64>,
    #[prost(bytes = "vec", tag = "4")]
    pub text: Vec<u8>,
}

impl From<&RunningProcess> for StoredProcess {
    fn from(process: &RunningProcess) -> Self {
        let mapping = |it: &RunningMapping| StoredMapping {
            start: it.addresses.start,
            end: it.addresses.end,
            offset: it.offset,
            inode: it.inode,
            path: it.path.as_os_str().as_bytes().into(),
        };
        Self {
            pid: process.pid,
            name: process.name.clone(),
            threads: process.threads.clone(),
            mappings: process.mappings.iter().map(mapping).collect(),
        }
    }
}

impl From<StoredProcess> for RunningProcess {
    fn from(stored: StoredProcess) -> Self {
        let mappings = stored.mappings.iter().map(|it| RunningMapping {
            addresses: it.start..it.end,
            offset: it.offset,
            inode: it.inode,
            path: OsStr::from_bytes(&it.path).into(),
        });
        Self {
            mappings: mappings.collect(),
            pid: stored.pid,
            name: stored.name,
            threads: stored.threads,
        }
    }
}

impl From<&MappedFile> for StoredFile {
    fn from(file: &MappedFile) -> Self {
        let (inode, generation) = file.inode.unwrap_or_default();
        Self {
            path: file.path.as_os_str().as_bytes().into(),
            inode,
            generation,
            build_id: file.build_id.clone(),
        }
    }
}

impl From<StoredFile> for MappedFile {
    fn from(stored: StoredFile) -> Self {
        Self {
            path: OsStr::from_bytes(&stored.path).into(),
            build_id: stored.build_id,
            inode: Some((stored.inode, stored.generation)).filter(|it| it.0 != 0),
            mapped_at: None,
        }
    }
}

impl StoredFrame {
    fn new(offset: u64, frame: &Frame) -> Self {
        Self {
            offset,
            function: frame.function.to_string(),
            source: frame.source.to_string(),
            line: frame.line,
            start_line: frame.start_line,
            ..Default::default()
        }
    }

    fn restore(self) -> Frame {
        Frame {
            function: name(self.function),
            file: name(self.file),
            source: name(self.source),
            line: self.line,
            start_line: self.start_line,
            is_inlined: self.is_inlined,
            ..Default::default()
        }
    }
}

impl StoredLanguages {
    pub fn new(languages: &LanguageStacks, of_notes: impl Iterator<Item = StackId>) -> Self {
        let frame = |it: &Frame| StoredFrame {
            file: it.file.to_string(),
            is_inlined: it.is_inlined,
            ..StoredFrame::new(0, it)
        };
        let stack =
            |(it, id): (&Step, u32)| [id - it.outer.0, it.depth, it.frame.map_or(0, |it| it + 1)];
        Self {
            frames: languages.frames.iter().map(frame).collect(),
            stacks: languages.steps.iter().zip(1..).flat_map(stack).collect(),
            of_notes: of_notes.map(|it| it.0).collect(),
        }
    }

    pub fn restore(self) -> io::Result<(LanguageStacks, Vec<StackId>)> {
        let mut languages = LanguageStacks::default();
        let frames = self
            .frames
            .into_iter()
            .map(|it| languages.frame(&it.restore()));
        let (frames, mut ids) = (Vec::from_iter(frames), vec![StackId::NONE]);
        let add = |it: &[u32]| {
            let outer = *ids.get(ids.len().checked_sub(it[0] as usize)?)?;
            let frame = frames.get((it[2] as usize).saturating_sub(1)..it[2] as usize)?;
            ids.push(languages.push(outer, it[1], frame));
            Some(())
        };
        let is_sound = self.stacks.chunks_exact(3).try_for_each(add);
        let of_notes = self
            .of_notes
            .iter()
            .map(|&it| ids.get(it as usize).copied());
        let of_notes = is_sound
            .and(of_notes.collect())
            .ok_or(io::ErrorKind::InvalidData)?;
        Ok((languages, of_notes))
    }
}

impl StoredNames {
    pub fn new((file, offsets): (&MappedFile, &Map<u64, Vec<Frame>>)) -> Self {
        let frames = offsets.iter().flat_map(|(&offset, frames)| {
            frames.iter().map(move |it| StoredFrame::new(offset, it))
        });
        Self {
            file: file.into(),
            frames: frames.collect(),
        }
    }

    pub fn restore(self) -> (MappedFile, Map<u64, Vec<Frame>>) {
        let mut offsets = Map::<_, Vec<_>>::default();
        for it in self.frames {
            let frames = offsets.entry(it.offset).or_default();
            frames.push(Frame {
                is_inlined: !frames.is_empty(),
                ..it.restore()
            });
        }
        (self.file.into(), offsets)
    }
}
