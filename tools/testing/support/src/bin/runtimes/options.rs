// SPDX-License-Identifier: GPL-2.0

//! The command line.

use crate::rows::{Row, ROWS};
use anyhow::{bail, ensure, Context, Result};
use std::path::PathBuf;

const USAGE: &str = "usage: runtimes WORKLOADS ROOT [--hosted] [--walkers framewalk,fp,dwarf] \
    [--samples N] [--kinds N] [ROW...]";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Walker {
    Framewalk,
    FramePointers,
    Dwarf,
}

pub struct Options {
    pub workloads: PathBuf,
    pub root: PathBuf,
    pub hosted: bool,
    pub walkers: Vec<Walker>,
    pub samples: Option<usize>,
    /// How many kinds of wrong stack to show for the first walker.
    pub kinds: usize,
    pub rows: Vec<&'static Row>,
}

fn walker(name: &str) -> Result<Walker> {
    Ok(match name {
        "framewalk" => Walker::Framewalk,
        "fp" => Walker::FramePointers,
        "dwarf" => Walker::Dwarf,
        _ => bail!("no such walker: {name}\n{USAGE}"),
    })
}

fn row(name: &str) -> Result<&'static Row> {
    ROWS.iter().find(|row| row.name == name).with_context(|| {
        let names: Vec<_> = ROWS.iter().map(|row| row.name).collect();
        format!("no such row: {name}; there are {}", names.join(" "))
    })
}

impl Options {
    pub fn parse(mut words: impl Iterator<Item = String>) -> Result<Self> {
        let (workloads, root) = words.next().zip(words.next()).context(USAGE)?;
        let (mut hosted, mut rows) = (false, Vec::new());
        let (mut walkers, mut samples, mut kinds) = (None, None, None);
        while let Some(word) = words.next() {
            let mut value = || words.next().context(USAGE);
            match &*word {
                "--hosted" => hosted = true,
                "--walkers" => walkers = Some(value()?),
                "--samples" => samples = Some(value()?.parse().context(USAGE)?),
                "--kinds" => kinds = Some(value()?.parse().context(USAGE)?),
                name => rows.push(row(name)?),
            }
        }
        let all = match hosted {
            true => "framewalk,fp",
            false => "framewalk,fp,dwarf",
        };
        let walkers = walkers.as_deref().unwrap_or(all).split(',');
        let walkers: Vec<_> = walkers.map(walker).collect::<Result<_>>()?;
        let has_dwarf = walkers.contains(&Walker::Dwarf);
        ensure!(
            !(hosted && has_dwarf),
            "dwarf is measured in the guest only"
        );
        ensure!(samples != Some(0), USAGE);
        if rows.is_empty() {
            rows.extend(ROWS);
        }
        Ok(Self {
            workloads: workloads.into(),
            root: root.into(),
            hosted,
            walkers,
            samples,
            kinds: kinds.unwrap_or(if hosted { 4 } else { 0 }),
            rows,
        })
    }
}
