// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Holding files open, in case they are gone when a recording ends.

use crate::{
    code::{undeleted, MappedFile},
    files,
    profile::Map,
};
use std::{
    fs::File,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// The files that are held open, of the 1,024 that a process usually may.
const MAX_KEPT: usize = 512;

/// The open files, by the path that their process knows and by inode. Its clones share them.
#[derive(Clone, Default)]
pub struct Kept(Arc<Mutex<Map<(PathBuf, u64), File>>>);

/// Whether a path leads to this file, or to a copy with its build id.
pub(super) fn is_at_path(file: &File, path: &Path) -> bool {
    let inode = |file: &File| file.metadata().ok().map(|it| (it.dev(), it.ino()));
    files::open(path, 0).is_some_and(|found| {
        inode(&found) == inode(file)
            || files::build_id(file).is_some_and(|id| files::build_id(&found) == Some(id))
    })
}

impl Kept {
    fn files(&self) -> MutexGuard<'_, Map<(PathBuf, u64), File>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Holds the file that `open` gives, unless it is held or there is no room. Half of the room
    /// is for the files that are out of our reach already.
    pub fn add(
        &self,
        path: &Path,
        inode: u64,
        is_out_of_reach: bool,
        open: impl FnOnce() -> Option<File>,
    ) {
        let room = if is_out_of_reach {
            MAX_KEPT
        } else {
            MAX_KEPT / 2
        };
        let (key, has_room) = ((undeleted(path).into(), inode), self.files().len() < room);
        if has_room && !self.files().contains_key(&key) {
            let file = open();
            self.files().extend(file.map(|file| (key, file)));
        }
    }

    /// Whether each can still be found by its path.
    pub fn are_all_at_their_paths(&self) -> bool {
        self.files()
            .iter()
            .all(|(key, file)| is_at_path(file, &key.0))
    }

    /// Those that have build ids, for [`crate::annex::Annex::files`].
    pub fn list(&self) -> Vec<MappedFile> {
        let described = |((path, inode), file): (&(PathBuf, u64), &File)| {
            Some(MappedFile {
                path: path.clone(),
                build_id: Some(files::build_id(file)?),
                inode: Some((*inode, 0)),
                mapped_at: None,
            })
        };
        self.files().iter().filter_map(described).collect()
    }

    /// The files that have had a path. Each is opened anew, for a position of its own.
    pub(super) fn at(&self, path: &Path) -> Vec<File> {
        let files = self.files();
        let named = files.iter().filter(|(key, _)| key.0 == undeleted(path));
        named
            .filter_map(|(_, file)| File::open(files::path_of(file)).ok())
            .collect()
    }
}
