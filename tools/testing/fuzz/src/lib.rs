// SPDX-License-Identifier: GPL-2.0

//! What the fuzz targets share.

#[path = "../../support/src/oracle.rs"]
pub mod oracle;

pub mod text;

use framewalk_unwind::{
    compile, hosted::Hosted, rule::Rule, Address, FileOffset, Format, Machine, Options, Section,
    SectionKind, Sections, Segment, Table,
};

/// The seeds are small position-independent programs, which this covers.
pub const CODE: Segment = Segment {
    address: Address(0),
    offset: FileOffset(0),
    size: 1 << 18,
};

/// Reads an input: the machine's index, the section's address in four bytes, and the section.
pub fn section(input: &[u8], kind: SectionKind) -> Option<(Machine, Sections<&[u8]>)> {
    let (&[machine, address @ ..], bytes) = input.split_first_chunk::<5>()?;
    let mut sections = Sections::default();
    *sections.get_mut(kind) = Section {
        address: Address(u32::from_le_bytes(address).into()),
        bytes,
    };
    Some((Machine::ALL[usize::from(machine % 4)], sections))
}

/// Checks that a table's rows ascend, and decodes each.
pub fn inspect(table: &Table<Hosted>) {
    assert!(table.row_starts().is_sorted_by(|a, b| a < b));
    assert_eq!(table.row_starts().count(), table.summary().rows as usize);
    let mut rule = Rule::default();
    table
        .row_starts()
        .for_each(|start| _ = table.find(start, &mut rule));
}

/// Builds and inspects whatever can be had of some sections.
pub fn build(machine: Machine, sections: &Sections<&[u8]>) -> Option<Table<Hosted>> {
    compile(machine, &[CODE], sections, Options::default())
        .ok()
        .inspect(inspect)
}

/// The same, and where both we and gimli take the section, their rows must agree.
pub fn dwarf(input: &[u8], kind: SectionKind, format: Format) {
    if let Some((machine, mut sections)) = section(input, kind) {
        build(machine, &sections);
        // That of `.debug_frame` is a load bias, of which gimli knows nothing.
        sections.get_mut(SectionKind::DebugFrame).address = Address(0);
        if let Err(error) = oracle::compare(machine, &[CODE], &sections, format) {
            assert!(!error.is::<oracle::Disagreement>(), "{error:#}");
        }
    }
}
