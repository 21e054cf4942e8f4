// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An ELF file, read by the same code as in the module.

use crate::{Address, Error, Format, Machine, Result, Section, SectionKind, Sections, Text};
use framewalk_unwind::{self as unwind, elf, hosted::Hosted, FileOffset, Options, Segment, Table};
use object::{Object, ObjectSymbol, ReadCache, SymbolKind};
use std::{
    fs::{File, OpenOptions},
    io::{self, Seek, Write},
    ops::Range,
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, OpenOptionsExt},
    },
    path::Path,
};

/// Opens a regular file. A device or a FIFO is not even opened: any user can put a link to one
/// where root looks for a debug file, and opening a watchdog starts it.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    let open = |path: &Path, flags| OpenOptions::new().read(true).custom_flags(flags).open(path);
    let handle = open(path, libc::O_PATH)?;
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let same = format!("/proc/self/fd/{}", handle.as_raw_fd());
    match open(same.as_ref(), libc::O_NONBLOCK) {
        // A build's chroot may have no /proc.
        Err(error) if error.kind() == io::ErrorKind::NotFound => open(path, libc::O_NONBLOCK),
        opened => opened,
    }
}

struct Contents {
    file: File,
    size: u64,
}

impl elf::Source for Contents {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, offset: FileOffset, buffer: &mut [u8]) -> unwind::error::Result {
        self.file
            .read_exact_at(buffer, offset.0)
            .map_err(|_| unwind::Error::Io)
    }
}

/// What the `object` crate makes of a file.
pub(crate) type Parsed<'a> = object::File<'a, object::ReadCacheRange<'a, File>>;

/// A program or a shared library.
///
/// ```
/// let binary = framewalk::Binary::open("/proc/self/exe".as_ref())?;
/// let coverage = binary.coverage()?;
/// assert!(coverage.formats.contains(&"eh_frame"));
/// # Ok::<(), framewalk::Error>(())
/// ```
pub struct Binary {
    path: Text,
    contents: Contents,
    cache: ReadCache<File>,
    pub(crate) image: elf::Image<Hosted>,
    /// A `.debug_frame` that the kernel cannot get from the file itself.
    pub(crate) debug_frame: Option<Vec<u8>>,
}

impl Binary {
    /// Opens the file at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(
            open_regular(path).map_err(Error::on(path))?,
            path.into(),
            None,
        )
    }

    /// Takes an image that is in memory, such as the vDSO.
    pub fn from_bytes(bytes: &[u8], name: Text) -> Result<Self> {
        let in_memory = || -> io::Result<File> {
            let mut file = File::from(rustix::fs::memfd_create(
                "image",
                rustix::fs::MemfdFlags::CLOEXEC,
            )?);
            file.write_all(bytes)?;
            file.rewind()?;
            Ok(file)
        };
        Self::new(in_memory().map_err(Error::on(name.as_path()))?, name, None)
    }

    /// Takes the image in `file` that has code among the `mapped` bytes, or else the one at its
    /// start.
    pub fn new(file: File, path: Text, mapped: Option<Range<FileOffset>>) -> Result<Self> {
        let size = file.metadata().map_err(Error::on(path.as_path()))?.len();
        let cache = ReadCache::new(file.try_clone().map_err(Error::on(path.as_path()))?);
        let contents = Contents { file, size };
        let image = match mapped {
            Some(mapped) => elf::Image::find(&contents, &mapped, elf::SEARCH_BYTES),
            None => elf::Image::parse(&contents, FileOffset(0)),
        };
        match image {
            Ok(image) => Ok(Self {
                path,
                contents,
                cache,
                image,
                debug_frame: None,
            }),
            Err(error) => Err(Error::BadFile { path, error }),
        }
    }

    /// Its path.
    pub fn path(&self) -> &Text {
        &self.path
    }

    /// The machine that it is for.
    pub fn machine(&self) -> Machine {
        self.image.machine
    }

    /// Its executable segments.
    pub fn code(&self) -> &[Segment] {
        &self.image.code
    }

    /// Its unwind sections, with their link-time addresses.
    pub fn sections(&self) -> Result<Sections<Vec<u8>>> {
        let mut sections = self
            .image
            .load(&self.contents, &Format::ALL)
            .map_err(self.error())?;
        if let Some(bytes) = self.debug_frame.clone() {
            let address = Address(0);
            *sections.get_mut(SectionKind::DebugFrame) = Section { address, bytes };
        }
        Ok(sections)
    }

    /// The table that the module would build from `formats`, in that order.
    pub fn table(&self, formats: &[Format]) -> Result<Table<Hosted>> {
        let options = Options {
            formats,
            strict: false,
        };
        unwind::compile(
            self.machine(),
            self.code(),
            &self.sections()?.borrowed(),
            options,
        )
        .map_err(self.error())
    }

    /// The link-time address of the code at a file offset.
    pub fn address_of(&self, offset: FileOffset) -> Option<Address> {
        let inside = |s: &Segment| {
            offset
                .0
                .checked_sub(s.offset.0)
                .filter(|&inside| inside < s.size)
        };
        self.code()
            .iter()
            .find_map(|segment| Some(segment.address.plus(inside(segment)?)))
    }

    /// The file offset of the code at a link-time address.
    pub fn offset_of(&self, address: Address) -> Option<FileOffset> {
        self.code()
            .iter()
            .find_map(|segment| Some(segment.tail(address)?.offset))
    }

    /// Its function symbols.
    pub fn symbols(&self) -> Symbols {
        let Some(parsed) = self.parsed() else {
            return Symbols::default();
        };
        // The lowest bit of an ARM function's address says that it is Thumb code.
        let mask = !u64::from(self.machine() == Machine::Arm);
        let mut symbols: Vec<_> = (parsed.symbols().chain(parsed.dynamic_symbols()))
            .filter(|symbol| match symbol.kind() {
                SymbolKind::Text => symbol.is_definition(),
                // Assembly often gives its entry points no type.
                SymbolKind::Unknown => {
                    let is_code = self.offset_of(Address(symbol.address())).is_some();
                    symbol.is_global() && symbol.section_index().is_some() && is_code
                }
                _ => false,
            })
            .filter_map(|symbol| {
                let start = Address(symbol.address() & mask);
                Some((
                    start..start.plus(symbol.size()),
                    Text::from(symbol.name_bytes().ok()?),
                ))
            })
            .collect();
        symbols.sort_by_key(|(range, name)| (range.start, range.is_empty(), name.as_bytes().len()));
        symbols.dedup_by_key(|(range, _)| range.start);
        Symbols(symbols)
    }

    pub(crate) fn size(&self) -> u64 {
        self.contents.size
    }

    pub(crate) fn read(&self, offset: FileOffset, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        elf::Source::read(&self.contents, offset, &mut bytes).map_err(self.error())?;
        Ok(bytes)
    }

    pub(crate) fn parsed(&self) -> Option<Parsed<'_>> {
        let base = self.image.base.0;
        object::File::parse(self.cache.range(base, self.contents.size - base)).ok()
    }

    fn error(&self) -> impl FnOnce(unwind::Error) -> Error + '_ {
        |error| Error::BadFile {
            path: self.path.clone(),
            error,
        }
    }
}

/// The functions of a [`Binary`], by link-time address.
#[derive(Clone, Debug, Default)]
pub struct Symbols(Vec<(Range<Address>, Text)>);

impl Symbols {
    /// The function at `address`. One of unknown size reaches to the next.
    pub fn at(&self, address: Address) -> Option<Text> {
        let (range, name) = self.0[..self.starting_after(address)].last()?;
        (range.is_empty() || address < range.end).then(|| demangle(name))
    }

    /// The addresses of the function that has exactly this symbol.
    pub fn named(&self, name: &str) -> Option<Range<Address>> {
        let found = self
            .0
            .iter()
            .find(|(_, known)| known.as_bytes() == name.as_bytes());
        found.map(|(range, _)| range.clone())
    }

    /// The first address after `address` at which [`Self::at`] can change.
    pub(crate) fn next_boundary(&self, address: Address) -> Option<Address> {
        let (before, after) = self.0.split_at(self.starting_after(address));
        let end = before
            .last()
            .map(|(range, _)| range.end)
            .filter(|&end| end > address);
        end.into_iter()
            .chain(after.first().map(|(range, _)| range.start))
            .min()
    }

    fn starting_after(&self, address: Address) -> usize {
        self.0.partition_point(|(range, _)| range.start <= address)
    }
}

fn demangle(name: &Text) -> Text {
    let mangled = String::from_utf8_lossy(name.as_bytes());
    let rust = rustc_demangle::try_demangle(&mangled)
        .ok()
        .map(|name| format!("{name:#}"));
    let cpp = || {
        let symbol = cpp_demangle::Symbol::new(mangled.strip_prefix("_Z").and(Some(&*mangled))?);
        symbol.ok()?.demangle(&Default::default()).ok()
    };
    rust.or_else(cpp)
        .map_or_else(|| name.clone(), |name| name.as_str().into())
}
