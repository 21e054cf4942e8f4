// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `record` knows and perf does not, kept at the end of perf's own file.
//!
//! perf finds each part of a file by its offset, so it never reads what follows the last. The
//! annex is a gzipped protocol buffer, then its length in 8 little-endian bytes, then [`MAGIC`].

mod messages;

use crate::{
    code::{MappedFile, RunningProcess, SavedNames},
    files,
    languages::{LanguageStacks, StackId},
    notes::Note,
    perf_maps::{PerfMap, PerfMaps},
};
use flate2::{read::GzDecoder, write::GzEncoder, Compression};
use framewalk_unwind::End;
use messages::{StoredAnnex, StoredLanguages, StoredNames, StoredPerfMap};
use prost::Message;
use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::Path,
};

const MAGIC: &[u8; 16] = b"framewalk annex1";
const FOOTER: u64 = 8 + MAGIC.len() as u64;
/// The most that an annex may take once it is unpacked.
const MAX_SIZE: u64 = 2 << 30;
/// The perf maps that are kept take at most so many bytes.
const MAX_MAPS: u64 = 1 << 30;

/// Its times are by `CLOCK_MONOTONIC`, so they serve only a recording made with `-k mono`.
#[derive(Default)]
pub struct Annex {
    pub notes: Vec<Note>,
    /// The stacks that those have.
    pub languages: LanguageStacks,
    /// Processes that perf may not describe, as they were before it started.
    pub processes: Vec<RunningProcess>,
    pub perf_maps: PerfMaps,
    /// The build ids of mapped files, by path and inode, that perf may not find when it ends.
    pub files: Vec<MappedFile>,
    pub names: SavedNames,
}

impl Annex {
    fn encode(&self) -> io::Result<Vec<u8>> {
        let mut stored = StoredAnnex {
            files: self.files.iter().map(Into::into).collect(),
            names: self.names.iter().map(StoredNames::new).collect(),
            processes: self.processes.iter().map(Into::into).collect(),
            ..Default::default()
        };
        let (mut notes, mut last) = (self.notes.clone(), 0);
        notes.sort_by_key(|it| it.time);
        if !self.languages.steps.is_empty() {
            let of_notes = notes.iter().map(|it| it.language);
            stored.languages = Some(StoredLanguages::new(&self.languages, of_notes));
        }
        for note in notes {
            let elapsed = note.time - std::mem::replace(&mut last, note.time);
            stored.notes.extend([
                note.tid.into(),
                elapsed,
                note.end as u64,
                note.frames.into(),
            ]);
        }
        self.perf_maps.look();
        let mut room = MAX_MAPS;
        for (pid, until, map) in self.perf_maps.list() {
            let mut text = Vec::new();
            room -= File::open(files::path_of(&map.file))?
                .take(room)
                .read_to_end(&mut text)? as u64;
            let lengths = map.lengths.iter().flat_map(|it| [it.0, it.1]).collect();
            stored.perf_maps.push(StoredPerfMap {
                pid,
                until,
                lengths,
                text,
            });
        }
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(&stored.encode_to_vec())?;
        packed.finish()
    }

    /// Adds it to the file or the directory that `perf record -o` has written, whole or not at all.
    /// The file keeps its time of modification.
    pub fn append_to(&self, recording: &Path) -> io::Result<()> {
        let mut bytes = self.encode()?;
        bytes.extend((bytes.len() as u64).to_le_bytes());
        bytes.extend(MAGIC);
        let path = if recording.is_dir() {
            &recording.join("data")
        } else {
            recording
        };
        let file = File::options().read(true).write(true).open(path)?;
        let (meta, mut header) = (file.metadata()?, [0; 56]);
        file.read_exact_at(&mut header, 0)?;
        // perf reads a stream, or a file that it has not finished, to the very end.
        if !header.starts_with(b"PERFILE2") || header[8] == 16 || header[48..] == [0; 8] {
            return Err(io::Error::other("perf has not finished it"));
        }
        let written = file.write_all_at(&bytes, meta.len());
        if written.is_err() {
            file.set_len(meta.len())?;
        }
        written.and(file.set_modified(meta.modified()?))
    }

    /// The annex at the end of a file, if it has one.
    pub(crate) fn read(file: &File) -> io::Result<Option<Self>> {
        let mut footer = [0; FOOTER as usize];
        let Some(end) = file.metadata()?.len().checked_sub(FOOTER) else {
            return Ok(None);
        };
        file.read_exact_at(&mut footer, end)?;
        let Some(length) = footer.strip_suffix(MAGIC).and_then(|it| it.first_chunk()) else {
            return Ok(None);
        };
        let length = u64::from_le_bytes(*length);
        if length > end.min(MAX_SIZE) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let (mut packed, mut bytes) = (vec![0; length as usize], Vec::new());
        file.read_exact_at(&mut packed, end - length)?;
        GzDecoder::new(&packed[..])
            .take(MAX_SIZE)
            .read_to_end(&mut bytes)?;
        let stored = StoredAnnex::decode(&bytes[..])?;

        let mut time = 0u64;
        let (languages, of_notes) = stored.languages.unwrap_or_default().restore()?;
        let notes = stored
            .notes
            .chunks_exact(4)
            .enumerate()
            .filter_map(|(index, it)| {
                time = time.saturating_add(it[1]);
                // A later release may know more ends.
                let end = *End::ALL.get(usize::try_from(it[2]).ok()?)?;
                let (tid, frames) = (it[0] as u32, it[3] as u32);
                Some(Note {
                    tid,
                    time,
                    end,
                    frames,
                    language: of_notes.get(index).copied().unwrap_or(StackId::NONE),
                })
            });
        let annex = Self {
            files: stored.files.into_iter().map(Into::into).collect(),
            names: stored.names.into_iter().map(StoredNames::restore).collect(),
            notes: notes.collect(),
            languages,
            processes: stored.processes.into_iter().map(Into::into).collect(),
            perf_maps: PerfMaps::default(),
        };
        for it in stored.perf_maps {
            let map = PerfMap {
                file: files::in_memory(&it.text)?.into(),
                lengths: it
                    .lengths
                    .chunks_exact(2)
                    .map(|it| (it[0], it[1]))
                    .collect(),
            };
            annex.perf_maps.restore(it.pid, it.until, map);
        }
        Ok(Some(annex))
    }
}
