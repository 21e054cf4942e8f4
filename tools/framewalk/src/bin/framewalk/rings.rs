// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A software event of our own on each CPU, with the records of all in the order of time.

use crate::cpus;
use byteorder::NativeEndian;
use framewalk::{
    perf_event::{self, Attr, Ring},
    Error, Result,
};
use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, Endianness, PerfEventAttr, PerfEventHeader, RawEventRecord, RecordParseInfo,
    RecordType, SampleFormat,
};
use rustix::event::{poll, PollFd, PollFlags};
use std::{
    collections::BTreeMap,
    io,
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

/// `PERF_FORMAT_TOTAL_TIME_ENABLED`: reading an event gives its count, and then that time.
const FORMAT_TIME_ENABLED: u64 = 1;
/// The least time between two looks for CPUs that have come online.
const HOTPLUG_PERIOD: Duration = Duration::from_millis(200);

/// Whose records are wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Machine,
    /// A thread, and all that it goes on to start.
    Tree(u32),
}

/// An event that also reports forks, names, mappings of code and exits.
#[derive(Clone, Copy)]
pub struct Event {
    /// One of `PERF_COUNT_SW_*`.
    pub config: u64,
    pub period: u64,
    pub format: SampleFormat,
    pub flags: AttrFlags,
    /// The bytes in each CPU's buffer, and how many of them end a wait.
    pub buffer: usize,
    pub watermark: u32,
}

impl Event {
    /// The event that has no samples.
    pub const DUMMY: Self = Self {
        config: perf_event::SW_DUMMY,
        period: 0,
        format: SampleFormat::empty(),
        flags: AttrFlags::EXCLUDE_KERNEL,
        buffer: 16 << 10,
        watermark: 1,
    };

    /// Its attribute, with more flags.
    fn attr(&self, flags: AttrFlags) -> Attr {
        Attr {
            kind: perf_event::TYPE_SOFTWARE,
            config: self.config,
            sample_period: self.period,
            sample_type: (self.format | SampleFormat::TID | SampleFormat::TIME).bits(),
            flags: (self.flags | flags | AttrFlags::WATERMARK | AttrFlags::USE_CLOCKID).bits(),
            read_format: FORMAT_TIME_ENABLED,
            wakeup_events: self.watermark,
            clockid: libc::CLOCK_MONOTONIC,
            ..Attr::default()
        }
    }
}

/// The event of one CPU.
struct CpuRing {
    event: OwnedFd,
    ring: Ring,
    /// How long it had been enabled at the last look.
    time_enabled: [u8; 8],
}

impl CpuRing {
    /// Whether its time has stood still since the last call. The kernel switches the events of a
    /// CPU off for good when that goes offline, and tells nobody.
    fn is_dead(&mut self) -> bool {
        let mut values = [[0; 8]; 2];
        let _ = rustix::io::read(&self.event, values.as_flattened_mut());
        std::mem::replace(&mut self.time_enabled, values[1]) == values[1]
    }
}

pub struct Rings {
    attr: Attr,
    scope: Scope,
    pages: usize,
    rings: BTreeMap<i32, CpuRing>,
    last_hotplug_look: Instant,
    info: RecordParseInfo,
    /// The records that have been fetched, and not yet drained.
    held: Vec<u8>,
    /// If all of a thread's events are inherited, the scheduler may swap them with a child's, and
    /// they end with that child. This one is not.
    _anchor: Option<OwnedFd>,
}

impl Rings {
    pub fn open(event: Event, scope: Scope) -> Result<Self> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::PermissionDenied => Error::Permission {
                action: "open perf events".into(),
                cure: "run as root, or lower the sysctl kernel.perf_event_paranoid",
            },
            _ => Error::on("perf_event_open")(error),
        };
        let mut flags = AttrFlags::MMAP | AttrFlags::MMAP2 | AttrFlags::TASK;
        flags |= AttrFlags::COMM | AttrFlags::COMM_EXEC | AttrFlags::SAMPLE_ID_ALL;
        let _anchor = match scope {
            Scope::Machine => None,
            Scope::Tree(tid) => {
                flags |= AttrFlags::INHERIT;
                let anchor = Event::DUMMY.attr(AttrFlags::empty()).open(tid as i32, -1);
                Some(anchor.map_err(failed)?)
            }
        };
        let attr = event.attr(flags);
        let (parsed, _) =
            PerfEventAttr::parse::<_, NativeEndian>(&attr.bytes()[..]).map_err(failed)?;
        let mut this = Self {
            attr,
            scope,
            pages: event
                .buffer
                .div_ceil(rustix::param::page_size())
                .next_power_of_two(),
            rings: BTreeMap::new(),
            last_hotplug_look: Instant::now(),
            info: RecordParseInfo::new(&parsed, Endianness::NATIVE),
            held: Vec::new(),
            _anchor,
        };
        this.open_missing(&cpus::online()?).map_err(failed)?;
        Ok(this)
    }

    /// Gives each of `cpus` an event, and returns whether any had none.
    fn open_missing(&mut self, cpus: &[i32]) -> io::Result<bool> {
        let pid = match self.scope {
            Scope::Machine => -1,
            Scope::Tree(tid) => tid as i32,
        };
        let before = self.rings.len();
        for &cpu in cpus {
            if self.rings.contains_key(&cpu) {
                continue;
            }
            let event = match self.attr.open(pid, cpu) {
                // It has gone offline just now.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
                event => event?,
            };
            let ring = Ring::new(&event, self.pages)?;
            self.rings.insert(
                cpu,
                CpuRing {
                    event,
                    ring,
                    time_enabled: [0; 8],
                },
            );
        }
        Ok(self.rings.len() != before)
    }

    /// Waits for records or a signal, at most so long. Returns false once the tree has ended.
    pub fn wait(&self, timeout: Duration) -> bool {
        let fds = self
            .rings
            .values()
            .map(|it| PollFd::new(&it.event, PollFlags::IN));
        let mut fds: Vec<_> = fds.collect();
        let _ = poll(&mut fds, timeout.try_into().ok().as_ref());
        !fds.iter().all(|fd| fd.revents().contains(PollFlags::HUP))
    }

    /// Takes the records out of the kernel's buffers. For the whole machine it also follows the
    /// CPUs that come online, and returns whether one has, whose records until now are missing.
    pub fn fetch(&mut self) -> Result<bool> {
        let looks =
            self.scope == Scope::Machine && self.last_hotplug_look.elapsed() >= HOTPLUG_PERIOD;
        self.rings.retain(|_, it| {
            let is_dead = looks && it.is_dead();
            self.held
                .extend(it.ring.take().into_iter().flat_map(u64::to_ne_bytes));
            !is_dead
        });
        if !looks {
            return Ok(false);
        }
        self.last_hotplug_look = Instant::now();
        self.open_missing(&cpus::online()?)
            .map_err(Error::on("perf_event_open"))
    }

    /// Ends the sampling.
    pub fn close(&mut self) {
        self.rings.clear();
    }

    /// Gives `take` the fetched records up to a time. Another CPU may yet have earlier ones than
    /// the rest.
    pub fn drain(&mut self, until: u64, mut take: impl FnMut(&RawEventRecord<'_>)) {
        let bytes = std::mem::take(&mut self.held);
        let (mut records, mut rest) = (Vec::new(), &bytes[..]);
        while let Ok(header) = PerfEventHeader::parse::<_, NativeEndian>(rest) {
            let whole;
            (whole, rest) = rest.split_at(header.size.into());
            let (kind, body) = (
                RecordType(header.type_),
                &whole[PerfEventHeader::STRUCT_SIZE..],
            );
            let record = RawEventRecord::new(kind, header.misc, body.into(), self.info);
            records.push((record.timestamp().unwrap_or(0), whole, record));
        }
        records.sort_by_key(|record| record.0);
        for (time, whole, record) in &records {
            match *time <= until {
                true => take(record),
                false => self.held.extend_from_slice(whole),
            }
        }
    }
}
