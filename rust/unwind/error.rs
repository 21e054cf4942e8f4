// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Why a table could not be built.

use super::rule::Format;
use core::fmt;

/// The result of a step in building a table.
pub type Result<T = ()> = core::result::Result<T, Error>;

/// One of the [`limits`](super::limits).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The size of one section.
    SectionSize,
    /// The distance from the first byte of code to the last.
    CodeSpan,
    /// The number of an ELF file's loadable segments.
    Headers,
    /// The number of rows.
    Rows,
    /// The number of distinct rules.
    Rules,
    /// The decoding work, for the size of the input.
    Work,
}

/// Why a table could not be built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The file does not start with an ELF header.
    NotElf,
    /// An ELF file that is neither a program nor a shared library.
    NotLoadable,
    /// The file ends before something that its headers describe.
    Truncated,
    /// The file or section is for a machine that is not supported, or for another one.
    WrongMachine,
    /// A version of the format that is not supported.
    UnknownVersion(Format),
    /// The section breaks its format's rules.
    Malformed(Format),
    /// The input is past a limit.
    TooBig(Limit),
    /// Memory ran out.
    NoMemory,
    /// The task is being killed.
    Interrupted,
    /// The file could not be read.
    Io,
}

impl Error {
    /// Whether the same input could succeed another time. Such a failure must not be remembered.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::NoMemory | Self::Interrupted | Self::Io)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (text, detail) = match self {
            Self::NotElf => ("not an ELF file", ""),
            Self::NotLoadable => ("not a program or shared library", ""),
            Self::Truncated => ("truncated file", ""),
            Self::WrongMachine => ("wrong architecture", ""),
            Self::UnknownVersion(format) => ("unknown version of ", format.name()),
            Self::Malformed(format) => ("malformed ", format.name()),
            Self::TooBig(limit) => (
                "limit reached: ",
                match limit {
                    Limit::SectionSize => "section size",
                    Limit::CodeSpan => "code size",
                    Limit::Headers => "number of ELF headers",
                    Limit::Rows => "number of rows",
                    Limit::Rules => "number of distinct rules",
                    Limit::Work => "decoding work",
                },
            ),
            Self::NoMemory => ("out of memory", ""),
            Self::Interrupted => ("interrupted", ""),
            Self::Io => ("read error", ""),
        };
        f.write_str(text)?;
        f.write_str(detail)
    }
}

impl core::error::Error for Error {}
