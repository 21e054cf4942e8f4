// SPDX-License-Identifier: GPL-2.0

//! The share of right stacks in each runtime, in the guest or on the host.
//! `Documentation/runtimes.rst` has the method.

mod cost;
mod dwarf;
mod faults;
mod functions;
mod hosted;
mod links;
mod measure;
mod options;
mod pattern;
mod report;
mod returns;
mod rows;
mod sampler;
mod space;
mod threads;
mod timer;
mod truth;
mod workload;

use anyhow::Result;
use std::{process::ExitCode, time::Instant};

fn main() -> Result<ExitCode> {
    let options = options::Options::get()?;
    if options.cost {
        return cost::measure(&options).map(|()| ExitCode::SUCCESS);
    }
    let mut report = report::Report::default();
    println!("KTAP version 1");
    for row in options.rows() {
        println!("# {}", row.name);
        if row.command[0] == rows::RUBY && !options.root.join("ruby/bin/ruby").exists() {
            report.skip(row, "needs micromamba, to install a Ruby that has YJIT");
            continue;
        }
        let start = Instant::now();
        match measure::measure(row, &options) {
            Ok(scores) => report.add(row, &scores),
            Err(error) => {
                println!("# {}", format!("{error:#}").replace('\n', "\n# "));
                report.check(false, &format!("{}.measured", row.name));
            }
        }
        println!("# {} s", start.elapsed().as_secs());
    }
    report.finish();
    Ok(u8::from(report.failures != 0).into())
}
