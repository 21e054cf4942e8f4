// SPDX-License-Identifier: GPL-2.0

//! The stack at every instruction, by the single-step judge.

use crate::{
    note,
    subject::{command, path},
    Skip, ARM64, OPTIONS,
};
use anyhow::{ensure, Context, Result};
use framewalk_testing::{
    figure::cell,
    judge::{
        judge,
        workloads::{judge_workload, Window, HELD_OUT, WITH_CFI},
        Judge, Start, Unwinder, Verdict,
    },
    module, pin,
};

tests![
    ls_gzip_and_python,
    sqlite_cxx_and_rust,
    openssl,
    go,
    node,
    c_with_frame_pointers,
    without_unwind_sections,
    held_out_without_unwind_sections,
    hard_cases,
    hard_cases_of_i386,
    the_judge_sees_bad_stacks
];

const FRAMES: &str = "realigned megabytes jumps through_libc lazy_binding nested_signals \
    stack_above stack_below first_instruction in_vdso libc_syscall";

fn prepare() -> Result<()> {
    crate::kernel::require("single_step")?;
    Ok(pin(0)?)
}

fn window() -> u64 {
    if OPTIONS.long {
        OPTIONS.window
    } else {
        5_000
    }
}

/// A short window from exec ends in the loader, and is the same for all programs that have one.
/// So `ls` stands for those, and Go has none.
fn windows(name: &str) -> &'static [Window] {
    if OPTIONS.long || matches!(name, "ls" | "go") {
        Window::BOTH
    } else {
        &[Window::MidRun]
    }
}

fn print_figure(row: &str, all: &Verdict) {
    cell("judge", row, std::env::consts::ARCH).says(format!("{:.2}", all.overall.percent()));
}

/// Judges workloads. Short windows are too coarse for the limits one by one, so they count as one.
fn judge_each(names: &[&str], meets: impl Fn(&Verdict) -> Result<()>) -> Result<()> {
    prepare()?;
    let judge = Judge::new(Unwinder::Kernel, window());
    let (mut all, mut each_meets) = (Verdict::default(), Ok(()));
    let mut steps = 0;
    for name in names {
        let windows = windows(name);
        steps += windows.len() as u64 * window();
        let verdict = judge_workload(&judge, name, windows, &path(""), None)?;
        note(format!("{name}: {verdict}"));
        if OPTIONS.long {
            each_meets = each_meets.and(meets(&verdict).context(name.to_string()));
        }
        all.merge(verdict);
    }
    print_figure(&names.join(", "), &all);
    assert!(all.overall.all() * 10 > steps * 9);
    meets(&all).and(each_meets)
}

fn workloads(names: &[&str], with_cfi: f64, overall: f64) -> Result<()> {
    judge_each(names, |verdict| {
        ensure!(verdict.covered.percent() >= with_cfi && verdict.overall.percent() >= overall);
        verdict.check_promises()
    })
}

fn with_frame_pointers(names: &[&str], overall: f64) -> Result<()> {
    judge_each(names, |verdict| {
        ensure!(verdict.overall.percent() >= overall, "under {overall}%");
        verdict.check_promises()?;
        verdict.check_nothing_is_lost()
    })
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

fn go() -> Result<()> {
    with_frame_pointers(&["go"], if ARM64 { 98.0 } else { 99.9 })
}

fn node() -> Result<()> {
    with_frame_pointers(&["node"], 98.0)
}

fn c_with_frame_pointers() -> Result<()> {
    with_frame_pointers(&["c-fp", "c-fp-no-cfi"], 99.9)
}

/// Judges copies of workloads and their libraries whose unwind sections are blank.
fn blanked(names: &[&str], steps: u64) -> Result<()> {
    prepare()?;
    let (judge, copies) = (
        Judge::new(Unwinder::Kernel, steps),
        std::env::current_dir()?,
    );
    let (mut all, mut asked) = (Verdict::default(), 0);
    for name in names {
        let verdict = judge_workload(&judge, name, windows(name), &path(""), Some(&copies))?;
        note(format!("{name}: {verdict}"));
        asked += windows(name).len() as u64 * steps;
        all.merge(verdict);
    }
    note(format!("all: {}", all.summary()));
    print_figure(
        &format!("{}, without unwind sections", names.join(", ")),
        &all,
    );
    assert!(all.overall.all() * 10 > asked * 9);
    // Only the vDSO, and what a program opens by its path, can still have rules.
    assert!(all.overall.share(all.covered.all()) < 1.0);
    all.check_without_tables()
}

fn without_unwind_sections() -> Result<()> {
    if !OPTIONS.long {
        return blanked(&["ls", "gzip", "sqlite3", "rust"], 2_000);
    }
    // C++ needs those sections itself, to throw.
    let names: Vec<_> = WITH_CFI.into_iter().filter(|&name| name != "c++").collect();
    blanked(&names, window())
}

fn held_out_without_unwind_sections() -> Result<()> {
    if !OPTIONS.long {
        return Err(Skip("--long").into());
    }
    blanked(&HELD_OUT, window())
}

/// From `main` on, which each subject reaches after a first case that stops it.
fn hard_cases() -> Result<()> {
    prepare()?;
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
    let mut all = Verdict::default();
    for line in lines {
        let verdict = judge_from_main(&line)?;
        assert!(verdict.overall.percent() >= 99.9);
        all.merge(verdict);
    }
    print_figure("Hard cases in C and assembly", &all);
    all.check_promises()
}

/// glibc's `memcpy` is among them, which pushes a register that its CFI leaves out.
fn hard_cases_of_i386() -> Result<()> {
    crate::kernel::require("i386")?;
    prepare()?;
    let verdict = judge_from_main(&format!("frames-32 stop {FRAMES}"))?;
    print_figure("The same as i386 code", &verdict);
    assert!(verdict.covered.percent() >= 99.99 && verdict.overall.percent() >= 99.9);
    verdict.check_promises()
}

fn judge_from_main(line: &str) -> Result<Verdict> {
    let start = Start::MidRun(1000);
    let verdict = judge(&mut command(line), Unwinder::Kernel, start, 100_000)?;
    note(format!("{}: {verdict}", line.split(' ').next().unwrap()));
    assert!(verdict.overall.all() > 500 && verdict.unknown == 0);
    Ok(verdict)
}

fn the_judge_sees_bad_stacks() -> Result<()> {
    prepare()?;
    module::reload("unwinder=frame_pointer code=0")?;
    let verdict = judge(&mut command("chain"), Unwinder::Kernel, Start::Exec, 3000)?;
    assert!(verdict.overall.percent() < 99.0, "{verdict}");
    Ok(())
}
