// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From sections to a table.

use super::{
    address::Segment,
    env::{Budget, Env},
    error::{Error, Limit, Result},
    format::{decode, Context},
    limits,
    machine::Machine,
    rule::Format,
    section::{SectionKind, Sections},
    table::{Builder, Table},
};

/// How to build a table.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// The formats to use. For each byte of code, the first that has a rule counts.
    pub formats: &'a [Format],
    /// Fail on a bad section, instead of using what can be read of it and the other sections.
    pub strict: bool,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            formats: &Format::ALL,
            strict: false,
        }
    }
}

/// Builds the table for the code in `segments`, which are in order of address.
///
/// Even if not strict, it fails on a bad section when no row is left.
pub fn compile<E: Env>(
    machine: Machine,
    segments: &[Segment],
    sections: &Sections<&[u8]>,
    options: Options<'_>,
) -> Result<Table<E>> {
    let mut input = 0u64;
    for (_, section) in sections.iter() {
        if section.bytes.len() as u64 > limits::SECTION_BYTES {
            return Err(Error::TooBig(Limit::SectionSize));
        }
        input = input.saturating_add(section.bytes.len() as u64);
    }

    let start = segments.iter().map(|s| s.address).min().unwrap_or_default();
    let end = segments.iter().map(Segment::end).max().unwrap_or_default();
    if end.since(start) > u32::MAX.into() {
        return Err(Error::TooBig(Limit::CodeSpan));
    }
    let mut context = Context {
        machine,
        code: start..end,
        budget: Budget::<E>::for_input(input),
    };

    let mut builder = Builder::<E>::new(machine, segments)?;
    let mut damage = None;
    for &format in options.formats {
        builder.begin(
            format,
            sections.get(SectionKind::main_of(format)).bytes.len(),
        )?;
        match decode(format, sections, &mut context, &mut builder) {
            Err(error @ (Error::Malformed(_) | Error::UnknownVersion(_) | Error::WrongMachine))
                if !options.strict =>
            {
                damage = damage.or(Some(error));
            }
            result => result?,
        }
    }
    let table = builder.finish()?;
    match damage {
        Some(error) if table.summary().rows == 0 => Err(error),
        _ => Ok(table),
    }
}
