// SPDX-License-Identifier: GPL-2.0

//! Running `framewalk collect`, and looking at what it has stored.

use crate::{eventually, profiles::totals, script::json, subject::command};
use anyhow::{ensure, Context, Result};
use framewalk_testing::shell;
use serde_json::Value;
use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Lines},
    process::{Child, ChildStdout, Command, Stdio},
};

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn busy() -> Result<Running> {
    let child = command("profiled first=1000000").spawn()?;
    rustix::process::setpriority_process(Some(rustix::process::Pid::from_child(&child)), 19)?;
    Ok(Running(child))
}

/// It writes into `profiles` each second unless told otherwise, and its warnings into `said`.
pub struct Collector {
    process: Running,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Collector {
    pub fn start(options: &str) -> Result<Self> {
        // Its PATH has no perf.
        let mut collect = Command::new(shell("command -v framewalk")?.trim());
        collect.args("collect --json -d profiles".split(' '));
        if !options.contains("--interval") {
            collect.arg("--interval=1");
        }
        collect.args(options.split_whitespace());
        collect
            .env("PATH", "/nowhere")
            .env("SSL_CERT_FILE", "server.pem");
        let mut child = collect
            .stdout(Stdio::piped())
            .stderr(fs::File::create("said")?)
            .spawn()?;
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Ok(Self {
            process: Running(child),
            lines,
        })
    }

    /// Whether it has mapped the buffers of two CPUs.
    pub fn has_events(&self) -> bool {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.process.0.id()));
        maps.is_ok_and(|maps| maps.matches("[perf_event]").count() >= 2)
    }

    /// What it says of its next profile.
    pub fn next(&mut self) -> Result<Value> {
        let line = self
            .lines
            .next()
            .with_context(|| fs::read_to_string("said").unwrap())?;
        Ok(serde_json::from_str(&line?)?)
    }

    /// Reads on until one of its counters is at least `least`.
    pub fn until(&mut self, counter: &str, least: u64) -> Result<()> {
        eventually(counter, || {
            Ok(self.next()?["counters"][counter].as_u64() >= Some(least))
        })
    }

    /// Returns its counters.
    pub fn stop(mut self) -> Result<BTreeMap<String, u64>> {
        shell(&format!("kill {}", self.process.0.id()))?;
        let last: Value = serde_json::from_str(&self.lines.last().context("no totals")??)?;
        ensure!(self.process.0.wait()?.success(), "it has failed");
        Ok(serde_json::from_value(last["counters"].clone())?)
    }
}

/// The names of the profiles. They must be whole, and there must be no stray file.
pub fn stored() -> Result<Vec<String>> {
    let listed =
        shell("cd profiles; for file in *.gz; do [ ! -e $file ] || gzip -t $file; done; ls -A")?;
    let others = ["format", "counters.json", "filler"];
    let names: Vec<_> = listed
        .lines()
        .filter(|it| !others.contains(it) && !it.ends_with(".sent-parts"))
        .map(String::from)
        .collect();
    assert!(
        names.iter().all(|name| name.ends_with(".pb.gz")),
        "{listed}"
    );
    Ok(names)
}

pub fn samples(arguments: &str) -> Result<u64> {
    Ok(totals(&json(&format!(
        "framewalk report --json --no-inline {arguments}"
    ))?)
    .0)
}
