// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding the `/tmp/perf-PID.map` of each JIT, and watching it grow.
//!
//! A map's lines have no times, and a JIT reuses addresses. How long the file was at each moment
//! tells which of two lines for an address held at the time of a sample. The open file also
//! outlives its container.

use crate::{
    code::{is_anonymous, RunningProcess},
    files,
    profile::{monotonic_now, Map},
};
use linux_perf_data::linux_perf_event_reader::EventRecord;
use std::{
    fs::{self, File},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, SystemTime},
};

/// The maps that are held open, of the 1,024 files that a process usually may.
const MAX_OPEN: usize = 256;
/// The longest wait, in nanoseconds, between two looks for a map that is not there yet.
const LONGEST_PAUSE: u64 = 1_000_000_000;

/// The map of one process.
#[derive(Clone)]
pub(crate) struct PerfMap {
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

    fn saw(&mut self, now: u64, length: u64) {
        match &mut self.lengths[..] {
            // It is being written anew, so the earlier lengths are those of other lines.
            [.., last] if length < last.1 => self.lengths = vec![(now, length)],
            [.., before, last] if before.1 == length => last.0 = now,
            _ => self.lengths.push((now, length)),
        }
    }
}

/// A process that has anonymous code.
#[derive(Clone)]
struct Watched {
    map: Option<PerfMap>,
    since: u64,
    /// When it was last known to run.
    until: u64,
    has_ended: bool,
}

/// A handle to the maps of a set of samples. Its clones share them.
#[derive(Clone, Default)]
pub struct PerfMaps(Arc<Mutex<Map<i32, Vec<Watched>>>>);

/// What /proc says of a running process.
pub(crate) struct Running {
    uid: u32,
    /// In a container, it knows itself by another id.
    own_pid: i32,
    pub started: SystemTime,
}

impl Running {
    pub fn of(pid: i32) -> Option<Self> {
        let read = |name| {
            let bytes = fs::read(format!("/proc/{pid}/{name}")).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let (status, stat) = (read("status")?, read("stat")?);
        // The last of the ids is that of the innermost namespace, or the one for files.
        let last_of = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace().last()?.parse::<u32>().ok()
        };
        let ticks: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
        let after_boot =
            Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
        let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        Some(Self {
            uid: last_of("Uid:")?,
            own_pid: last_of("NSpid:").map_or(pid, |it| it as i32),
            started: SystemTime::now()
                - Duration::try_from(uptime).ok()?.saturating_sub(after_boot),
        })
    }

    /// Its map, unless another user has planted that, or an earlier process has left it.
    pub fn open_map(&self, pid: i32) -> Option<File> {
        let path = files::proc_directory(pid).join(format!("root/tmp/perf-{}.map", self.own_pid));
        let file = files::open(&path, libc::O_NOFOLLOW)?;
        let meta = file.metadata().ok()?;
        let is_fresh = meta.modified().ok()? + TIME_STEP >= self.started;
        (is_fresh && [0, self.uid].contains(&meta.uid())).then_some(file)
    }
}

/// A file's time lags behind the clock by up to a tick, and /proc rounds a process's to one.
const TIME_STEP: Duration = Duration::from_millis(20);

impl PerfMaps {
    /// Starts a thread that looks at the maps this often, until the last handle is dropped. Only
    /// that thread waits for a `/tmp` that has stalled.
    pub fn watching(period: Duration) -> Self {
        let maps = Self::default();
        let handle = Arc::downgrade(&maps.0);
        thread::spawn(move || {
            while let Some(maps) = handle.upgrade() {
                Self(maps).look();
                thread::sleep(period);
            }
        });
        maps
    }

    fn all(&self) -> MutexGuard<'_, Map<i32, Vec<Watched>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_watched(&self, pid: i32) -> bool {
        let all = self.all();
        all.get(&pid)
            .and_then(|it| it.last())
            .is_some_and(|it| !it.has_ended)
    }

    fn watch(&self, pid: i32) {
        if !self.is_watched(pid) {
            let now = monotonic_now();
            self.all().entry(pid).or_default().push(Watched {
                map: None,
                since: now,
                until: now,
                has_ended: false,
            });
        }
    }

    /// Watches a process that maps anonymous code, or inherits some.
    pub fn observe(&self, record: &EventRecord<'_>) {
        match record {
            EventRecord::Mmap2(map) if is_anonymous(&map.path.as_slice()) => self.watch(map.pid),
            EventRecord::Fork(task) if task.pid != task.ppid && self.is_watched(task.ppid) => {
                self.watch(task.pid)
            }
            _ => {}
        }
    }

    /// Watches a process if it has anonymous code.
    pub fn observe_running(&self, process: &RunningProcess) {
        let mut paths = process
            .mappings
            .iter()
            .map(|it| it.path.as_os_str().as_bytes());
        if paths.any(is_anonymous) {
            self.watch(process.pid);
        }
    }

    /// Notes the length of each map, and looks for those that are not open yet.
    pub(crate) fn look(&self) {
        let (mut due, mut open, now) = (Vec::new(), 0, monotonic_now());
        for (&pid, processes) in self.all().iter() {
            open += processes.iter().filter(|it| it.map.is_some()).count();
            let Some(it) = processes.last().filter(|it| !it.has_ended) else {
                continue;
            };
            // Most JITs write no map, and those that do start at once.
            let pause = (now.saturating_sub(it.since) / 16).min(LONGEST_PAUSE);
            if it.map.is_some() || now >= it.until + pause {
                due.push((pid, it.map.as_ref().map(|map| map.file.clone())));
            }
        }
        for (pid, file) in due {
            let has_ended = !fs::exists(format!("/proc/{pid}")).unwrap_or(true);
            let file = file.or_else(|| {
                let file = Running::of(pid)
                    .filter(|_| open < MAX_OPEN)?
                    .open_map(pid)?;
                open += 1;
                Some(file.into())
            });
            let length = file.as_ref().and_then(|it| Some(it.metadata().ok()?.len()));
            let (now, mut all) = (monotonic_now(), self.all());
            let Some(watched) = all.get_mut(&pid).and_then(|it| it.last_mut()) else {
                continue;
            };
            (watched.until, watched.has_ended) = (now, has_ended);
            if let Some((file, length)) = file.zip(length) {
                let lengths = Vec::new();
                watched
                    .map
                    .get_or_insert(PerfMap { file, lengths })
                    .saw(now, length);
            }
        }
    }

    /// Calls `read` with the map of the process that had this id from `started_at` on.
    pub(crate) fn with_map<T>(
        &self,
        pid: i32,
        started_at: u64,
        read: impl FnOnce(&PerfMap) -> T,
    ) -> Option<T> {
        let all = self.all();
        let watched = all
            .get(&pid)?
            .iter()
            .find(|it| !it.has_ended || it.until >= started_at)?;
        watched.map.as_ref().map(read)
    }

    /// Each map, with its process and the time until which that ran.
    pub(crate) fn list(&self) -> Vec<(i32, u64, PerfMap)> {
        let all = self.all();
        let each = all.iter().flat_map(|(&pid, processes)| {
            let until = |it: &Watched| if it.has_ended { it.until } else { u64::MAX };
            processes
                .iter()
                .filter_map(move |it| Some((pid, until(it), it.map.clone()?)))
        });
        each.collect()
    }

    /// Adds one of those that [`Self::list`] has given.
    pub(crate) fn restore(&self, pid: i32, until: u64, map: PerfMap) {
        self.all().entry(pid).or_default().push(Watched {
            map: Some(map),
            since: 0,
            until,
            has_ended: true,
        });
    }

    /// Drops the lengths, for samples that are dated by another clock.
    pub(crate) fn forget_times(&self) {
        for watched in self.all().values_mut().flatten() {
            watched.until = u64::MAX;
            watched.map.iter_mut().for_each(|map| map.lengths.clear());
        }
    }

    /// Drops what no sample from this time on needs.
    pub(crate) fn forget_before(&self, time: u64) {
        self.all().retain(|_, processes| {
            processes.retain(|it| !it.has_ended || it.until >= time);
            for map in processes.iter_mut().flat_map(|it| &mut it.map) {
                let old = map.lengths.partition_point(|it| it.0 < time);
                map.lengths.drain(..old.saturating_sub(2));
            }
            !processes.is_empty()
        });
    }
}
