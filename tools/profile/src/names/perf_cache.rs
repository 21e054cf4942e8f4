// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! perf's cache of files by build id, which `perf archive` takes to other machines.

use crate::files;
use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

/// Where it has the `elf` or the `kallsyms` with a build id.
pub fn path(id: &[u8], name: &str) -> Option<PathBuf> {
    let home = || Some(Path::new(&env::var_os("HOME")?).join(".debug"));
    let cache = env::var_os("PERF_BUILDID_DIR")
        .map(PathBuf::from)
        .or_else(home)?;
    let (first, rest) = id.split_at_checked(1)?;
    Some(
        cache
            .join(".build-id")
            .join(hex::encode(first))
            .join(hex::encode(rest))
            .join(name),
    )
}

/// Copies a program or a library into it, unless it is there.
pub fn add(id: &[u8], file: &File) -> Option<()> {
    let path = path(id, "elf").filter(|path| !path.exists())?;
    fs::create_dir_all(path.parent()?).ok()?;
    let mut copy = tempfile::NamedTempFile::new_in(path.parent()?).ok()?;
    io::copy(&mut File::open(files::path_of(file)).ok()?, &mut copy).ok()?;
    copy.persist(path).ok().map(drop)
}
