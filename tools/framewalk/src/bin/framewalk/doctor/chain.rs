// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The quick check of a known stack.

use super::{
    finding::{Finding, State},
    spinner::{Chain, Spinner},
};
use framewalk::perf_event::*;
use std::{
    io, thread,
    time::{Duration, Instant},
};

const SAMPLES: usize = 100;
const PATIENCE: Duration = Duration::from_secs(2);
/// In cycles or in nanoseconds.
const PERIOD: u64 = 2_000_000;

fn sample(spinner: &Spinner, kind: u32, config: u64) -> io::Result<Vec<Chain>> {
    let event = Attr {
        kind,
        config,
        sample_period: PERIOD,
        flags: EXCLUDE_KERNEL,
        ..Attr::default()
    };
    let mut sampling = spinner.sample(event, None)?;
    let (mut samples, start) = (Vec::new(), Instant::now());
    while samples.len() < SAMPLES && start.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(20));
        // A counter's interrupt can come late, in the kernel's entry code, and get no user stack.
        samples.extend(sampling.take().into_iter().filter(|it| !it.is_empty()));
    }
    Ok(samples)
}

/// Samples by the hardware counter, or else by a timer, and says which.
fn sample_somehow(spinner: &Spinner) -> (Finding, io::Result<Vec<Chain>>) {
    let counter = match sample(spinner, TYPE_HARDWARE, HW_CPU_CYCLES) {
        Ok(samples) if !samples.is_empty() => {
            return (State::Ok.of("the processor's cycles"), Ok(samples))
        }
        Ok(_) => "the cycle counter gave no sample".into(),
        Err(error) => format!("the cycle counter cannot be opened: {error}"),
    };
    let counter = State::Warning.of(format!("a timer stands in, since {counter}"));
    (counter, sample(spinner, TYPE_SOFTWARE, SW_CPU_CLOCK))
}

fn judge(spinner: &Spinner, samples: &[Chain]) -> Finding {
    let Some(truth) = spinner.truth() else {
        return State::Warning.of("not checked, since this C library cannot give the true one");
    };
    let (right, all) = (
        samples.iter().filter(|it| spinner.is_right(it)).count(),
        samples.len(),
    );
    let count = format!(
        "{right} of {all} samples have the true {} callers",
        truth.len()
    );
    match samples.iter().find(|it| !spinner.is_right(it)) {
        None if all == 0 => State::Failed.of("no sample came"),
        None => State::Ok.of(count),
        Some(wrong) => {
            let alike = wrong[1..]
                .iter()
                .zip(truth)
                .take_while(|(a, b)| a == b)
                .count();
            let length = wrong.len() - 1;
            State::Failed.of(format!(
                "{count}; another has {length}, of which the first {alike} are right"
            ))
        }
    }
}

pub fn check(spinner: &Spinner) -> Vec<(&'static str, Finding)> {
    match sample_somehow(spinner) {
        (counter, Ok(samples)) => vec![("counter", counter), ("chain", judge(spinner, &samples))],
        (_, Err(error)) => {
            let cure = match error.kind() {
                io::ErrorKind::PermissionDenied => "; run as root, or lower perf_event_paranoid",
                _ => "",
            };
            let finding = State::Failed.of(format!("cannot open a perf event: {error}{cure}"));
            vec![("chain", finding)]
        }
    }
}
