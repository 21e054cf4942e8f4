// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading the functions of an ELF symbol table.

use super::symbols::{Symbol, Symbols};
use object::{
    elf,
    read::elf::{ElfFile, FileHeader, SectionHeader, Sym},
    Endianness, ReadCache, ReadRef,
};
use std::fs::File;

/// The bytes that a local label names, unless it is inside a function.
const LABEL_REACH: u64 = 128;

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
    let is_label = |symbol: &H::Sym| {
        symbol.st_type() == elf::STT_NOTYPE
            && symbol.st_bind() == elf::STB_LOCAL
            && symbol.st_size(endian).into() == 0
    };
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
            0 if is_label(symbol) => end.saturating_sub(start).min(LABEL_REACH),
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
    let of_kind = |labels| {
        table
            .iter()
            .filter(move |it| is_label(it) == labels)
            .filter_map(function)
    };
    let functions = Symbols::new(of_kind(false).collect(), text.to_vec());
    Some(functions.with_gaps_filled(of_kind(true)))
}

/// The table of a kind, `SHT_SYMTAB` or `SHT_DYNSYM`.
pub fn read(file: &File, kind: u32) -> Option<Symbols> {
    match &object::File::parse(&ReadCache::new(file)).ok()? {
        object::File::Elf32(file) => symbols_of(file, kind),
        object::File::Elf64(file) => symbols_of(file, kind),
        _ => None,
    }
}
