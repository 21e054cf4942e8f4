// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Little-endian reads that fail at the end of the data.

/// The bytes that are still to be read.
#[derive(Clone, Copy, Default)]
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    /// A reader of `bytes` from `position` on.
    #[inline]
    pub(super) fn at(bytes: &'a [u8], position: u64) -> Option<Self> {
        bytes.get(usize::try_from(position).ok()?..).map(Self)
    }

    /// How far the reader is into `bytes`, of which it must read a part.
    #[inline]
    pub(super) fn position_in(&self, bytes: &[u8]) -> u64 {
        self.0.as_ptr().addr().wrapping_sub(bytes.as_ptr().addr()) as u64
    }

    #[inline]
    pub(super) fn take(&mut self, len: u64) -> Option<Self> {
        let (taken, rest) = self.0.split_at_checked(usize::try_from(len).ok()?)?;
        self.0 = rest;
        Some(Self(taken))
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    #[inline]
    pub(super) fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub(super) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub(super) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub(super) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// An unsigned number of 1, 2, 4 or 8 bytes.
    #[inline]
    pub(super) fn unsigned(&mut self, size: u8) -> Option<u64> {
        match size {
            1 => self.u8().map(u64::from),
            2 => self.u16().map(u64::from),
            4 => self.u32().map(u64::from),
            8 => self.u64(),
            _ => None,
        }
    }

    /// A signed number of 1, 2, 4 or 8 bytes.
    #[inline]
    pub(super) fn signed(&mut self, size: u8) -> Option<i64> {
        Some(extend_sign(
            self.unsigned(size)?,
            u32::from(size).wrapping_mul(8),
        ))
    }

    #[inline(always)]
    pub(super) fn uleb(&mut self) -> Option<u64> {
        match *self.0 {
            [..0x80, ..] => self.u8().map(u64::from),
            // By a copy, so that the reader itself can stay in registers.
            _ => {
                let mut copy = *self;
                let (value, _) = copy.leb()?;
                *self = copy;
                Some(value)
            }
        }
    }

    #[inline]
    pub(super) fn sleb(&mut self) -> Option<i64> {
        self.leb().map(|(value, bits)| extend_sign(value, bits))
    }

    /// A LEB128 number of at most ten bytes, and the number of its bits.
    #[inline]
    fn leb(&mut self) -> Option<(u64, u32)> {
        let (mut value, mut bits) = (0, 0u32);
        while bits < 64 {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f).wrapping_shl(bits);
            bits = bits.wrapping_add(7);
            if byte < 0x80 {
                return Some((value, bits));
            }
        }
        None
    }
}

/// The signed number in the low `bits` bits of `value`.
#[inline]
pub(super) fn extend_sign(value: u64, bits: u32) -> i64 {
    let unused = 64u32.saturating_sub(bits);
    (value.wrapping_shl(unused) as i64).wrapping_shr(unused)
}
