// SPDX-License-Identifier: GPL-2.0

//! The CFI that compilers rarely or never write.

use framewalk_testing::{
    cfi::{uleb, EhFrame, ALL_CODE},
    oracle::compare,
};
use framewalk_unwind::{
    compile,
    hosted::Hosted,
    limits,
    rule::{Expr, Restore, Rule},
    table::Found,
    Address, Error, FileOffset, Format, Limit, Machine, Options, Reg, Section, SectionKind,
    Segment, Table,
};

const X86_64: Machine = Machine::X86_64;

fn function(instructions: &[u8]) -> EhFrame {
    EhFrame::new(X86_64).fde(0x1000, 0x30000, instructions)
}

fn find(table: &Table<Hosted>, address: u64) -> (Found, Rule) {
    let mut rule = Rule::default();
    (table.find(FileOffset(address), &mut rule), rule)
}

/// The CFA's offset at each address, or 0 where there is no rule.
fn offsets<const N: usize>(section: &EhFrame, addresses: [u64; N]) -> [i32; N] {
    let table = section.table(X86_64).unwrap();
    addresses.map(|address| match find(&table, address) {
        (Found::Rule(_), rule) => rule.cfa.offset,
        _ => 0,
    })
}

#[test]
fn every_opcode_agrees_with_gimli() {
    let rows: [&[u8]; 22] = [
        b"\x83\x02",                                                 // offset
        b"\x05\x0c\x03",                                             // offset_extended
        b"\x11\x0d\x7e",                                             // offset_extended_sf
        b"\x14\x0e\x04",                                             // val_offset
        b"\x15\x0f\x7c",                                             // val_offset_sf
        b"\x09\x06\x03",                                             // register
        b"\x0a\x0c\x06\x10",                                         // remember_state, def_cfa
        b"\x0d\x03",                                                 // def_cfa_register
        b"\x0e\x80\x80\x80\x01",                                     // def_cfa_offset
        b"\x13\x7c",                                                 // def_cfa_offset_sf
        b"\x12\x0a\x7a",                                             // def_cfa_sf
        b"\xc3\x06\x0c",                                             // restore, restore_extended
        b"\x08\x0d\x2e\x20\x00",             // same_value, GNU_args_size, nop
        b"\x0b",                             // restore_state
        b"\x10\x03\x02\x76\x78",             // expression
        b"\x16\x07\x04\x76\x08\x06\x06",     // val_expression
        b"\x0f\x06\x77\x28\x06\x23\x88\x01", // def_cfa_expression
        b"\x0f\x0b\x77\x08\x80\x00\x3f\x1a\x3b\x2a\x33\x24\x22", // that of a PLT
        b"\x0f\x0c\x38\x79\x00\x1e\x77\x00\x16\x22\x12\x13\x96\x06", // dup, drop, swap
        b"\x02\xf0\x0c\x07\x18",             // advance_loc1
        b"\x03\x00\x10\x0e\x20\x04\x00\x00\x01\x00\x0e\x28", // advance_loc2 and 4
        b"\x01\x00\x00\x02\x00\x00\x00\x00\x00\x09\x10\x05", // set_loc
    ];
    let section = function(&rows.join(&0x5du8));
    let census = compare(X86_64, &[ALL_CODE], &section.sections(), Format::EhFrame).unwrap();
    assert_eq!(
        (
            census.rows,
            census.unsupported,
            census.lost_registers,
            census.refused
        ),
        (26, 0, 0, 0)
    );
}

#[test]
fn opcodes_that_gimli_lacks() {
    let table = function(b"\x2f\x03\x02\x07\x0c\x41\x07\x10")
        .table(X86_64)
        .unwrap();
    let (_, rule) = find(&table, 0x1000);
    assert_eq!(
        (rule.get(Reg(3)), rule.get(Reg(12))),
        (Restore::By(Expr::saved_at(16)), Restore::Lost)
    );
    assert_eq!(find(&table, 0x1001).0, Found::Outermost(Format::EhFrame));

    // negate_ra_state with and without the pc; no rule for x30 means that it is still there.
    let table = EhFrame::new(Machine::Arm64)
        .fde(0x1000, 16, b"\x2d\x44\x2c")
        .table(Machine::Arm64)
        .unwrap();
    assert_eq!(find(&table, 0x1008).1.ra, Expr::reg(Reg(30), 0));

    // Hand-written CFI goes from an expression back to its old offset.
    assert_eq!(
        offsets(
            &function(b"\x0e\x18\x0f\x03\x77\x00\x06\x41\x0d\x07"),
            [0x1001]
        ),
        [24]
    );
}

#[test]
fn what_does_not_reduce_is_counted() {
    let nested = [b"\x0a".repeat(limits::NESTING), b"\x41\x0a".to_vec()].concat();
    for instructions in [
        &b"\x41\x0f\x04\x77\x00\x31\x1b"[..],
        b"\x41\x3f",
        b"\x41\x0b",
        b"\x41\x0e",
        b"\x41\x0c\x21\x08",
        &nested,
    ] {
        let table = function(instructions).table(X86_64).unwrap();
        assert_eq!(
            [0x1000, 0x1001].map(|at| find(&table, at).0),
            [Found::Rule(Format::EhFrame), Found::Unsupported]
        );
        assert_eq!(table.summary().unsupported, 1);
    }
}

#[test]
fn unsorted_empty_overlapping_and_discarded_functions() {
    let section = EhFrame::new(X86_64)
        .fde(0x3000, 0x10, b"\x0e\x30")
        .fde(0x1000, 0, b"\x0e\x40")
        .fde(0x1000, 0x10, b"\x0e\x10")
        .fde(0, 0x4000, b"\x0e\x50")
        .fde(0x1008, 0x10, b"\x0e\x20");
    assert_eq!(
        offsets(
            &section,
            [0xfff, 0x1000, 0x100f, 0x1010, 0x1018, 0x3000, 0x3010]
        ),
        [0, 16, 16, 32, 0, 48, 0]
    );
}

/// The decoder remembers the last 16.
#[test]
fn each_of_many_cies_gives_its_own_rules() {
    let mut section = EhFrame::default();
    for number in 1..=40 {
        section = section.cie(16, &[0x0c, 0x07, number, 0x90, 0x01]).fde(
            0x1000 * u64::from(number),
            0x10,
            b"",
        );
    }
    let numbers: [i32; 40] = std::array::from_fn(|index| index as i32 + 1);
    assert_eq!(
        offsets(&section, numbers.map(|it| 0x1000 * it as u64)),
        numbers
    );
}

#[test]
fn a_remembered_state_ends_with_its_function() {
    let section =
        EhFrame::new(X86_64)
            .fde(0x1000, 0x10, b"\x0e\x20\x0a")
            .fde(0x2000, 0x10, b"\x41\x0b");
    assert_eq!(offsets(&section, [0x1000, 0x2000, 0x2001]), [32, 8, 0]);
}

/// `as --gdwarf-cie-version=4` writes one into `.eh_frame` too.
#[test]
fn a_cie_of_version_4_gives_the_size_of_an_address() {
    let section = |size: u8, start: u64| {
        let cie = [
            b"\x10\0\0\0\0\0\0\0\x04\0",
            &[size][..],
            b"\0\x01\x78\x08\x0c\x04\x08\x88\x01",
        ];
        let mut section = EhFrame::default();
        section.bytes = cie.concat();
        section.fde(start, 0x10, b"")
    };
    let rows = |machine, section: EhFrame| section.table(machine).unwrap().summary().rows;
    assert_eq!(offsets(&section(8, 0x1000), [0x1000, 0x1010]), [8, 0]);
    assert_eq!(rows(X86_64, section(1, 0x1000)), 0);
    // Cut to 32 bits, this address would be another function's.
    assert_eq!(rows(Machine::X86, section(8, 0xff00_0000_0000_1000)), 0);
}

#[test]
fn a_function_with_an_indirect_address_hides_no_other() {
    let mut section = EhFrame::default();
    section.bytes = b"\x12\0\0\0\0\0\0\0\x01zR\0\x01\x78\x10\x01\x80\x0c\x07\x08\x90\x01".to_vec();
    let section = section
        .fde(0x1000, 0x100, b"\0")
        .cie(16, b"\x0c\x07\x10\x90\x01")
        .fde(0x1010, 0x10, b"");
    assert_eq!(offsets(&section, [0x1000, 0x1010, 0x1020]), [0, 16, 0]);
    let declined = compare(X86_64, &[ALL_CODE], &section.sections(), Format::EhFrame).unwrap_err();
    assert_eq!(declined.to_string(), "a CIE that gimli reads otherwise");
}

#[test]
fn a_size_beyond_32_bits_is_not_compared_on_i386() {
    let mut section = EhFrame::default();
    // Addresses and sizes have eight bytes.
    section.bytes = b"\x12\0\0\0\0\0\0\0\x01zR\0\x01\x7c\x08\x01\x0c\x0c\x04\x04\x88\x01".to_vec();
    let section = section.fde(0x1000, 0x1_0000_0100, b"\0");
    let declined = compare(
        Machine::X86,
        &[ALL_CODE],
        &section.sections(),
        Format::EhFrame,
    );
    assert_eq!(
        declined.unwrap_err().to_string(),
        "a function runs past the last address"
    );
}

#[test]
fn the_search_table_bounds_a_section_without_an_end() {
    let section = function(b"\x0e\x10");
    let (fde, bytes) = (
        EhFrame::new(X86_64).bytes.len() as u32,
        [&section.bytes[..], &[0xee; 32]].concat(),
    );
    let header = [
        &b"\x01\x03\x03\x03"[..],
        &[0, 1, 0x1000, fde].map(u32::to_le_bytes).concat(),
    ]
    .concat();
    let mut sections = framewalk_testing::cfi::only(SectionKind::EhFrame, &bytes);
    let build = |sections: &_, strict| {
        compile::<Hosted>(
            X86_64,
            &[ALL_CODE],
            sections,
            Options {
                strict,
                ..Default::default()
            },
        )
    };
    assert_eq!(
        build(&sections, true).err(),
        Some(Error::Malformed(Format::EhFrame))
    );
    assert_eq!(
        find(&build(&sections, false).unwrap(), 0x1000).1.cfa.offset,
        16
    );
    *sections.get_mut(SectionKind::EhFrameHdr) = Section {
        address: Address(0),
        bytes: &header,
    };
    assert_eq!(
        find(&build(&sections, true).unwrap(), 0x1000).1.cfa.offset,
        16
    );
}

#[test]
fn formats_merge_per_address() {
    let eh_frame = EhFrame::new(X86_64).fde(0x1010, 0x20, b"\x0e\x10\x50\x3f");
    let cie = b"\x0e\0\0\0\xff\xff\xff\xff\x01\0\x01\x78\x10\x0c\x07\x20\x90\x01";
    let debug_frame = [
        &cie[..],
        b"\x14\0\0\0\0\0\0\0",
        &0x1000u64.to_le_bytes(),
        &0x40u64.to_le_bytes(),
    ]
    .concat();
    let mut sections = eh_frame.sections();
    sections.get_mut(SectionKind::DebugFrame).bytes = &debug_frame;
    let formats = |formats: &[Format]| {
        let table = compile::<Hosted>(
            X86_64,
            &[ALL_CODE],
            &sections,
            Options {
                formats,
                strict: true,
            },
        )
        .unwrap();
        [0x1000, 0x1010, 0x1020, 0x1030].map(|at| find(&table, at).0)
    };
    let (eh, debug) = (
        Found::Rule(Format::EhFrame),
        Found::Rule(Format::DebugFrame),
    );
    assert_eq!(formats(&Format::ALL), [debug, eh, debug, debug]);
    assert_eq!(formats(&[Format::DebugFrame, Format::EhFrame]), [debug; 4]);
}

#[test]
fn rows_are_keyed_by_file_offset() {
    let segment = |address, offset| Segment {
        address: Address(address),
        offset: FileOffset(offset),
        size: 0x100,
    };
    let section =
        EhFrame::new(X86_64)
            .fde(0x40_0080, 0x100, b"\x0e\x10")
            .fde(0x80_0000, 8, b"\x0e\x20");
    let code = [segment(0x40_0000, 0x1000), segment(0x80_0000, 0x2000)];
    let table = compile::<Hosted>(X86_64, &code, &section.sections(), Options::default()).unwrap();
    assert_eq!(
        table.row_starts().map(|start| start.0).collect::<Vec<_>>(),
        [0x1080, 0x1100, 0x2000, 0x2008]
    );
}

/// Dense and sparse rows, with more rules than a byte can number.
#[test]
fn random_rows_come_back() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut section, mut at) = (EhFrame::new(X86_64), 1);
        for _ in 0..random.usize(1..300) {
            at += random.choice([0, 0, 3, 255, 256, 70_000]).unwrap();
            let rows = (0..random.usize(1..400)).map(|_| {
                [
                    vec![0x0e],
                    uleb(8 * random.u64(1..1 << (1 + seed % 12))),
                    vec![0x40 + random.u8(1..3)],
                ]
            });
            let instructions = rows.flatten().flatten().collect::<Vec<_>>();
            let size = random.u64(1..700);
            section = section.fde(at, size, &instructions);
            at += size;
        }
        assert_eq!(
            compare(X86_64, &[ALL_CODE], &section.sections(), Format::EhFrame)
                .unwrap()
                .unsupported,
            0
        );
    }
}

#[test]
fn limits_are_refused_by_name() {
    let distinct: Vec<u8> = (0..70_000)
        .flat_map(|i| [vec![0x41, 0x0e], uleb(8 * i)].concat())
        .collect();
    assert_eq!(
        function(&distinct).table(X86_64).err(),
        Some(Error::TooBig(Limit::Rules))
    );
    let huge = Segment {
        size: 3 << 30,
        ..ALL_CODE
    };
    let refused = compile::<Hosted>(
        X86_64,
        &[huge],
        &function(b"").sections(),
        Options::default(),
    );
    assert_eq!(refused.err(), Some(Error::TooBig(Limit::CodeSpan)));
}
