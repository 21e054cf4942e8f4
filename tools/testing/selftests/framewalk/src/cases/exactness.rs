// SPDX-License-Identifier: GPL-2.0

//! The stack at every instruction, by the single-step judge.

use crate::{
    note,
    subject::{command, path},
    ARM64, OPTIONS,
};
use anyhow::Result;
use framewalk_testing::{
    judge::{judge, workloads::both_windows, Start, Unwinder, Verdict},
    module, pin,
};

tests![
    ls_gzip_and_python,
    sqlite_cxx_and_rust,
    openssl,
    hard_cases,
    hard_cases_of_i386,
    the_judge_sees_bad_stacks
];

const FRAMES: &str = "realigned megabytes jumps through_libc lazy_binding nested_signals stack_above stack_below first_instruction in_vdso libc_syscall";

fn window() -> u64 {
    if OPTIONS.long {
        200_000
    } else {
        5_000
    }
}

/// Judges workloads. Short windows are too coarse for the limits one by one, so they count as one.
fn workloads(names: &[&str], with_cfi: f64, overall: f64) -> Result<()> {
    pin(0)?;
    let meets = |verdict: &Verdict| {
        verdict.covered.percent() >= with_cfi && verdict.overall.percent() >= overall
    };
    let (mut all, mut each_meets) = (Verdict::default(), true);
    for name in names {
        let verdict = both_windows(name, &path(""), Unwinder::Kernel, window())?;
        note(format!("{name}: {verdict}"));
        each_meets &= meets(&verdict);
        all.merge(verdict);
    }
    assert!(all.overall.all() * 10 > names.len() as u64 * 2 * window() * 9);
    assert!(meets(&all) && (each_meets || !OPTIONS.long));
    Ok(())
}

fn ls_gzip_and_python() -> Result<()> {
    workloads(&["ls", "gzip", "python3"], 99.99, 99.98)
}

fn sqlite_cxx_and_rust() -> Result<()> {
    workloads(&["sqlite3", "c++", "rust"], 99.99, 99.98)
}

fn openssl() -> Result<()> {
    workloads(&["rsa", "sha"], 99.9, 99.9)
}

/// From `main` on, which each subject reaches after a first case that stops it.
fn hard_cases() -> Result<()> {
    pin(0)?;
    let mut lines = vec![
        format!("frames stop {FRAMES}"),
        "assembly stop registers return_address indexed masked bare".into(),
    ];
    let variants: &[&str] = if ARM64 {
        &["key-a", "key-b", "key-a-fp", "key-b-fp"]
    } else {
        &["clang"]
    };
    lines.extend(
        variants
            .iter()
            .map(|variant| format!("frames-{variant} stop {FRAMES}")),
    );
    for line in lines {
        assert!(judge_from_main(&line)?.overall.percent() >= 99.9);
    }
    Ok(())
}

/// glibc's `memcpy` is among them, which pushes a register that its CFI leaves out.
fn hard_cases_of_i386() -> Result<()> {
    crate::kernel::require("i386")?;
    pin(0)?;
    let verdict = judge_from_main(&format!("frames-32 stop {FRAMES}"))?;
    assert!(verdict.covered.percent() >= 99.99 && verdict.overall.percent() >= 99.9);
    Ok(())
}

fn judge_from_main(line: &str) -> Result<Verdict> {
    let start = Start::MidRun(1000);
    let verdict = judge(&mut command(line), Unwinder::Kernel, start, 100_000)?;
    note(format!("{}: {verdict}", line.split(' ').next().unwrap()));
    assert!(verdict.overall.all() > 500);
    Ok(verdict)
}

fn the_judge_sees_bad_stacks() -> Result<()> {
    pin(0)?;
    module::reload("unwinder=frame_pointer")?;
    let verdict = judge(&mut command("chain"), Unwinder::Kernel, Start::Exec, 3000)?;
    assert!(verdict.overall.percent() < 99.0, "{verdict}");
    Ok(())
}
