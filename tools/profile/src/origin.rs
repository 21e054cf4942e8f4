// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel, the clock and the perf maps that go with a set of samples.

use crate::{
    code::SavedNames,
    perf_maps::PerfMaps,
    profile::{monotonic_now, since_epoch, Name},
};
use std::{fs, ops::Range, sync::Arc, time::SystemTime};

/// What a recording says of its kernel. Where it says nothing, that is taken for the running one.
#[derive(Clone, Default)]
pub struct RecordedKernel {
    /// The addresses of its own code, a symbol, and the address that it had.
    pub text: Option<(Range<u64>, Name, u64)>,
    /// The addresses and the name of each module.
    pub modules: Vec<(Range<u64>, Name)>,
    pub build_id: Option<Vec<u8>>,
    pub release: Option<String>,
}

impl RecordedKernel {
    pub fn is_running(&self) -> bool {
        let id = self.build_id.as_deref().filter(|id| !id.is_empty());
        match id.zip(fs::read("/sys/kernel/notes").ok()) {
            Some((id, notes)) => notes.windows(id.len()).any(|it| it == id),
            None => (self.release.as_ref())
                .is_none_or(|it| it.as_bytes() == rustix::system::uname().release().to_bytes()),
        }
    }
}

/// One moment by the clock of the records, and in nanoseconds since the epoch.
#[derive(Clone, Copy)]
pub struct Clock {
    pub recorded: u64,
    pub wall: u64,
    /// Else `wall` may be too late.
    pub is_exact: bool,
}

impl Clock {
    /// That of `CLOCK_MONOTONIC`.
    pub fn monotonic() -> Self {
        Self {
            recorded: monotonic_now(),
            wall: since_epoch(SystemTime::now()),
            is_exact: true,
        }
    }

    /// For a recording that has no date: its last record is as old as its file, or else new.
    pub fn ending(last: u64, modified: Option<u64>) -> Self {
        Self {
            recorded: last,
            wall: modified.unwrap_or_else(|| since_epoch(SystemTime::now())),
            is_exact: false,
        }
    }

    /// The time of a record, in nanoseconds since the epoch.
    pub fn wall_time(self, time: u64) -> u64 {
        let wall = i128::from(self.wall) + i128::from(time) - i128::from(self.recorded);
        wall.clamp(0, u64::MAX.into()) as u64
    }
}

#[derive(Clone, Default)]
pub struct Origin {
    pub(crate) kernel: RecordedKernel,
    /// A recording's clock, and the times of its first and last record. Live samples have none.
    pub(crate) recorded: Option<(Clock, Range<u64>)>,
    pub(crate) perf_maps: PerfMaps,
    pub(crate) saved_names: Arc<SavedNames>,
}

impl Origin {
    pub(crate) fn is_exact(&self) -> bool {
        self.recorded.as_ref().is_none_or(|it| it.0.is_exact)
    }

    /// By how many nanoseconds the time of a record and that of a file may disagree. perf can take
    /// minutes from its last record to its last write.
    pub(crate) fn slack(&self) -> u64 {
        1_000_000_000 * if self.is_exact() { 2 } else { 600 }
    }

    /// Takes in the times of samples that perf has read for us.
    pub(crate) fn widen(&mut self, times: Range<u64>) {
        if let Some((clock, span)) = &mut self.recorded {
            let first = if span.start == 0 {
                times.start
            } else {
                span.start.min(times.start)
            };
            *span = first..span.end.max(times.end);
            if !clock.is_exact {
                clock.recorded = span.end;
            }
        }
    }

    /// The time of a record since the epoch. What perf has made up itself is as old as the first.
    pub(crate) fn wall_time(&self, time: u64) -> u64 {
        match &self.recorded {
            Some((clock, span)) => clock.wall_time(time.max(span.start)),
            None => Clock::monotonic().wall_time(time),
        }
    }

    /// The time of the last record since the epoch, or the present.
    pub(crate) fn end(&self) -> u64 {
        let last = self.recorded.as_ref().map(|(_, span)| span.end);
        self.wall_time(last.unwrap_or_else(monotonic_now))
    }
}
