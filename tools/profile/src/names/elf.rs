// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The functions of a program or a library.

use super::{
    demangle::{demangle, Signature},
    ends,
    finder::Finder,
    go::GoTable,
    image::Image,
    inlined::{Dwarf, SourceFrame},
    plt, stripped,
    symbols::Symbols,
    symtab,
};
use crate::{
    code::{MappedBy, Place, Site},
    files,
    profile::{name, Frame, Map, Name},
};
use framewalk_unwind::{FileOffset, Segment};
use object::{
    elf::{SHT_DYNSYM, SHT_SYMTAB},
    Object, ReadCache,
};
use std::{fs::File, ops::Range, path::Path};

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
    /// The tables that have names. The first with an address names it.
    symbols: Vec<Symbols>,
    stubs: Symbols,
    /// In a stripped file, the functions that may have no names.
    unwind_entries: Symbols,
    /// The offsets of the code that nothing calls.
    ends: Vec<Range<u64>>,
    dwarf: Option<Dwarf>,
    /// It has the lines of a Go program without DWARF.
    go: Option<GoTable>,
}

fn has_section(file: &File, name: &str) -> bool {
    object::File::parse(&ReadCache::new(file)).is_ok_and(|it| it.section_by_name(name).is_some())
}

impl Elf {
    pub(super) fn load(
        file: File,
        path: &Path,
        mapped_by: &MappedBy,
        finder: &Finder,
        wants_ends: bool,
    ) -> Result<Self, String> {
        let image = Image::parse(&file).map_err(|error| error.to_string())?;
        let mut elf = Self {
            code: image.code().to_vec(),
            ends: wants_ends.then(|| ends::find(&image)).unwrap_or_default(),
            ..Default::default()
        };

        let own = symtab::read(&file, SHT_SYMTAB);
        let has_dwarf = has_section(&file, ".debug_info");
        let lacks_some = own.is_none() || (finder.wants_inlined && !has_dwarf);
        let roots = finder.roots_of(mapped_by);
        let find_debug = || {
            let path = finder.supplier.debug_file(&file, path, &roots)?;
            Some((files::open(&path, 0)?, path))
        };
        let debug = (finder.wants_names && lacks_some)
            .then(find_debug)
            .flatten();
        let full = own.or_else(|| symtab::read(&debug.as_ref()?.0, SHT_SYMTAB));
        let wants_lines = finder.wants_names && finder.wants_inlined;
        let lacks_lines = wants_lines && !has_dwarf && debug.is_none();
        let go = (full.is_none() || lacks_lines)
            .then(|| GoTable::read(&file, lacks_lines))
            .flatten();
        if full.is_some() {
            elf.symbols.extend(full);
        } else {
            elf.symbols.extend(go.as_ref().and_then(GoTable::symbols));
            elf.symbols.extend(symtab::read(&file, SHT_DYNSYM));
            elf.symbols.extend(stripped::mini_debug_info(&file));
            if finder.wants_names {
                elf.unwind_entries = stripped::unwind_entries(&file).unwrap_or_default();
            }
        }
        if finder.wants_names {
            elf.stubs = plt::stubs(&file).unwrap_or_default();
        }
        elf.go = go.filter(|_| lacks_lines);
        if wants_lines {
            let dwarf = if has_dwarf {
                Some((file, path.into()))
            } else {
                debug
            };
            elf.dwarf = dwarf.map(|(file, found_at)| {
                Dwarf::new(file, [&found_at, path], &roots, &*finder.supplier)
            });
        }
        Ok(elf)
    }

    /// Our own, if it is for processes of that size.
    pub(super) fn vdso(is_32_bit: bool, finder: &Finder) -> Option<Self> {
        let bytes = finder
            .supplier
            .vdso()
            .filter(|_| is_32_bit == (usize::BITS == 32))?;
        let (file, path) = (files::in_memory(&bytes).ok()?, Path::new("/[vdso]"));
        Self::load(file, path, &MappedBy::default(), finder, false).ok()
    }

    fn address(&self, offset: u64) -> Option<u64> {
        let is_inside =
            |it: &&Segment| (it.offset..it.offset.plus(it.size)).contains(&FileOffset(offset));
        let segment = self.code.iter().find(is_inside)?;
        Some(segment.address.plus(offset - segment.offset.0).0)
    }

    fn symbol(&self, offset: u64) -> Option<&[u8]> {
        let address = self.address(offset)?;
        self.symbols
            .iter()
            .find_map(|table| table.at(address).filter(|it| !it.is_empty()))
    }

    /// The name of a function that has no symbol of its own.
    fn stand_in(&self, offset: u64, unnamed: &Frame) -> Name {
        let start = self.address(offset).and_then(|address| {
            offset.checked_sub(address - self.unwind_entries.around(address)?.start)
        });
        start.map_or(unnamed.function.clone(), |it| unnamed.stand_in_at(it))
    }

    fn stub(&self, offset: u64) -> Option<Name> {
        Some(format!("{}@plt", demangle(self.stubs.at(self.address(offset)?)?)).into())
    }

    fn is_outermost(&self, offset: u64) -> bool {
        // A runtime may plant the start of a function as a return address, which is after the site.
        let mut symbols = [offset, offset.saturating_add(1)]
            .into_iter()
            .filter_map(|it| self.symbol(it));
        let is_known = |symbol: &[u8]| OUTERMOST.iter().any(|it| it.as_bytes() == symbol);
        self.ends.iter().any(|range| range.contains(&offset))
            || symbols.any(|symbol| is_known(symbol.strip_suffix(b".abi0").unwrap_or(symbol)))
    }

    /// The name of each symbol. A C++ function has its parameters if another has the same name, in
    /// the symbol table or among these.
    fn names<'a>(&self, symbols: impl Iterator<Item = &'a [u8]>) -> Map<&'a [u8], Name> {
        let mut signatures = Map::default();
        for symbol in symbols {
            signatures
                .entry(symbol)
                .or_insert_with(|| Signature::of(symbol));
        }
        let mut is_shared = Map::<&str, (&Signature, bool)>::default();
        for it in signatures.values().flatten() {
            let (first, is_shared) = is_shared
                .entry(&it.without_parameters)
                .or_insert((it, false));
            *is_shared |= it.overloads(first);
        }
        let name_of = |symbol: &[u8], signature: &Option<Signature>| match signature {
            Some(it)
                if is_shared[&*it.without_parameters].1
                    || self
                        .symbols
                        .iter()
                        .any(|table| table.has_overload(symbol, it)) =>
            {
                name(&it.whole)
            }
            _ => demangle(symbol),
        };
        signatures
            .iter()
            .map(|(&symbol, it)| (symbol, name_of(symbol, it)))
            .collect()
    }

    /// The place at each site. `unnamed` is the frame of one that has no function.
    pub(super) fn places(&self, sites: &[Site], unnamed: &Frame) -> Vec<Place> {
        let addresses: Vec<_> = sites.iter().map(|it| self.address(it.offset)).collect();
        let mut found = self
            .dwarf
            .as_ref()
            .and_then(|it| it.frames(&addresses))
            .unwrap_or_default();
        found.resize_with(sites.len(), Vec::new);
        for ((frames, site), address) in found.iter_mut().zip(sites).zip(addresses) {
            if frames.is_empty() {
                let of_go = self
                    .go
                    .as_ref()
                    .zip(address)
                    .and_then(|(go, it)| go.frames(it));
                *frames = of_go.unwrap_or_else(|| vec![SourceFrame::default()]);
            }
            // The symbol is the name that every other tool has for the function itself.
            frames[0].symbol = self
                .symbol(site.offset)
                .map(Into::into)
                .or(frames[0].symbol.take());
        }
        let names = self.names(found.iter().flatten().filter_map(|it| it.symbol.as_deref()));
        let frame = |offset, depth, it: &SourceFrame| Frame {
            function: self.stub(offset).unwrap_or_else(|| match &it.symbol {
                Some(symbol) => names[&symbol[..]].clone(),
                None if depth == 0 => self.stand_in(offset, unnamed),
                None => "[inlined]".into(),
            }),
            file: unnamed.file.clone(),
            source: it.source.clone(),
            line: it.line,
            is_inlined: depth != 0,
        };
        let place = |(frames, site): (&Vec<SourceFrame>, &Site)| Place {
            frames: frames
                .iter()
                .enumerate()
                .map(|(depth, it)| frame(site.offset, depth, it))
                .collect(),
            is_outermost: self.is_outermost(site.offset),
        };
        found.iter().zip(sites).map(place).collect()
    }
}
