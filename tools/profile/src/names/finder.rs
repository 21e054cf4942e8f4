// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding the very file that a process had mapped, which may have been in a container.

use super::{kept::Kept, perf_cache, supplier::Supplier};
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
    /// Programs may come from perf's cache and from the supplier.
    pub may_fetch: bool,
    pub kept: Kept,
    /// Where the user says that files are.
    pub roots: Vec<PathBuf>,
    pub(super) supplier: Box<dyn Supplier>,
    /// The kept files that have had samples.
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

impl Finder {
    pub fn new(supplier: impl Supplier + 'static) -> Self {
        Self {
            wants_names: true,
            wants_inlined: true,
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

    /// The file that was mapped, or why it cannot be had.
    pub(super) fn file(
        &self,
        mapped: &MappedFile,
        mapped_by: &MappedBy,
        origin: &Origin,
    ) -> Result<File, String> {
        let is_unchanged = |file: &File| !is_rewritten(file, mapped, origin);
        // In containers one path can be several files, of which perf lists the build id of one.
        let is_kept = |file: &File| match mapped.inode {
            Some(_) => has_inode(file, mapped) && is_unchanged(file),
            None => has_build_id(file, mapped),
        };
        if let Some(file) = self.kept.at(&mapped.path).into_iter().find(is_kept) {
            if let Ok(mut used) = self.used.lock() {
                used.extend(files::build_id(&file).zip(file.try_clone().ok()));
            }
            return Ok(file);
        }

        let relative = mapped.path.strip_prefix("/").unwrap_or(&mapped.path);
        let open_in = |root: &Path| files::open(&root.join(relative), 0);
        // A copy has another inode and another time.
        let mut copies = self.roots.iter().filter_map(|root| open_in(root));
        if let Some(file) = copies.find(|it| has_build_id(it, mapped)) {
            return Ok(file);
        }

        // What the process still has mapped is what it runs, whatever has become of its status.
        let (start, end) = (mapped_by.addresses.start, mapped_by.addresses.end);
        let process = files::proc_directory(mapped_by.lineage[0]);
        let still_mapped = || {
            let ways = [format!("map_files/{start:x}-{end:x}"), "exe".into()];
            let mut files = ways
                .iter()
                .filter_map(|it| files::open(&process.join(it), 0));
            files.find(|it| match mapped.inode {
                Some(_) => {
                    has_inode(it, mapped) && it.metadata().is_ok_and(|meta| meta.nlink() == 0)
                        || has_inode(it, mapped)
                            && has_build_id(it, mapped)
                            && origin.recorded.is_none()
                }
                None => mapped.build_id.is_some() && has_build_id(it, mapped),
            })
        };
        let (mut why, mut is_listed_id_wrong) = ("it is gone or unreadable", false);
        for file in Self::their_roots(mapped_by)
            .chain(["/".into()])
            .filter_map(|it| open_in(&it))
        {
            if !is_same(&file, mapped) {
                why = "another file has its path";
            } else if is_unchanged(&file) {
                return Ok(file);
            } else {
                is_listed_id_wrong = true;
            }
        }
        if let Some(file) = still_mapped() {
            return Ok(file);
        }
        if is_listed_id_wrong {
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

    /// Copies the containers' files into perf's cache, as perf does with those that it can reach.
    pub fn save_kept(&self) {
        for (id, file) in self.used.lock().iter().flat_map(|used| used.iter()) {
            perf_cache::add(id, file);
        }
    }
}
