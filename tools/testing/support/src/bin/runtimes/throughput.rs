// SPDX-License-Identifier: GPL-2.0

//! What sampling takes from the throughput of warm runtimes that have no flags.
//! Under `-icount` the guest has one CPU, and a nanosecond is an instruction.

use crate::{options::Options, workload};
use anyhow::Result;
use framewalk::{Device, End, Process};
use framewalk_testing::{
    figure::cell,
    module, pace,
    perf::{Event, Mode, Scope, Trigger},
    pin,
};
use std::time::Duration;

struct Runtime {
    row: &'static str,
    /// It prints a line after each equal piece of work.
    command: &'static [&'static str],
    /// In per cent: the most that it may lose at 4 kHz, and the least share of complete stacks.
    targets: Option<(f64, f64)>,
}

const RUNTIMES: [Runtime; 3] = [
    Runtime {
        row: "jvm-plain",
        command: &["java", "Filters", "pace"],
        targets: Some((20.0, 90.0)),
    },
    Runtime {
        row: "node",
        command: &["node", "filters.js"],
        targets: Some((15.0, 95.0)),
    },
    Runtime {
        row: "luajit",
        command: &["./luajit", "pace"],
        targets: None,
    },
];

/// The rates in Hz, each with the time for which it is measured.
const RATES: [(u64, Duration); 2] = [(99, Duration::from_secs(4)), (4000, Duration::from_secs(2))];
const UNSAMPLED: Duration = Duration::from_secs(2);

fn measure_one(runtime: &Runtime, options: &Options) -> Result<()> {
    module::reload("")?;
    let device = Device::open()?;
    device.attach_while_open(Some(&Process::current()))?;
    let (_threads, mut output) =
        workload::launch(runtime.command, &options.workloads, &options.root)?;
    // It is warm once its pace has stopped rising.
    let mut before = 0.0;
    while std::mem::replace(&mut before, pace(&mut output, UNSAMPLED)?) * 1.01 < before {}

    for (rate, time) in RATES {
        let counted = device.stats()?;
        let event = Event::open(
            Trigger::Timer(1_000_000_000 / rate),
            Scope::Cpu(0),
            Mode::Immediate,
        )?;
        let sampled = pace(&mut output, time)?;
        drop(event);
        let (walked, after) = (
            device.stats()?.since(&counted),
            pace(&mut output, UNSAMPLED)?,
        );
        let lost = 100.0 * (1.0 - 2.0 * sampled / (before + after));
        let complete = 100.0 * walked.ended(End::Complete) as f64 / walked.all_walks() as f64;
        println!(
            "\n{} at {rate} Hz: {lost:.1}% lost, {complete:.1}% complete, {} frames a stack; unsampled, its pace moved by {:.1}%\n  {:?}",
            runtime.row,
            walked.frames.values().sum::<u64>() / walked.all_walks().max(1),
            100.0 * (after / before - 1.0),
            walked.walks,
        );
        let row = format!("``{}`` at {rate} Hz", runtime.row);
        let figure = |what| cell("jits", &row, format!("{what}, {}", module::kernel()));
        match (rate, runtime.targets) {
            (99, _) => figure("Lost").at_most(lost, 3.0),
            (_, Some((most, _))) => figure("Lost").at_most(lost, most),
            (_, None) => figure("Lost").is(lost),
        }
        match runtime.targets {
            Some((_, least)) => figure("Complete").at_least(complete, least),
            None => figure("Complete").is(complete),
        }
        before = after;
    }
    Ok(())
}

pub fn measure(options: &Options) -> Result<()> {
    pin(0)?;
    let mut wanted = RUNTIMES.iter().filter(|runtime| options.wants(runtime.row));
    wanted.try_for_each(|runtime| measure_one(runtime, options))
}
