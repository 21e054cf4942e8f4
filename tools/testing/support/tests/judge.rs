// SPDX-License-Identifier: GPL-2.0

//! The single-step judge over rust/unwind on the host, where steps are cheap.

use framewalk_testing::{
    judge::{
        judge,
        workloads::{judge_workload, Window, HELD_OUT, WITH_CFI, WITH_FRAME_POINTERS},
        Judge, Start, Unwinder, Verdict,
    },
    subjects,
};
use std::process::Command;

fn judge_all(names: &[&str], unwinder: Unwinder, steps: u64) -> Verdict {
    let (judge, mut all) = (Judge::new(unwinder, steps), Verdict::default());
    for name in names {
        let verdict = judge_workload(&judge, name, Window::BOTH, &subjects(), None).unwrap();
        println!("{name}: {verdict}");
        all.merge(verdict);
    }
    assert!(all.overall.all() * 16 > 15 * 2 * steps * names.len() as u64);
    all
}

fn with_cfi(steps: u64) {
    let all = judge_all(&WITH_CFI, Unwinder::Hosted, steps);
    assert!(all.covered.percent() >= 99.99 && all.overall.percent() >= 99.98);
    all.check_promises().unwrap();
}

fn with_frame_pointers(steps: u64) {
    let all = judge_all(&WITH_FRAME_POINTERS, Unwinder::Hosted, steps);
    assert!(all.overall.percent() >= 99.0);
    all.check_promises().unwrap();
    all.check_nothing_is_lost().unwrap();
}

#[test]
fn short_windows() {
    with_cfi(10_000);
}

#[test]
#[ignore = "long"]
fn long_windows() {
    with_cfi(1_000_000);
}

#[test]
fn short_windows_with_frame_pointers() {
    with_frame_pointers(10_000);
}

/// In longer ones, Go's start-up would give way to goroutines that the judge cannot follow.
#[test]
#[ignore = "long"]
fn long_windows_with_frame_pointers() {
    with_frame_pointers(200_000);
}

fn without_tables(names: &[&str], steps: u64) {
    let all = judge_all(names, Unwinder::HostedWithoutTables, steps);
    all.check_without_tables().unwrap();
}

#[test]
fn short_windows_without_tables() {
    without_tables(&WITH_CFI, 10_000);
}

#[test]
#[ignore = "long"]
fn held_out_programs_without_tables() {
    without_tables(&HELD_OUT, 200_000);
}

/// The window is all within a function whose caller has no way out, so no chain gets to `main`.
#[test]
fn a_stump_is_not_exact() {
    let mut command = Command::new(subjects().join("runtimes"));
    command.arg("stump");
    let verdict = judge(&mut command, Unwinder::Hosted, Start::MidRun(3), 500).unwrap();
    let all = verdict.overall;
    assert_eq!((all.all(), all.exact), (500, 0), "{verdict}");
    assert_eq!(all.falsely_complete, 500, "{verdict}");
}
