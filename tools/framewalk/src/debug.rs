// SPDX-License-Identifier: GPL-2.0

//! Finding a `.debug_frame` that is compressed or in a separate file. The kernel reads neither.

use crate::{binary::open_regular, Binary, Error, Process, Result, SectionKind, Text};
use framewalk_unwind::limits;
use object::{Object, ObjectSection, ReadCache, ReadRef};
use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Where to look for separate debug files.
#[derive(Clone, Debug, Default)]
pub struct DebugFiles {
    /// Files to try before those that a binary's build id and debug link lead to.
    given: Vec<PathBuf>,
}

/// How a binary knows its debug file.
struct Identity {
    build_id: Option<Vec<u8>>,
    link: Option<(Text, u32)>,
}

fn debug_frame<'a>(
    file: &object::File<'a, impl ReadRef<'a>>,
    path: &Text,
) -> Result<Option<Vec<u8>>> {
    let Some(section) = file.section_by_name(SectionKind::DebugFrame.name()) else {
        return Ok(None);
    };
    let bad = |error: object::Error| Error::BadDebugFile {
        path: path.clone(),
        problem: format!("cannot read .debug_frame: {error}"),
    };
    let data = section.compressed_data().map_err(bad)?;
    if data.uncompressed_size > limits::SECTION_BYTES {
        return Err(Error::Limit("the size of .debug_frame"));
    }
    Ok(Some(data.decompress().map_err(bad)?.into_owned()).filter(|bytes| !bytes.is_empty()))
}

fn crc_of(path: &Path) -> io::Result<u32> {
    let (mut reader, mut hasher) = (BufReader::new(File::open(path)?), crc32fast::Hasher::new());
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(hasher.finalize())
}

impl DebugFiles {
    /// Adds some files to the usual places. Each serves the binary with its build id or debug
    /// link; if neither has a build id, it serves the main program.
    pub fn with(given: Vec<PathBuf>) -> Result<Self> {
        for path in &given {
            let cache = ReadCache::new(open_regular(path).map_err(Error::on(path))?);
            object::File::parse(&cache).map_err(|_| Error::BadFile {
                path: path.as_path().into(),
                error: framewalk_unwind::Error::NotElf,
            })?;
        }
        Ok(Self { given })
    }

    /// The files that were given.
    pub fn given(&self) -> &[PathBuf] {
        &self.given
    }

    /// Gives `binary` the `.debug_frame` that the kernel cannot read, if there is one, and returns
    /// the file that has it. If `process` maps the binary, its own file system is searched too.
    pub fn supply(
        &self,
        binary: &mut Binary,
        process: Option<&Process>,
        is_main: bool,
    ) -> Result<Option<Text>> {
        let kernel_reads_it = binary.image.sections.get(SectionKind::DebugFrame).size != 0;
        let Some(parsed) = binary
            .parsed()
            .filter(|_| !kernel_reads_it && !binary.image.is_go)
        else {
            return Ok(None);
        };
        let identity = Identity {
            build_id: parsed.build_id().ok().flatten().map(<[u8]>::to_vec),
            link: parsed
                .gnu_debuglink()
                .ok()
                .flatten()
                .map(|(name, crc)| (name.into(), crc)),
        };
        let mut found =
            debug_frame(&parsed, binary.path())?.map(|bytes| (binary.path().clone(), bytes));

        let usual = identity.usual_places(binary.path().as_path());
        let theirs = usual.iter().filter_map(|path| Some(process?.in_root(path)));
        let searched = theirs
            .chain(usual.iter().cloned())
            .map(|path| (path, false));
        for (path, on_trust) in self
            .given
            .iter()
            .map(|path| (path.clone(), is_main))
            .chain(searched)
        {
            if found.is_none() {
                found = identity
                    .read(&path, on_trust)?
                    .map(|bytes| (path.as_path().into(), bytes));
            }
        }
        let (source, bytes) = found.unzip();
        binary.debug_frame = bytes;
        Ok(source)
    }
}

impl Identity {
    /// The places where gdb looks.
    fn usual_places(&self, binary: &Path) -> Vec<PathBuf> {
        let mut places = Vec::new();
        if let Some([first, rest @ ..]) = self.build_id.as_deref() {
            let rest: String = rest
                .iter()
                .flat_map(|byte| format!("{byte:02x}").into_bytes())
                .map(char::from)
                .collect();
            places.push(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug").into());
        }
        let binary = std::path::absolute(binary).unwrap_or_default();
        if let Some((name, directory)) = self
            .link
            .as_ref()
            .and_then(|link| link.0.as_path().file_name())
            .zip(binary.parent())
        {
            let mirrored =
                Path::new(DEBUG_ROOT).join(directory.strip_prefix("/").unwrap_or(directory));
            places.extend(
                [directory, &directory.join(".debug"), &mirrored].map(|place| place.join(name)),
            );
        }
        places
    }

    /// The `.debug_frame` of the file at `path`, if that is the binary's debug file.
    fn read(&self, path: &Path, on_trust: bool) -> Result<Option<Vec<u8>>> {
        let Ok(cache) = open_regular(path).map(ReadCache::new) else {
            return Ok(None);
        };
        let Ok(file) = object::File::parse(&cache) else {
            return Ok(None);
        };
        let belongs = match (
            self.build_id.as_deref(),
            file.build_id().ok().flatten(),
            &self.link,
        ) {
            (Some(ours), Some(theirs), _) => ours == theirs,
            (_, _, Some((_, crc))) => crc_of(path).is_ok_and(|found| found == *crc),
            (None, None, None) => on_trust,
            _ => false,
        };
        if belongs {
            debug_frame(&file, &path.into())
        } else {
            Ok(None)
        }
    }
}
