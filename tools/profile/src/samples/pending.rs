// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The samples that wait for a later record: for their user stack, or for the end of their wait.

use super::sample::Sample;
use rustc_hash::FxHashMap;

/// Both are by thread.
#[derive(Default)]
pub struct Pending {
    deferred: FxHashMap<i32, Vec<Sample>>,
    asleep: FxHashMap<i32, Sample>,
}

fn woken(sample: Sample, time: u64) -> Sample {
    let weight = time.saturating_sub(sample.time);
    Sample { weight, ..sample }
}

impl Pending {
    /// Holds the sample with which a thread has left its CPU.
    pub fn sleep(&mut self, sample: Sample) {
        self.asleep.insert(sample.tid, sample);
    }

    /// The sample of a thread that is back, with the length of its wait as its weight.
    pub fn wake(&mut self, tid: i32, time: u64) -> Option<Sample> {
        Some(woken(self.asleep.remove(&tid)?, time))
    }

    pub fn wake_all(&mut self, time: u64) -> Vec<Sample> {
        self.asleep.drain().map(|(_, it)| woken(it, time)).collect()
    }

    /// Holds a sample that has a cookie in place of its user stack.
    pub fn defer(&mut self, sample: Sample) {
        self.deferred.entry(sample.tid).or_default().push(sample);
    }

    pub fn take_deferred(&mut self, tid: i32) -> Vec<Sample> {
        self.deferred.remove(&tid).unwrap_or_default()
    }

    pub fn deferring_threads(&self) -> Vec<i32> {
        self.deferred.keys().copied().collect()
    }
}
