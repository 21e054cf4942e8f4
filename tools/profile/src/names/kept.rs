// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Holding files open, in case they are gone when a recording ends.

use crate::{files, profile::Map};
use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// The files that are held open, of the 1,024 that a process usually may.
const MAX_KEPT: usize = 512;

/// The open files, by the path that their process knows and by inode. Its clones share them.
#[derive(Clone, Default)]
pub struct Kept(Arc<Mutex<Map<(PathBuf, u64), File>>>);

impl Kept {
    fn files(&self) -> MutexGuard<'_, Map<(PathBuf, u64), File>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Holds the file that `open` gives, unless it is held or there is no room.
    pub fn add(&self, path: PathBuf, inode: u64, open: impl FnOnce() -> Option<File>) {
        let (key, has_room) = ((path, inode), self.files().len() < MAX_KEPT);
        if has_room && !self.files().contains_key(&key) {
            let file = open();
            self.files().extend(file.map(|file| (key, file)));
        }
    }

    /// The files that have had a path. Each is opened anew, for a position of its own.
    pub(super) fn at(&self, path: &Path) -> Vec<File> {
        let files = self.files();
        let named = files.iter().filter(|(key, _)| key.0 == path);
        named
            .filter_map(|(_, file)| File::open(files::path_of(file)).ok())
            .collect()
    }
}
