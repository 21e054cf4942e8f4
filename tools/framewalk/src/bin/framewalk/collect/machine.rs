// SPDX-License-Identifier: GPL-2.0

//! Sampling every CPU, and cutting the samples into profiles.

use super::{
    cgroups::{self, Cgroups},
    namer::Namer,
};
use crate::{
    names,
    output::Output,
    rings::{self, Event, Rings, Scope},
};
use framewalk::{Error, Process, Result};
use framewalk_profile::{
    profile::{name, since_epoch, Labels, Profile, CPU, NANOSECONDS},
    samples::Owner,
    Samples,
};
use linux_perf_data::linux_perf_event_reader::{
    constants::PERF_COUNT_SW_CPU_CLOCK, AttrFlags, RecordType, SampleFormat,
};
use std::time::{Duration, SystemTime};

/// The bytes in each CPU's buffer.
const BUFFER: u32 = 256 << 10;

pub struct Machine {
    event: Event,
    rings: Rings,
    samples: Samples,
    cgroups: Cgroups,
    namer: Namer,
    /// When this interval began, by the clock of the records.
    start: u64,
}

impl Machine {
    pub fn start(frequency: u32, out: &mut Output) -> Result<Self> {
        let plain = Event {
            config: PERF_COUNT_SW_CPU_CLOCK,
            period: 1_000_000_000 / u64::from(frequency),
            format: SampleFormat::IP | SampleFormat::CALLCHAIN,
            flags: AttrFlags::EXCLUDE_IDLE | AttrFlags::BUILD_ID | AttrFlags::KSYMBOL,
            buffer: BUFFER as usize,
            watermark: BUFFER / 2,
        };
        let mut event = Event {
            format: plain.format | SampleFormat::CGROUP,
            flags: plain.flags | AttrFlags::CGROUP,
            ..plain
        };
        let rings = match Rings::open(event, Scope::Machine) {
            Err(Error::Io { source, .. }) if source.raw_os_error() == Some(libc::EINVAL) => {
                event = plain;
                let rings = Rings::open(event, Scope::Machine)?;
                out.note(
                    "warning",
                    &"this kernel lacks CONFIG_CGROUP_PERF, so no sample \
                    has a cgroup or a container",
                );
                rings
            }
            rings => rings?,
        };
        let samples = Samples::live(event.period, 127);
        let mut machine = Self {
            event,
            rings,
            cgroups: Cgroups::default(),
            namer: Namer::new(samples.origin().clone()),
            samples,
            start: rings::now(),
        };
        machine.discover();
        Ok(machine)
    }

    /// Learns what no record has told: what was there at the start, or when records were lost.
    fn discover(&mut self) {
        let now = rings::now();
        for process in Process::all().into_iter().flatten() {
            self.samples.discover(&names::running(&process), now);
        }
        self.cgroups.discover();
    }

    /// Waits at most so long, and takes in what has come.
    pub fn sample(&mut self, timeout: Duration) {
        self.rings.wait(timeout);
        let has_cgroups = self.event.format.contains(SampleFormat::CGROUP);
        self.rings.drain(rings::now(), |record| {
            let body = record.data.as_slice();
            let mut cgroup = 0;
            match record.record_type {
                RecordType::CGROUP => self.cgroups.created(&body),
                RecordType::KSYMBOL => self.namer.kernel_has_changed(),
                // It is the last of a sample's fields.
                RecordType::SAMPLE if has_cgroups => {
                    cgroup = body.last_chunk().map_or(0, |it| u64::from_ne_bytes(*it))
                }
                _ => {}
            }
            let _ = self.samples.take(0, record, cgroup);
        });
        self.namer.prepare(self.samples.sites());
    }

    /// Ends an interval. Returns its profile, and how many records the kernel had no room for.
    pub fn take_profile(&mut self, is_last: bool, out: &mut Output) -> (Profile, u64) {
        self.sample(Duration::ZERO);
        let (now, end) = (rings::now(), since_epoch(SystemTime::now()));
        let length = now - std::mem::replace(&mut self.start, now);
        let lost = std::mem::take(&mut self.samples.lost);
        let has_other_cpus = rings::cpus().is_ok_and(|cpus| cpus != self.rings.cpus);
        if has_other_cpus && !is_last {
            match Rings::open(self.event, Scope::Machine) {
                Ok(rings) => self.rings = rings,
                Err(error) => out.note("warning", &format!("new CPUs are not sampled: {error}")),
            }
        }
        if lost != 0 || has_other_cpus {
            self.discover();
        }

        let host = name(rustix::system::uname().nodename().to_bytes());
        let labels = |owner: &Owner| -> Labels {
            let cgroup = self.cgroups.path(owner.cgroup);
            let container = cgroup
                .as_deref()
                .and_then(cgroups::container)
                .map(Into::into);
            let all = [
                ("cgroup", cgroup),
                ("container", container),
                ("host", Some(host.clone())),
                ("process", Some(owner.process.clone())),
            ];
            all.into_iter()
                .filter_map(|(key, value)| Some((key.into(), value?)))
                .collect()
        };
        let places = self.namer.name(self.samples.sites());
        let profile = Profile {
            event: CPU.into(),
            unit: NANOSECONDS.into(),
            start: end.saturating_sub(length),
            end,
            ..self.samples.name(places, labels).remove(0)
        };
        self.samples.sweep(now);
        self.cgroups.sweep();
        (profile, lost)
    }
}
