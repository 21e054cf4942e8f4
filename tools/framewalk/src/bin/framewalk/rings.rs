// SPDX-License-Identifier: GPL-2.0

//! A software event of our own on each CPU, with the records of all in the order of time.

use byteorder::NativeEndian;
use framewalk::{
    perf_event::{self, Attr, Ring},
    Error, Result,
};
use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, Endianness, PerfEventAttr, PerfEventHeader, RawEventRecord, RecordParseInfo,
    RecordType, SampleFormat,
};
use rustix::{
    event::{poll, PollFd, PollFlags},
    time::{clock_gettime, ClockId},
};
use std::{fs, io, os::fd::OwnedFd, time::Duration};

const ONLINE: &str = "/sys/devices/system/cpu/online";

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
            wakeup_events: self.watermark,
            clockid: libc::CLOCK_MONOTONIC,
            ..Attr::default()
        }
    }
}

/// The time, by the clock of the records.
pub fn now() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The CPUs that are online.
pub fn cpus() -> Result<Vec<i32>> {
    let list = fs::read_to_string(ONLINE).map_err(Error::on(ONLINE))?;
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    Ok(list.trim().split(',').filter_map(range).flatten().collect())
}

pub struct Rings {
    pub cpus: Vec<i32>,
    rings: Vec<(OwnedFd, Ring)>,
    info: RecordParseInfo,
    /// The records that another CPU may still have earlier ones than.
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
        let (pid, _anchor) = match scope {
            Scope::Machine => (-1, None),
            Scope::Tree(tid) => {
                flags |= AttrFlags::INHERIT;
                let anchor = Event::DUMMY.attr(AttrFlags::empty()).open(tid as i32, -1);
                (tid as i32, Some(anchor.map_err(failed)?))
            }
        };
        let (attr, cpus) = (event.attr(flags), cpus()?);
        let pages = event.buffer.div_ceil(rustix::param::page_size());
        let rings = cpus.iter().map(|&cpu| {
            let event = attr.open(pid, cpu)?;
            Ring::new(&event, pages.next_power_of_two()).map(|ring| (event, ring))
        });
        let rings = rings.collect::<io::Result<_>>().map_err(failed)?;
        let (attr, _) =
            PerfEventAttr::parse::<_, NativeEndian>(&attr.bytes()[..]).map_err(failed)?;
        Ok(Self {
            cpus,
            rings,
            info: RecordParseInfo::new(&attr, Endianness::NATIVE),
            held: Vec::new(),
            _anchor,
        })
    }

    /// Waits for records or a signal, at most so long. Returns false once the tree has ended.
    pub fn wait(&self, timeout: Duration) -> bool {
        let fds = self
            .rings
            .iter()
            .map(|(event, _)| PollFd::new(event, PollFlags::IN));
        let mut fds: Vec<_> = fds.collect();
        let _ = poll(&mut fds, timeout.try_into().ok().as_ref());
        !fds.iter().all(|fd| fd.revents().contains(PollFlags::HUP))
    }

    /// Gives the records up to a time to `take`.
    pub fn drain(&mut self, until: u64, mut take: impl FnMut(&RawEventRecord<'_>)) {
        let mut bytes = std::mem::take(&mut self.held);
        let words = self.rings.iter_mut().flat_map(|(_, ring)| ring.take());
        bytes.extend(words.flat_map(u64::to_ne_bytes));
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
