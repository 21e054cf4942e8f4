// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ELF file of a runtime: its symbols, its data and the bounds of its functions.
//!
//! Addresses are those of the file's headers. [`Image::offset`] turns one into what a recipe adds
//! to its origin.

use crate::{assembler::Variable, function::number};
use framewalk_profile::names::function_bounds;
use memchr::memmem;
use object::{
    elf::{self, FileHeader64, ProgramHeader64, Rela64, Sym64},
    pod,
    read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, Sym},
    LittleEndian as LE, ReadCache,
};
use rustc_hash::FxHashMap;
use std::{cell::OnceCell, fs::File, ops::Range, os::unix::fs::FileExt};

/// No runtime has a larger table, function or section among those that are read.
const MAX_READ: u64 = 64 << 20;

pub struct Image<'a> {
    file: &'a File,
    pub is_arm64: bool,
    segments: Vec<ProgramHeader64<LE>>,
    sections: FxHashMap<Vec<u8>, Range<u64>>,
    /// Those that it defines, each with its index and its addresses.
    symbols: FxHashMap<Vec<u8>, (u32, Range<u64>)>,
    /// In the order of their addresses.
    relocations: Vec<Rela64<LE>>,
    functions: OnceCell<Vec<Range<u64>>>,
}

fn read(file: &File, offset: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![
        0;
        usize::try_from(length)
            .ok()
            .filter(|_| length <= MAX_READ)?
    ];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

fn terminated(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

impl<'a> Image<'a> {
    /// Reads a file, unless it has none of these symbols. That is found out quickly.
    pub fn open(file: &'a File, symbols: &[&str]) -> Option<Self> {
        let cache = ReadCache::new(file);
        let header = FileHeader64::<LE>::parse(&cache).ok()?;
        let machine = header.e_machine(header.endian().ok()?);
        [elf::EM_X86_64, elf::EM_AARCH64]
            .contains(&machine)
            .then_some(())?;
        // The larger counts of extended numbering are for object files.
        (header.e_shnum(LE) != 0 && header.e_phnum(LE) != elf::PN_XNUM).then_some(())?;
        let table = header.sections(LE, &cache).ok()?;
        let contents = |name: &str| {
            let (offset, length) = table
                .section_by_name(LE, name.as_bytes())?
                .1
                .file_range(LE)?;
            read(file, offset, length)
        };
        let names = contents(".dynstr")?;
        let has = |name: &&str| memmem::find(&names, name.as_bytes()).is_some();
        symbols.iter().any(has).then_some(())?;

        let dynamic = contents(".dynsym")?;
        let all = pod::slice_from_all_bytes::<Sym64<LE>>(&dynamic)
            .ok()?
            .iter()
            .zip(0..);
        let defined = all
            .filter(|it| !it.0.is_undefined(LE))
            .filter_map(|(it, index)| {
                let name = names.get(it.st_name(LE) as usize..)?;
                let (name, start) = (terminated(&name[..name.len().min(128)]), it.st_value(LE));
                Some((
                    name.into(),
                    (index, start..start.checked_add(it.st_size(LE))?),
                ))
            });
        let sections = table.iter().filter_map(|it| {
            let (name, start) = (table.section_name(LE, it).ok()?, it.sh_addr(LE));
            Some((name.into(), start..start.checked_add(it.sh_size(LE))?))
        });
        let relocations = [".rela.dyn", ".rela.plt"].map(|it| contents(it).unwrap_or_default());
        let mut relocations: Vec<Rela64<LE>> = pod::slice_from_all_bytes(&relocations.concat())
            .ok()?
            .into();
        relocations.sort_by_key(|it| it.r_offset(LE));
        Some(Self {
            file,
            is_arm64: machine == elf::EM_AARCH64,
            segments: header.program_headers(LE, &cache).ok()?.into(),
            symbols: defined.collect(),
            sections: sections.collect(),
            relocations,
            functions: OnceCell::new(),
        })
    }

    pub fn symbol(&self, name: &str) -> Option<Range<u64>> {
        Some(self.symbols.get(name.as_bytes())?.1.clone())
    }

    /// The addresses of the symbols whose names start so.
    pub fn symbols_like<'s>(&'s self, start: &'s str) -> impl Iterator<Item = u64> + 's {
        let all = self.symbols.iter();
        all.filter_map(|(name, it)| name.starts_with(start.as_bytes()).then_some(it.1.start))
    }

    pub fn section(&self, name: &str) -> Option<Range<u64>> {
        self.sections.get(name.as_bytes()).cloned()
    }

    pub fn segment(&self, kind: u32) -> Option<&ProgramHeader64<LE>> {
        self.segments.iter().find(|it| it.p_type(LE) == kind)
    }

    /// How far an address is from the origin, where the file's code would have its offset 0.
    pub fn offset(&self, address: u64) -> u64 {
        let is_code = |it: &&ProgramHeader64<LE>| {
            it.p_type(LE) == elf::PT_LOAD && it.p_flags(LE) & elf::PF_X != 0
        };
        let code = self.segments.iter().find(is_code);
        address.wrapping_sub(code.map_or(0, |it| it.p_vaddr(LE).wrapping_sub(it.p_offset(LE))))
    }

    pub fn offsets(&self, addresses: &Range<u64>) -> Option<Range<u64>> {
        Some(self.offset(addresses.start)..self.offset(addresses.end)).filter(|it| !it.is_empty())
    }

    /// The bytes that the file has at some addresses, before any relocation.
    pub fn bytes(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let mut loaded = self
            .segments
            .iter()
            .filter(|it| it.p_type(LE) == elf::PT_LOAD);
        let offset = loaded.find_map(|it| {
            let within = addresses.start.checked_sub(it.p_vaddr(LE))?;
            it.p_offset(LE)
                .checked_add(within)
                .filter(|_| within < it.p_filesz(LE))
        })?;
        read(
            self.file,
            offset,
            addresses.end.checked_sub(addresses.start)?,
        )
    }

    /// The number in the `size` bytes at an address.
    pub fn integer(&self, address: u64, size: u64) -> Option<u64> {
        Some(number(&self.bytes(address..address.checked_add(size)?)?))
    }

    /// The text at an address, of up to 64 bytes.
    pub fn text(&self, address: u64) -> Option<String> {
        String::from_utf8(terminated(&self.bytes(address..address.checked_add(64)?)?).into()).ok()
    }

    /// The word that follows `start` in the constants, the first time that this is a version.
    pub fn version_after(&self, start: &str) -> Option<String> {
        let constants = self.bytes(self.section(".rodata")?)?;
        let rests = memmem::find_iter(&constants, start).map(|at| &constants[at + start.len()..]);
        let word = |rest: &[u8]| {
            let is_part = |it: &&u8| it.is_ascii_alphanumeric() || b".,".contains(it);
            String::from_iter(
                rest.iter()
                    .take(32)
                    .take_while(is_part)
                    .map(|&it| char::from(it)),
            )
        };
        rests
            .map(word)
            .find(|it| it.starts_with(|it: char| it.is_ascii_digit()))
    }

    /// Those of the relocations that have this type: the address, the symbol and the addend of
    /// each.
    pub fn relocations(&self, kind: u32) -> impl Iterator<Item = (u64, u32, u64)> + '_ {
        let all = self
            .relocations
            .iter()
            .filter(move |it| it.r_type(LE, false) == kind);
        all.map(|it| (it.r_offset(LE), it.r_sym(LE, false), it.r_addend(LE) as u64))
    }

    /// The words at some addresses, in which pointers into this file have been relocated.
    pub fn words(&self, addresses: Range<u64>) -> Option<Vec<u64>> {
        let mut words = Vec::from_iter(self.bytes(addresses.clone())?.chunks_exact(8).map(number));
        let kind = [elf::R_X86_64_RELATIVE, elf::R_AARCH64_RELATIVE][usize::from(self.is_arm64)];
        let first = self
            .relocations
            .partition_point(|it| it.r_offset(LE) < addresses.start);
        for it in &self.relocations[first..] {
            match words.get_mut(((it.r_offset(LE) - addresses.start) / 8) as usize) {
                Some(word) if it.r_type(LE, false) == kind => *word = it.r_addend(LE) as u64,
                Some(_) => {}
                None => break,
            }
        }
        Some(words)
    }

    /// Where the runtime's own code finds a global variable.
    pub fn variable(&self, name: &str) -> Option<Variable> {
        let (index, addresses) = self.symbols.get(name.as_bytes())?;
        let kind = [elf::R_X86_64_GLOB_DAT, elf::R_AARCH64_GLOB_DAT][usize::from(self.is_arm64)];
        Some(match self.relocations(kind).find(|it| it.1 == *index) {
            Some((slot, ..)) => Variable::Through(self.offset(slot)),
            None => Variable::At(self.offset(addresses.start)),
        })
    }

    /// The addresses of each entry of `.eh_frame`, in order.
    pub fn functions(&self) -> &[Range<u64>] {
        self.functions.get_or_init(|| {
            let mut all = function_bounds(self.file).unwrap_or_default();
            all.sort_by_key(|it| it.start);
            all
        })
    }

    /// The function that has the most of these addresses past its first, if that is at least
    /// `least`.
    pub fn function_with_most(
        &self,
        addresses: impl Iterator<Item = u64>,
        least: u32,
    ) -> Option<Range<u64>> {
        let (functions, mut counts) = (self.functions(), FxHashMap::<usize, u32>::default());
        for address in addresses {
            let index = functions
                .partition_point(|it| it.start < address)
                .checked_sub(1);
            if let Some(index) = index.filter(|&it| address < functions[it].end) {
                *counts.entry(index).or_default() += 1;
            }
        }
        let (index, count) = counts.into_iter().max_by_key(|it| it.1)?;
        (count >= least).then(|| functions[index].clone())
    }

    /// The offsets of a large function, and of the part that the compiler has moved away as rarely
    /// run. Only x86's compilers do so by default. That part is where most of its far jumps go.
    pub fn with_cold_part(&self, function: Range<u64>) -> Option<Vec<Range<u64>>> {
        let code = self.bytes(function.clone()).filter(|_| !self.is_arm64);
        let windows = code
            .iter()
            .flat_map(|code| code.windows(6))
            .zip(function.clone());
        let targets = windows.filter_map(|(bytes, address)| match *bytes {
            [0x0f, 0x80..=0x8f, a, b, c, d] | [_, 0xe9, a, b, c, d] => {
                let distance = i64::from(i32::from_le_bytes([a, b, c, d]));
                address.checked_add_signed(distance + 6)
            }
            _ => None,
        });
        let cold = self.function_with_most(targets.filter(|it| !function.contains(it)), 4);
        [function]
            .iter()
            .chain(&cold)
            .map(|it| self.offsets(it))
            .collect()
    }
}
