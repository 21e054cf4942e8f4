// SPDX-License-Identifier: GPL-2.0

//! Sampling a thread of our own, whose true stack the C library's unwinder gives.

use super::{Finding, State};
use framewalk::{perf_event::*, Device, Process};
use std::{
    hint::black_box,
    io,
    sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

/// The frames of the chain, beside those of the thread's start.
const DEPTH: u32 = 8;
const SAMPLES: usize = 100;
const PATIENCE: Duration = Duration::from_secs(2);
/// In cycles or in nanoseconds.
const PERIOD: u64 = 2_000_000;

#[derive(Default)]
struct Spinner {
    /// The thread, once it is in its loop.
    tid: AtomicI32,
    done: AtomicBool,
}

impl Spinner {
    /// Returns its callers. The loop makes no call, so they are those of each sample.
    #[inline(never)]
    fn spin(&self) -> Vec<u64> {
        let (callers, tid) = (framewalk::callers(), rustix::thread::gettid());
        self.tid.store(tid.as_raw_nonzero().get(), Relaxed);
        #[allow(clippy::missing_spin_loop, reason = "the loop is there to use cycles")]
        while !self.done.load(Relaxed) {}
        callers
    }

    #[inline(never)]
    fn descend(&self, depth: u32) -> Vec<u64> {
        black_box(match black_box(depth) {
            0 => self.spin(),
            _ => self.descend(depth - 1),
        })
    }

    /// The callers in each sample of an event.
    fn sample(&self, kind: u32, config: u64) -> io::Result<Vec<Vec<u64>>> {
        let attr = Attr {
            kind,
            config,
            sample_period: PERIOD,
            sample_type: SAMPLE_CALLCHAIN,
            flags: EXCLUDE_KERNEL | EXCLUDE_CALLCHAIN_KERNEL,
            ..Attr::default()
        };
        let event = attr.open(self.tid.load(Relaxed), -1)?;
        let mut ring = Ring::new(&event, 16)?;
        let (mut samples, start) = (Vec::new(), Instant::now());
        while samples.len() < SAMPLES && start.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(20));
            for record in records(&ring.take()) {
                if let (RECORD_SAMPLE, [_header, _count, CONTEXT_USER, _pc, callers @ ..]) = record
                {
                    samples.push(callers.to_vec());
                }
            }
        }
        Ok(samples)
    }

    /// Samples by the hardware counter, or else by a timer, and says which.
    fn sample_somehow(&self) -> (Finding, io::Result<Vec<Vec<u64>>>) {
        while self.tid.load(Relaxed) == 0 {
            thread::sleep(Duration::from_millis(1));
        }
        let counter = match self.sample(TYPE_HARDWARE, HW_CPU_CYCLES) {
            Ok(samples) if !samples.is_empty() => {
                return (State::Ok.of("the processor's cycles"), Ok(samples))
            }
            Ok(_) => "the cycle counter gave no sample".into(),
            Err(error) => format!("the cycle counter cannot be opened: {error}"),
        };
        let counter = State::Warning.of(format!("a timer stands in, since {counter}"));
        (counter, self.sample(TYPE_SOFTWARE, SW_CPU_CLOCK))
    }
}

fn judge(samples: &[Vec<u64>], truth: &[u64]) -> Finding {
    // On 32-bit ARM, the C library's unwinder stops short of the thread's start.
    let is_right = |callers: &&Vec<u64>| match cfg!(target_arch = "arm") {
        true => callers.starts_with(truth),
        false => **callers == truth,
    };
    let (right, all) = (samples.iter().filter(is_right).count(), samples.len());
    let count = format!(
        "{right} of {all} samples have the true {} callers",
        truth.len()
    );
    match samples.iter().find(|callers| !is_right(callers)) {
        _ if truth.len() <= DEPTH as usize => {
            State::Warning.of("not checked, since this C library cannot give the true one")
        }
        None if all == 0 => State::Failed.of("no sample came"),
        None => State::Ok.of(count),
        Some(wrong) => {
            let alike = wrong.iter().zip(truth).take_while(|(a, b)| a == b).count();
            let length = wrong.len();
            State::Failed.of(format!(
                "{count}; another has {length}, of which the first {alike} are right"
            ))
        }
    }
}

pub fn check(device: Option<&Device>) -> Vec<(&'static str, Finding)> {
    let attach = |device: &Device| device.attach_while_open(Some(&Process::current()));
    if let Some(Err(error)) = device.map(attach) {
        return vec![("chain", State::Failed.of(error.to_string()))];
    }
    let spinner = Spinner::default();
    let (truth, (counter, samples)) = thread::scope(|scope| {
        let thread = scope.spawn(|| spinner.descend(DEPTH));
        let sampled = spinner.sample_somehow();
        spinner.done.store(true, Relaxed);
        (thread.join().unwrap_or_default(), sampled)
    });
    match samples {
        Ok(samples) => vec![("counter", counter), ("chain", judge(&samples, &truth))],
        Err(error) => {
            let cure = match error.kind() {
                io::ErrorKind::PermissionDenied => "; run as root, or lower perf_event_paranoid",
                _ => "",
            };
            let finding = State::Failed.of(format!("cannot open a perf event: {error}{cure}"));
            vec![("chain", finding)]
        }
    }
}
