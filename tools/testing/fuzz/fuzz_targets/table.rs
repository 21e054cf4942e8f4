// SPDX-License-Identifier: GPL-2.0

//! The table builder: two formats with arbitrary functions, against a plain array.

#![no_main]

use framewalk_unwind::{rule::Rule, table::Found, FileOffset, Machine, SectionKind, Sections};

/// The functions of one format: start, size and the CFA's offset.
type Functions = Vec<(u16, u16, u16)>;

/// `id` is that of the CIE, and `pointer` gives an FDE's pointer to it.
fn section(functions: &Functions, id: u32, pointer: impl Fn(u32) -> u32) -> Vec<u8> {
    let mut bytes = [
        &14u32.to_le_bytes()[..],
        &id.to_le_bytes(),
        b"\x01\0\x01\x78\x10\x0c\x07\x08\x90\x01",
    ]
    .concat();
    for &(start, size, offset) in functions {
        bytes.extend(
            [24, pointer(bytes.len() as u32 + 4)]
                .map(u32::to_le_bytes)
                .concat(),
        );
        bytes.extend(
            [start, size]
                .map(|number| u64::from(number).to_le_bytes())
                .concat(),
        );
        bytes.extend([
            0x0e,
            offset as u8 | 0x80,
            (offset >> 7) as u8 | 0x80,
            (offset >> 14) as u8,
        ]);
    }
    bytes
}

libfuzzer_sys::fuzz_target!(|input: [Functions; 2]| {
    let (eh_frame, debug_frame) = (
        section(&input[0], 0, |here| here),
        section(&input[1], u32::MAX, |_| 0),
    );
    let mut sections = Sections::default();
    sections.get_mut(SectionKind::EhFrame).bytes = &eh_frame[..];
    sections.get_mut(SectionKind::DebugFrame).bytes = &debug_frame[..];
    let table = framewalk_fuzz::build(Machine::X86_64, &sections).unwrap();

    // The first format counts, and within it the function that starts first.
    let mut functions = input.clone();
    functions
        .iter_mut()
        .for_each(|functions| functions.sort_by_key(|function| function.0));
    let ranges = || {
        functions
            .iter()
            .flatten()
            .filter(|f| f.0 != 0)
            .map(|&(start, size, offset)| {
                (u64::from(start)..u64::from(start) + u64::from(size), offset)
            })
    };
    let mut rule = Rule::default();
    for at in
        ranges().flat_map(|(range, _)| [range.start - 1, range.start, range.end - 1, range.end])
    {
        let expected = ranges()
            .find(|(range, _)| range.contains(&at))
            .map(|(_, offset)| i32::from(offset));
        assert_eq!(
            matches!(table.find(FileOffset(at), &mut rule), Found::Rule(_))
                .then_some(rule.cfa.offset),
            expected
        );
    }
});
