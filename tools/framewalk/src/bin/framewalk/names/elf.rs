// SPDX-License-Identifier: GPL-2.0

//! The functions of a program or a library.

use super::{
    ends, inlined,
    symbols::{demangle, Symbol, Symbols},
    Finder, Place,
};
use crate::{files, profile::Name, samples::Witness};
use framewalk::{Binary, Process, Text};
use framewalk_unwind::{FileOffset, Segment};
use object::{
    elf,
    read::elf::{ElfFile, FileHeader, SectionHeader, Sym},
    Endianness, Object, ReadCache, ReadRef,
};
use std::{fs::File, io::Write, ops::Range, path::PathBuf};

/// The functions that have no caller, and no CFI to say so.
const OUTERMOST: [&str; 7] = [
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.mcall",
    "__start_context",
    "__startcontext",
    "__clone",
];

#[derive(Default)]
pub struct Elf {
    code: Vec<Segment>,
    symbols: Symbols,
    /// The offsets of the code that nothing calls.
    ends: Vec<Range<u64>>,
    /// The file with its DWARF, and the one that shares some of that with other files.
    dwarf: Option<(File, Option<PathBuf>)>,
}

fn symbols_of<'a, H>(file: &ElfFile<'a, H, impl ReadRef<'a>>, kind: u32) -> Option<Symbols>
where
    H: FileHeader<Endian = Endianness>,
{
    let (endian, data, sections) = (file.endian(), file.data(), file.elf_section_table());
    let table = sections
        .symbols(endian, data, kind)
        .ok()
        .filter(|it| !it.is_empty())?;
    let text = sections
        .section(table.string_section())
        .ok()?
        .data(endian, data)
        .ok()?;
    // The lowest bit of an ARM function's address says that it is Thumb code.
    let mask = !u64::from(file.elf_header().e_machine(endian) == elf::EM_ARM);
    let function = |symbol: &H::Sym| {
        let section = sections
            .section(object::SectionIndex(symbol.st_shndx(endian).into()))
            .ok()?;
        let is_code = section.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0;
        let name = symbol.st_name(endian);
        let is_function = match symbol.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
            // Assembly often gives its entry points no type, and ARM marks its code with `$`.
            elf::STT_NOTYPE => !b"$.\0".contains(text.get(name as usize)?),
            _ => false,
        };
        let start = symbol.st_value(endian).into() & mask;
        let end = section
            .sh_addr(endian)
            .into()
            .saturating_add(section.sh_size(endian).into());
        let size = match symbol.st_size(endian).into() {
            // In a stripped file the next symbol can be far away.
            0 if kind == elf::SHT_DYNSYM => return None,
            0 if symbol.st_type() == elf::STT_NOTYPE && symbol.st_bind() == elf::STB_LOCAL => {
                return None
            }
            // Such as `_init`, which would reach over the PLT.
            0 if end.saturating_sub(start) < 64 => end.saturating_sub(start),
            size => size,
        };
        (is_code && is_function).then_some(Symbol {
            start,
            size: size.try_into().ok()?,
            name,
            is_global: symbol.st_bind() != elf::STB_LOCAL,
        })
    };
    Some(Symbols::new(
        table.iter().filter_map(function).collect(),
        text.to_vec(),
    ))
}

/// The table of a kind, `SHT_SYMTAB` or `SHT_DYNSYM`.
fn symbols(file: &File, kind: u32) -> Option<Symbols> {
    match &object::File::parse(&ReadCache::new(file)).ok()? {
        object::File::Elf32(file) => symbols_of(file, kind),
        object::File::Elf64(file) => symbols_of(file, kind),
        _ => None,
    }
}

fn has_section(file: &File, name: &str) -> bool {
    object::File::parse(&ReadCache::new(file)).is_ok_and(|it| it.section_by_name(name).is_some())
}

impl Elf {
    pub fn load(
        file: File,
        path: &Text,
        witness: &Witness,
        finder: &Finder,
        wants_ends: bool,
    ) -> Result<Self, String> {
        let copy = file.try_clone().map_err(|error| error.to_string())?;
        let binary = Binary::new(copy, path.clone(), None).map_err(|error| error.to_string())?;
        let mut elf = Self {
            code: binary.code().to_vec(),
            ends: wants_ends
                .then(|| ends::find(&binary, &file))
                .unwrap_or_default(),
            ..Default::default()
        };

        let own = symbols(&file, elf::SHT_SYMTAB);
        let has_dwarf = has_section(&file, ".debug_info");
        let lacks_some = own.is_none() || (finder.wants_inlined && !has_dwarf);
        let debug = (finder.wants_names && lacks_some).then(|| finder.debug_file(&binary, witness));
        let debug = debug
            .flatten()
            .and_then(|path| Some((files::open(&path, 0)?, path)));
        elf.symbols = own
            .or_else(|| symbols(&debug.as_ref()?.0, elf::SHT_SYMTAB))
            .or_else(|| symbols(&file, elf::SHT_DYNSYM))
            .unwrap_or_default();
        if finder.wants_names && finder.wants_inlined {
            let dwarf = if has_dwarf {
                Some((file, path.as_path().into()))
            } else {
                debug
            };
            elf.dwarf = dwarf.map(|(file, path)| {
                let shared = inlined::supplement(&file, &path);
                (file, shared)
            });
        }
        Ok(elf)
    }

    /// Our own, if it is for processes of that size.
    pub fn vdso(is_32_bit: bool) -> Option<Self> {
        let process = Some(Process::current()).filter(|_| is_32_bit == (usize::BITS == 32))?;
        let mappings = process.mappings().ok()?;
        let mapping = mappings.iter().find(|it| it.path.as_bytes() == b"[vdso]")?;
        let image = process
            .read(mapping.addresses.start, mapping.size() as usize)
            .ok()?;
        let flags = rustix::fs::MemfdFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::memfd_create("vdso", flags).ok()?);
        file.write_all(&image).ok()?;
        Some(Self {
            symbols: symbols(&file, elf::SHT_DYNSYM)?,
            code: Binary::new(file, mapping.path.clone(), None)
                .ok()?
                .code()
                .to_vec(),
            ..Default::default()
        })
    }

    fn address(&self, offset: u64) -> Option<u64> {
        let is_inside =
            |it: &&Segment| (it.offset..it.offset.plus(it.size)).contains(&FileOffset(offset));
        let segment = self.code.iter().find(is_inside)?;
        Some(segment.address.plus(offset - segment.offset.0).0)
    }

    fn symbol(&self, offset: u64) -> Option<Vec<u8>> {
        self.symbols.at(self.address(offset)?)
    }

    pub fn function(&self, offset: u64) -> Option<Name> {
        self.symbol(offset).map(|symbol| demangle(&symbol))
    }

    pub fn is_outermost(&self, offset: u64) -> bool {
        // A runtime may plant the start of a function as a return address, which is after the site.
        let mut symbols = [offset, offset.saturating_add(1)]
            .into_iter()
            .filter_map(|it| self.symbol(it));
        let is_known = |symbol: &[u8]| OUTERMOST.iter().any(|it| it.as_bytes() == symbol);
        self.ends.iter().any(|range| range.contains(&offset))
            || symbols.any(|symbol| is_known(symbol.strip_suffix(b".abi0").unwrap_or(&symbol)))
    }

    pub fn add_inlined(&self, offsets: &[u64], places: &mut [Place]) {
        if let Some((file, shared)) = &self.dwarf {
            let addresses = offsets.iter().map(|&offset| self.address(offset));
            inlined::add(file, shared.as_deref(), addresses.zip(places));
        }
    }
}
