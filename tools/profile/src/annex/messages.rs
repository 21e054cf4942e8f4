// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The protocol buffer in an annex. Later releases must read it, so fields are only ever added.

use crate::{
    code::{MappedFile, RunningMapping, RunningProcess},
    profile::{name, Frame, Map},
};
use prost::Message;
use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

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

impl StoredNames {
    pub fn new((file, offsets): (&MappedFile, &Map<u64, Vec<Frame>>)) -> Self {
        let frames = offsets.iter().flat_map(|(&offset, frames)| {
            frames.iter().map(move |it| StoredFrame {
                offset,
                function: it.function.to_string(),
                source: it.source.to_string(),
                line: it.line,
                start_line: it.start_line,
            })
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
                function: name(it.function),
                source: name(it.source),
                line: it.line,
                start_line: it.start_line,
                is_inlined: !frames.is_empty(),
                ..Default::default()
            });
        }
        (self.file.into(), offsets)
    }
}
