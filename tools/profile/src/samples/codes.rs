// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A number for each piece of code, and for each version of a file.

use crate::{
    code::{undeleted, Code, CodeId, MappedFile},
    files,
    origin::Clock,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::PathBuf;

pub const KERNEL: CodeId = 0;
pub const UNKNOWN: CodeId = 1;

/// What is known of the files of a recording before its records are read.
#[derive(Default)]
pub struct RecordedFiles {
    /// The build ids that perf has read when it ended.
    pub build_ids: FxHashMap<PathBuf, Vec<u8>>,
    /// Those that `record` has read, by path and inode.
    pub kept_ids: FxHashMap<(PathBuf, u64), Vec<u8>>,
    pub clock: Option<Clock>,
    /// Its records are dated by `CLOCK_MONOTONIC`, as those of a jitdump are.
    pub is_monotonic: bool,
}

impl RecordedFiles {
    fn kept_id(&self, file: &MappedFile) -> Option<&Vec<u8>> {
        self.kept_ids
            .get(&(undeleted(&file.path).into(), file.inode?.0))
    }
}

#[derive(Default)]
pub struct Codes {
    /// Live samples have none.
    pub recorded: Option<RecordedFiles>,
    ids: FxHashMap<Code, CodeId>,
    codes: FxHashMap<CodeId, Code>,
    last: CodeId,
    /// For each file of a recording: when it last changed, and when it was first mapped before
    /// and after that.
    versions: FxHashMap<MappedFile, (u64, [Option<u64>; 2])>,
}

impl Codes {
    pub fn id(&mut self, code: Code) -> CodeId {
        *self.ids.entry(code).or_insert_with_key(|code| {
            self.last = self.last.max(UNKNOWN) + 1;
            self.codes.insert(self.last, code.clone());
            self.last
        })
    }

    /// The number of a file that is mapped at some time. Unless the kernel has read its build id,
    /// it may have been rewritten since an earlier mapping, and so is another piece of code. The
    /// mappings of a recording share a number where the file's time of change allows that.
    pub fn file_id(&mut self, mut file: MappedFile, mut time: u64) -> CodeId {
        if file.build_id.is_some() {
            return self.id(Code::File(file));
        }
        if let Some(recorded) = &self.recorded {
            let (changed_at, first) = self.versions.entry(file.clone()).or_insert_with(|| {
                let meta = file.path.metadata();
                (meta.map_or(0, |it| files::changed_at(&it)), [None; 2])
            });
            let is_after = recorded
                .clock
                .is_some_and(|it| it.wall_time(time) >= *changed_at);
            time = *first[usize::from(is_after)].get_or_insert(time);
        }
        file.mapped_at = Some(time);
        self.id(Code::File(file))
    }

    /// Whether a mapping of nameless memory is known to be of an ELF file.
    pub fn is_elf(&self, file: &MappedFile) -> bool {
        file.build_id.is_some()
            || self
                .recorded
                .as_ref()
                .is_some_and(|it| it.kept_id(file).is_some())
    }

    /// Gives build ids to the files of a recording, once all mappings are known. perf lists one for
    /// each path, which says nothing if that has been several files, as in containers.
    pub fn add_build_ids<'a>(&self, files: impl Iterator<Item = &'a mut MappedFile>) {
        let Some(recorded) = &self.recorded else {
            return;
        };
        let mut inodes = FxHashMap::<_, FxHashSet<_>>::default();
        for file in self.versions.keys() {
            inodes
                .entry(&file.path)
                .or_default()
                .insert(file.inode.map(|it| it.0));
        }
        for file in files.filter(|it| it.build_id.is_none()) {
            let is_alone = inodes.get(&file.path).is_some_and(|it| it.len() == 1);
            let listed = recorded.build_ids.get(&file.path).filter(|_| is_alone);
            file.build_id = recorded.kept_id(file).or(listed).cloned();
        }
    }

    pub fn get(&self, id: CodeId) -> &Code {
        match id {
            KERNEL => &Code::Kernel,
            _ => self.codes.get(&id).unwrap_or(&Code::Unknown),
        }
    }

    /// Forgets all others.
    pub fn keep(&mut self, used: &FxHashSet<CodeId>) {
        self.ids.retain(|_, id| used.contains(id));
        self.codes.retain(|id, _| used.contains(id));
    }
}
