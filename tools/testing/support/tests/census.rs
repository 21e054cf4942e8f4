// SPDX-License-Identifier: GPL-2.0

//! Every row of real files, against gimli.

use anyhow::{Context, Result};
use framewalk::{Binary, DebugFiles, Format, Machine, SectionKind};
use framewalk_testing::{
    oracle::{compare, Census},
    shell,
};
use std::{fs::File, io::Read};

/// Whether its header is that of a program or a library for one of our machines.
fn is_code(path: &str) -> Result<bool> {
    let mut header = Vec::new();
    File::open(path)?.take(20).read_to_end(&mut header)?;
    Ok(match header[..] {
        [0x7f, b'E', b'L', b'F', class, 1, .., 2 | 3, 0, number, 0] => {
            Machine::from_elf_number(number.into()).is_some_and(|it| it.word() == 4 * class)
        }
        _ => false,
    })
}

fn census(path: &str) -> Result<Census> {
    let mut census = Census::default();
    if !is_code(path).with_context(|| path.to_owned())? {
        return Ok(census);
    }
    let mut binary = Binary::open(path.as_ref()).with_context(|| path.to_owned())?;
    DebugFiles::default().supply(&mut binary, None, false)?;
    let sections = binary.sections()?;
    for (format, kind) in [
        (Format::EhFrame, SectionKind::EhFrame),
        (Format::DebugFrame, SectionKind::DebugFrame),
    ] {
        if !sections.get(kind).bytes.is_empty() {
            census += compare(
                binary.machine(),
                binary.code(),
                &sections.borrowed(),
                format,
            )
            .with_context(|| path.to_owned())?;
        }
    }
    Ok(census)
}

/// Compares one in `step` of the files under `roots`.
fn census_of(roots: &str, step: usize) -> Result<()> {
    let files = shell(&format!(
        r"find {roots} -type f \( -perm -100 -o -name '*.so*' \) | sort"
    ))?;
    let (mut all, mut count) = (Census::default(), 0);
    for path in files.lines().step_by(step) {
        let one = census(path)?;
        if one.unsupported + one.lost_registers + one.refused != 0 {
            println!("{path}: {one:?}");
        }
        count += u32::from(one.rows != 0);
        all += one;
    }
    println!("{count} files: {all:?}");
    assert!(all.rows > 100_000 && (all.unsupported + all.lost_registers) * 100_000 < all.rows);
    Ok(())
}

#[test]
fn libc_ld_and_python() -> Result<()> {
    for (path, rows) in [
        ("/usr/lib/x86_64-linux-gnu/libc.so.6", 20_000),
        ("/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", 1_000),
        ("/usr/bin/python3", 20_000),
        ("/usr/lib/x86_64-linux-gnu/libcrypto.so.3", 20_000),
        ("/usr/lib/x86_64-linux-gnu/libmvec.so.1", 1_000),
        ("/usr/lib32/libc.so.6", 20_000),
        ("/usr/aarch64-linux-gnu/lib/libc.so.6", 20_000),
    ] {
        let found = census(path)?;
        assert!(
            found.rows > rows && found.unsupported + found.lost_registers == 0,
            "{path}: {found:?}"
        );
    }
    Ok(())
}

#[test]
fn a_sample_of_all_files() -> Result<()> {
    census_of("/usr", 10)
}

#[test]
#[ignore = "long"]
fn all_files() -> Result<()> {
    census_of("/usr", 1)
}
