// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Addresses and file offsets.

/// A virtual address, at link time or at run time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

impl Address {
    /// The address `bytes` further on. Wraps.
    #[inline]
    pub const fn plus(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    /// The address `bytes` further back. Wraps.
    #[inline]
    pub const fn minus(self, bytes: u64) -> Self {
        Self(self.0.wrapping_sub(bytes))
    }

    /// The address at a signed distance. Wraps.
    #[inline]
    pub const fn offset(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }

    /// The distance from `earlier`. Wraps, so it is huge if `earlier` is later.
    #[inline]
    pub const fn since(self, earlier: Self) -> u64 {
        self.0.wrapping_sub(earlier.0)
    }
}

/// A position in a file. Tables are keyed by it, so that they need no load bias.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

impl FileOffset {
    /// The position `bytes` further on. Saturates.
    #[inline]
    pub const fn plus(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}

/// A part of a file and the address that its unwind sections give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    /// The first address.
    pub address: Address,
    /// Where that is in the file.
    pub offset: FileOffset,
    /// The length in bytes.
    pub size: u64,
}

impl Segment {
    /// The address after the last.
    #[inline]
    pub const fn end(&self) -> Address {
        Address(self.address.0.saturating_add(self.size))
    }

    /// The part of the segment from `address` on, if that is inside.
    pub fn tail(&self, address: Address) -> Option<Self> {
        let skipped = address.since(self.address);
        (skipped < self.size).then(|| Self {
            address,
            offset: self.offset.plus(skipped),
            size: self.size.wrapping_sub(skipped),
        })
    }
}
