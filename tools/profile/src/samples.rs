// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Gathering perf's records, from a file or from the kernel, into distinct stacks.
//!
//! An address becomes a *site*, an offset in some code, while the mappings of that time are known.
//! Each site is named once, later.

mod assemble;
mod codes;
mod counter;
mod memory;
mod pending;
mod ranges;
mod sample;
mod tasks;

pub(crate) use codes::RecordedFiles;
pub use counter::Owner;
pub(crate) use sample::EventKind;

use crate::{
    code::{Code, CodeId, Place, RunningProcess, Sites},
    notes::Notes,
    origin::{Origin, RecordedKernel},
    perf_maps::PerfMaps,
    profile::{Labels, Map, Moment, Profile},
};
use byteorder::LittleEndian;
use counter::{Counter, Tally};
use linux_perf_data::linux_perf_event_reader::{
    ContextSwitchRecord, EventRecord, RawDataU64, RawEventRecord, RecordType,
};
use memory::Memory;
use pending::Pending;
use sample::{words, Sample};
use std::{io, time::Duration};

/// `PERF_RECORD_CALLCHAIN_DEFERRED`: a cookie, and the user stack of the samples that have it.
const RECORD_CALLCHAIN_DEFERRED: RecordType = RecordType(22);
/// How often the perf maps of live samples are looked at.
const PERF_MAP_PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Samples {
    /// A sample's note must be here before the sample is taken.
    pub notes: Notes,
    /// The records that the kernel had no room for.
    pub lost: u64,
    /// The times of the first and the last record.
    pub(crate) span: Option<(u64, u64)>,
    origin: Origin,
    events: Vec<EventKind>,
    wants_timeline: bool,
    memory: Memory,
    pending: Pending,
    counter: Counter,
}

impl Samples {
    fn new(events: Vec<EventKind>, origin: Origin) -> Self {
        let mut samples = Self {
            origin,
            events,
            ..Default::default()
        };
        samples
            .counter
            .tallies
            .resize_with(samples.events.len(), Tally::default);
        samples
    }

    /// For the records of one event of this machine, dated by `CLOCK_MONOTONIC`, as they come. Its
    /// callchains have at most `max_depth` addresses.
    pub fn live(period: u64, max_depth: usize) -> Self {
        let event = EventKind {
            period,
            has_user_stacks: true,
            is_off_cpu: false,
            max_depth,
        };
        let origin = Origin {
            perf_maps: PerfMaps::watching(PERF_MAP_PERIOD),
            ..Default::default()
        };
        Self::new(vec![event], origin)
    }

    pub(crate) fn recorded(
        events: Vec<EventKind>,
        perf_maps: PerfMaps,
        files: RecordedFiles,
        wants_timeline: bool,
    ) -> Self {
        let origin = Origin {
            perf_maps,
            ..Default::default()
        };
        let mut samples = Self {
            wants_timeline,
            ..Self::new(events, origin)
        };
        samples.memory.codes.recorded = Some(files);
        samples
    }

    /// What [`crate::names::Names::load`] needs to know of these samples.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub(crate) fn kernel(&self) -> &RecordedKernel {
        &self.memory.kernel
    }

    /// The code that has had samples since the last call of [`Self::name`], in that order.
    pub fn sites(&self) -> &Map<CodeId, Sites> {
        &self.counter.sites
    }

    pub(crate) fn has_samples(&self, event: usize) -> bool {
        !self.counter.tallies[event].stacks.is_empty()
    }

    /// Learns of a process that no record has told of. Processes that are given the same `time`
    /// share the names of their files.
    pub fn discover(&mut self, process: &RunningProcess, time: u64) {
        self.memory.discover(process, time);
        if self.memory.is_live() {
            self.origin.perf_maps.observe_running(process);
        }
    }

    /// Takes the next record. A sample may be in a cgroup, which the parser leaves out.
    pub fn take(&mut self, event: usize, raw: &RawEventRecord<'_>, cgroup: u64) -> io::Result<()> {
        // What perf has made up itself has no time.
        let time = raw.timestamp().unwrap_or(0);
        if time != 0 {
            let (first, last) = self.span.unwrap_or((time, time));
            self.span = Some((first.min(time), last.max(time)));
        }
        match raw.parse()? {
            EventRecord::Sample(record) => {
                self.take_sample(Sample::new(event, &self.events[event], &record, cgroup))
            }
            EventRecord::ContextSwitch(ContextSwitchRecord::In { .. }) => {
                let tid = raw.common_data()?.tid.unwrap_or(-1);
                if let Some(sample) = self.pending.wake(tid, time) {
                    self.add(sample);
                }
            }
            EventRecord::Lost(lost) => {
                self.lost = self.lost.saturating_add(lost.count);
                // Among them may be the end of any wait.
                self.end_waits(time);
            }
            EventRecord::Raw(_) if raw.record_type == RECORD_CALLCHAIN_DEFERRED => {
                let body = RawDataU64::from_raw_data::<LittleEndian>(raw.data);
                let (cookie, count) = (body.get(0), body.get(1).unwrap_or(0) as usize);
                let user: Vec<_> = words(body).skip(2).take(count).collect();
                self.complete(raw.common_data()?.tid.unwrap_or(-1), cookie, &user, time);
            }
            record => {
                if let EventRecord::Exit(task) = &record {
                    self.complete(task.tid, None, &[], time);
                }
                match &self.memory.codes.recorded {
                    Some(it) => {
                        self.origin
                            .perf_maps
                            .observe_recorded(&record, time, it.is_monotonic)
                    }
                    None => self.origin.perf_maps.observe(&record),
                }
                self.memory.take(&record, raw.misc, time)?;
            }
        }
        Ok(())
    }

    fn take_sample(&mut self, mut sample: Sample) {
        let event = &self.events[sample.event];
        if event.has_user_stacks && sample.cookie().is_none() {
            sample.note = self
                .notes
                .of(sample.tid as u32, sample.time, sample.user_frames());
        }
        if !event.is_off_cpu {
            self.add(sample);
        } else if sample.tid > 0 && !self.memory.tasks.has_exited(sample.pid, sample.tid) {
            self.pending.sleep(sample);
        }
    }

    fn end_waits(&mut self, time: u64) {
        for sample in self.pending.wake_all(time) {
            self.add(sample);
        }
    }

    /// Gives a user stack to the samples of a thread that have its cookie. The others get none.
    fn complete(&mut self, tid: i32, cookie: Option<u64>, user: &[u64], time: u64) {
        for mut sample in self.pending.take_deferred(tid) {
            if sample.cookie() == cookie {
                sample.complete(user);
                sample.note = self.notes.of(tid as u32, time, user.len() as u32);
            } else {
                sample.complete(&[]);
            }
            self.count(&sample);
        }
    }

    fn add(&mut self, sample: Sample) {
        match sample.cookie() {
            Some(_) => self.pending.defer(sample),
            None => self.count(&sample),
        }
    }

    fn count(&mut self, sample: &Sample) {
        let kind = &self.events[sample.event];
        let stack = self
            .counter
            .count(sample, kind, &mut self.memory, &self.origin.perf_maps);
        if self.wants_timeline {
            self.counter.tallies[sample.event].timeline.push(Moment {
                time: sample.time,
                weight: sample.weight,
                pid: sample.pid as u32,
                tid: sample.tid as u32,
                stack,
            });
        }
    }

    /// Ends a recording. It counts the samples that still wait for something.
    pub(crate) fn finish(&mut self) {
        let end = self.span.map_or(0, |span| span.1);
        self.end_waits(end);
        for tid in self.pending.deferring_threads() {
            self.complete(tid, None, &[], end);
        }
        let files = self
            .counter
            .sites
            .values_mut()
            .filter_map(|sites| match &mut sites.code {
                Code::File(file) => Some(file),
                _ => None,
            });
        self.memory.codes.add_build_ids(files);
    }

    /// Takes out the stacks of each event. `places` has those of [`Self::sites`], in their order.
    /// With `shows_interpreters`, their native frames stay beside those of their languages.
    pub fn name(
        &mut self,
        places: Vec<Vec<Place>>,
        shows_interpreters: bool,
        label: impl Fn(&Owner) -> Labels,
    ) -> Vec<Profile> {
        let languages = (&self.notes.languages, shows_interpreters);
        assemble::profiles(&mut self.counter, places, languages, label)
    }

    /// Forgets what no live sample from `now` on can need. It is for the time after [`Self::name`].
    pub fn sweep(&mut self, now: u64) {
        self.memory.sweep(now);
        let last = self.span.map_or(now, |span| span.1);
        self.notes.forget_before(last);
        self.notes.sweep();
        self.origin.perf_maps.forget_before(last);
    }
}
