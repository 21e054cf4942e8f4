// SPDX-License-Identifier: GPL-2.0

//! Profiles by stock perf.

use crate::shell;
use anyhow::{ensure, Result};

/// The user stacks in a perf.data file.
pub struct Profile {
    /// For each sample, its functions from the innermost on.
    pub stacks: Vec<Vec<String>>,
    /// The files of their outermost frames.
    ends: Vec<String>,
    bytes: u64,
}

impl Profile {
    /// Samples the user time of `command`. `prefix` goes before perf.
    pub fn record(prefix: &str, mode: &str, command: &str) -> Result<Self> {
        shell(&format!(
            "{prefix} perf record -q -N -B -o /tmp/perf.data -m 1024 -e \
            cpu-clock:u -F 499 {mode} -- {command} >/dev/null </dev/null"
        ))?;
        Self::read("/tmp/perf.data")
    }

    pub fn read(path: &str) -> Result<Self> {
        let script = shell(&format!(
            "perf script -i {path} --no-inline --max-stack 1024 -F ip,sym,dso"
        ))?;
        let (mut stacks, mut ends) = (Vec::new(), Vec::new());
        for sample in script
            .split("\n\n")
            .filter(|sample| !sample.trim().is_empty())
        {
            let frames = sample.lines().filter_map(|line| {
                line.trim()
                    .split_once(' ')?
                    .1
                    .strip_suffix(')')?
                    .rsplit_once(" (")
            });
            let frames: Vec<_> = frames
                .map(|(function, file)| (function, file.rsplit('/').next().unwrap_or(file)))
                .collect();
            let name = |&(function, file): &(&str, &str)| {
                if function == "[unknown]" {
                    format!("[{}]", file.trim_matches(['[', ']']))
                } else {
                    function.into()
                }
            };
            stacks.push(frames.iter().map(name).collect());
            ends.push(frames.last().map_or("", |frame| frame.1).to_owned());
        }
        ensure!(!stacks.is_empty(), "{path} has no samples");
        Ok(Self {
            stacks,
            ends,
            bytes: std::fs::metadata(path)?.len(),
        })
    }

    /// The samples that reach `__libc_start_main`.
    pub fn reach_main(&self) -> usize {
        self.stacks
            .iter()
            .filter(|stack| {
                stack
                    .iter()
                    .any(|function| function.starts_with("__libc_start_main"))
            })
            .count()
    }

    /// The share of samples that reach `__libc_start_main`, or before that the dynamic linker's
    /// entry.
    pub fn percent_whole(&self) -> f64 {
        let is_entry = |(stack, file): &(&Vec<String>, &String)| {
            file.starts_with("ld-linux")
                && stack
                    .last()
                    .is_some_and(|last| ["_dl_start_user", "_start"].contains(&&**last))
        };
        let whole = self.reach_main() + self.stacks.iter().zip(&self.ends).filter(is_entry).count();
        100.0 * whole as f64 / self.stacks.len() as f64
    }

    /// The size of the file, for each sample.
    pub fn bytes_per_sample(&self) -> u64 {
        self.bytes / self.stacks.len() as u64
    }
}
