// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `doctor --full`: a known stack, by each kind of interrupt and on each kind of core and node.

use super::{
    cores::{self, Core},
    finding::{Finding, State},
    spinner::Spinner,
};
use crate::output::share;
use framewalk::perf_event::*;
use rustix::thread::{sched_getaffinity, sched_setaffinity, CpuSet};
use std::{
    fs, io,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

/// The time for all trials, and the most for one.
const BUDGET: Duration = Duration::from_secs(40);
const LONGEST_TRIAL: Duration = Duration::from_secs(1);
/// A trial alternates so often between a time with samples and one without.
const TURNS: u32 = 5;
const CYCLES: u64 = 500_000;
const NANOSECONDS: u64 = 1_000_000;
/// The kernel lowers this for good when samples in NMI take long.
const MAX_RATE: &str = "/proc/sys/kernel/perf_event_max_sample_rate";

#[derive(Clone, Copy, PartialEq)]
enum Trial {
    Timer,
    /// A counter's interrupt, which is an NMI on x86, and on arm64 with pseudo-NMIs.
    Cycles,
    /// PEBS or IBS.
    Precise,
    /// Cycles in a loop of system calls, so that interrupts fall in the kernel and its entry code.
    SystemCalls,
}

impl Trial {
    const ALL: [(Self, &str); 4] = [
        (Self::Timer, "timer"),
        (Self::Cycles, "cycles"),
        (Self::Precise, "precise"),
        (Self::SystemCalls, "system calls"),
    ];

    fn event(self, core: &Core) -> Attr {
        let pmu = core.pmu.as_ref().map_or(0, |it| u64::from(it.1) << 32);
        let (kind, config, sample_period) = match self {
            Self::Timer => (TYPE_SOFTWARE, SW_CPU_CLOCK, NANOSECONDS),
            _ => (TYPE_HARDWARE, pmu | HW_CPU_CYCLES, CYCLES),
        };
        // IBS cannot leave out the kernel.
        let flags = match self {
            Self::Timer | Self::Cycles => EXCLUDE_KERNEL,
            Self::Precise => PRECISE_IP,
            Self::SystemCalls => 0,
        };
        Attr {
            kind,
            config,
            sample_period,
            flags,
            ..Attr::default()
        }
    }

    fn run(self, spinner: &Spinner, core: &Core, time: Duration) -> io::Result<Finding> {
        let mut only = CpuSet::new();
        only.set(core.cpu);
        sched_setaffinity(Some(spinner.tid()), &only)?;
        spinner
            .enters_kernel
            .store(self == Self::SystemCalls, Relaxed);
        let (mut chains, mut costs, slice) = (Vec::new(), Vec::new(), time / (2 * TURNS));
        for _ in 0..TURNS {
            let undisturbed = spinner.speed(slice);
            let (mut sampling, start) = (
                spinner.sample(self.event(core), Some(core.cpu))?,
                Instant::now(),
            );
            let slowdown = 1.0 - spinner.speed(slice) / undisturbed.max(1.0);
            let (seconds, samples) = (start.elapsed().as_secs_f64(), sampling.take());
            costs.push(slowdown * seconds / samples.len().max(1) as f64);
            chains.extend(samples);
        }
        costs.sort_by(f64::total_cmp);

        let all = chains.len() as u64;
        let right = chains.iter().filter(|it| spinner.is_right(it)).count() as u64;
        // The module gives no user stack to a sample in the entry code, rather than a wrong one.
        let in_entry = chains.iter().filter(|it| it.is_empty()).count() as u64;
        let mut text = format!("{} right ({right} of {all})", share(right, all));
        if in_entry != 0 {
            text += &format!(", {in_entry} in the kernel's entry code");
        }
        text += &match costs[costs.len() / 2] {
            cost if cost > 0.0 => format!("; {:.1} µs a sample", cost * 1e6),
            _ => "; the cost is lost in the noise".into(),
        };
        Ok(match all {
            0 => State::Warning.of("no sample came"),
            _ if right != 0 && right + in_entry == all => State::Ok.of(text),
            _ => State::Failed.of(text),
        })
    }
}

/// Each trial's name and finding.
pub fn check(spinner: &Spinner) -> Vec<(String, Finding)> {
    let Some(allowed) = sched_getaffinity(None)
        .ok()
        .filter(|_| spinner.truth().is_some())
    else {
        return Vec::new();
    };
    let usable = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let cores = cores::representatives("/sys".as_ref(), usable);
    let time = LONGEST_TRIAL.min(BUDGET / (cores.len() * Trial::ALL.len()).max(1) as u32);

    let (max_rate, mut findings) = (fs::read(MAX_RATE).ok(), Vec::new());
    for core in &cores {
        let place = [core.pmu.as_ref().map(|it| &*it.0), core.node.as_deref()];
        let place = Vec::from_iter(place.into_iter().flatten()).join(" on ");
        let place = if place.is_empty() {
            "like all others"
        } else {
            &place
        };
        findings.push((format!("cpu {}", core.cpu), State::Ok.of(place)));
        for (trial, name) in Trial::ALL {
            let finding = trial.run(spinner, core, time);
            let missing = |error| State::Warning.of(format!("not available: {error}"));
            findings.push((
                format!("cpu {} {name}", core.cpu),
                finding.unwrap_or_else(missing),
            ));
        }
    }
    if let Some(rate) = max_rate.filter(|rate| fs::read(MAX_RATE).is_ok_and(|now| now != *rate)) {
        let _ = fs::write(MAX_RATE, rate);
    }
    findings
}
