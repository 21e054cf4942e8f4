// SPDX-License-Identifier: GPL-2.0

//! The real programs that are judged. Each runs for longer than any window.

use super::{judge, Start, Unwinder, Verdict};
use anyhow::{Context, Result};
use std::{path::Path, process::Command};

pub const PYTHON: &str = "
import json, re
while True:
    words = json.loads(json.dumps([{'n': str(i * i)} for i in range(50)]))
    sorted(re.sub('1+', '-', word['n']) for word in words)
";
const SQL: &str = "with recursive n(i) as (select 1 union all select i + 1 from n)
    select count(distinct printf('%x', i % 977)) from n";

/// The command for a workload. `subjects` has those that are our own.
pub fn command(name: &str, subjects: &Path) -> Command {
    let (program, arguments): (&Path, &[&str]) = match name {
        "ls" => ("ls".as_ref(), &["-lR", "/usr", "/usr", "/usr", "/usr"]),
        "gzip" => ("gzip".as_ref(), &["-9rc", "/usr/lib"]),
        "python3" => ("python3".as_ref(), &["-S", "-c", PYTHON]),
        "sqlite3" => ("sqlite3".as_ref(), &[":memory:", SQL]),
        "rsa" => (
            "openssl".as_ref(),
            &["speed", "-seconds", "9999", "rsa2048"],
        ),
        "sha" => (
            "openssl".as_ref(),
            &["speed", "-seconds", "9999", "-bytes", "1024", "sha512"],
        ),
        "c++" => (&subjects.join("throw"), &["for ever"]),
        _ => (&subjects.join("words"), &["for ever"]),
    };
    let mut command = Command::new(program);
    command.args(arguments).stderr(std::process::Stdio::null());
    command
}

/// Judges a window of `steps` from exec, and one in mid-run.
pub fn both_windows(
    name: &str,
    subjects: &Path,
    unwinder: Unwinder,
    steps: u64,
) -> Result<Verdict> {
    // By then each is past its start-up, even in an emulated guest.
    let ticks = if unwinder == Unwinder::Kernel && matches!(name, "python3" | "rsa" | "sha") {
        300
    } else {
        30
    };
    let mut verdict = Verdict::default();
    for start in [Start::Exec, Start::MidRun(ticks)] {
        let window = judge(&mut command(name, subjects), unwinder, start, steps);
        verdict.merge(window.with_context(|| format!("{name}, {start:?}"))?);
    }
    Ok(verdict)
}
