// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The paths of the machine's cgroups, by their ids.

use framewalk::Text;
use framewalk_profile::{
    cgroup,
    profile::{name, Name},
};
use rustc_hash::FxHashMap;
use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// Where the hierarchy that perf goes by may be: with version 1, with both versions, or with 2.
const ROOTS: [&str; 3] = [
    "/sys/fs/cgroup/perf_event",
    "/sys/fs/cgroup/unified",
    "/sys/fs/cgroup",
];

#[derive(Default)]
pub struct Cgroups {
    root: PathBuf,
    /// By id, which is the inode number: each path, and whether it was gone at the last sweep.
    known: FxHashMap<u64, (Text, bool)>,
}

impl Cgroups {
    fn directory(root: &Path, path: &Path) -> PathBuf {
        root.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn discover(&mut self) {
        let is_mounted = |root: &&str| Path::new(root).join("cgroup.procs").exists();
        let Some(root) = ROOTS.into_iter().find(is_mounted) else {
            return;
        };
        self.root = root.into();
        let mut paths = vec![PathBuf::from("/")];
        while let Some(path) = paths.pop() {
            let directory = Self::directory(&self.root, &path);
            let id = directory.metadata().map(|meta| meta.ino());
            self.known
                .extend(id.map(|id| (id, (path.as_path().into(), false))));
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            let children = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
            paths.extend(children.map(|entry| path.join(entry.file_name())));
        }
    }

    /// Takes the body of a `PERF_RECORD_CGROUP`.
    pub fn created(&mut self, record: &[u8]) {
        if let Some((id, path)) = cgroup::parse_record(record) {
            self.known.insert(id, (path.into(), false));
        }
    }

    pub fn path(&self, id: u64) -> Option<Name> {
        // A 32-bit kernel has the rest of an id in the inode's generation.
        let known = self.known.get(&id).or(self.known.get(&(id as u32).into()));
        known.map(|it| name(it.0.as_bytes()))
    }

    /// Forgets those that were gone at the last call too.
    pub fn sweep(&mut self) {
        self.known.retain(|&id, (path, was_gone)| {
            let meta = Self::directory(&self.root, path.as_path()).metadata();
            let is_gone = !meta.is_ok_and(|meta| meta.ino() as u32 == id as u32);
            !(std::mem::replace(was_gone, is_gone) && is_gone)
        });
    }
}
