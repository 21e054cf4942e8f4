// SPDX-License-Identifier: GPL-2.0

//! Shell scripts that run the `framewalk` command, and what they print.

use crate::subject::{path, Subject};
use anyhow::Result;
use framewalk_testing::shell;
use serde_json::Value;
use std::process::Command;

/// Has perf leave out what takes long in an emulator.
pub const QUICKLY: &str = "-q -N --no-bpf-event";

/// A subject with its arguments, for a script. It has no input, and so waits at no `PROBE()`.
pub fn subject_line(line: &str) -> String {
    format!("{}/{line} </dev/null", path("").display())
}

/// Runs the command on a waiting subject.
pub fn framewalk_on(arguments: &str, subject: &Subject) -> Result<String> {
    shell(&format!("framewalk {arguments} {}", subject.child.id()))
}

/// The status and all the output of a script.
pub fn outcome(script: &str) -> Result<(i32, String)> {
    let output = Command::new("bash")
        .args(["-c", &format!("exec 2>&1 </dev/null; {script}")])
        .output()?;
    Ok((
        output.status.code().unwrap_or(-1),
        String::from_utf8(output.stdout)?,
    ))
}

/// Checks that a script ends with `status`, and has printed each of `words`.
pub fn assert_outcome(script: &str, status: i32, words: &[&str]) {
    let found = outcome(script).unwrap();
    assert!(
        found.0 == status && words.iter().all(|word| found.1.contains(word)),
        "{script}: {found:?}"
    );
}

/// The last line of a script that must succeed.
pub fn json(script: &str) -> Result<Value> {
    Ok(serde_json::from_str(
        shell(script)?.lines().last().unwrap_or_default(),
    )?)
}
