// SPDX-License-Identifier: GPL-2.0

//! Writing small `.eh_frame` sections, with absolute addresses.

use framewalk_unwind::{
    compile, hosted::Hosted, Address, Error, FileOffset, Machine, Options, SectionKind, Sections,
    Segment, Table,
};

/// The machine that this runs on, and the column of its return addresses.
pub const NATIVE: Machine = NATIVE_AND_RA.0;
pub const RA_COLUMN: u8 = NATIVE_AND_RA.1;
const NATIVE_AND_RA: (Machine, u8) = if cfg!(target_arch = "aarch64") {
    (Machine::Arm64, 30)
} else if cfg!(target_arch = "arm") {
    (Machine::Arm, 14)
} else {
    (Machine::X86_64, 16)
};

/// A section that is being written.
#[derive(Clone, Default)]
pub struct EhFrame {
    pub bytes: Vec<u8>,
    last_cie: usize,
    /// Its addresses have 32 bits.
    is_narrow: bool,
}

impl EhFrame {
    /// A section with the usual CIE of `machine`: x86-64, AArch64 or ARM.
    pub fn new(machine: Machine) -> Self {
        match machine {
            Machine::Arm64 => Self::default().cie(30, b"\x0c\x1f\x00"),
            Machine::Arm => Self {
                is_narrow: true,
                ..Self::default().cie(14, b"\x0c\x0d\x00")
            },
            _ => Self::default().cie(16, b"\x0c\x07\x08\x90\x01"),
        }
    }

    /// A section with the usual CIE of the machine that this runs on.
    pub fn native() -> Self {
        Self::new(NATIVE)
    }

    /// The same without a CIE.
    pub fn blank() -> Self {
        Self {
            bytes: Vec::new(),
            ..Self::native()
        }
    }

    fn entry(mut self, parts: &[&[u8]]) -> Self {
        let body = parts.concat();
        self.bytes.extend((body.len() as u32).to_le_bytes());
        self.bytes.extend(body);
        self
    }

    /// Adds a CIE with a code factor of 1 and a data factor of -8.
    pub fn cie(mut self, ra_column: u8, instructions: &[u8]) -> Self {
        self.last_cie = self.bytes.len();
        self.entry(&[&[0; 4], b"\x01\0\x01\x78", &[ra_column], instructions])
    }

    /// Adds an FDE of the last CIE.
    pub fn fde(self, start: u64, size: u64, instructions: &[u8]) -> Self {
        let cie = self.last_cie;
        self.fde_of(cie, start, size, instructions)
    }

    /// Adds an FDE of the CIE at a position.
    pub fn fde_of(self, cie: usize, start: u64, size: u64, instructions: &[u8]) -> Self {
        let back = (self.bytes.len() + 4 - cie) as u32;
        let word = if self.is_narrow { 4 } else { 8 };
        self.entry(&[
            &back.to_le_bytes(),
            &start.to_le_bytes()[..word],
            &size.to_le_bytes()[..word],
            instructions,
        ])
    }

    pub fn sections(&self) -> Sections<&[u8]> {
        only(SectionKind::EhFrame, &self.bytes)
    }

    /// Its table, in which offsets equal addresses.
    pub fn table(&self, machine: Machine) -> Result<Table<Hosted>, Error> {
        compile(
            machine,
            &[ALL_CODE],
            &self.sections(),
            Options {
                strict: true,
                ..Default::default()
            },
        )
    }
}

/// The first GiB.
pub const ALL_CODE: Segment = Segment {
    address: Address(0),
    offset: FileOffset(0),
    size: 1 << 30,
};

/// One section, at address 0.
pub fn only(kind: SectionKind, bytes: &[u8]) -> Sections<&[u8]> {
    let mut sections = Sections::default();
    sections.get_mut(kind).bytes = bytes;
    sections
}

/// An unsigned LEB128 number.
pub fn uleb(value: u64) -> Vec<u8> {
    match value {
        ..0x80 => vec![value as u8],
        _ => [vec![value as u8 | 0x80], uleb(value >> 7)].concat(),
    }
}
