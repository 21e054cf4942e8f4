// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The functions of a program or a library.

use super::{
    demangle::{demangle, Signature},
    ends,
    finder::Finder,
    image::Image,
    inlined::{Dwarf, SourceFrame},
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
    symbols: Symbols,
    /// The offsets of the code that nothing calls.
    ends: Vec<Range<u64>>,
    dwarf: Option<Dwarf>,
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
        let find_debug = || {
            let path = finder
                .supplier
                .debug_file(&file, path, &finder.roots_of(mapped_by))?;
            Some((files::open(&path, 0)?, path))
        };
        let debug = (finder.wants_names && lacks_some)
            .then(find_debug)
            .flatten();
        elf.symbols = own
            .or_else(|| symtab::read(&debug.as_ref()?.0, SHT_SYMTAB))
            .or_else(|| symtab::read(&file, SHT_DYNSYM))
            .unwrap_or_default();
        if finder.wants_names && finder.wants_inlined {
            let dwarf = if has_dwarf {
                Some((file, path.into()))
            } else {
                debug
            };
            elf.dwarf = dwarf.map(|(file, path)| Dwarf::new(file, &path, &*finder.supplier));
        }
        Ok(elf)
    }

    /// Our own, if it is for processes of that size.
    pub(super) fn vdso(is_32_bit: bool, finder: &Finder) -> Option<Self> {
        let bytes = finder
            .supplier
            .vdso()
            .filter(|_| is_32_bit == (usize::BITS == 32))?;
        let file = files::in_memory(&bytes).ok()?;
        Some(Self {
            symbols: symtab::read(&file, SHT_DYNSYM)?,
            code: Image::parse(&file).ok()?.code().to_vec(),
            ..Default::default()
        })
    }

    fn address(&self, offset: u64) -> Option<u64> {
        let is_inside =
            |it: &&Segment| (it.offset..it.offset.plus(it.size)).contains(&FileOffset(offset));
        let segment = self.code.iter().find(is_inside)?;
        Some(segment.address.plus(offset - segment.offset.0).0)
    }

    fn symbol(&self, offset: u64) -> Option<&[u8]> {
        self.symbols
            .at(self.address(offset)?)
            .filter(|it| !it.is_empty())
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
                    || self.symbols.has_overload(symbol, it) =>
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
        for (frames, site) in found.iter_mut().zip(sites) {
            if frames.is_empty() {
                frames.push(SourceFrame::default());
            }
            // The symbol is the name that every other tool has for the function itself.
            frames[0].symbol = self
                .symbol(site.offset)
                .map(Into::into)
                .or(frames[0].symbol.take());
        }
        let names = self.names(found.iter().flatten().filter_map(|it| it.symbol.as_deref()));
        let frame = |(depth, it): (usize, &SourceFrame)| Frame {
            function: match &it.symbol {
                Some(symbol) => names[&symbol[..]].clone(),
                None if depth == 0 => unnamed.function.clone(),
                None => "[inlined]".into(),
            },
            file: unnamed.file.clone(),
            source: it.source.clone(),
            line: it.line,
            is_inlined: depth != 0,
        };
        let place = |(frames, site): (&Vec<SourceFrame>, &Site)| Place {
            frames: frames.iter().enumerate().map(frame).collect(),
            is_outermost: self.is_outermost(site.offset),
        };
        found.iter().zip(sites).map(place).collect()
    }
}
