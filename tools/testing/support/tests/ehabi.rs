// SPDX-License-Identifier: GPL-2.0

//! ARM's exception tables, against `readelf -u`.

use framewalk::{Address, Binary};
use framewalk_testing::{oracle::World, shell};
use framewalk_unwind::{rule::Rule, table::Found, Format, Machine, Reg};

const WORLD: World = World {
    machine: Machine::Arm,
    pc: 0,
};

/// Does what readelf says that an entry's opcodes do. `None` if it cannot be unwound.
fn simulate(entry: &str) -> Option<[u64; 16]> {
    let mut regs: [u64; 16] = std::array::from_fn(|n| WORLD.register(n as u16));
    let mut pc = None;
    if entry.contains("[cantunwind]") || entry.contains("Refuse to unwind") {
        return None;
    }
    for line in entry
        .lines()
        .skip(1)
        .filter(|line| line.starts_with("  0x"))
    {
        let words: Vec<_> = line
            .split([' ', ',', '{', '}'])
            .filter(|word| !word.is_empty() && !word.starts_with("0x"))
            .collect();
        let number = |word: &str| {
            word.trim_start_matches(char::is_alphabetic)
                .parse::<u64>()
                .unwrap()
        };
        match words[..] {
            ["vsp", "=", "vsp", "+", n] => regs[13] += number(n),
            ["vsp", "=", "vsp", "-", n] => regs[13] -= number(n),
            ["vsp", "=", register] => regs[13] = regs[number(register) as usize],
            ["finish"] => break,
            ["pop", ref popped @ ..] if popped[0].starts_with('r') => {
                let mut vsp = regs[13];
                let mut new_sp = None;
                for n in popped.iter().map(|word| number(word) as usize) {
                    regs[n] = WORLD.memory(vsp);
                    new_sp = new_sp.or((n == 13).then_some(regs[n]));
                    pc = pc.or((n == 15).then_some(regs[n]));
                    vsp += 4;
                }
                regs[13] = new_sp.unwrap_or(vsp);
            }
            ["pop", ref popped @ ..] if popped[0].starts_with("wCGR") => {
                regs[13] += 4 * popped.len() as u64
            }
            ["pop", range] => {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                // The registers that FSTMFDX saves have one more word after them.
                let is_fstmfdx = line.starts_with("  0xb");
                regs[13] += 8 * (number(last) - number(first) + 1) + 4 * u64::from(is_fstmfdx);
            }
            _ => panic!("{line}"),
        }
    }
    regs[15] = pc.unwrap_or(regs[14]);
    Some(regs.map(|value| Machine::Arm.truncate(value)))
}

/// Returns how many entries could be compared.
fn compare(path: &str) -> usize {
    let binary = Binary::open(path.as_ref()).unwrap();
    let (table, mut rule) = (binary.table(&[Format::Ehabi]).unwrap(), Rule::default());
    assert_eq!(table.summary().unsupported, 0);
    let listing = shell(&format!("arm-linux-gnueabihf-readelf -u {path}")).unwrap();
    let mut compared = 0;
    for entry in listing
        .split("\n\n")
        .map(str::trim)
        .filter(|entry| entry.starts_with("0x"))
    {
        let start = Address(
            u64::from_str_radix(entry[2..].split([' ', ':']).next().unwrap(), 16).unwrap() & !1,
        );
        let found = binary
            .offset_of(start)
            .map_or(Found::Nothing, |offset| table.find(offset, &mut rule));
        let Some(expected) = simulate(entry) else {
            assert_eq!(found, Found::Nothing, "{entry}");
            continue;
        };
        assert_eq!(found, Found::Rule(Format::Ehabi), "{entry}");
        // readelf shows the opcodes of a personality routine only if it knows that by name.
        if entry.contains("\n  0x") {
            assert_eq!(WORLD.frame(&rule), (expected[13], expected[15]), "{entry}");
            assert!(
                (0..13).all(|n| WORLD.restored(&rule, Reg(n)) == Some(expected[usize::from(n)])),
                "{entry}"
            );
            compared += 1;
        }
    }
    println!("{path}: {compared} entries");
    compared
}

#[test]
fn debians_libraries() {
    assert!(compare("/usr/arm-linux-gnueabihf/lib/libc.so.6") > 500);
    assert!(compare("/usr/arm-linux-gnueabihf/lib/libstdc++.so.6") > 500);
}

/// A static program has the symbols by which readelf knows GCC's personality routines.
#[test]
fn the_generic_personality() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("throw").display().to_string();
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../selftests/framewalk/subjects/throw.cc"
    );
    shell(&format!(
        "arm-linux-gnueabihf-g++ -marm -static -o {program} {source}"
    ))
    .unwrap();
    let listing = shell(&format!("arm-linux-gnueabihf-readelf -u {program}")).unwrap();
    assert!(listing.contains("<__gxx_personality_v0>\n  0x"));
    assert!(compare(&program) > 100);
}

#[test]
fn every_opcode_in_every_compact_model() {
    let opcodes = [
        "0x00",
        "0x3f",
        "0x40",
        "0x7f",
        "0x80,0x00",
        "0x84,0xff",
        "0x8f,0xff",
        "0x82,0x01,0x01",
        "0x97,0x84,0x08",
        "0x80,0x08,0x97",
        "0xa0",
        "0xa7",
        "0xa8",
        "0xaf",
        "0xb0,0x3f",
        "0xb1,0x05",
        "0xb2,0x7f",
        "0xb3,0x12",
        "0xb8",
        "0xbf",
        "0xc0",
        "0xc5",
        "0xc6,0x23",
        "0xc7,0x0b",
        "0xc8,0x14",
        "0xc9,0x87",
        "0xd0",
        "0xd7",
    ];
    let mut source = String::from(".syntax unified\n.text\n.globl __aeabi_unwind_cpp_pr0, __aeabi_unwind_cpp_pr1, __aeabi_unwind_cpp_pr2\n");
    for model in 0..3 {
        source += &format!("__aeabi_unwind_cpp_pr{model}:\n");
        let long = ["0xb2,0x81,0x03,0xa3,0xc9,0x87,0x3f,0x01,0x02,0xb1,0x0f,0x84,0x00"];
        for bytes in opcodes.iter().chain(&long[..model.min(1)]) {
            source += &format!(
                ".fnstart\n.personalityindex {model}\n.unwind_raw 0, {bytes}\nnop\n.fnend\n"
            );
        }
    }
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("all.s"), source).unwrap();
    let directory = directory.path().display();
    shell(&format!("cd {directory}; arm-linux-gnueabihf-gcc -shared -nostdlib -Wl,--no-merge-exidx-entries -o all.so all.s")).unwrap();
    assert_eq!(
        compare(&format!("{directory}/all.so")),
        3 * (opcodes.len() - 1) + 2
    );
}
