// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A number for each piece of code, and for each version of a file.

use crate::{
    code::{Code, CodeId, MappedFile},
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
    pub clock: Option<Clock>,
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
            file.build_id = recorded.build_ids.get(&file.path).cloned();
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
