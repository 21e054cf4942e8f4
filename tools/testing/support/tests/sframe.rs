// SPDX-License-Identifier: GPL-2.0

//! SFrame as three binutils write it, against the `.eh_frame` of the same files.

use framewalk::Binary;
use framewalk_testing::{oracle::World, subjects};
use framewalk_unwind::{
    compile,
    hosted::Hosted,
    rule::{Restore, Rule},
    table::Found,
    Format, Options, Reg, SectionKind, Table,
};

fn tables(name: &str, version: u8) -> (Binary, Table<Hosted>, Table<Hosted>) {
    let binary = Binary::open(&subjects().join(name)).unwrap();
    assert_eq!(
        binary.sections().unwrap().get(SectionKind::SFrame).bytes[2],
        version
    );
    let [sframe, eh_frame] =
        [Format::SFrame, Format::EhFrame].map(|format| binary.table(&[format]).unwrap());
    (binary, sframe, eh_frame)
}

#[test]
fn each_version_agrees_with_eh_frame() {
    // Older assemblers write wrong rows for CFI that SFrame could not express then.
    for (version, subject) in [(1, "frames"), (2, "frames"), (3, "frames"), (3, "assembly")] {
        let (binary, sframe, eh_frame) = tables(&format!("{subject}-sframe{version}"), version);
        let (machine, mut compared) = (binary.machine(), 0);
        for offset in
            (sframe.range().start.0..sframe.range().end.0).map(framewalk_unwind::FileOffset)
        {
            let (mut ours, mut theirs) = (Rule::default(), Rule::default());
            if let (Found::Rule(_), Found::Rule(_)) = (
                sframe.find(offset, &mut ours),
                eh_frame.find(offset, &mut theirs),
            ) {
                let world = World {
                    machine,
                    pc: binary.address_of(offset).unwrap().0,
                };
                let outcome = |rule: &Rule| (world.frame(rule), world.restored(rule, machine.fp()));
                assert_eq!(
                    outcome(&ours),
                    outcome(&theirs),
                    "{subject} {version} at {:#x}: {ours:?}",
                    world.pc
                );
                compared += 1;
            }
        }
        assert!(compared > 500 && sframe.summary().unsupported == 0);
    }
}

#[test]
fn version_3_has_flexible_signal_and_outermost_entries() {
    let (binary, sframe, _) = tables("assembly-sframe3", 3);
    let rules = |function: &str| {
        let code = binary.symbols().named(function).unwrap();
        let offsets =
            (code.start.0..code.end.0).map(|at| binary.offset_of(framewalk::Address(at)).unwrap());
        let mut rule = Rule::default();
        offsets
            .map(|offset| (sframe.find(offset, &mut rule), rule))
            .collect::<Vec<_>>()
    };
    assert!(rules("marked_signal")
        .iter()
        .all(|(found, rule)| *found == Found::Rule(Format::SFrame) && rule.signal));
    assert!(rules("marked_outermost")
        .iter()
        .all(|(found, _)| *found == Found::Outermost(Format::SFrame)));
    let bases: std::collections::HashSet<_> = rules("cfa_in_registers")
        .iter()
        .map(|(_, rule)| format!("{:?}", rule.cfa.base))
        .collect();
    assert!(
        bases.len() >= 10 || binary.machine() == framewalk::Machine::Arm64,
        "{bases:?}"
    );
}

/// SFrame does not say where a function has saved the others, so a caller's rule must not use them.
#[test]
fn only_the_frame_pointer_is_restored() {
    let (binary, sframe, _) = tables("frames-sframe2", 2);
    let (machine, mut rule) = (binary.machine(), Rule::default());
    let main = binary.symbols().named("main").unwrap();
    let found = sframe.find(binary.offset_of(main.start).unwrap(), &mut rule);
    assert_eq!(found, Found::Rule(Format::SFrame));
    for reg in (0..machine.pc_number()).map(Reg) {
        let is_known = reg == machine.sp() || reg == machine.fp();
        assert_eq!(rule.get(reg) != Restore::Lost, is_known, "{reg:?}");
    }
}

/// The comparison above passes over the bytes for which SFrame has no rule.
#[test]
fn each_version_covers_whole_functions() {
    for version in 1..=3 {
        let (binary, sframe, _) = tables(&format!("frames-sframe{version}"), version);
        for function in ["main", "leaf", "megabytes"] {
            let code = binary.symbols().named(function).unwrap();
            for at in (code.start.0..code.end.0).map(framewalk::Address) {
                let found = sframe.find(binary.offset_of(at).unwrap(), &mut Rule::default());
                assert_eq!(
                    found,
                    Found::Rule(Format::SFrame),
                    "{version}: {function} at {at:x?}"
                );
            }
        }
    }
}

/// Only binutils 2.45 writes these, and no Debian has it.
#[test]
fn version_2_with_starts_relative_to_their_field() {
    let (binary, expected, _) = tables("frames-sframe2", 2);
    let mut sections = binary.sections().unwrap();
    let bytes = &mut sections.get_mut(SectionKind::SFrame).bytes;
    let word = |bytes: &[u8], at: usize| i32::from_le_bytes(bytes[at..at + 4].try_into().unwrap());
    bytes[3] |= 4;
    for at in (0..word(bytes, 8) as usize).map(|i| 28 + 20 * i) {
        let start = word(bytes, at) - at as i32;
        bytes[at..at + 4].copy_from_slice(&start.to_le_bytes());
    }
    let options = Options {
        formats: &[Format::SFrame],
        strict: true,
    };
    let table = compile::<Hosted>(
        binary.machine(),
        binary.code(),
        &sections.borrowed(),
        options,
    )
    .unwrap();
    assert!(table.summary().rows > 50 && table.row_starts().eq(expected.row_starts()));
}
