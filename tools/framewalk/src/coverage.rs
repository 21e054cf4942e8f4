// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How much of a file's code has rules.

use crate::{
    device::format_names, reading::Reader, Address, Binary, Format, Machine, Result, Symbols, Text,
};
use framewalk_unwind::{hosted::Hosted, rule::Rule, table::Found, FileOffset, Segment, Table};
use object::{Object, ObjectSection, SectionKind};
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

/// The gaps that are listed.
const GAPS: usize = 10;
/// No toolchain aligns functions to more than this.
const PADDING: u64 = 64;
/// The places in a file's gaps at which the code is read.
const READINGS: u64 = 4096;

/// Consecutive code without a rule.
pub(crate) struct Hole {
    /// The function that it is in, or else its section.
    symbol: Text,
    pub(crate) start: Address,
    pub(crate) size: u64,
}

/// Code without a rule.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Gap {
    /// The function that it is in, or else its section.
    pub symbol: Text,
    /// Its first link-time address.
    pub address: u64,
    /// Its size, with all other gaps of the same symbol.
    pub bytes: u64,
}

/// What the module would make of a file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    /// The file.
    pub path: Text,
    /// Its instruction set.
    pub machine: &'static str,
    /// The formats that give rows.
    pub formats: Vec<&'static str>,
    /// Its code, without the padding between functions.
    pub code_bytes: u64,
    /// The part of that which has a rule.
    pub covered_bytes: u64,
    /// The same in per cent.
    pub coverage: f64,
    /// The part of the rest for which a rule can be read from the instructions. It is an estimate,
    /// and no part of `coverage`.
    pub readable_bytes: u64,
    /// The table's rows.
    pub rows: u32,
    /// The rows whose rule has no closed form.
    pub unsupported_rows: u32,
    /// The table's memory.
    pub table_bytes: usize,
    /// The largest gaps.
    pub gaps: Vec<Gap>,
}

/// Whether `bytes` are all from the instructions that assemblers and linkers align code with.
fn is_padding(bytes: &[u8], machine: Machine) -> bool {
    let filler: &[u8] = match machine {
        Machine::X86_64 => b"\x00\x0f\x1f\x2e\x40\x44\x66\x80\x84\x90\xcc",
        Machine::X86 => b"\x00\x26\x2e\x66\x74\x76\x8d\x90\xb4\xb6\xcc",
        Machine::Arm64 => b"\x00\x03\x1f\x20\xd4\xd5",
        Machine::Arm => b"\x00\x20\x46\x80\xa0\xaf\xbf\xc0\xd4\xe1\xe3\xf0\xf3",
    };
    bytes.iter().all(|byte| filler.contains(byte))
}

impl Binary {
    /// The executable sections, which unlike segments hold no data.
    fn code_sections(&self) -> Vec<(Text, Segment)> {
        let mut found = Vec::new();
        let parsed = self.parsed();
        for section in parsed
            .as_ref()
            .map(|file| file.sections())
            .into_iter()
            .flatten()
        {
            let start = self
                .code()
                .iter()
                .find_map(|code| code.tail(Address(section.address())));
            if let Some(start) = start.filter(|_| section.kind() == SectionKind::Text) {
                let size = section.size().min(start.size);
                found.push((
                    section.name_bytes().unwrap_or_default().into(),
                    Segment { size, ..start },
                ));
            }
        }
        if found.is_empty() {
            found.extend(self.code().iter().map(|&code| ("[code]".into(), code)));
        }
        found
    }

    /// How many bytes of code have a rule in `table`, and the pieces that have none. No piece is
    /// in two functions.
    pub(crate) fn holes(
        &self,
        table: &Table<Hosted>,
        symbols: &Symbols,
    ) -> Result<(u64, Vec<Hole>)> {
        let mut rule = Rule::default();
        let mut has_rule = |offset| {
            matches!(
                table.find(offset, &mut rule),
                Found::Rule(_) | Found::Outermost(_)
            )
        };
        let starts: Vec<FileOffset> = table.row_starts().collect();

        let (mut covered_bytes, mut holes) = (0, Vec::new());
        for (name, section) in self.code_sections() {
            let mut rest = Some(section).filter(|section| section.size != 0);
            while let Some(here) = rest {
                let next_row = starts.get(starts.partition_point(|&start| start <= here.offset));
                let mut size =
                    next_row.map_or(here.size, |next| here.size.min(next.0 - here.offset.0));
                if has_rule(here.offset) {
                    covered_bytes += size;
                } else {
                    size = symbols
                        .next_boundary(here.address)
                        .map_or(size, |next| size.min(next.since(here.address)));
                    if size >= PADDING
                        || !is_padding(&self.read(here.offset, size as usize)?, self.machine())
                    {
                        holes.push(Hole {
                            symbol: symbols.at(here.address).unwrap_or_else(|| name.clone()),
                            start: here.address,
                            size,
                        });
                    }
                }
                rest = here.tail(here.address.plus(size));
            }
        }
        Ok((covered_bytes, holes))
    }

    /// The bytes of `holes` for which a rule can be read, judging by evenly spaced samples.
    fn readable_bytes(&self, table: &Table<Hosted>, holes: &[Hole]) -> u64 {
        let all: u64 = holes.iter().map(|hole| hole.size).sum();
        let (mut reader, mut rule) = (Reader::new(self, table), Rule::default());
        let (step, mut inside, mut readable) = (all.div_ceil(READINGS), 0, 0);
        for hole in holes {
            while inside < hole.size {
                let instruction = reader.instruction_around(hole.start, hole.start.plus(inside));
                readable += step * u64::from(reader.read(instruction.start, &mut rule));
                inside += step;
            }
            inside -= hole.size;
        }
        readable.min(all)
    }

    /// Builds the file's table, and measures it.
    pub fn coverage(&self) -> Result<Coverage> {
        let table = self.table(&Format::ALL)?;
        let (covered_bytes, holes) = self.holes(&table, &self.symbols())?;
        let readable_bytes = self.readable_bytes(&table, &holes);
        let mut gaps = BTreeMap::<Text, (Address, u64)>::new();
        for hole in holes {
            gaps.entry(hole.symbol).or_insert((hole.start, 0)).1 += hole.size;
        }

        let code_bytes = covered_bytes + gaps.values().map(|&(_, bytes)| bytes).sum::<u64>();
        let to_gap = |(symbol, (address, bytes)): (Text, (Address, u64))| Gap {
            symbol,
            address: address.0,
            bytes,
        };
        let mut gaps: Vec<_> = gaps.into_iter().map(to_gap).collect();
        gaps.sort_by_key(|gap| Reverse(gap.bytes));
        gaps.truncate(GAPS);
        let summary = table.summary();
        Ok(Coverage {
            path: self.path().clone(),
            machine: self.machine().name(),
            formats: format_names(summary.formats),
            code_bytes,
            covered_bytes,
            coverage: if code_bytes == 0 {
                100.0
            } else {
                100.0 * covered_bytes as f64 / code_bytes as f64
            },
            readable_bytes,
            rows: summary.rows,
            unsupported_rows: summary.unsupported,
            table_bytes: table.bytes(),
            gaps,
        })
    }
}
