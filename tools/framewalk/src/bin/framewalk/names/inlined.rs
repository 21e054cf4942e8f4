// SPDX-License-Identifier: GPL-2.0

//! Inlined functions and source lines, from DWARF.

use super::{symbols::demangle, Place};
use crate::{
    debuginfod, files,
    profile::{name, Frame},
};
use framewalk::Text;
use object::{Object, ReadCache};
use std::{
    fs::File,
    path::{Path, PathBuf},
};

/// The file into which dwz has moved what the debug file at `path` has in common with others.
pub fn supplement(file: &File, path: &Path) -> Option<PathBuf> {
    let cache = ReadCache::new(file);
    let (link, id) = object::File::parse(&cache)
        .ok()?
        .gnu_debugaltlink()
        .ok()??;
    let path = path
        .canonicalize()
        .ok()?
        .with_file_name("")
        .join(Text::from(link).as_path());
    let is_it = files::open(&path, 0).is_some_and(|it| files::build_id(&it).as_deref() == Some(id));
    is_it
        .then_some(path)
        .or_else(|| debuginfod::fetch(id, "debuginfo"))
}

/// Adds them to each place, which is at a link-time address.
pub fn add<'a>(
    file: &File,
    supplement: Option<&Path>,
    places: impl Iterator<Item = (Option<u64>, &'a mut Place)>,
) {
    let Ok(dwarf) = addr2line::Loader::new_with_sup(files::path_of(file), supplement) else {
        return;
    };
    for (address, place) in places {
        let (Some(Ok(mut found)), [own]) =
            (address.map(|it| dwarf.find_frames(it)), &place.frames[..])
        else {
            continue;
        };
        let mut frames = Vec::new();
        while let Ok(Some(frame)) = found.next() {
            let symbol = frame.function.as_ref().and_then(|it| it.raw_name().ok());
            let (source, line) = frame.location.map_or((None, None), |it| (it.file, it.line));
            frames.push(Frame {
                function: symbol.map_or("[inlined]".into(), |it| demangle(it.as_bytes())),
                file: own.file.clone(),
                source: name(source.unwrap_or_default()),
                line: line.unwrap_or(0),
                is_inlined: true,
            });
        }
        // The symbol is the name that every other tool has for the function itself.
        if let Some(outer) = frames.last_mut() {
            (outer.function, outer.is_inlined) = (own.function.clone(), false);
            frames.reverse();
            place.frames = frames;
        }
    }
}
