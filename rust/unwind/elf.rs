// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding the code and the unwind sections of an ELF file.

use super::{
    address::{Address, FileOffset, Segment},
    compile::{compile, Options},
    env::{Buffer, Env},
    error::{Error, Limit, Result},
    format::eh_frame_address,
    limits,
    machine::Machine,
    reader::Reader,
    rule::Format,
    section::{ByKind, Section, SectionKind, Sections},
    table::Table,
};
use core::ops::Range;

const MAGIC: [u8; 4] = *b"\x7fELF";
const ET_EXEC: u16 = 2;
const ET_DYN: u16 = 3;
const PT_LOAD: u32 = 1;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PT_GNU_SFRAME: u32 = 0x6474_e554;
const PT_ARM_EXIDX: u32 = 0x7000_0001;
const PF_X: u32 = 1;
const SHT_NOBITS: u32 = 8;
const SHF_COMPRESSED: u64 = 0x800;
/// A section name table larger than this is ignored, and with it the section headers.
const NAME_BYTES: u64 = 4 << 20;

/// The smallest page size, to which an ELF file inside another file is aligned.
const PAGE: u64 = 4096;
/// How far before a mapping its ELF header can be, if the file does not start with it.
pub const SEARCH_BYTES: u64 = 64 << 20;

/// A file.
pub trait Source {
    /// Its length.
    fn size(&self) -> u64;

    /// Fills `buffer` from a range that is inside the file.
    fn read(&self, offset: FileOffset, buffer: &mut [u8]) -> Result;
}

impl Source for [u8] {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, offset: FileOffset, buffer: &mut [u8]) -> Result {
        let bytes = Reader::at(self, offset.0).and_then(|mut r| r.take(buffer.len() as u64));
        let bytes = bytes.ok_or(Error::Truncated)?.0;
        buffer
            .iter_mut()
            .zip(bytes)
            .for_each(|(to, from)| *to = *from);
        Ok(())
    }
}

fn read<E: Env>(
    file: &(impl Source + ?Sized),
    offset: FileOffset,
    size: u64,
) -> Result<E::Vec<u8>> {
    if offset.plus(size).0 > file.size() {
        return Err(Error::Truncated);
    }
    if size > limits::SECTION_BYTES {
        return Err(Error::TooBig(Limit::SectionSize));
    }
    let mut bytes = E::Vec::filled(size as usize, 0)?;
    file.read(offset, &mut bytes)?;
    Ok(bytes)
}

/// An array of program or section headers.
struct Headers {
    offset: u64,
    count: u16,
    size: u16,
}

impl Headers {
    /// Reads the array, if its entries have the expected size.
    fn read<E: Env>(
        &self,
        file: &(impl Source + ?Sized),
        base: FileOffset,
        expected: u16,
    ) -> Result<E::Vec<u8>> {
        if self.size != expected || self.offset == 0 {
            return Ok(Default::default());
        }
        let bytes = u64::from(self.count).wrapping_mul(self.size.into());
        read::<E>(file, base.plus(self.offset), bytes)
    }
}

struct FileHeader {
    machine: Machine,
    programs: Headers,
    sections: Headers,
    /// The index of the section that holds the names of all.
    names: u16,
}

impl FileHeader {
    fn parse(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        if reader.array() != Some(MAGIC) {
            return Err(Error::NotElf);
        }
        let mut start = || Some((reader.array::<12>()?, reader.u16()?, reader.u16()?));
        let ([class, order, ..], kind, machine) = start().ok_or(Error::Truncated)?;
        let machine = Machine::from_elf_number(machine)
            .filter(|machine| order == 1 && machine.word() / 4 == class)
            .ok_or(Error::WrongMachine)?;
        if !matches!(kind, ET_EXEC | ET_DYN) {
            return Err(Error::NotLoadable);
        }

        let mut rest = || {
            let word = machine.word();
            let (_version, _entry) = (reader.u32()?, reader.unsigned(word)?);
            let offsets = (reader.unsigned(word)?, reader.unsigned(word)?);
            let (_flags, _header_size) = (reader.u32()?, reader.u16()?);
            let mut headers = |offset| {
                let (size, count) = (reader.u16()?, reader.u16()?);
                Some(Headers {
                    offset,
                    count,
                    size,
                })
            };
            Some(Self {
                machine,
                programs: headers(offsets.0)?,
                sections: headers(offsets.1)?,
                names: reader.u16()?,
            })
        };
        rest().ok_or(Error::Truncated)
    }
}

/// A program or section header.
struct Entry {
    name: u32,
    kind: u32,
    flags: u64,
    place: Segment,
}

impl Entry {
    fn program(reader: &mut Reader<'_>, word: u8, base: FileOffset) -> Option<Self> {
        let kind = reader.u32()?;
        let early_flags = if word == 8 { reader.u32()? } else { 0 };
        let mut next = || reader.unsigned(word);
        let (offset, address, _physical, size, _memory) =
            (next()?, next()?, next()?, next()?, next()?);
        let flags = if word == 8 {
            early_flags
        } else {
            reader.u32()?
        };
        let _align = reader.unsigned(word)?;
        Some(Self::new(
            0,
            kind,
            flags.into(),
            address,
            base.plus(offset),
            size,
        ))
    }

    fn section(reader: &mut Reader<'_>, word: u8, base: FileOffset) -> Option<Self> {
        let (name, kind) = (reader.u32()?, reader.u32()?);
        let mut next = || reader.unsigned(word);
        let (flags, address, offset, size) = (next()?, next()?, next()?, next()?);
        let (_align, _entry_size, _links) = (next()?, next()?, reader.u64()?);
        Some(Self::new(
            name,
            kind,
            flags,
            address,
            base.plus(offset),
            size,
        ))
    }

    fn new(name: u32, kind: u32, flags: u64, address: u64, offset: FileOffset, size: u64) -> Self {
        let address = Address(address);
        let place = Segment {
            address,
            offset,
            size,
        };
        Self {
            name,
            kind,
            flags,
            place,
        }
    }
}

/// Where the code and the unwind sections of an ELF image are.
pub struct Image<E: Env> {
    /// Where it starts in its file.
    pub base: FileOffset,
    /// The machine that it is for.
    pub machine: Machine,
    /// The executable segments, in order of address.
    pub code: E::Vec<Segment>,
    /// The sections that can be used as they are. One that is absent has size 0.
    pub sections: ByKind<Segment>,
    /// It was built by Go, whose `.debug_frame` describes neither the frame pointer nor stack
    /// switches. Its frame pointers do, so that section is not to be used.
    pub is_go: bool,
}

impl<E: Env> Image<E> {
    /// Reads the headers of the image that starts at `base`.
    pub fn parse(file: &(impl Source + ?Sized), base: FileOffset) -> Result<Self> {
        let available = file.size().saturating_sub(base.0);
        let header = FileHeader::parse(&read::<E>(file, base, available.min(64))?)?;
        let mut image = Self {
            base,
            machine: header.machine,
            code: Default::default(),
            sections: Default::default(),
            is_go: false,
        };
        // Section headers are optional, and may have been cut off.
        match image.read_sections(file, base, &header) {
            Err(error) if error.is_transient() => return Err(error),
            _ => image.read_segments(file, base, &header)?,
        }
        Ok(image)
    }

    /// Finds the image that has code among the `mapped` bytes of `file`: at its start, or else in
    /// the `reach` bytes before them, as in an archive.
    #[inline(never)]
    pub fn find(
        file: &(impl Source + ?Sized),
        mapped: &Range<FileOffset>,
        reach: u64,
    ) -> Result<Self> {
        let attempt = |base: FileOffset| {
            let image = Self::parse(file, base)?;
            let code = image.range();
            let is_mapped = code.start < mapped.end && mapped.start < code.end;
            is_mapped.then_some(image).ok_or(Error::NotElf)
        };
        let mut result = attempt(FileOffset(0));

        let last = mapped.start.0.min(file.size().saturating_sub(1)) / PAGE;
        for page in (1..=last).rev().take((reach / PAGE) as usize) {
            if !matches!(result, Err(Error::NotElf)) {
                break;
            }
            E::pause()?;
            result = attempt(FileOffset(page.wrapping_mul(PAGE)));
        }
        result
    }

    /// From the first byte of code in the file to the last.
    pub fn range(&self) -> Range<FileOffset> {
        let start = self.code.iter().map(|s| s.offset).min();
        let end = self.code.iter().map(|s| s.offset.plus(s.size)).max();
        start.unwrap_or_default()..end.unwrap_or_default()
    }

    /// Reads the sections of `formats`.
    #[inline(never)]
    pub fn load(
        &self,
        file: &(impl Source + ?Sized),
        formats: &[Format],
    ) -> Result<Sections<E::Vec<u8>>> {
        let mut sections = Sections::default();
        for (kind, place) in self.sections.iter() {
            if place.size != 0 && formats.contains(&kind.format()) {
                *sections.get_mut(kind) = Section {
                    address: place.address,
                    bytes: read::<E>(file, place.offset, place.size)?,
                };
            }
        }
        Ok(sections)
    }

    /// Builds the image's table.
    pub fn compile(&self, file: &(impl Source + ?Sized), options: Options<'_>) -> Result<Table<E>> {
        let sections = self.load(file, options.formats)?;
        compile(self.machine, &self.code, &sections.borrowed(), options)
    }

    fn read_sections(
        &mut self,
        file: &(impl Source + ?Sized),
        base: FileOffset,
        header: &FileHeader,
    ) -> Result {
        let word = self.machine.word();
        let bytes = header
            .sections
            .read::<E>(file, base, if word == 8 { 64 } else { 40 })?;
        let entries = || {
            let mut reader = Reader(&bytes);
            core::iter::from_fn(move || Entry::section(&mut reader, word, base))
        };
        let names = entries().nth(header.names.into()).map(|entry| entry.place);
        let Some(names) = names.filter(|names| names.size <= NAME_BYTES) else {
            return Ok(());
        };
        let names = read::<E>(file, names.offset, names.size)?;

        for entry in entries().filter(|e| e.kind != SHT_NOBITS && e.flags & SHF_COMPRESSED == 0) {
            let name = names.get(entry.name as usize..).unwrap_or_default();
            let is = |wanted: &str| matches!(name.strip_prefix(wanted.as_bytes()), Some([0, ..]));
            self.is_go |= is(".go.buildinfo");
            if let Some(kind) = SectionKind::ALL.into_iter().find(|kind| is(kind.name())) {
                // gold can make an empty twin.
                if entry.place.size > self.sections.get(kind).size {
                    *self.sections.get_mut(kind) = entry.place;
                }
            }
        }

        // With its end known, `.eh_frame` needs no search table.
        *self.sections.get_mut(SectionKind::EhFrameHdr) = Segment::default();
        let debug_frame = self.sections.get_mut(SectionKind::DebugFrame);
        debug_frame.address = Address(0);
        if self.is_go || debug_frame.size > limits::SECTION_BYTES {
            debug_frame.size = 0;
        }
        Ok(())
    }

    /// Finds the code, and the sections that have no section header.
    fn read_segments(
        &mut self,
        file: &(impl Source + ?Sized),
        base: FileOffset,
        header: &FileHeader,
    ) -> Result {
        let (machine, word) = (self.machine, self.machine.word());
        let bytes = header
            .programs
            .read::<E>(file, base, if word == 8 { 56 } else { 32 })?;
        let of_kind = |kind: u32| {
            let mut reader = Reader(&bytes);
            core::iter::from_fn(move || Entry::program(&mut reader, word, base))
                .filter(move |entry| entry.kind == kind && entry.place.size != 0)
        };
        if of_kind(PT_LOAD).nth(limits::SEGMENTS).is_some() {
            return Err(Error::TooBig(Limit::Headers));
        }
        for entry in of_kind(PT_LOAD).filter(|entry| entry.flags & u64::from(PF_X) != 0) {
            if entry.place.offset.plus(entry.place.size).0 > file.size() {
                return Err(Error::Truncated);
            }
            self.code.push(entry.place)?;
        }

        let missing = |sections: &ByKind<Segment>, section: SectionKind, kind: u32| {
            let entry = of_kind(kind)
                .next()
                .filter(|_| sections.get(section).size == 0);
            entry.map(|entry| entry.place)
        };
        let around = |address| {
            of_kind(PT_LOAD)
                .map(|e| e.place)
                .find(|s| s.tail(address).is_some())
        };
        let capped = |segment: Segment| Segment {
            size: segment.size.min(limits::SECTION_BYTES),
            ..segment
        };

        if let Some(place) = missing(&self.sections, SectionKind::SFrame, PT_GNU_SFRAME) {
            *self.sections.get_mut(SectionKind::SFrame) = place;
        }
        if let Some(place) = missing(&self.sections, SectionKind::EhFrame, PT_GNU_EH_FRAME) {
            let bytes = read::<E>(file, place.offset, place.size.min(32))?;
            let start = Section {
                address: place.address,
                bytes: &*bytes,
            };
            let address = eh_frame_address(start, machine);
            if let Some(rest) = address.and_then(|address| around(address)?.tail(address)) {
                *self.sections.get_mut(SectionKind::EhFrame) = capped(rest);
                *self.sections.get_mut(SectionKind::EhFrameHdr) = place;
            }
        }
        if machine == Machine::Arm {
            if let Some(place) = missing(&self.sections, SectionKind::Exidx, PT_ARM_EXIDX) {
                *self.sections.get_mut(SectionKind::Exidx) = place;
                let segment = around(place.address).unwrap_or_default();
                *self.sections.get_mut(SectionKind::Extab) = capped(segment);
            }
        }
        Ok(())
    }
}
