// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A thread of our own to be sampled, whose true stack the C library's unwinder gives.

use framewalk::perf_event::*;
use rustix::{process::Pid, thread::gettid};
use std::{
    hint::black_box,
    io,
    sync::{
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        OnceLock,
    },
    thread,
    time::{Duration, Instant},
};

/// The frames of the chain, beside those of the thread's start.
const DEPTH: usize = 8;
/// The frames that a system call can add to them: the loop's own, and a wrapper's.
const CALL_DEPTH: usize = 2;
const RING_PAGES: usize = 64;

/// The user addresses of a sample, from the sampled one on.
pub type Chain = Vec<u64>;

#[derive(Default)]
pub struct Spinner {
    /// The thread and the callers of its loop, once it is there.
    spinning: OnceLock<(Pid, Vec<u64>)>,
    rounds: AtomicU64,
    /// Each round makes a system call.
    pub enters_kernel: AtomicBool,
    done: AtomicBool,
}

impl Spinner {
    /// Calls `sample` while a thread spins.
    pub fn with<T>(sample: impl FnOnce(&Self) -> T) -> T {
        let spinner = Self::default();
        thread::scope(|scope| {
            scope.spawn(|| spinner.descend(DEPTH));
            let result = sample(&spinner);
            spinner.done.store(true, Relaxed);
            result
        })
    }

    #[inline(never)]
    fn spin(&self) {
        let _ = self.spinning.set((gettid(), framewalk::callers()));
        let mut rounds = 0;
        while !self.done.load(Relaxed) {
            rounds += 1;
            self.rounds.store(rounds, Relaxed);
            if self.enters_kernel.load(Relaxed) {
                black_box(rustix::process::getppid());
            }
        }
    }

    #[inline(never)]
    fn descend(&self, depth: usize) {
        match black_box(depth) {
            0 => self.spin(),
            _ => self.descend(depth - 1),
        }
        // The call must not become a jump.
        black_box(());
    }

    fn spinning(&self) -> &(Pid, Vec<u64>) {
        loop {
            match self.spinning.get() {
                Some(spinning) => return spinning,
                None => thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    pub fn tid(&self) -> Pid {
        self.spinning().0
    }

    /// The callers of the loop, if the C library can give them.
    pub fn truth(&self) -> Option<&[u64]> {
        Some(&self.spinning().1[..]).filter(|truth| truth.len() > DEPTH)
    }

    pub fn is_right(&self, chain: &Chain) -> bool {
        let (truth, calls) = (&self.spinning().1, self.enters_kernel.load(Relaxed));
        let mut tails =
            (1..=1 + if calls { CALL_DEPTH } else { 0 }).filter_map(|it| chain.get(it..));
        // On 32-bit ARM, the C library's unwinder stops short of the thread's start.
        tails.any(|tail| tail == truth || (cfg!(target_arch = "arm") && tail.starts_with(truth)))
    }

    /// The rounds of the loop in a second, as measured while the caller sleeps for `time`.
    pub fn speed(&self, time: Duration) -> f64 {
        let (start, before) = (Instant::now(), self.rounds.load(Relaxed));
        thread::sleep(time);
        (self.rounds.load(Relaxed) - before) as f64 / start.elapsed().as_secs_f64()
    }

    /// Samples the thread by an event until the result is dropped.
    pub fn sample(&self, event: Attr, cpu: Option<usize>) -> io::Result<Sampling> {
        let attr = Attr {
            sample_type: SAMPLE_CALLCHAIN,
            flags: event.flags | EXCLUDE_CALLCHAIN_KERNEL,
            ..event
        };
        let event = attr.open(
            self.tid().as_raw_nonzero().get(),
            cpu.map_or(-1, |it| it as i32),
        )?;
        Ring::new(event, RING_PAGES).map(Sampling)
    }
}

/// An event, which its buffer keeps open.
pub struct Sampling(Ring);

impl Sampling {
    /// The samples that have come since the last call.
    pub fn take(&mut self) -> Vec<Chain> {
        let words = self.0.take();
        let samples = records(&words).filter(|record| record.0 == RECORD_SAMPLE);
        let chain = |(_, sample): (u32, &[u64])| match sample {
            [_header, _count, CONTEXT_USER, chain @ ..] => chain.to_vec(),
            _ => Vec::new(),
        };
        samples.map(chain).collect()
    }
}
