// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a stripped file still says of its functions.

use super::{
    symbols::{Symbol, Symbols},
    symtab,
};
use crate::files;
use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use lzma_rust2::XzReader;
use object::{elf::SHT_SYMTAB, Object, ObjectSection, ReadCache};
use std::{fs::File, io::Read, ops::Range};

/// The most that MiniDebugInfo may take once it is unpacked.
const MAX_MINI_DEBUG_INFO: u64 = 64 << 20;

/// The addresses of each entry of `.eh_frame`, which are a function's or its cold part's.
pub fn function_bounds(file: &File) -> Option<Vec<Range<u64>>> {
    let cache = ReadCache::new(file);
    let file = object::File::parse(&cache).ok()?;
    let section = file.section_by_name(".eh_frame")?;
    let mut frames = EhFrame::new(section.data().ok()?, LittleEndian);
    frames.set_address_size(if file.is_64() { 8 } else { 4 });
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut entries, mut found) = (frames.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else {
            continue;
        };
        let entry = partial.parse(EhFrame::cie_from_offset).ok();
        found.extend(entry.map(|it| it.initial_address()..it.end_address()));
    }
    Some(found)
}

/// Those as symbols that have no names.
pub fn unwind_entries(file: &File) -> Option<Symbols> {
    let symbol = |it: Range<u64>| Symbol::spanning(it.start, it.end.checked_sub(it.start)?, 0);
    let found = function_bounds(file)?.into_iter().filter_map(symbol);
    Some(Symbols::new(found.collect(), Vec::new()))
}

/// The symbols that Fedora and its relatives keep in `.gnu_debugdata`, as an ELF file packed by xz.
/// It has those that `.dynsym` lacks.
pub fn mini_debug_info(file: &File) -> Option<Symbols> {
    let cache = ReadCache::new(file);
    let file = object::File::parse(&cache).ok()?;
    let (packed, mut bytes) = (
        file.section_by_name(".gnu_debugdata")?.data().ok()?,
        Vec::new(),
    );
    XzReader::new(packed, false)
        .take(MAX_MINI_DEBUG_INFO)
        .read_to_end(&mut bytes)
        .ok()?;
    symtab::read(&files::in_memory(&bytes).ok()?, SHT_SYMTAB)
}
