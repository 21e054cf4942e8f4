// SPDX-License-Identifier: GPL-2.0

//! The single-step judge over rust/unwind on the host, where steps are cheap.

use framewalk_testing::{
    judge::{workloads::both_windows, Unwinder, Verdict},
    subjects,
};

fn judge(steps: u64) {
    let mut all = Verdict::default();
    for name in [
        "ls", "gzip", "python3", "sqlite3", "c++", "rust", "rsa", "sha",
    ] {
        let verdict = both_windows(name, &subjects(), Unwinder::Hosted, steps).unwrap();
        println!("{name}: {verdict}");
        all.merge(verdict);
    }
    assert!(
        all.overall.all() > 15 * steps
            && all.covered.percent() >= 99.99
            && all.overall.percent() >= 99.98
    );
}

#[test]
fn short_windows() {
    judge(10_000);
}

#[test]
#[ignore = "long"]
fn long_windows() {
    judge(1_000_000);
}
