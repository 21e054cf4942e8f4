// SPDX-License-Identifier: GPL-2.0

//! The real programs that are judged. Each runs for longer than any window.

use super::{blank::blanked, Judge, Start, Unwinder, Verdict};
use anyhow::{Context, Result};
use std::{
    path::Path,
    process::{Command, Stdio},
};

/// Debian's programs and ours, as they are commonly built.
pub const WITH_CFI: [&str; 9] = [
    "ls", "gzip", "python3", "sqlite3", "c++", "rust", "rsa", "sha", "mawk",
];
/// Those that the stock walker is made for.
pub const WITH_FRAME_POINTERS: [&str; 4] = ["go", "node", "c-fp", "c-fp-no-cfi"];
/// For final figures only. They stay a fair test as long as nothing is tuned on them.
pub const HELD_OUT: [&str; 3] = ["find", "sed", "bash"];

pub const PYTHON: &str = "
import json, re
while True:
    words = json.loads(json.dumps([{'n': str(i * i)} for i in range(50)]))
    sorted(re.sub('1+', '-', word['n']) for word in words)
";
const SQL: &str = "with recursive n(i) as (select 1 union all select i + 1 from n)
    select count(distinct printf('%x', i % 977)) from n";

/// Goes before [`PYTHON`]. A call through `map` is one in C, which the judge can run over.
const PYTHON_WARM_UP: &str = "
import json, os, re
def warm_up(_):
    re.sub('1+', '-', json.loads(json.dumps([{'n': '11'}]))[0]['n'])
list(map(warm_up, range(3)))
os.kill(os.getpid(), 19)
";
/// Optimized and interpreted functions call each other, builtins and the runtime. They are called
/// from the event loop, which the judge can reach by running over all of the start-up.
const JAVASCRIPT: &str = "
const counts = new Map();
function fibonacci(n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
function interpreted(n) {
    const word = 'w' + n % 7;
    counts.set(word, (counts.get(word) ?? 0) + 1 & 255);
    return fibonacci(5) + word.length;
}
function compiled(n, next) {
    let sum = 0;
    for (let i = 0; i < 12; i++) sum += n * i & 15;
    return sum + next(n) + fibonacci(4);
}
function round(n) {
    const sum = compiled(n, interpreted) + interpreted.call(null, n);
    return n % 4 == 3 ? JSON.stringify([sum, n].map(interpreted)).length : sum;
}
function warmUp() { for (let n = 0; n < 8; n++) round(n); }
function main() {
    process._kill(process.pid, 19);
    for (let n = 0; ; n = n + 1 & 1023) round(n);
}
function prepare() {
    for (const f of [interpreted, round, main]) %NeverOptimizeFunction(f);
    for (const f of [fibonacci, compiled]) %PrepareFunctionForOptimization(f);
    warmUp();
    for (const f of [fibonacci, compiled]) %OptimizeFunctionOnNextCall(f);
    warmUp();
}
prepare();
setImmediate(main);
";
const AWK: &str =
    r#"BEGIN { for (;;) { n = split(sprintf("%d a %x", i, i++), w); s[w[n] % 97]++ } }"#;
const BASH: &str = r#"f() { local w=${1//1/-}; a[$1 % 97]=$w; }; while :; do f $((i++)); done"#;
const SED: &str = r":a; s/\([a-z]*\)\(.\)/\2\1/; y/abc/bca/; ba";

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
        "rust" => (&subjects.join("words"), &["for ever"]),
        "go" => (&subjects.join("busy-go"), &[]),
        // The seed keeps V8's own choice of addresses the same from run to run.
        "node" => (
            "node".as_ref(),
            &[
                "--allow-natives-syntax",
                "--no-sparkplug",
                "--random-seed=1",
                "-e",
                JAVASCRIPT,
            ],
        ),
        "c-fp" => (&subjects.join("busy"), &[]),
        "c-fp-no-cfi" => (&subjects.join("busy-no-cfi"), &[]),
        "mawk" => ("mawk".as_ref(), &[AWK]),
        "find" => (
            "find".as_ref(),
            &[
                "/usr",
                "/usr",
                "/usr",
                "/usr",
                "-regex",
                ".*[0-9].*",
                "-printf",
                "%p %s %t\n",
            ],
        ),
        "sed" => ("sed".as_ref(), &[SED, "/proc/version"]),
        "bash" => ("bash".as_ref(), &["-c", BASH]),
        _ => panic!("there is no workload {name}"),
    };
    let mut command = Command::new(program);
    command.args(arguments).stderr(Stdio::null());
    if name == "go" {
        command.envs([("GOGC", "off"), ("GODEBUG", "asyncpreemptoff=1")]);
    }
    command
}

/// The command for a window that starts in mid-run, and where it does.
fn mid_run(name: &str, subjects: &Path, unwinder: Unwinder) -> (Command, Start) {
    let mut command = command(name, subjects);
    if name == "python3" {
        // Its functions share one C frame, so any way but this would step through its start-up.
        command = Command::new(name);
        command.args(["-S", "-c", &format!("{PYTHON_WARM_UP}{PYTHON}")]);
    }
    // The window is in an early round, but stands for those in which all symbols are bound.
    command.env("LD_BIND_NOW", "1");
    // By then each has stopped itself or is past its start-up, even in an emulated guest.
    let ticks = match name {
        "python3" | "node" | "go" | "c-fp" | "c-fp-no-cfi" => 10_000,
        "rsa" | "sha" if unwinder == Unwinder::Kernel => 300,
        _ => 30,
    };
    (command, Start::MidRun(ticks))
}

#[derive(Clone, Copy, Debug)]
pub enum Window {
    FromExec,
    MidRun,
}

impl Window {
    pub const BOTH: &[Self] = &[Self::FromExec, Self::MidRun];
}

/// Judges some windows of a workload. With a directory for them, it runs copies of the program and
/// its libraries whose unwind sections are blank.
pub fn judge_workload(
    judge: &Judge,
    name: &str,
    windows: &[Window],
    subjects: &Path,
    copies: Option<&Path>,
) -> Result<Verdict> {
    let mut verdict = Verdict::default();
    for window in windows {
        let (mut command, start) = match window {
            Window::FromExec => (command(name, subjects), Start::Exec),
            Window::MidRun => mid_run(name, subjects, judge.unwinder),
        };
        if let Some(directory) = copies {
            command = blanked(&command, directory)?;
        }
        let found = judge.window(&mut command, start);
        verdict.merge(found.with_context(|| format!("{name}, {window:?}"))?);
    }
    Ok(verdict)
}
