// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding the `/tmp/perf-PID.map` or the jitdump of each JIT, and watching it grow.
//!
//! A map's lines have no times, and a JIT reuses addresses. How long the file was at each moment
//! tells which of two lines for an address held at the time of a sample. The open file also
//! outlives its container.

mod jitdump;
mod map;
mod running;

pub(crate) use map::PerfMap;
pub(crate) use running::Running;

use crate::{
    code::{is_anonymous, RunningProcess},
    profile::{monotonic_now, Map},
};
use jitdump::MappedDump;
use linux_perf_data::linux_perf_event_reader::{EventRecord, Mmap2FileId};
use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, Thread},
    time::Duration,
};

/// The maps that are held open, of the 1,024 files that a process usually may.
const MAX_OPEN: usize = 256;
/// The longest wait, in nanoseconds, between two looks for a map that is not there yet.
const LONGEST_PAUSE: u64 = 1_000_000_000;

/// A process that has anonymous code.
#[derive(Default)]
struct Watched {
    map: Option<PerfMap>,
    /// A jitdump that is yet to be opened, and one that is open. That counts instead of the map.
    mapped_dump: Option<MappedDump>,
    dump: Option<Arc<File>>,
    since: u64,
    /// When it was last known to run.
    until: u64,
    has_ended: bool,
}

/// A handle to the maps of a set of samples. Its clones share them.
#[derive(Clone, Default)]
pub struct PerfMaps {
    by_pid: Arc<Mutex<Map<i32, Vec<Watched>>>>,
    watcher: Option<Thread>,
}

/// The process that maps a jitdump in this record, and that.
fn mapped_dump(record: &EventRecord<'_>) -> Option<(i32, MappedDump)> {
    let EventRecord::Mmap2(map) = record else {
        return None;
    };
    let Mmap2FileId::InodeAndVersion(id) = &map.file_id else {
        return None;
    };
    Some((
        map.pid,
        MappedDump::new(OsStr::from_bytes(&map.path.as_slice()).as_ref(), id.inode)?,
    ))
}

impl PerfMaps {
    /// Starts a thread that looks at the maps this often, until the last handle is dropped. Only
    /// that thread waits for a `/tmp` that has stalled.
    pub fn watching(period: Duration) -> Self {
        let by_pid = Arc::default();
        let handle = Arc::downgrade(&by_pid);
        let watcher = thread::spawn(move || {
            while let Some(by_pid) = handle.upgrade() {
                let watcher = None;
                let maps = Self { by_pid, watcher };
                maps.look();
                let is_needed = maps.all().values().flatten().any(|it| !it.has_ended);
                drop(maps);
                match is_needed {
                    true => thread::sleep(period),
                    // Each waking takes time from the program, so `watch` ends this pause.
                    false => thread::park_timeout(Duration::from_nanos(LONGEST_PAUSE)),
                }
            }
        });
        let watcher = Some(watcher.thread().clone());
        Self { by_pid, watcher }
    }

    fn all(&self) -> MutexGuard<'_, Map<i32, Vec<Watched>>> {
        self.by_pid.lock().unwrap_or_else(PoisonError::into_inner)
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
                since: now,
                until: now,
                ..Default::default()
            });
            self.watcher.iter().for_each(Thread::unpark);
        }
    }

    fn watch_dump(&self, pid: i32, dump: MappedDump) {
        self.watch(pid);
        if let Some(watched) = self.all().get_mut(&pid).and_then(|it| it.last_mut()) {
            watched.mapped_dump = Some(dump);
        }
    }

    /// Reads a jitdump that a recording tells of at some time, unless `record` has kept its names.
    pub(crate) fn observe_recorded(&self, record: &EventRecord<'_>, time: u64, is_monotonic: bool) {
        let unknown = mapped_dump(record).filter(|it| self.with_map(it.0, time, |_| ()).is_none());
        if let Some((pid, Ok(mut map))) =
            unknown.and_then(|(pid, it)| Some((pid, jitdump::read(&it.open(pid)?))))
        {
            map.lengths.retain(|_| is_monotonic);
            // It serves the process that had started by then, and no later one with its id.
            self.restore(pid, time, map);
        }
    }

    /// Watches a process that maps anonymous code or a jitdump, or inherits such code.
    pub fn observe(&self, record: &EventRecord<'_>) {
        if let Some((pid, dump)) = mapped_dump(record) {
            self.watch_dump(pid, dump);
        }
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
        if let Some(dump) = process
            .mappings
            .iter()
            .find_map(|it| MappedDump::new(&it.path, it.inode))
        {
            self.watch_dump(process.pid, dump);
        }
    }

    /// Notes the length of each map, and looks for the files that are not open yet.
    pub(crate) fn look(&self) {
        let (mut due, mut open, now) = (Vec::new(), 0, monotonic_now());
        for (&pid, processes) in self.all().iter_mut() {
            open += processes
                .iter()
                .filter(|it| it.map.is_some() || it.dump.is_some())
                .count();
            let Some(it) = processes.last_mut().filter(|it| !it.has_ended) else {
                continue;
            };
            // Most JITs write no map, and those that do start at once.
            let pause = (now.saturating_sub(it.since) / 16).min(LONGEST_PAUSE);
            if it.map.is_some() || it.mapped_dump.is_some() || now >= it.until + pause {
                due.push((
                    pid,
                    it.map.as_ref().map(|map| map.file.clone()),
                    it.mapped_dump.take(),
                ));
            }
        }
        for (pid, file, dump) in due {
            let has_ended = !fs::exists(format!("/proc/{pid}")).unwrap_or(true);
            let mut open_with = |opener: &dyn Fn() -> Option<File>| {
                let file = (open < MAX_OPEN).then(opener)??;
                open += 1;
                Some(Arc::new(file))
            };
            let dump = dump.and_then(|it| open_with(&|| it.open(pid)));
            let file = file.or_else(|| open_with(&|| Running::of(pid)?.open_map(pid)));
            let length = file.as_ref().and_then(|it| Some(it.metadata().ok()?.len()));
            let (now, mut all) = (monotonic_now(), self.all());
            let Some(watched) = all.get_mut(&pid).and_then(|it| it.last_mut()) else {
                continue;
            };
            (watched.until, watched.has_ended) = (now, has_ended);
            watched.dump = dump.or(watched.dump.take());
            if let Some((file, length)) = file.zip(length) {
                let lengths = Vec::new();
                watched
                    .map
                    .get_or_insert(PerfMap { file, lengths })
                    .saw(now, length);
            }
        }
    }

    /// Calls `read` for the process that had this id from `started_at` on.
    fn with_watched<T>(
        &self,
        pid: i32,
        started_at: u64,
        read: impl FnOnce(&Watched) -> Option<T>,
    ) -> Option<T> {
        read(
            self.all()
                .get(&pid)?
                .iter()
                .find(|it| !it.has_ended || it.until >= started_at)?,
        )
    }

    /// Calls `read` with the perf map of that process.
    pub(crate) fn with_map<T>(
        &self,
        pid: i32,
        started_at: u64,
        read: impl FnOnce(&PerfMap) -> T,
    ) -> Option<T> {
        self.with_watched(pid, started_at, |it| it.map.as_ref().map(read))
    }

    /// The names of that process as they are now, from its jitdump or else its perf map.
    pub(crate) fn names(&self, pid: i32, started_at: u64) -> Option<PerfMap> {
        let (dump, map) = self.with_watched(pid, started_at, |it| {
            Some((it.dump.clone(), it.map.clone()))
        })?;
        dump.and_then(|it| jitdump::read(&it).ok()).or(map)
    }

    /// The names of each process, with its id and the time until which it ran.
    pub(crate) fn list(&self) -> Vec<(i32, u64, PerfMap)> {
        let mut processes = Vec::new();
        for (&pid, all) in self.all().iter() {
            processes.extend(
                all.iter()
                    .map(|it| (pid, if it.has_ended { it.until } else { u64::MAX })),
            );
        }
        processes
            .into_iter()
            .filter_map(|(pid, until)| Some((pid, until, self.names(pid, until)?)))
            .collect()
    }

    /// Adds one of those that [`Self::list`] has given.
    pub(crate) fn restore(&self, pid: i32, until: u64, map: PerfMap) {
        self.all().entry(pid).or_default().push(Watched {
            map: Some(map),
            until,
            has_ended: true,
            ..Default::default()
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
