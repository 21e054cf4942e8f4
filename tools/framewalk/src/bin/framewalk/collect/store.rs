// SPDX-License-Identifier: GPL-2.0

//! The directory of profiles. The manual describes its format, which later releases must read.

use crate::output::unusable;
use framewalk::{Error, Result, Text};
use framewalk_profile::{
    files::path_of,
    profile::{Profile, MILLISECOND},
};
use rustix::{
    fs::{flock, linkat, AtFlags, FlockOperation, CWD},
    io::Errno,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    ops::Range,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

const FORMAT: &str = "format";
const VERSION: &str = "framewalk profiles 1";
const COUNTERS: &str = "counters.json";
/// Where a file is before it takes another's place, or while it is written if it cannot be
/// nameless.
const PARTIAL: &str = ".partial";
const SUFFIX: &str = ".pb.gz";
const UNSENT: &str = ".unsent";
/// A file counts as a whole number of these.
pub const BLOCK: u64 = 4096;

/// A profile's file. Those that wait to be sent come last, so that they are the last to make room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    is_unsent: bool,
    /// In milliseconds since the epoch.
    start: u64,
    end: u64,
}

impl Entry {
    fn name(&self) -> String {
        let state = if self.is_unsent { UNSENT } else { "" };
        format!("{}-{}{state}{SUFFIX}", self.start, self.end)
    }

    /// The same profile, once it waits no longer.
    fn settled(self) -> Self {
        Self {
            is_unsent: false,
            ..self
        }
    }

    fn parse(name: &str) -> Option<Self> {
        let stem = name.strip_suffix(SUFFIX)?;
        let (start, end) = stem.strip_suffix(UNSENT).unwrap_or(stem).split_once('-')?;
        let entry = Self {
            is_unsent: stem.ends_with(UNSENT),
            start: start.parse().ok()?,
            end: end.parse().ok()?,
        };
        (entry.name() == name).then_some(entry)
    }
}

/// What has become of the profiles since the directory was made.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    written: u64,
    /// Removed to make room, and not waiting to be sent.
    expired: u64,
    sent: u64,
    /// Those that could not be written, that made room before they were sent, or that the server
    /// would not have.
    dropped_unwritten: u64,
    dropped_unsent: u64,
    dropped_rejected: u64,
    /// The records that the kernel had no room for.
    lost_records: u64,
    waiting: u64,
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            written,
            expired,
            sent,
            waiting,
            ..
        } = self;
        write!(
            f,
            "profiles: {written} written, {expired} expired, {sent} sent, {waiting} waiting; "
        )?;
        let (unwritten, unsent, rejected) = (
            self.dropped_unwritten,
            self.dropped_unsent,
            self.dropped_rejected,
        );
        write!(
            f,
            "dropped: {unwritten} unwritten, {unsent} unsent, {rejected} rejected, {} records",
            self.lost_records
        )
    }
}

/// The profiles in a directory, and whether it says its version.
fn list(directory: &Path) -> Result<(Vec<Entry>, bool)> {
    let version = match fs::read(directory.join(FORMAT)) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        read => Some(read.map_err(Error::on(directory.join(FORMAT)))?),
    };
    if let Some(other) = version
        .as_ref()
        .filter(|it| it.trim_ascii() != VERSION.as_bytes())
    {
        let other = Text::from(&other.trim_ascii()[..other.trim_ascii().len().min(40)]);
        return Err(unusable(
            directory,
            format!("its format is \"{other}\", and this framewalk knows \"{VERSION}\""),
        ));
    }
    let entries = fs::read_dir(directory)
        .map_err(Error::on(directory))?
        .flatten();
    let mut entries: Vec<_> = entries
        .filter_map(|it| Entry::parse(it.file_name().to_str()?))
        .collect();
    entries.sort();
    Ok((entries, version.is_some()))
}

/// The files whose times, in nanoseconds since the epoch, overlap a span.
pub fn profiles_in(directory: &Path, span: &Range<u64>) -> Result<impl Iterator<Item = PathBuf>> {
    let (mut entries, has_version) = list(directory)?;
    if entries.is_empty() && !has_version {
        return Err(unusable(
            directory,
            "it is no directory of `framewalk collect`",
        ));
    }
    entries.retain(|it| it.end >= span.start / MILLISECOND && it.start <= span.end / MILLISECOND);
    let directory = directory.to_owned();
    Ok(entries.into_iter().map(move |entry| {
        // It may have been sent meanwhile.
        let path = directory.join(entry.name());
        if path.exists() {
            path
        } else {
            directory.join(entry.settled().name())
        }
    }))
}

struct State {
    /// With their sizes.
    entries: BTreeMap<Entry, u64>,
    size: u64,
    counters: Counters,
}

pub struct Store {
    directory: PathBuf,
    /// It has the lock.
    handle: File,
    cap: u64,
    state: Mutex<State>,
}

impl Store {
    pub fn open(directory: &Path, cap: u64) -> Result<Self> {
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory);
        let handle = made
            .and_then(|()| File::open(directory))
            .map_err(Error::on(directory))?;
        if flock(&handle, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            return Err(unusable(
                directory,
                "another `framewalk collect` is using it",
            ));
        }
        let (entries, has_version) = list(directory)?;
        let size = |entry: Entry| {
            let meta = directory.join(entry.name()).metadata().ok()?;
            Some((entry, meta.len().next_multiple_of(BLOCK)))
        };
        let entries: BTreeMap<_, _> = entries.into_iter().filter_map(size).collect();
        let counters = fs::read(directory.join(COUNTERS)).unwrap_or_default();
        let state = State {
            size: entries.values().sum(),
            entries,
            counters: serde_json::from_slice(&counters).unwrap_or_default(),
        };
        let store = Self {
            directory: directory.into(),
            handle,
            cap,
            state: state.into(),
        };
        let _ = fs::remove_file(directory.join(PARTIAL));
        if !has_version {
            let written = store.write(FORMAT, format!("{VERSION}\n").as_bytes());
            written.map_err(Error::on(directory))?;
        }
        Ok(store)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A file gets its name only once all of it is on the disk.
    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let (partial, mut options) = (self.directory.join(PARTIAL), File::options());
        options.write(true).mode(0o644);
        let fill = |mut file: File| {
            file.write_all(bytes)
                .and_then(|()| file.sync_data())
                .map(|()| file)
        };
        let written = match options
            .clone()
            .custom_flags(libc::O_TMPFILE)
            .open(&self.directory)
        {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => options
                .create_new(true)
                .open(&partial)
                .and_then(fill)
                .map(drop),
            nameless => nameless.and_then(fill).and_then(|file| {
                Ok(linkat(
                    CWD,
                    path_of(&file),
                    CWD,
                    &partial,
                    AtFlags::SYMLINK_FOLLOW,
                )?)
            }),
        };
        let named = written.and_then(|()| fs::rename(&partial, self.directory.join(name)));
        named.inspect_err(|_| drop(fs::remove_file(&partial)))
    }

    /// On a full disk they are kept until there is room.
    fn save_counters(&self, state: &mut State) {
        state.counters.waiting = Self::unsent(state).count() as u64;
        if let Ok(json) = serde_json::to_string(&state.counters) {
            let _ = self.write(COUNTERS, (json + "\n").as_bytes());
        }
        let _ = self.handle.sync_all();
    }

    fn unsent(state: &State) -> impl DoubleEndedIterator<Item = Entry> + '_ {
        let first = Entry {
            is_unsent: true,
            start: 0,
            end: 0,
        };
        state.entries.range(first..).map(|(&entry, _)| entry)
    }

    /// Stores a profile's bytes, and returns their path and size.
    pub fn add(
        &self,
        profile: &Profile,
        bytes: io::Result<Vec<u8>>,
        lost: u64,
        is_unsent: bool,
    ) -> Result<(Text, u64)> {
        let entry = Entry {
            is_unsent,
            start: profile.start / MILLISECOND,
            end: profile.end / MILLISECOND,
        };
        let state = &mut *self.state();
        let added = bytes.and_then(|bytes| {
            self.insert(state, entry, &bytes)
                .map(|()| bytes.len() as u64)
        });
        state.counters.written += u64::from(added.is_ok());
        state.counters.dropped_unwritten += u64::from(added.is_err());
        state.counters.lost_records += lost;
        self.save_counters(state);
        let path = self.path(entry);
        Ok((path.as_path().into(), added.map_err(Error::on(&path))?))
    }

    fn insert(&self, state: &mut State, entry: Entry, bytes: &[u8]) -> io::Result<()> {
        let size = (bytes.len() as u64).next_multiple_of(BLOCK);
        if size > self.cap {
            return Err(io::Error::other("it is larger than --max-size"));
        }
        while let Some(oldest) = state
            .entries
            .first_entry()
            .filter(|_| state.size + size > self.cap)
        {
            match fs::remove_file(self.path(*oldest.key())) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ if oldest.key().is_unsent => state.counters.dropped_unsent += 1,
                _ => state.counters.expired += 1,
            }
            state.size -= oldest.remove();
        }
        self.write(&entry.name(), bytes)?;
        state.size += size;
        state.size -= state.entries.insert(entry, size).unwrap_or(0);
        Ok(())
    }

    /// The oldest and the newest profile that wait to be sent.
    pub fn waiting(&self) -> Option<(Entry, Entry)> {
        let state = self.state();
        let ends = Self::unsent(&state)
            .next()
            .zip(Self::unsent(&state).next_back());
        ends
    }

    pub fn path(&self, entry: Entry) -> PathBuf {
        self.directory.join(entry.name())
    }

    /// Ends the wait of a profile, which stays until it has to make room.
    pub fn settle(&self, entry: Entry, is_sent: bool) {
        let (state, settled) = (&mut *self.state(), entry.settled());
        if let Some(size) = state.entries.remove(&entry) {
            match fs::rename(self.path(entry), self.path(settled)) {
                Ok(()) => drop(state.entries.insert(settled, size)),
                // A full disk may have no room for a name.
                Err(_) => {
                    let _ = fs::remove_file(self.path(entry));
                    state.size -= size;
                }
            }
        } else if !is_sent {
            return;
        } else {
            // It has made room while it was on its way, and has been counted for that.
            state.counters.dropped_unsent = state.counters.dropped_unsent.saturating_sub(1);
        }
        state.counters.sent += u64::from(is_sent);
        state.counters.dropped_rejected += u64::from(!is_sent);
        self.save_counters(state);
    }

    pub fn counters(&self) -> Counters {
        let state = self.state();
        let waiting = Self::unsent(&state).count() as u64;
        Counters {
            waiting,
            ..state.counters
        }
    }
}
