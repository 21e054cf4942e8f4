// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding separate debug files, and a `.debug_frame` that is compressed or in one of them. The
//! kernel reads neither.

use crate::{
    binary::{open_regular, Parsed},
    Binary, Error, Process, Result, SectionKind, Text,
};
use framewalk_unwind::limits;
use object::{Object, ObjectSection, ReadCache, ReadRef};
use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// No rules are fetched for a file that has its own for this much of its code, in per cent.
const ENOUGH_COVERAGE: f64 = 95.0;

/// Where to look for separate debug files.
#[derive(Clone, Debug, Default)]
pub struct DebugFiles {
    /// Files to try before those that a binary's build id and debug link lead to.
    given: Vec<PathBuf>,
    fetch: Option<Fetch>,
}

/// Gets the debug file with a build id from elsewhere, and returns where it has put it.
type Fetch = fn(&[u8]) -> Option<PathBuf>;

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

/// The `.debug_frame` of a debug file, with the file's name.
fn debug_frame_in(file: &ReadCache<File>, path: &Path) -> Result<Option<(Text, Vec<u8>)>> {
    let (Ok(file), path) = (object::File::parse(file), Text::from(path)) else {
        return Ok(None);
    };
    Ok(debug_frame(&file, &path)?.map(|bytes| (path, bytes)))
}

fn crc_of(path: &Path) -> io::Result<u32> {
    let mut reader = BufReader::new(open_regular(path)?);
    let mut hasher = crc32fast::Hasher::new();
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
        Ok(Self { given, fetch: None })
    }

    /// Has `fetch` asked, by build id, for the debug files that are not on this machine.
    pub fn fetching(self, fetch: fn(&[u8]) -> Option<PathBuf>) -> Self {
        let fetch = Some(fetch);
        Self { fetch, ..self }
    }

    /// The separate debug file of `binary`. The file systems at `roots` are searched before ours.
    pub fn find(&self, binary: &Binary, roots: &[PathBuf]) -> Option<PathBuf> {
        let identity = Identity::of(&binary.parsed()?);
        let usual = identity.usual_places(binary.path().as_path());
        let inside = |root: &PathBuf| {
            let relative = usual.iter().filter_map(|path| path.strip_prefix("/").ok());
            relative.map(|path| root.join(path)).collect::<Vec<_>>()
        };
        (self.given.iter().cloned())
            .chain(roots.iter().flat_map(inside))
            .chain(usual.iter().cloned())
            .chain(std::iter::once_with(|| self.fetched(&identity)).flatten())
            .find(|path| identity.open(path, false).is_some())
    }

    fn fetched(&self, identity: &Identity) -> Option<PathBuf> {
        self.fetch?(identity.build_id.as_deref()?)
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
        let identity = Identity::of(&parsed);
        let mut found =
            debug_frame(&parsed, binary.path())?.map(|bytes| (binary.path().clone(), bytes));

        let usual = identity.usual_places(binary.path().as_path());
        let theirs = usual.iter().filter_map(|path| Some(process?.in_root(path)));
        let searched = theirs
            .chain(usual.iter().cloned())
            .map(|path| (path, false));
        let given = self.given.iter().map(|path| (path.clone(), is_main));
        let mut is_here = false;
        for (path, on_trust) in given.chain(searched) {
            if let Some(file) = found
                .is_none()
                .then(|| identity.open(&path, on_trust))
                .flatten()
            {
                is_here = true;
                found = debug_frame_in(&file, &path)?;
            }
        }
        let lacks_rules = || {
            binary
                .coverage()
                .is_ok_and(|it| it.coverage < ENOUGH_COVERAGE)
        };
        if found.is_none() && !is_here && self.fetch.is_some() && lacks_rules() {
            let path = self.fetched(&identity).unwrap_or_default();
            if let Some(file) = identity.open(&path, false) {
                found = debug_frame_in(&file, &path)?;
            }
        }
        let (source, bytes) = found.unzip();
        binary.debug_frame = bytes;
        Ok(source)
    }
}

impl Identity {
    fn of(binary: &Parsed<'_>) -> Self {
        let link = binary.gnu_debuglink().ok().flatten();
        Self {
            build_id: binary.build_id().ok().flatten().map(<[u8]>::to_vec),
            link: link.map(|(name, crc)| (name.into(), crc)),
        }
    }

    /// The places where gdb looks.
    fn usual_places(&self, binary: &Path) -> Vec<PathBuf> {
        let mut places = Vec::new();
        if let Some([first, rest @ ..]) = self.build_id.as_deref() {
            let rest = hex::encode(rest);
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

    /// The file at `path`, if that is the binary's debug file.
    fn open(&self, path: &Path, on_trust: bool) -> Option<ReadCache<File>> {
        let cache = ReadCache::new(open_regular(path).ok()?);
        let file = object::File::parse(&cache).ok()?;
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
        belongs.then_some(cache)
    }
}
