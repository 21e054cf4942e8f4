// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The sections from which a table is built.

use super::{address::Address, rule::Format};

/// A kind of section, numbered as in the ioctl ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SectionKind {
    /// `.sframe`.
    SFrame,
    /// `.eh_frame`.
    EhFrame,
    /// `.eh_frame_hdr`. It is needed only where the end of `.eh_frame` is not known.
    EhFrameHdr,
    /// `.debug_frame`, not compressed.
    DebugFrame,
    /// `.ARM.exidx`.
    Exidx,
    /// `.ARM.extab`.
    Extab,
}

impl SectionKind {
    /// Every kind, in the order of its number.
    pub const ALL: [Self; 6] = [
        Self::SFrame,
        Self::EhFrame,
        Self::EhFrameHdr,
        Self::DebugFrame,
        Self::Exidx,
        Self::Extab,
    ];

    /// The section's name in an ELF file.
    pub const fn name(self) -> &'static str {
        match self {
            Self::SFrame => ".sframe",
            Self::EhFrame => ".eh_frame",
            Self::EhFrameHdr => ".eh_frame_hdr",
            Self::DebugFrame => ".debug_frame",
            Self::Exidx => ".ARM.exidx",
            Self::Extab => ".ARM.extab",
        }
    }

    /// The section without which a format has no rows.
    pub const fn main_of(format: Format) -> Self {
        match format {
            Format::EhFrame => Self::EhFrame,
            Format::SFrame => Self::SFrame,
            Format::DebugFrame => Self::DebugFrame,
            Format::Ehabi => Self::Exidx,
        }
    }

    /// The format to which the section belongs.
    pub const fn format(self) -> Format {
        match self {
            Self::SFrame => Format::SFrame,
            Self::EhFrame | Self::EhFrameHdr => Format::EhFrame,
            Self::DebugFrame => Format::DebugFrame,
            Self::Exidx | Self::Extab => Format::Ehabi,
        }
    }
}

/// One value for each kind of section.
#[derive(Clone, Copy, Debug, Default)]
pub struct ByKind<T>([T; SectionKind::ALL.len()]);

impl<T> ByKind<T> {
    /// The value for `kind`.
    #[expect(clippy::indexing_slicing, reason = "there is an element for each kind")]
    pub fn get(&self, kind: SectionKind) -> &T {
        &self.0[kind as usize]
    }

    /// The value for `kind`, to change.
    #[expect(clippy::indexing_slicing, reason = "there is an element for each kind")]
    pub fn get_mut(&mut self, kind: SectionKind) -> &mut T {
        &mut self.0[kind as usize]
    }

    /// Every kind with its value.
    pub fn iter(&self) -> impl Iterator<Item = (SectionKind, &T)> {
        SectionKind::ALL.into_iter().zip(&self.0)
    }
}

/// A section's contents. One that is absent has no bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Section<B> {
    /// Where the section is loaded. `.debug_frame` is not, so it has the load bias here.
    pub address: Address,
    /// The contents.
    pub bytes: B,
}

/// The sections that describe some code.
pub type Sections<B> = ByKind<Section<B>>;

impl<B: core::ops::Deref<Target = [u8]>> Sections<B> {
    /// The same sections, borrowed.
    pub fn borrowed(&self) -> Sections<&[u8]> {
        ByKind(SectionKind::ALL.map(|kind| Section {
            address: self.get(kind).address,
            bytes: &*self.get(kind).bytes,
        }))
    }
}
