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
mod throughput;
mod timer;
mod truth;
mod workload;

use anyhow::Result;
use std::{process::ExitCode, time::Instant};

fn main() -> Result<ExitCode> {
    let options = options::Options::get()?;
    if options.throughput {
        return throughput::measure(&options).map(|()| ExitCode::SUCCESS);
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
        let measured = match options.cost {
            true => cost::measure(row, &options),
            false => measure::measure(row, &options).map(|scores| report.add(row, &scores)),
        };
        if let Err(error) = measured {
            println!("# {}", format!("{error:#}").replace('\n', "\n# "));
            report.check(false, &format!("{}.measured", row.name));
        }
        println!("# {} s", start.elapsed().as_secs());
    }
    report.finish();
    Ok(u8::from(report.failures != 0).into())
}
