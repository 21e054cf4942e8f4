// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Inlined functions and source lines, from DWARF.

use super::supplier::Supplier;
use crate::{
    files,
    profile::{name, Name},
};
use object::{Object, ReadCache};
use std::{
    ffi::OsStr,
    fs::File,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

/// A function at an address, and the line of it that the address is in.
#[derive(Default)]
pub struct SourceFrame {
    pub symbol: Option<Vec<u8>>,
    pub source: Name,
    pub line: u32,
}

/// A file with DWARF.
pub struct Dwarf {
    file: File,
    /// The file into which dwz has moved what this one has in common with others.
    supplement: Option<File>,
    /// The `.dwp` file with what `-gsplit-dwarf` has left out of this one.
    package: Option<File>,
}

/// The files at a path in each of `roots`, and then in ours.
fn everywhere<'a>(path: &'a Path, roots: &'a [PathBuf]) -> impl Iterator<Item = File> + 'a {
    let inside = roots
        .iter()
        .map(move |root| root.join(path.strip_prefix("/").unwrap_or(path)));
    inside
        .chain([path.into()])
        .filter_map(|it| files::open(&it, 0))
}

fn supplement(
    file: &File,
    path: &Path,
    roots: &[PathBuf],
    supplier: &dyn Supplier,
) -> Option<File> {
    let cache = ReadCache::new(file);
    let (link, id) = object::File::parse(&cache)
        .ok()?
        .gnu_debugaltlink()
        .ok()??;
    // A debug file is often reached by a symbolic link, and the supplement is named from its target.
    let paths = path.canonicalize().into_iter().chain([path.into()]);
    let paths: Vec<_> = paths
        .map(|it| it.with_file_name("").join(OsStr::from_bytes(link)))
        .collect();
    let mut found = paths.iter().flat_map(|it| everywhere(it, roots));
    let found = found.find(|it| files::build_id(it).as_deref() == Some(id));
    found.or_else(|| files::open(&supplier.fetch(id, "debuginfo")?, 0))
}

impl Dwarf {
    /// `paths` are that of `file`, and that of the program which it describes.
    pub fn new(file: File, paths: [&Path; 2], roots: &[PathBuf], supplier: &dyn Supplier) -> Self {
        // Each unit in a package has an id, so a stale one gives no names.
        let package = paths.iter().find_map(|path| {
            let mut name = path.as_os_str().to_owned();
            name.push(".dwp");
            let found = everywhere(name.as_ref(), roots).next();
            found
        });
        let supplement = supplement(&file, paths[0], roots, supplier);
        Self {
            file,
            supplement,
            package,
        }
    }

    /// addr2line takes paths, and looks for the package beside the file. So it gets links to both.
    fn load(&self) -> Option<addr2line::Loader> {
        let (mut path, supplement) = (
            files::path_of(&self.file),
            self.supplement.as_ref().map(files::path_of),
        );
        let mut links = None;
        if let Some(package) = &self.package {
            let directory = links.insert(tempfile::tempdir().ok()?).path();
            symlink(&path, directory.join("file")).ok()?;
            symlink(files::path_of(package), directory.join("file.dwp")).ok()?;
            path = directory.join("file");
        }
        addr2line::Loader::new_with_sup(path, supplement).ok()
    }

    /// For each link-time address, its function and then those that are inlined there.
    pub fn frames(&self, addresses: &[Option<u64>]) -> Option<Vec<Vec<SourceFrame>>> {
        let dwarf = self.load()?;
        let frames_at = |address: &Option<u64>| {
            let (mut found, mut frames) = (dwarf.find_frames((*address)?).ok()?, Vec::new());
            while let Ok(Some(frame)) = found.next() {
                let symbol = frame.function.as_ref().and_then(|it| it.raw_name().ok());
                let (source, line) = frame.location.map_or((None, None), |it| (it.file, it.line));
                frames.push(SourceFrame {
                    symbol: symbol.map(|it| it.as_bytes().into()),
                    source: name(source.unwrap_or_default()),
                    line: line.unwrap_or(0),
                });
            }
            frames.reverse();
            Some(frames)
        };
        Some(
            addresses
                .iter()
                .map(|it| frames_at(it).unwrap_or_default())
                .collect(),
        )
    }
}
