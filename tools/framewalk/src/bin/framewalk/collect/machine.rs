// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Sampling every CPU, and cutting the samples into profiles.

use super::{cgroups::Cgroups, namer::Namer};
use crate::{
    cli, names,
    notes::{LanguageCounts, Listener},
    output::Output,
    rings::{Event, Rings, Scope},
};
use framewalk::{Device, Error, Process, Result};
use framewalk_profile::{
    cgroup,
    profile::{monotonic_now, name, since_epoch, Labels, Profile, CPU, NANOSECONDS},
    samples::Owner,
    Samples,
};
use linux_perf_data::linux_perf_event_reader::{
    constants::PERF_COUNT_SW_CPU_CLOCK, AttrFlags, RecordType, SampleFormat,
};
use std::time::{Duration, SystemTime};

/// The bytes in each CPU's buffer.
const BUFFER: u32 = 256 << 10;
/// The bytes of notes for each CPU. Other profilers' walks leave notes too.
const NOTES: u32 = 256 << 10;
/// A note that has found no sample in so many nanoseconds is another profiler's.
const NOTE_LIFE: u64 = 1_000_000_000;

pub struct Machine {
    /// It has the machine attached.
    _device: Device,
    listener: Option<Listener>,
    shows_interpreters: bool,
    event: Event,
    rings: Rings,
    samples: Samples,
    cgroups: Cgroups,
    namer: Namer,
    /// When this interval began, by the clock of the records.
    start: u64,
    /// What has gone wrong in it.
    failure: Option<Error>,
}

/// Opens the event with cgroups and build ids, or with as much of that as the kernel knows. Build
/// ids came with Linux 5.12, and without them a file is known by its inode.
fn open_best(frequency: u32) -> Result<(Event, Rings)> {
    let open = |more: AttrFlags| {
        let mut event = Event {
            config: PERF_COUNT_SW_CPU_CLOCK,
            period: 1_000_000_000 / u64::from(frequency),
            format: SampleFormat::IP | SampleFormat::CALLCHAIN,
            flags: AttrFlags::EXCLUDE_IDLE | AttrFlags::KSYMBOL | more,
            buffer: BUFFER as usize,
            watermark: BUFFER / 2,
        };
        event
            .format
            .set(SampleFormat::CGROUP, more.contains(AttrFlags::CGROUP));
        Ok((event, Rings::open(event, Scope::Machine)?))
    };
    for more in [
        AttrFlags::CGROUP | AttrFlags::BUILD_ID,
        AttrFlags::BUILD_ID,
        AttrFlags::CGROUP,
    ] {
        match open(more) {
            Err(Error::Io { source, .. }) if source.raw_os_error() == Some(libc::EINVAL) => {}
            opened => return opened,
        }
    }
    open(AttrFlags::empty())
}

impl Machine {
    /// A callchain can have `max_depth` frames.
    pub fn start(
        device: Device,
        options: &cli::Collect,
        max_depth: usize,
        out: &mut Output,
    ) -> Result<Self> {
        let listener = Listener::start(&device, NOTES, out);
        let (event, rings) = open_best(options.frequency)?;
        if !event.flags.contains(AttrFlags::CGROUP) {
            out.note(
                "warning",
                &"this kernel lacks CONFIG_CGROUP_PERF, so no sample has a cgroup or a container",
            );
        }
        let samples = Samples::live(event.period, max_depth);
        let mut machine = Self {
            _device: device,
            listener,
            shows_interpreters: options.interpreter_frames,
            failure: None,
            event,
            rings,
            cgroups: Cgroups::default(),
            namer: Namer::new(samples.origin().clone()),
            samples,
            start: monotonic_now(),
        };
        machine.discover();
        if let Some(Listener { runtimes, .. }) = &machine.listener {
            framewalk_languages::programs().for_each(|it| runtimes.expect(it.as_ref()));
        }
        Ok(machine)
    }

    /// The counts since the start.
    pub fn language_counts(&self) -> LanguageCounts {
        self.listener
            .as_ref()
            .map(|it| it.counts)
            .unwrap_or_default()
    }

    /// Learns what no record has told: what was there at the start, or when records were lost.
    fn discover(&mut self) {
        let now = monotonic_now();
        for process in Process::all().into_iter().flatten() {
            let running = names::running(&process);
            self.samples.discover(&running, now);
            self.listener
                .iter()
                .for_each(|it| it.runtimes.observe_running(&running));
        }
        self.cgroups.discover();
    }

    /// Waits at most so long, and takes in what has come.
    pub fn sample(&mut self, timeout: Duration) {
        self.rings.wait(timeout);
        let now = monotonic_now();
        let has_new_cpu = self.rings.fetch().unwrap_or_else(|error| {
            self.failure = Some(error);
            false
        });
        // A note is in its ring before its sample is, so these cover all that was just fetched.
        let notes = &mut self.samples.notes;
        match self
            .listener
            .as_mut()
            .map(|it| it.drain(&mut notes.languages))
        {
            Some(Ok(new)) => new.into_iter().for_each(|it| notes.add(it)),
            Some(Err(error)) => self.failure = Some(error),
            None => {}
        }
        let (has_cgroups, lost) = (
            self.event.format.contains(SampleFormat::CGROUP),
            self.samples.lost,
        );
        self.rings.drain(now, |record| {
            let body = record.data.as_slice();
            let mut cgroup = 0;
            match record.record_type {
                RecordType::CGROUP => self.cgroups.created(&body),
                // It is the last of a sample's fields.
                RecordType::SAMPLE if has_cgroups => {
                    cgroup = body.last_chunk().map_or(0, |it| u64::from_ne_bytes(*it))
                }
                RecordType::MMAP2 => {
                    if let (Some(listener), Ok(parsed)) = (&self.listener, record.parse()) {
                        listener.runtimes.observe(&parsed);
                    }
                }
                _ => {}
            }
            let _ = self.samples.take(0, record, cgroup);
        });
        self.samples
            .notes
            .forget_before(now.saturating_sub(NOTE_LIFE));
        // Lost records can go on and on, so for them this is done once here, and once at the end.
        if has_new_cpu || (lost == 0 && self.samples.lost != 0) {
            self.discover();
        }
        self.namer.prepare(self.samples.sites());
    }

    /// Ends an interval. Returns its profile, and how many records the kernel had no room for.
    pub fn take_profile(&mut self, is_last: bool, out: &mut Output) -> (Profile, u64) {
        self.sample(Duration::ZERO);
        if is_last {
            self.rings.close();
        }
        let (now, end) = (monotonic_now(), since_epoch(SystemTime::now()));
        let length = now - std::mem::replace(&mut self.start, now);
        let lost = std::mem::take(&mut self.samples.lost);
        if let Some(error) = self.failure.take() {
            out.note(
                "warning",
                &format!("this profile may lack CPUs or verdicts: {error}"),
            );
        }
        if lost != 0 {
            self.discover();
        }

        let host = name(rustix::system::uname().nodename().to_bytes());
        let labels = |owner: &Owner| -> Labels {
            let own = [
                ("host", &host),
                ("process", &owner.process),
                ("thread", &owner.thread),
            ];
            let own = own.map(|(key, value)| (key.into(), value.clone()));
            cgroup::labels(self.cgroups.path(owner.cgroup))
                .chain(own)
                .collect()
        };
        let places = self.namer.name(self.samples.sites());
        let profile = Profile {
            event: CPU.into(),
            unit: NANOSECONDS.into(),
            start: end.saturating_sub(length),
            end,
            ..self
                .samples
                .name(places, self.shows_interpreters, labels)
                .remove(0)
        };
        self.samples.sweep(now);
        self.listener.iter_mut().for_each(|it| it.sweep(now));
        self.cgroups.sweep();
        (profile, lost)
    }
}
