// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A perf map, and how long it was at each time.

use std::{fs::File, sync::Arc};

/// The map of one process.
#[derive(Clone)]
pub struct PerfMap {
    pub file: Arc<File>,
    /// Times by `CLOCK_MONOTONIC`, in order, each with the length that the file then had.
    pub lengths: Vec<(u64, u64)>,
}

impl PerfMap {
    /// The bytes that were surely written by some time, and those that may have been.
    pub fn written_by(&self, time: u64) -> (u64, u64) {
        let (before, after) = self
            .lengths
            .split_at(self.lengths.partition_point(|it| it.0 <= time));
        let length = |it: &(u64, u64)| it.1;
        (
            before.last().map_or(0, length),
            after.first().map_or(u64::MAX, length),
        )
    }

    pub(super) fn saw(&mut self, now: u64, length: u64) {
        match &mut self.lengths[..] {
            // It is being written anew, so the earlier lengths are those of other lines.
            [.., last] if length < last.1 => self.lengths = vec![(now, length)],
            [.., before, last] if before.1 == length => last.0 = now,
            _ => self.lengths.push((now, length)),
        }
    }
}
