// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The framing of CIEs and FDEs, which is where `.eh_frame` and `.debug_frame` differ.

use super::{
    address::Address,
    error::{Error, Result},
    pointer::{Encoding, Pointers},
    reader::Reader,
    rule::Format,
};
use core::ops::Range;

/// A CIE or an FDE.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    /// For an FDE, the position of its CIE.
    pub(super) cie: Option<u64>,
    /// The position of the next entry.
    pub(super) next: u64,
    body: Reader<'a>,
}

/// What the FDEs of a CIE have in common.
#[derive(Clone, Copy)]
pub(super) struct Cie {
    pub(super) code_factor: u64,
    pub(super) data_factor: i64,
    pub(super) ra_column: u64,
    pub(super) signal: bool,
    encoding: Encoding,
    has_augmentation_data: bool,
}

/// A function.
pub(super) struct Fde<'a> {
    pub(super) code: Range<Address>,
    pub(super) instructions: Reader<'a>,
}

/// The entries of one section.
#[derive(Clone, Copy)]
pub(super) struct Entries<'a> {
    pub(super) format: Format,
    pub(super) pointers: Pointers<'a>,
}

impl<'a> Entries<'a> {
    pub(super) fn malformed(&self) -> Error {
        Error::Malformed(self.format)
    }

    /// The entry at `position`, or `None` at the end of the section.
    #[inline]
    pub(super) fn entry(&self, position: u64) -> Result<Option<Entry<'a>>> {
        self.parse_entry(position).ok_or(self.malformed())
    }

    #[inline]
    fn parse_entry(&self, position: u64) -> Option<Option<Entry<'a>>> {
        let bytes = self.pointers.section.bytes;
        let is_eh = self.format == Format::EhFrame;
        let mut reader = Reader::at(bytes, position)?;
        if reader.0.is_empty() {
            return Some(None);
        }
        let (length, wide) = match reader.u32()? {
            0 if is_eh => return Some(None),
            u32::MAX => (reader.u64()?, true),
            length => (length.into(), false),
        };
        let mut body = reader.take(length)?;
        let id_position = body.position_in(bytes);
        let cie = if length == 0 {
            // Padding between the contributions of object files.
            None
        } else if is_eh {
            match body.u32()? {
                0 => None,
                back => Some(id_position.checked_sub(back.into())?),
            }
        } else if wide {
            Some(body.u64()?).filter(|&id| id != u64::MAX)
        } else {
            Some(body.u32()?)
                .filter(|&id| id != u32::MAX)
                .map(u64::from)
        };
        let next = reader.position_in(bytes);
        Some(Some(Entry { cie, next, body }))
    }

    /// The CIE at `position` and its instructions, or `None` if its FDEs cannot be interpreted.
    pub(super) fn cie(&self, position: u64) -> Result<Option<(Cie, Reader<'a>)>> {
        let entry = self.entry(position)?.filter(|entry| entry.cie.is_none());
        let cie = entry.and_then(|entry| self.parse_cie(entry.body));
        cie.ok_or(self.malformed())
    }

    fn parse_cie(&self, mut body: Reader<'a>) -> Option<Option<(Cie, Reader<'a>)>> {
        // DWARF 2 has version 1 of the CIE, DWARF 3 version 3, and DWARF 4 and 5 version 4.
        let version = body.u8()?;
        if !matches!(version, 1 | 3 | 4) {
            return None;
        }
        let Some(length) = body.0.iter().take(16).position(|&byte| byte == 0) else {
            return Some(None);
        };
        let augmentation = body.take(length as u64)?.0;
        body.u8()?;

        let mut encoding = Encoding::WORD;
        if version == 4 {
            encoding = match body.array()? {
                [4, 0] => Encoding::U32,
                [8, 0] if self.pointers.machine.word() == 8 => Encoding::U64,
                _ => return Some(None),
            };
        }
        let mut cie = Cie {
            code_factor: body.uleb()?,
            data_factor: body.sleb()?,
            ra_column: match version {
                1 => body.u8()?.into(),
                _ => body.uleb()?,
            },
            signal: false,
            encoding,
            has_augmentation_data: augmentation.starts_with(b"z"),
        };

        let mut data = Reader::default();
        if cie.has_augmentation_data {
            let length = body.uleb()?;
            data = body.take(length)?;
        }
        for letter in augmentation {
            match letter {
                b'R' => cie.encoding = Encoding(data.u8()?),
                b'L' => drop(data.u8()?),
                b'P' => {
                    let encoding = Encoding(data.u8()?);
                    self.pointers.raw(&mut data, encoding)?;
                }
                b'S' => cie.signal = true,
                // The B key and tagged frames change nothing that a callchain shows.
                b'z' | b'B' | b'G' => {}
                _ => return Some(None),
            }
        }
        Some(cie.encoding.is_self_contained().then_some((cie, body)))
    }

    /// Reads the address of some code.
    #[inline]
    pub(super) fn code_address(&self, reader: &mut Reader<'_>, cie: &Cie) -> Option<Address> {
        let address = self.pointers.read(reader, cie.encoding)?;
        Some(match self.format {
            Format::DebugFrame if address.0 != 0 => {
                let biased = address.plus(self.pointers.section.address.0);
                Address(self.pointers.machine.truncate(biased.0))
            }
            _ => address,
        })
    }

    /// The FDE in `entry`, or `None` if the linker has discarded its function.
    #[inline]
    pub(super) fn fde(&self, entry: Entry<'a>, cie: &Cie) -> Result<Option<Fde<'a>>> {
        let mut body = entry.body;
        let mut parse = || {
            let start = self.code_address(&mut body, cie)?;
            let size = self.pointers.raw(&mut body, cie.encoding)?;
            if cie.has_augmentation_data {
                let length = body.uleb()?;
                body.take(length)?;
            }
            Some(start..start.plus(size))
        };
        let code = parse().ok_or(self.malformed())?;
        Ok((code.start.0 != 0).then_some(Fde {
            code,
            instructions: body,
        }))
    }
}
