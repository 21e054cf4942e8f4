// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding and loading the files over which the DWARF of a program is spread.

use super::supplier::Supplier;
use crate::files;
use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, EndianSlice, LittleEndian, SectionId};
use memmap2::Mmap;
use object::{Object, ObjectSection, ReadCache};
use std::{
    borrow::Cow,
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};
use typed_arena::Arena;

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// The sections that say where variables are. They are large, and no frame needs them. But a
/// package must have them, since its index refers to them.
const UNUSED: [SectionId; 2] = [SectionId::DebugLoc, SectionId::DebugLocLists];

/// Owns the bytes of the sections that have been loaded.
#[derive(Default)]
pub struct Storage {
    mapped: Arena<Mmap>,
    unpacked: Arena<Vec<u8>>,
}

impl Storage {
    /// Returns a function that gives each section of a file. `is_split` files have other names for
    /// them.
    fn sections<'a>(
        &'a self,
        file: &File,
        is_split: bool,
    ) -> Option<impl Fn(SectionId) -> gimli::Result<Reader<'a>>> {
        // SAFETY: Nobody writes to a debug file while it is being read: linkers and package
        // managers make a new one. It is mapped since it can have gigabytes, of which little is
        // used.
        #[expect(unsafe_code, reason = "the only way to map a file")]
        let mapped = unsafe { Mmap::map(file) }.ok()?;
        let bytes: &'a [u8] = self.mapped.alloc(mapped);
        let parsed = object::File::parse(bytes).ok()?;
        let contents = move |id: SectionId| -> Option<&'a [u8]> {
            let name = if is_split { id.dwo_name()? } else { id.name() };
            let section = parsed
                .section_by_name(name)
                .filter(|_| is_split || !UNUSED.contains(&id))?;
            Some(match section.uncompressed_data().ok()? {
                Cow::Borrowed(bytes) => bytes,
                Cow::Owned(bytes) => self.unpacked.alloc(bytes),
            })
        };
        Some(move |id| Ok(Reader::new(contents(id).unwrap_or_default(), LittleEndian)))
    }
}

pub struct DwarfFiles {
    file: File,
    /// The file into which dwz has moved what this one has in common with others.
    supplement: Option<File>,
    /// The `.dwp` file with what `-gsplit-dwarf` has left out of this one.
    package: Option<File>,
    /// Without one, each unit has a `.dwo` file. Those are looked for in these file systems, and
    /// also beside the program.
    roots: Vec<PathBuf>,
    program: PathBuf,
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
    // A debug file is often reached by a symbolic link, and the supplement is named from its
    // target.
    let paths = path.canonicalize().into_iter().chain([path.into()]);
    let paths: Vec<_> = paths
        .map(|it| it.with_file_name("").join(OsStr::from_bytes(link)))
        .collect();
    let mut found = paths.iter().flat_map(|it| everywhere(it, roots));
    let found = found.find(|it| files::build_id(it).as_deref() == Some(id));
    found.or_else(|| files::open(&supplier.fetch(id, "debuginfo")?, 0))
}

impl DwarfFiles {
    /// `paths` are that of `file`, and that of the program which it describes.
    pub fn find(
        file: File,
        paths: [&Path; 2],
        roots: Vec<PathBuf>,
        supplier: &dyn Supplier,
    ) -> Self {
        // Each unit in a package has an id, so a stale one gives no names.
        let package = paths.iter().find_map(|path| {
            let mut name = path.as_os_str().to_owned();
            name.push(".dwp");
            let found = everywhere(name.as_ref(), &roots).next();
            found
        });
        Self {
            supplement: supplement(&file, paths[0], &roots, supplier),
            file,
            package,
            roots,
            program: paths[1].into(),
        }
    }

    pub fn load<'a>(&self, storage: &'a Storage) -> Option<Dwarf<Reader<'a>>> {
        let mut dwarf = Dwarf::load(storage.sections(&self.file, false)?).ok()?;
        if let Some(supplement) = &self.supplement {
            dwarf.load_sup(storage.sections(supplement, false)?).ok()?;
        }
        Some(dwarf)
    }

    pub fn load_package<'a>(&self, storage: &'a Storage) -> Option<DwarfPackage<Reader<'a>>> {
        let sections = storage.sections(self.package.as_ref()?, true)?;
        DwarfPackage::load(sections, Reader::new(&[], LittleEndian)).ok()
    }

    /// The `.dwo` file of a unit, if one with its id is found.
    pub fn load_unit<'a>(
        &self,
        unit: &SplitDwarfLoad<Reader<'a>>,
        storage: &'a Storage,
    ) -> Option<Dwarf<Reader<'a>>> {
        let path = |text: Reader<'a>| Path::new(OsStr::from_bytes(text.slice()));
        let as_built = unit
            .comp_dir
            .map_or(Path::new(""), path)
            .join(path(unit.path?));
        let paths = [
            self.program.with_file_name("").join(&as_built),
            self.program.with_file_name(as_built.file_name()?),
            as_built,
        ];
        let load = |file: File| {
            let mut dwarf = Dwarf::load(storage.sections(&file, true)?).ok()?;
            dwarf.make_dwo(&unit.parent);
            let mut headers = dwarf.units();
            let has_id = std::iter::from_fn(|| headers.next().ok()?).any(|it| {
                dwarf
                    .unit(it)
                    .is_ok_and(|it| it.dwo_id == Some(unit.dwo_id))
            });
            has_id.then_some(dwarf)
        };
        let found = paths
            .iter()
            .flat_map(|it| everywhere(it, &self.roots))
            .find_map(load);
        found
    }
}
