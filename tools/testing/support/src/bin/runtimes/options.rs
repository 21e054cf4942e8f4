// SPDX-License-Identifier: GPL-2.0

//! The command line.

use crate::rows::{Row, ROWS};
use anyhow::{ensure, Result};
use clap::{
    builder::{PossibleValuesParser, RangedU64ValueParser},
    Parser, ValueEnum,
};
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Walker {
    Framewalk,
    #[value(name = "fp")]
    FramePointers,
    Dwarf,
}

/// Measures the share of right stacks in each runtime.
#[derive(Parser)]
pub struct Options {
    /// The directory of the built workloads
    pub workloads: PathBuf,
    /// The root that has the runtimes' packages
    pub root: PathBuf,
    /// [default: all]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// Measure only the share of a CPU that sampling takes
    #[arg(long)]
    pub cost: bool,
    /// Measure only the throughput that sampling takes from the runtimes that have a JIT
    #[arg(long)]
    pub throughput: bool,
    /// Walk with rust/unwind, and not with the module
    #[arg(long)]
    pub hosted: bool,
    #[arg(long, value_delimiter = ',', default_values = ["framewalk", "fp", "dwarf"],
        default_values_if("hosted", "true", ["framewalk", "fp"]))]
    pub walkers: Vec<Walker>,
    /// For each row and walker
    #[arg(long, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub samples: Option<usize>,
    /// How many kinds of wrong stack to show for the first walker
    #[arg(long, default_value_t = 0, default_value_if("hosted", "true", "4"))]
    pub kinds: usize,
}

impl Options {
    pub fn get() -> Result<Self> {
        let options = Self::parse();
        ensure!(
            !(options.hosted && options.walkers.contains(&Walker::Dwarf)),
            "dwarf is measured in the guest only"
        );
        Ok(options)
    }

    pub fn wants(&self, name: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|it| it == name)
    }

    pub fn rows(&self) -> impl Iterator<Item = &'static Row> + '_ {
        ROWS.iter().filter(|row| self.wants(row.name))
    }
}
