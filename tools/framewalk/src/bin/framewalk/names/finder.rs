// SPDX-License-Identifier: GPL-2.0

//! Finding the very file that a process had mapped, which may have been in a container.

use super::Kept;
use crate::{
    debuginfod, files,
    profile::Map,
    samples::{Identity, Witness},
};
use framewalk::{Binary, DebugFiles, Text};
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Mutex,
};

/// A file in perf's cache, which `perf archive` takes to other machines.
pub fn cached(id: &[u8], name: &str) -> Option<PathBuf> {
    let home = || Some(Path::new(&std::env::var_os("HOME")?).join(".debug"));
    let cache = std::env::var_os("PERF_BUILDID_DIR")
        .map(PathBuf::from)
        .or_else(home)?;
    let (first, rest) = id.split_at_checked(1)?;
    Some(
        cache
            .join(".build-id")
            .join(files::hex(first))
            .join(files::hex(rest))
            .join(name),
    )
}

pub struct Finder {
    /// Else it only matters where stacks end.
    pub wants_names: bool,
    pub wants_inlined: bool,
    /// Files may come from perf's cache and from debuginfod.
    pub may_fetch: bool,
    pub kept: Kept,
    /// Where the user says that files are.
    pub roots: Vec<PathBuf>,
    debug: DebugFiles,
    /// The kept files that have had samples.
    used: Mutex<Map<Vec<u8>, File>>,
}

impl Finder {
    pub fn new(debug: DebugFiles) -> Self {
        Self {
            wants_names: true,
            wants_inlined: true,
            may_fetch: true,
            kept: Kept::default(),
            roots: Vec::new(),
            debug,
            used: Mutex::default(),
        }
    }

    fn roots_of(&self, witness: &Witness) -> Vec<PathBuf> {
        let pids = witness.lineage.iter().filter(|&&pid| pid > 0);
        let theirs = pids.map(|pid| format!("/proc/{pid}/root").into());
        self.roots.iter().cloned().chain(theirs).collect()
    }

    pub fn debug_file(&self, binary: &Binary, witness: &Witness) -> Option<PathBuf> {
        self.debug.find(binary, &self.roots_of(witness))
    }

    /// The file that had a path, or why it cannot be had.
    pub fn file(
        &self,
        path: &Text,
        identity: &Identity,
        witness: &Witness,
    ) -> Result<File, String> {
        if let Some(file) = self.kept.get(path, identity) {
            if let Ok(mut used) = self.used.lock() {
                used.extend(files::build_id(&file).zip(file.try_clone().ok()));
            }
            return Ok(file);
        }
        let relative = path.as_path().strip_prefix("/").unwrap_or(path.as_path());
        let (pid, start, end) = (
            witness.lineage[0],
            witness.addresses.start,
            witness.addresses.end,
        );
        let mapped = PathBuf::from(format!("/proc/{pid}/map_files/{start:x}-{end:x}"));
        let inside = self
            .roots_of(witness)
            .into_iter()
            .map(|root| root.join(relative));
        let mut is_there = false;
        for (index, place) in inside.chain([path.as_path().into(), mapped]).enumerate() {
            if let Some(file) = files::open(&place, 0) {
                // A copy has another inode.
                if identity.matches(&file)
                    || (index < self.roots.len() && identity.inode().is_some())
                {
                    return Ok(file);
                }
                is_there = true;
            }
        }
        let elsewhere = match identity {
            Identity::BuildId(id) if self.may_fetch => (cached(id, "elf").filter(|it| it.exists()))
                .or_else(|| debuginfod::fetch(id, "executable")),
            _ => None,
        };
        let file = elsewhere.and_then(|path| files::open(&path, 0));
        file.filter(|file| identity.matches(file)).ok_or_else(|| {
            let what = if is_there {
                "another file has its path"
            } else {
                "it is gone or unreadable"
            };
            format!("{what}; --root can name a directory that has the right one")
        })
    }

    /// Copies the containers' files into perf's cache, as perf does with those that it can reach.
    pub fn save_kept(&self) {
        let save = |id: &[u8], file: &File| {
            let path = cached(id, "elf").filter(|path| !path.exists())?;
            fs::create_dir_all(path.parent()?).ok()?;
            let mut copy = tempfile::NamedTempFile::new_in(path.parent()?).ok()?;
            io::copy(&mut File::open(files::path_of(file)).ok()?, &mut copy).ok()?;
            copy.persist(path).ok()
        };
        for (id, file) in self.used.lock().iter().flat_map(|used| used.iter()) {
            save(id, file);
        }
    }
}
