// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An ELF file as the unwinder reads it.

use framewalk_unwind::{
    compile,
    elf::{self, Source},
    hosted::Hosted,
    Error, FileOffset, Format, Machine, Options, Segment, Table,
};
use std::{fs::File, os::unix::fs::FileExt};

struct OnDisk<'a>(&'a File);

impl Source for OnDisk<'_> {
    fn size(&self) -> u64 {
        self.0.metadata().map_or(0, |it| it.len())
    }

    fn read(&self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), Error> {
        self.0.read_exact_at(buffer, offset.0).or(Err(Error::Io))
    }
}

pub struct Image<'a> {
    pub file: &'a File,
    parsed: elf::Image<Hosted>,
}

impl<'a> Image<'a> {
    pub fn parse(file: &'a File) -> Result<Self, Error> {
        let parsed = elf::Image::parse(&OnDisk(file), FileOffset(0))?;
        Ok(Self { file, parsed })
    }

    pub fn machine(&self) -> Machine {
        self.parsed.machine
    }

    /// Its executable segments.
    pub fn code(&self) -> &[Segment] {
        &self.parsed.code
    }

    /// The rules of all its unwind sections.
    pub fn table(&self) -> Result<Table<Hosted>, Error> {
        let (formats, strict) = (&Format::ALL[..], false);
        let sections = self.parsed.load(&OnDisk(self.file), formats)?;
        compile(
            self.machine(),
            self.code(),
            &sections.borrowed(),
            Options { formats, strict },
        )
    }
}
