// SPDX-License-Identifier: GPL-2.0

//! A file's code, its functions and their CFI.

use anyhow::Result;
use framewalk::Binary;
use framewalk_unwind::{
    arch::Arch,
    code::{
        instruction::{Flow, Instruction, ALWAYS},
        instructions, Text,
    },
    hosted::Hosted,
    rule::Rule,
    table::Found,
    Address, Format, Machine, SectionKind, Table,
};
use gimli::{BaseAddresses, CieOrFde, EndianSlice, LittleEndian, UnwindSection};
use object::{Object, ObjectSection, ObjectSymbol};
use std::{collections::BTreeMap, ops::Range};

pub struct Image {
    pub binary: Binary,
    bytes: Vec<u8>,
    table: Table<Hosted>,
    /// The code of each FDE.
    pub functions: Vec<Range<u64>>,
    /// Where the PLT is, which has an FDE and is no function.
    pub plt: Range<u64>,
    /// ARM's mapping symbols: `a`, `t`, or `d` for data.
    kinds: BTreeMap<u64, u8>,
}

/// An instruction of a function.
pub struct Line {
    pub pc: u64,
    pub thumb: bool,
    pub instruction: Instruction,
    /// What the CFI says, unless that is not an ordinary frame.
    pub cfi: Option<Box<Rule>>,
    /// It fills a gap, and never runs.
    pub is_padding: bool,
}

impl Line {
    pub fn end(&self) -> u64 {
        self.pc + u64::from(self.instruction.length)
    }

    pub fn falls_through(&self) -> bool {
        use Flow::*;
        self.instruction.condition != ALWAYS
            || matches!(
                self.instruction.flow,
                Next | Padding | Entry | Branch(_) | Call(_)
            )
    }
}

fn ranges<'a, S: UnwindSection<EndianSlice<'a, LittleEndian>>>(
    section: &S,
    bases: &BaseAddresses,
) -> Result<Vec<Range<u64>>> {
    let (mut entries, mut ranges) = (section.entries(bases), Vec::new());
    while let Some(entry) = entries.next()? {
        if let CieOrFde::Fde(partial) = entry {
            let fde = partial.parse(S::cie_from_offset)?;
            ranges.push(fde.initial_address()..fde.end_address());
        }
    }
    ranges.retain(|range| range.start != 0);
    Ok(ranges)
}

impl Image {
    /// `None` if the file has no CFI. On ARM that is `.debug_frame`, and elsewhere `.eh_frame`.
    pub fn open(path: &str) -> Result<Option<Self>> {
        let Ok(binary) = Binary::open(path.as_ref()) else {
            return Ok(None);
        };
        let (sections, machine) = (binary.sections()?, binary.machine());
        let (format, functions) = if machine == Machine::Arm {
            let given = sections.get(SectionKind::DebugFrame);
            let mut section = gimli::DebugFrame::new(&given.bytes, LittleEndian);
            section.set_address_size(4);
            (Format::DebugFrame, ranges(&section, &Default::default())?)
        } else {
            let given = sections.get(SectionKind::EhFrame);
            let mut section = gimli::EhFrame::new(&given.bytes, LittleEndian);
            section.set_address_size(machine.word());
            let bases = BaseAddresses::default().set_eh_frame(given.address.0);
            (Format::EhFrame, ranges(&section, &bases)?)
        };
        if functions.is_empty() {
            return Ok(None);
        }

        let bytes = std::fs::read(path)?;
        let file = object::File::parse(&*bytes)?;
        let kinds = file
            .symbols()
            .filter_map(|symbol| match symbol.name_bytes().ok()? {
                [b'$', kind, ..] if machine == Machine::Arm => Some((symbol.address(), *kind)),
                _ => None,
            });
        let plt = file.section_by_name(".plt");
        Ok(Some(Self {
            kinds: kinds.collect(),
            plt: plt.map_or(0..0, |plt| plt.address()..plt.address() + plt.size()),
            table: binary.table(&[format])?,
            functions,
            bytes,
            binary,
        }))
    }

    /// The instructions of a function, and how many bytes follow one that is unknown.
    pub fn lines<A: Arch>(&self, function: &Range<u64>) -> (Vec<Line>, u64) {
        let (mut lines, mut unknown, mut pc) = (Vec::<Line>::new(), 0, function.start);
        while pc < function.end {
            let kind = self.kinds.range(..=pc).next_back().map(|(_, &kind)| kind);
            let next = self.kinds.range(pc + 1..function.end).next();
            let (end, thumb) = (next.map_or(function.end, |(&at, _)| at), kind == Some(b't'));
            if kind != Some(b'd') {
                for instruction in instructions::<A>(&mut &*self, Address(pc | u64::from(thumb))) {
                    let is_filler = instruction.flow == Flow::Padding
                        || (instruction.flow, instruction.length) == (Flow::Stop, 1);
                    let is_reached = |last: &Line| last.falls_through() && !last.is_padding;
                    lines.push(Line {
                        is_padding: is_filler && !lines.last().is_none_or(is_reached),
                        cfi: self.cfi(pc),
                        pc,
                        thumb,
                        instruction,
                    });
                    pc += u64::from(instruction.length);
                    if pc >= end {
                        break;
                    }
                }
                unknown += end.saturating_sub(pc);
                // What aligns the literals after a call that never returns.
                if let Some(last) = lines.last_mut().filter(|_| A::MACHINE == Machine::Arm) {
                    last.is_padding |= last.instruction.flow == Flow::Padding;
                }
            }
            pc = end;
        }
        (lines, unknown)
    }

    pub fn cfi(&self, pc: u64) -> Option<Box<Rule>> {
        let mut rule = Box::<Rule>::default();
        let found = self
            .table
            .find(self.binary.offset_of(Address(pc))?, &mut rule);
        (matches!(found, Found::Rule(_)) && !rule.signal).then_some(rule)
    }
}

impl Text for &Image {
    fn read(&mut self, address: Address) -> Option<u64> {
        let at = self.binary.offset_of(address)?.0 as usize;
        Some(u64::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }

    fn rule_at(&mut self, _address: Address, _rule: &mut Rule) -> bool {
        false
    }
}
