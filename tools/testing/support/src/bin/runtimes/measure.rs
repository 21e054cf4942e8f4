// SPDX-License-Identifier: GPL-2.0

//! Measuring one row, with each walker in turn.

use crate::{
    dwarf::Recording,
    faults,
    options::{Options, Walker},
    rows::Row,
    sampler::{Sample, Sampler, With},
    truth::{Judge, Truth},
    workload::Workload,
};
use anyhow::{ensure, Result};
use framewalk::{Device, End, Process};
use framewalk_testing::{module, shell};
use rustix::thread::{sched_getaffinity, sched_setaffinity, Pid};
use std::{collections::BTreeMap, time::Duration};

/// Counts of one walker's samples.
#[derive(Default)]
pub struct Score {
    pub samples: usize,
    pub right: usize,
    pub reach_loop: usize,
    /// Those in other threads than the workload's own, if it has one.
    pub elsewhere: Option<usize>,
    /// The ticks that have not become samples.
    pub left_out: usize,
    /// For framewalk, those that it calls complete.
    pub complete: usize,
    /// Those of them that are not right.
    pub falsely_complete: usize,
    /// The points by which `report` and the module's counters differ on the share of complete ones.
    pub disagreement: Option<f64>,
}

pub type Scores = BTreeMap<Walker, Score>;

pub fn measure(row: &Row, options: &Options) -> Result<Scores> {
    let cpus = sched_getaffinity(None)?;
    let scores = sample_and_judge(row, options);
    sched_setaffinity(None, &cpus)?;
    scores
}

/// Records a process for a while, and holds what `report` says of it against the counters.
fn disagreement(device: &Device, pid: u32) -> Result<f64> {
    let before = device.stats()?;
    shell(&format!(
        "framewalk record -q -N -e cpu-clock:u -F 199 -o /tmp/row.data -p {pid} -- sleep 3"
    ))?;
    let walked = device.stats()?.since(&before);
    let report: serde_json::Value =
        serde_json::from_str(&shell("framewalk report --json /tmp/row.data")?)?;
    let number = |value: &serde_json::Value| value.as_f64().unwrap_or(0.0);
    let reported = number(&report["walks"]["complete"]) / number(&report["samples"]);
    let counted = walked.ended(End::Complete) as f64 / walked.all_walks() as f64;
    Ok(100.0 * (reported - counted).abs())
}

fn sample_and_judge(row: &Row, options: &Options) -> Result<Scores> {
    let wants = |walker| options.walkers.contains(&walker);
    let mut device = None;
    if wants(Walker::Framewalk) && !options.hosted {
        module::reload("")?;
        // As under `framewalk run`, the workload is attached from its start.
        let device = device.insert(Device::open()?);
        device.attach_while_open(Some(&Process::current()))?;
        device.start_notes(1 << 20)?;
    }
    let mut workload = Workload::start(row, &options.workloads, &options.root)?;
    let disagreement = (device.as_ref())
        .map(|device| disagreement(device, workload.pid()))
        .transpose()?;
    let period = Duration::from_micros(if options.hosted { 500 } else { 4000 });
    let mut sampler = Sampler::new(&mut workload, period);
    let by_returns = matches!(row.truth, Truth::Returns(_));
    if by_returns {
        // Each return goes to the tracer and back, and waking another emulated CPU is slow.
        if !options.hosted {
            framewalk_testing::pin(0)?;
            let pid = Pid::from_raw(sampler.workload.pid() as i32);
            sched_setaffinity(pid, &sched_getaffinity(None)?)?;
        }
        sampler.watch_returns()?;
    }
    let count = options.samples.unwrap_or(match options.hosted {
        true => 2000,
        false if by_returns => 400,
        false => 1000,
    });

    println!("# {count} samples, {:.1?} or more apart", sampler.period);

    let (mut ours, mut stock, mut dwarf) = (None, None, None);
    if let Some(device) = device {
        ours = Some(sampler.sample(count, With::Module(&device))?);
        sampler.workload.look_around()?;
    }
    if options.hosted {
        stock = Some(sampler.sample(count, With::Hosted)?);
        sampler.workload.look_around()?;
    } else if wants(Walker::FramePointers) || wants(Walker::Dwarf) {
        module::unload_when_idle()?;
        let recording = wants(Walker::Dwarf).then(|| Recording::start(sampler.workload.pid()));
        let recording = recording.transpose()?;
        let batch = stock.insert(sampler.sample(count, With::Nobody)?);
        sampler.workload.look_around()?;
        dwarf = (recording.map(|recording| recording.finish(batch))).transpose()?;
    }
    let outer = by_returns.then(|| sampler.outer_returns()).transpose()?;

    let space = &workload.space;
    let judge = Judge::new(
        space,
        &row.truth,
        workload.worker,
        outer.unwrap_or_default(),
    );
    let mut scores = Scores::new();
    for &walker in &options.walkers {
        let batch = ours.as_ref().filter(|_| walker == Walker::Framewalk);
        let Some(batch) = batch.or(stock.as_ref()) else {
            continue;
        };
        let chain = |index: usize| {
            let sample: &Sample = &batch.samples[index];
            match (walker, &sample.walk, &dwarf) {
                (Walker::Framewalk, Some(walk), _) => (sample, &walk.chain[..]),
                (Walker::Dwarf, _, Some(chains)) => (sample, &chains[index][..]),
                _ => (sample, &sample.chain[..]),
            }
        };
        let chains: Vec<_> = (0..batch.samples.len()).map(chain).collect();
        let mut score = Score {
            samples: chains.len(),
            left_out: batch.ticks.len() - chains.len(),
            disagreement: disagreement.filter(|_| walker == Walker::Framewalk),
            elsewhere: workload.worker.map(|worker| {
                batch
                    .samples
                    .iter()
                    .filter(|sample| sample.tid != worker)
                    .count()
            }),
            ..Score::default()
        };
        for &(sample, chain) in &chains {
            let verdict = judge.verdict(sample, chain);
            score.right += usize::from(verdict.fault.is_none());
            score.reach_loop += usize::from(verdict.reaches_loop);
            let is_complete = sample.end == Some(End::Complete);
            score.complete += usize::from(is_complete);
            score.falsely_complete += usize::from(is_complete && verdict.fault.is_some());
            ensure!(
                walker != Walker::Framewalk || sample.end.is_some(),
                "a sample has no verdict"
            );
        }
        if options.kinds != 0 && walker == options.walkers[0] {
            faults::show(space, &judge, &chains, options.kinds);
        }
        scores.insert(walker, score);
    }
    Ok(scores)
}
