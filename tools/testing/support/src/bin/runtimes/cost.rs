// SPDX-License-Identifier: GPL-2.0

//! The share of a CPU that sampling takes from a row's workload: the time in perf's timer, which
//! has the walk. Under `-icount` the guest has one CPU, and a nanosecond is an instruction.

use crate::{options::Options, rows::Row, workload};
use anyhow::{ensure, Result};
use framewalk::{
    perf_event::{records, Attr, Ring, RECORD_SAMPLE, TYPE_TRACEPOINT},
    Device, Process,
};
use framewalk_testing::{
    figure::cell,
    module,
    perf::{tracepoint_id, Event, Mode, Scope, Trigger},
};
use std::{thread::sleep, time::Duration};

const SAMPLE_TIME: u64 = 1 << 2;
const RATE: u64 = 99;
const SAMPLED: Duration = Duration::from_secs(2);
const UNSAMPLED: Duration = Duration::from_millis(200);

/// Starts to note the times of a tracepoint's hits. The function that it returns gives them.
fn times_of(tracepoint: &str) -> Result<impl FnOnce() -> Vec<u64>> {
    let attr = Attr {
        kind: TYPE_TRACEPOINT,
        config: tracepoint_id(tracepoint)?,
        sample_period: 1,
        sample_type: SAMPLE_TIME,
        ..Default::default()
    };
    // The ring keeps its event open.
    let mut ring = Ring::new(attr.open(-1, 0)?, 64)?;
    Ok(move || {
        let words = ring.take();
        let samples = records(&words).filter(|(kind, _)| *kind == RECORD_SAMPLE);
        samples.map(|(_, sample)| sample[1]).collect()
    })
}

/// The share of the next `period` that goes to the functions of timers, in per cent.
fn in_timers(period: Duration) -> Result<f64> {
    let entries = times_of("timer/hrtimer_expire_entry")?;
    let exits = times_of("timer/hrtimer_expire_exit")?;
    sleep(period);
    let (exits, entries) = (exits(), entries());
    ensure!(!exits.is_empty(), "no timer has expired");
    let length = |&exit: &u64| exit - entries[entries.partition_point(|&it| it <= exit) - 1];
    Ok(100.0 * exits.iter().map(length).sum::<u64>() as f64 / period.as_nanos() as f64)
}

pub fn measure(row: &Row, options: &Options) -> Result<()> {
    module::reload("")?;
    let device = Device::open()?;
    device.attach_while_open(Some(&Process::current()))?;
    let (threads, _output) = workload::launch(row.command, &options.workloads, &options.root)?;
    workload::warm_up(row, threads.pid())?;

    let unsampled = in_timers(UNSAMPLED)?;
    let timer = Trigger::Timer(1_000_000_000 / RATE);
    let _event = Event::open(timer, Scope::Cpu(0), Mode::Immediate)?;
    let sampled = in_timers(SAMPLED)?;
    let (walks, ticks) = (device.stats()?.all_walks(), RATE * SAMPLED.as_secs());
    ensure!(walks * 10 > ticks * 9, "{walks} walks in {ticks} ticks");
    cell("runtimes", format!("``{}``", row.name), "Cost").is(sampled - unsampled);
    Ok(())
}
