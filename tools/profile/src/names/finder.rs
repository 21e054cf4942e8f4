// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding the very file that a process had mapped, which may have been in a container.

use super::{
    kept::{is_at_path, Kept},
    perf_cache,
    supplier::Supplier,
};
use crate::{
    code::{MappedBy, MappedFile},
    files,
    origin::Origin,
    profile::Map,
};
use std::{
    fs::File,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

pub struct Finder {
    /// Else it only matters where stacks end.
    pub wants_names: bool,
    pub wants_inlined: bool,
    /// Frames get their [`crate::profile::Position`].
    pub wants_positions: bool,
    /// The native frames of an interpreter stay beside those of its language.
    pub wants_interpreter_frames: bool,
    /// Programs may come from perf's cache and from the supplier.
    pub may_fetch: bool,
    pub kept: Kept,
    /// Where the user says that files are.
    pub roots: Vec<PathBuf>,
    pub(super) supplier: Box<dyn Supplier>,
    /// The kept files that have had samples, and that a later report would not find.
    used: Mutex<Map<Vec<u8>, File>>,
}

/// overlayfs can have the number of the layer in the high bits.
fn has_inode(file: &File, mapped: &MappedFile) -> bool {
    let inode = mapped.inode.map(|it| it.0 as u32);
    file.metadata()
        .is_ok_and(|it| inode.is_none_or(|inode| it.ino() as u32 == inode))
}

fn has_build_id(file: &File, mapped: &MappedFile) -> bool {
    mapped.build_id.is_none() || files::build_id(file) == mapped.build_id
}

/// Whether a file is known by what it holds, or else by its inode.
fn is_same(file: &File, mapped: &MappedFile) -> bool {
    has_build_id(file, mapped) && (mapped.build_id.is_some() || has_inode(file, mapped))
}

/// Whether a file was written after it had been mapped. perf reads build ids when it ends, so one
/// of those vouches for the time since then, but is the new file's after an earlier change.
fn is_rewritten(file: &File, mapped: &MappedFile, origin: &Origin) -> bool {
    let Some((mapped_at, meta)) = mapped.mapped_at.zip(file.metadata().ok()) else {
        return false;
    };
    let until = match mapped.build_id {
        Some(_) => origin.end(),
        // A later time is that of a file server's clock.
        None => Origin::default().end(),
    };
    (origin.wall_time(mapped_at) + 1..=until).contains(&files::changed_at(&meta))
}

/// The file that a process still has mapped, even if it is deleted.
fn still_mapped(mapped: &MappedFile, mapped_by: &MappedBy, origin: &Origin) -> Option<File> {
    let process = files::proc_directory(mapped_by.lineage[0]);
    let open = |name: &str| {
        let file = files::open(&process.join(name), 0).filter(|it| is_same(it, mapped));
        file.filter(|_| mapped.inode.is_some() || mapped.build_id.is_some())
    };
    // A running program cannot be written, whatever its times say. A library can be, and be loaded
    // again at the same address, though hardly in the moment since a live sample.
    let library = || {
        open(&format!(
            "map_files/{:x}-{:x}",
            mapped_by.addresses.start, mapped_by.addresses.end
        ))
    };
    open("exe").or_else(|| {
        library().filter(|it| origin.recorded.is_none() || !is_rewritten(it, mapped, origin))
    })
}

impl Finder {
    pub fn new(supplier: impl Supplier + 'static) -> Self {
        Self {
            wants_names: true,
            wants_inlined: true,
            wants_positions: false,
            wants_interpreter_frames: false,
            may_fetch: true,
            kept: Kept::default(),
            roots: Vec::new(),
            supplier: Box::new(supplier),
            used: Mutex::default(),
        }
    }

    /// The file systems of a process and of its ancestors.
    fn their_roots(mapped_by: &MappedBy) -> impl Iterator<Item = PathBuf> + '_ {
        let pids = mapped_by.lineage.iter().filter(|&&pid| pid > 0);
        pids.map(|&pid| files::proc_directory(pid).join("root"))
    }

    /// The file systems other than ours in which the files of a process may be.
    pub(super) fn roots_of(&self, mapped_by: &MappedBy) -> Vec<PathBuf> {
        self.roots
            .iter()
            .cloned()
            .chain(Self::their_roots(mapped_by))
            .collect()
    }

    /// The kept file that was mapped. If it is not at its path, [`Self::save_kept`] will save it.
    pub(super) fn kept_file(&self, mapped: &MappedFile, origin: &Origin) -> Option<File> {
        let is_it = |file: &File| {
            has_inode(file, mapped)
                && has_build_id(file, mapped)
                && !is_rewritten(file, mapped, origin)
        };
        let file = self.kept.at(&mapped.path).into_iter().find(is_it)?;
        if !is_at_path(&file, &mapped.path) {
            let id = files::build_id(&file);
            self.used.lock().ok()?.extend(id.zip(file.try_clone().ok()));
        }
        Some(file)
    }

    /// The file that was mapped, or why it cannot be had.
    pub(super) fn file(
        &self,
        mapped: &MappedFile,
        mapped_by: &MappedBy,
        origin: &Origin,
    ) -> Result<File, String> {
        if let Some(file) = self.kept_file(mapped, origin) {
            return Ok(file);
        }
        let relative = mapped.path.strip_prefix("/").unwrap_or(&mapped.path);
        let open_in = |root: &Path| files::open(&root.join(relative), 0);
        // A copy has another inode and another time.
        let mut copies = self.roots.iter().filter_map(|root| open_in(root));
        if let Some(file) = copies.find(|it| has_build_id(it, mapped)) {
            return Ok(file);
        }

        let (mut why, mut has_changed) = ("it is gone or unreadable", false);
        for file in Self::their_roots(mapped_by)
            .chain(["/".into()])
            .filter_map(|it| open_in(&it))
        {
            if !is_same(&file, mapped) {
                why = "another file has its path";
            } else if !is_rewritten(&file, mapped, origin) {
                return Ok(file);
            } else {
                has_changed = true;
            }
        }
        if let Some(file) = still_mapped(mapped, mapped_by, origin) {
            return Ok(file);
        }
        if has_changed {
            return Err("it has changed since it was mapped".into());
        }
        let elsewhere = mapped
            .build_id
            .as_ref()
            .filter(|_| self.may_fetch)
            .and_then(|id| {
                let cached = perf_cache::path(id, "elf").filter(|it| it.exists());
                files::open(
                    &cached.or_else(|| self.supplier.fetch(id, "executable"))?,
                    0,
                )
            });
        let elsewhere = elsewhere.filter(|file| has_build_id(file, mapped));
        elsewhere.ok_or(format!(
            "{why}; --root can name a directory that has the right one"
        ))
    }

    /// Copies the deleted files and the containers' into perf's cache, as perf does with those that
    /// it can reach.
    pub fn save_kept(&self) {
        for (id, file) in self.used.lock().iter().flat_map(|used| used.iter()) {
            perf_cache::add(id, file);
        }
    }
}
