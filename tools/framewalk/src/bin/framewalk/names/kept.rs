// SPDX-License-Identifier: GPL-2.0

//! Holding the files of containers open, in case those are gone when a recording ends.

use crate::{files, profile::Map, samples::Identity};
use framewalk::{Process, Text};
use std::{
    fs::{self, File},
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// The files that are held open, of the 1,024 that a process usually may.
const MAX_KEPT: usize = 512;

/// The open files, by path and inode.
#[derive(Clone, Default)]
pub struct Kept(Arc<Mutex<Map<(Text, u64), File>>>);

impl Kept {
    fn files(&self) -> MutexGuard<'_, Map<(Text, u64), File>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add_from(&self, process: &Process) {
        if process.view_of_files().ok() == Process::current().view_of_files().ok() {
            return;
        }
        // perf has paths as the process sees them, and /proc as we do.
        let root = fs::read_link(format!("/proc/{}/root", process.pid())).unwrap_or_default();
        for mapping in process
            .mappings()
            .iter()
            .flatten()
            .filter(|it| it.executable && it.inode != 0)
        {
            let path = mapping.path.as_path();
            let path = Path::new("/").join(path.strip_prefix(&root).unwrap_or(path));
            let key = (path.as_path().into(), mapping.inode);
            let is_wanted = self.files().len() < MAX_KEPT;
            if is_wanted && !self.files().contains_key(&key) {
                let file = process.open_mapped(mapping);
                self.files().extend(file.map(|file| (key, file)));
            }
        }
    }

    pub fn get(&self, path: &Text, identity: &Identity) -> Option<File> {
        let files = self.files();
        let named = files.iter().filter(|(key, _)| key.0 == *path);
        // Each reader needs a position of its own.
        let mut opened = named.filter_map(|(_, file)| File::open(files::path_of(file)).ok());
        opened.find(|file| identity.matches(file))
    }
}
