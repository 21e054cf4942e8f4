// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The functions of a program or a library.

use super::{
    demangle::{demangle, demangle_all, Signature},
    dwarf::DwarfFiles,
    ends,
    finder::Finder,
    go::GoTable,
    image::Image,
    inlined::{self, SourceFrame},
    plt, stripped,
    symbols::Symbols,
    symtab,
};
use crate::{
    code::{MappedBy, Place, Site},
    files,
    profile::{Frame, Name},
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
    /// In hexadecimal, or empty.
    build_id: Name,
    /// The tables that have names. The first with an address names it.
    symbols: Vec<Symbols>,
    stubs: Symbols,
    /// In a stripped file, the functions that may have no names.
    unwind_entries: Symbols,
    /// The offsets of the code that nothing calls.
    ends: Vec<Range<u64>>,
    dwarf: Option<DwarfFiles>,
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
            build_id: hex::encode(files::build_id(&file).unwrap_or_default()).into(),
            ends: wants_ends.then(|| ends::find(&image)).unwrap_or_default(),
            symbols: symtab::read(&file, SHT_SYMTAB).into_iter().collect(),
            ..Default::default()
        };
        let wants_lines = finder.wants_names && finder.wants_inlined;
        let (has_dwarf, roots) = (
            has_section(&file, ".debug_info"),
            finder.roots_of(mapped_by),
        );
        let mut debug = None;
        if (finder.wants_names && elf.symbols.is_empty()) || (wants_lines && !has_dwarf) {
            let found = finder.supplier.debug_file(&file, path, &roots);
            debug = found.and_then(|path| Some((files::open(&path, 0)?, path)));
        }
        if let Some((debug, _)) = debug.as_ref().filter(|_| elf.symbols.is_empty()) {
            elf.symbols.extend(symtab::read(debug, SHT_SYMTAB));
        }
        elf.add_what_stripping_leaves(&file, wants_lines && !has_dwarf && debug.is_none());
        elf.stubs = plt::stubs(&file, &elf.symbols).unwrap_or_default();
        let dwarf = if has_dwarf {
            Some((file, path.into()))
        } else {
            debug
        };
        if let Some((file, found_at)) = dwarf.filter(|_| wants_lines) {
            elf.dwarf = Some(DwarfFiles::find(
                file,
                [&found_at, path],
                roots,
                &*finder.supplier,
            ));
        }
        Ok(elf)
    }

    /// Makes up for a missing symbol table, and for missing DWARF if `lacks_lines`.
    fn add_what_stripping_leaves(&mut self, file: &File, lacks_lines: bool) {
        if self.symbols.is_empty() || lacks_lines {
            self.go = GoTable::read(file, lacks_lines);
        }
        if self.symbols.is_empty() {
            self.symbols
                .extend(self.go.as_ref().and_then(GoTable::symbols));
            self.symbols.extend(symtab::read(file, SHT_DYNSYM));
            self.symbols.extend(stripped::mini_debug_info(file));
            self.unwind_entries = stripped::unwind_entries(file).unwrap_or_default();
        }
        self.go.take_if(|_| !lacks_lines);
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

    pub(super) fn segment(&self, offset: u64) -> Option<&Segment> {
        let is_inside =
            |it: &&Segment| (it.offset..it.offset.plus(it.size)).contains(&FileOffset(offset));
        self.code.iter().find(is_inside)
    }

    fn address(&self, offset: u64) -> Option<u64> {
        let segment = self.segment(offset)?;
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

    /// The place at each site. `unnamed` is the frame of one that has no function.
    pub(super) fn places(&self, sites: &[Site], unnamed: &Frame) -> Vec<Place> {
        let addresses: Vec<_> = sites.iter().map(|it| self.address(it.offset)).collect();
        let mut found = self
            .dwarf
            .as_ref()
            .and_then(|it| inlined::frames(it, &addresses))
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
        let has_overload = |symbol: &[u8], it: &Signature| {
            self.symbols
                .iter()
                .any(|table| table.has_overload(symbol, it))
        };
        let names = demangle_all(
            found.iter().flatten().filter_map(|it| it.symbol.as_deref()),
            has_overload,
        );
        let frame = |offset, depth, it: &SourceFrame| Frame {
            function: self.stub(offset).unwrap_or_else(|| match &it.symbol {
                Some(symbol) => names[&symbol[..]].clone(),
                None if depth == 0 => self.stand_in(offset, unnamed),
                None => "[inlined]".into(),
            }),
            file: unnamed.file.clone(),
            build_id: self.build_id.clone(),
            source: it.source.clone(),
            line: it.line,
            start_line: it.start_line,
            is_inlined: depth != 0,
            position: None,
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
