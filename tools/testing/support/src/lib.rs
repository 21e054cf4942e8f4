// SPDX-License-Identifier: GPL-2.0

//! What the tests, the benchmarks and the fuzzers share.

pub mod cfi;
pub mod code;
pub mod figure;
pub mod judge;
pub mod languages;
pub mod module;
pub mod oracle;
pub mod perf;
pub mod profile;
pub mod snapshot;
pub mod tracee;

use anyhow::{ensure, Context, Result};
use std::{
    io::BufRead,
    process::Command,
    time::{Duration, Instant},
};

/// Runs a command that must succeed, and returns its output.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("{command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?}: {}\n{errors}",
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs a shell script that must succeed, and returns its output.
pub fn shell(script: &str) -> Result<String> {
    output(Command::new("bash").args(["-euo", "pipefail", "-c", script]))
}

/// The pieces of work in a second, of a program that prints a line after each.
pub fn pace(output: &mut impl BufRead, time: Duration) -> Result<f64> {
    let mut next = || {
        ensure!(
            output.read_line(&mut String::new())? != 0,
            "the workload has ended"
        );
        Ok(Instant::now())
    };
    // Lines that have waited in the pipe come at once.
    let mut start = next()?;
    while std::mem::replace(&mut start, next()?).elapsed() < Duration::from_micros(200) {}
    let (mut end, mut count) = (start, 0.0);
    while end - start < time {
        (end, count) = (next()?, count + 1.0);
    }
    Ok(count / (end - start).as_secs_f64())
}

/// Keeps the calling thread, and all that it starts, on one CPU.
pub fn pin(cpu: usize) -> std::io::Result<()> {
    let mut set = rustix::thread::CpuSet::new();
    set.set(cpu);
    Ok(rustix::thread::sched_setaffinity(None, &set)?)
}

/// Where `make test` has built the subjects: on the host those for x86-64, or else in the guest.
pub fn subjects() -> std::path::PathBuf {
    match std::env::var_os("FRAMEWALK_CACHE") {
        Some(cache) => std::path::Path::new(&cache).join("x86_64/subjects/subjects"),
        None => "/usr/local/selftests/subjects".into(),
    }
}

/// In the guest, a library whose table takes megabytes.
pub fn large_library() -> String {
    let machine = std::env::consts::ARCH;
    let abi = if machine == "arm" { "gnueabihf" } else { "gnu" };
    format!("/usr/lib/{machine}-linux-{abi}/libLLVM.so.19.1")
}
