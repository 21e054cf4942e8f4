// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Gathering what perf does not record, and adding it to perf's files.

use crate::{
    names,
    notes::{LanguageCounts, Listener},
    output::Output,
};
use framewalk::{DebugFiles, Process, Result, Text};
use framewalk_profile::{
    annex::Annex, names::Kept, notes::Note, origin::Clock, perf_maps::PerfMaps,
    profile::since_epoch, recording::save_names,
};
use std::{collections::VecDeque, path::PathBuf, time::Duration};

/// The newest notes that are kept. Each takes 24 bytes.
const MAX_NOTES: usize = 32 << 20;
const PERF_MAP_PERIOD: Duration = Duration::from_millis(20);
/// How far a file's time can be from that of its last sample, in nanoseconds.
const SLACK: u64 = 10_000_000_000;

pub struct Gatherer {
    listener: Option<Listener>,
    notes: VecDeque<Note>,
    annex: Annex,
    /// The files that may be gone by the time that the samples are named.
    pub kept: Kept,
}

impl Gatherer {
    pub fn start(listener: Option<Listener>) -> Self {
        let annex = Annex {
            perf_maps: PerfMaps::watching(PERF_MAP_PERIOD),
            ..Default::default()
        };
        Self {
            listener,
            notes: VecDeque::new(),
            annex,
            kept: Kept::default(),
        }
    }

    /// Tells it of a process that perf will find running.
    pub fn add_running(&mut self, process: &Process) {
        let description = names::running(process);
        self.annex.perf_maps.observe_running(&description);
        if let Some(listener) = &self.listener {
            listener.runtimes.observe_running(&description);
        }
        // perf reads the mappings through the main thread, and finds none if that has ended.
        if process.surviving_thread().is_some() {
            self.annex.processes.push(description);
        }
    }

    pub fn perf_maps(&self) -> PerfMaps {
        self.annex.perf_maps.clone()
    }

    /// Empties the module's ring.
    pub fn poll(&mut self) -> Result {
        if let Some(listener) = &mut self.listener {
            let new = listener.drain(&mut self.annex.languages)?;
            let excess = (self.notes.len() + new.len()).saturating_sub(MAX_NOTES);
            self.notes.drain(..excess.min(self.notes.len()));
            self.notes.extend(new);
        }
        Ok(())
    }

    /// Adds to each of perf's files, in the order of their making, what belongs to its time.
    pub fn finish(mut self, recordings: &[PathBuf], out: &mut Output) -> Result<LanguageCounts> {
        self.poll()?;
        self.annex.files = self.kept.list();
        let (clock, has_lost_files) = (Clock::monotonic(), !self.kept.are_all_at_their_paths());
        let mut finder = names::finder(DebugFiles::default());
        finder.kept = self.kept.clone();
        for (index, path) in recordings.iter().enumerate() {
            let notes = if index + 1 == recordings.len() {
                std::mem::take(&mut self.notes).into()
            } else {
                let end = path
                    .metadata()
                    .and_then(|it| it.modified())
                    .map_or(0, since_epoch);
                let count = |until| {
                    self.notes
                        .partition_point(|it| clock.wall_time(it.time) < until)
                };
                let (own, not_later) = (count(end + SLACK), count(end.saturating_sub(SLACK)));
                let notes = self.notes.range(..own).copied().collect();
                self.notes.drain(..not_later);
                notes
            };
            self.annex.notes = notes;
            let named = has_lost_files.then(|| save_names(path, &mut self.annex, &finder));
            if let Err(error) = self.annex.append_to(path).and(named.unwrap_or(Ok(()))) {
                let path = Text::from(path.as_path());
                out.note(
                    "warning",
                    &format!("verdicts or names cannot be added to {path}: {error}"),
                );
            }
        }
        Ok(self.listener.map(|it| it.counts).unwrap_or_default())
    }
}
