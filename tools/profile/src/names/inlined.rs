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
    os::unix::ffi::OsStrExt,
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
    supplement: Option<PathBuf>,
}

fn supplement(file: &File, path: &Path, supplier: &dyn Supplier) -> Option<PathBuf> {
    let cache = ReadCache::new(file);
    let (link, id) = object::File::parse(&cache)
        .ok()?
        .gnu_debugaltlink()
        .ok()??;
    let path = path
        .canonicalize()
        .ok()?
        .with_file_name("")
        .join(OsStr::from_bytes(link));
    let is_it = files::open(&path, 0).is_some_and(|it| files::build_id(&it).as_deref() == Some(id));
    is_it
        .then_some(path)
        .or_else(|| supplier.fetch(id, "debuginfo"))
}

impl Dwarf {
    pub fn new(file: File, path: &Path, supplier: &dyn Supplier) -> Self {
        let supplement = supplement(&file, path, supplier);
        Self { file, supplement }
    }

    /// For each link-time address, its function and then those that are inlined there.
    pub fn frames(&self, addresses: &[Option<u64>]) -> Option<Vec<Vec<SourceFrame>>> {
        let dwarf =
            addr2line::Loader::new_with_sup(files::path_of(&self.file), self.supplement.as_deref())
                .ok()?;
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
