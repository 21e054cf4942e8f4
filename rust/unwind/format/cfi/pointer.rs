// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Encoded pointers (`DW_EH_PE_*`).

use super::{address::Address, machine::Machine, reader::Reader, section::Section};

/// How a pointer is stored: its format in the low nibble, and its base in the high one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Encoding(pub(super) u8);

impl Encoding {
    pub(super) const WORD: Self = Self(0x00);
    pub(super) const U32: Self = Self(0x03);
    pub(super) const U64: Self = Self(0x04);
    pub(super) const OMIT: Self = Self(0xff);

    const ABSOLUTE: u8 = 0x00;
    const PC_RELATIVE: u8 = 0x10;
    const DATA_RELATIVE: u8 = 0x30;
    const ALIGNED: u8 = 0x50;

    /// Whether the value needs nothing from outside `.eh_frame` to be an address.
    pub(super) fn is_self_contained(self) -> bool {
        matches!(self.0 & 0xf0, Self::ABSOLUTE | Self::PC_RELATIVE)
    }
}

/// Reads the pointers of one section.
#[derive(Clone, Copy)]
pub(super) struct Pointers<'a> {
    pub(super) section: Section<&'a [u8]>,
    pub(super) machine: Machine,
}

impl Pointers<'_> {
    fn here(&self, reader: &Reader<'_>) -> Address {
        let position = reader.position_in(self.section.bytes);
        self.section.address.plus(position)
    }

    /// Reads the number, and ignores what it is relative to.
    #[inline(always)]
    pub(super) fn raw(&self, reader: &mut Reader<'_>, encoding: Encoding) -> Option<u64> {
        // What all toolchains write.
        if encoding.0 & 0x4f == 0x0b {
            return reader.signed(4).map(|value| value as u64);
        }
        self.any_raw(reader, encoding)
    }

    fn any_raw(&self, reader: &mut Reader<'_>, encoding: Encoding) -> Option<u64> {
        let word = self.machine.word();
        if encoding.0 & 0x70 == Encoding::ALIGNED {
            let mask = u64::from(word).wrapping_sub(1);
            reader.take(self.here(reader).0.wrapping_neg() & mask)?;
        }
        Some(match encoding.0 & 0x0f {
            0x00 => reader.unsigned(word)?,
            0x01 => reader.uleb()?,
            0x02 => reader.unsigned(2)?,
            0x03 => reader.unsigned(4)?,
            0x04 | 0x0c => reader.u64()?,
            0x08 => reader.signed(word)? as u64,
            0x09 => reader.sleb()? as u64,
            0x0a => reader.signed(2)? as u64,
            0x0b => reader.signed(4)? as u64,
            _ => return None,
        })
    }

    /// Reads an address. One that is relative to data is so to the section, as in `.eh_frame_hdr`.
    #[inline]
    pub(super) fn read(&self, reader: &mut Reader<'_>, encoding: Encoding) -> Option<Address> {
        let base = match encoding.0 & 0xf0 {
            Encoding::ABSOLUTE => Address(0),
            Encoding::PC_RELATIVE => self.here(reader),
            Encoding::DATA_RELATIVE => self.section.address,
            _ => return None,
        };
        let address = base.plus(self.raw(reader, encoding)?);
        Some(Address(self.machine.truncate(address.0)))
    }
}
