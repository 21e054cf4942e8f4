// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which profiles are kept, which of them wait to be sent, and which make room.

use super::{counters::Counters, disk::Disk, parts::PartId};
use crate::directory::{self, Entry, FORMAT, VERSION};
use framewalk::{Error, Result, Text};
use framewalk_profile::profile::{Profile, MILLISECOND};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, ErrorKind},
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

const COUNTERS: &str = "counters.json";
/// A file counts as a whole number of these.
pub const BLOCK: u64 = 4096;

struct StoredProfile {
    size: u64,
    /// It waits no longer, but its name still says so, since a full disk had no room for another.
    is_misnamed: bool,
    /// While it waits, the parts that the server has taken.
    sent_parts: BTreeSet<PartId>,
}

impl StoredProfile {
    fn new(size: u64, sent_parts: BTreeSet<PartId>) -> Self {
        Self {
            size: size.next_multiple_of(BLOCK),
            is_misnamed: false,
            sent_parts,
        }
    }
}

struct Contents {
    profiles: BTreeMap<Entry, StoredProfile>,
    counters: Counters,
}

impl Contents {
    fn waiting(&self) -> impl Iterator<Item = Entry> + '_ {
        self.profiles.keys().copied().filter(|it| it.is_unsent)
    }

    fn counters(&self) -> Counters {
        Counters {
            waiting: self.waiting().count() as u64,
            ..self.counters
        }
    }
}

fn unsent_name(entry: Entry) -> String {
    Entry {
        is_unsent: true,
        ..entry
    }
    .name()
}

/// The file with a line of JSON for each part of a waiting profile that the server has taken.
fn receipts_name(entry: Entry) -> String {
    format!("{}-{}.sent-parts", entry.start, entry.end)
}

fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}

pub struct Store {
    disk: Disk,
    cap: u64,
    is_pushed: bool,
    contents: Mutex<Contents>,
}

impl Store {
    /// With `is_pushed`, new profiles wait to be sent.
    pub fn open(disk: Disk, cap: u64, is_pushed: bool) -> Result<Self> {
        let path = &disk.directory;
        let (entries, has_version) = directory::list(path)?;
        if !has_version {
            let written = disk.write(FORMAT, format!("{VERSION}\n").as_bytes());
            written.map_err(Error::on(path))?;
        }
        let stored = |entry: Entry| {
            let receipts = entry
                .is_unsent
                .then(|| disk.read(&receipts_name(entry)).ok());
            let receipts = receipts.flatten().unwrap_or_default();
            let sent_parts = receipts.lines().flat_map(serde_json::from_str).collect();
            Some((
                entry,
                StoredProfile::new(disk.adopt(&entry.name()).ok()?, sent_parts),
            ))
        };
        let counters = disk.read(COUNTERS).unwrap_or_default();
        let contents = Contents {
            profiles: entries.into_iter().filter_map(stored).collect(),
            counters: serde_json::from_str(&counters).unwrap_or_default(),
        };
        Ok(Self {
            disk,
            cap,
            is_pushed,
            contents: contents.into(),
        })
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Removes the oldest profiles but `spared` until `bytes` are free, and returns whether any has
    /// gone. While there is a server, those that wait for it go last.
    fn make_room(&self, contents: &mut Contents, bytes: u64, spared: Option<Entry>) -> bool {
        let mut order = Vec::from_iter(contents.profiles.keys().copied());
        order.sort_by_key(|it| (it.is_unsent && self.is_pushed, it.start));
        let mut freed = 0;
        for entry in order.into_iter().filter(|&it| Some(it) != spared) {
            let stored = &contents.profiles[&entry];
            let name = if stored.is_misnamed {
                unsent_name(entry)
            } else {
                entry.name()
            };
            if freed >= bytes {
                break;
            }
            if self.disk.remove(&name).is_ok() {
                let _ = self.disk.remove(&receipts_name(entry));
                freed += stored.size.max(BLOCK);
                contents.profiles.remove(&entry);
                contents.counters.dropped_unsent += u64::from(entry.is_unsent);
                contents.counters.expired += u64::from(!entry.is_unsent);
            }
        }
        freed != 0
    }

    /// Writes a file. On a full disk old profiles make room for it, but only for a few tries: a
    /// program that takes each block that comes free must not cost us all of them at once.
    fn write(&self, contents: &mut Contents, name: &str, bytes: &[u8]) -> io::Result<()> {
        for _ in 0..2 {
            match self.disk.write(name, bytes) {
                Err(error)
                    if is_full(&error) && self.make_room(contents, bytes.len() as u64, None) => {}
                result => return result,
            }
        }
        self.disk.write(name, bytes)
    }

    /// Brings the names of the files and the counters up to date. What fails is tried next time.
    fn save(&self, contents: &mut Contents) {
        for (&entry, stored) in contents.profiles.iter_mut().filter(|it| it.1.is_misnamed) {
            if self.disk.rename(&unsent_name(entry), &entry.name()).is_ok() {
                stored.is_misnamed = false;
                let _ = self.disk.remove(&receipts_name(entry));
            }
        }
        let newest = contents.profiles.keys().copied().max_by_key(|it| it.start);
        let save_counters = |contents: &Contents| {
            let json = serde_json::to_string(&contents.counters())? + "\n";
            self.disk.write(COUNTERS, json.as_bytes())
        };
        if save_counters(contents).is_err_and(|it| is_full(&it))
            && self.make_room(contents, BLOCK, newest)
        {
            let _ = save_counters(contents);
        }
        self.disk.sync();
    }

    /// Stores a profile's bytes, and returns their path and size.
    pub fn add(
        &self,
        profile: &Profile,
        bytes: io::Result<Vec<u8>>,
        lost: u64,
    ) -> Result<(Text, u64)> {
        let entry = Entry {
            is_unsent: self.is_pushed,
            start: profile.start / MILLISECOND,
            end: profile.end / MILLISECOND,
        };
        let contents = &mut *self.contents();
        let added = bytes.and_then(|bytes| self.insert(contents, entry, &bytes));
        contents.counters.written += u64::from(added.is_ok());
        contents.counters.dropped_unwritten += u64::from(added.is_err());
        contents.counters.lost_records += lost;
        self.save(contents);
        let path = self.path(entry);
        Ok((path.as_path().into(), added.map_err(Error::on(&path))?))
    }

    fn insert(&self, contents: &mut Contents, entry: Entry, bytes: &[u8]) -> io::Result<u64> {
        let new = StoredProfile::new(bytes.len() as u64, BTreeSet::new());
        if new.size > self.cap {
            return Err(io::Error::other("it is larger than --max-size"));
        }
        let size = new.size + contents.profiles.values().map(|it| it.size).sum::<u64>();
        if size > self.cap && !self.make_room(contents, size - self.cap, None) {
            return Err(io::Error::other(
                "no old profile can be removed to make room",
            ));
        }
        self.write(contents, &entry.name(), bytes)?;
        contents.profiles.insert(entry, new);
        Ok(bytes.len() as u64)
    }

    /// The profiles that wait to be sent, from the oldest on.
    pub fn waiting(&self) -> Vec<Entry> {
        self.contents().waiting().collect()
    }

    pub fn path(&self, entry: Entry) -> PathBuf {
        self.disk.directory.join(entry.name())
    }

    pub fn sent_parts(&self, entry: Entry) -> BTreeSet<PartId> {
        let contents = self.contents();
        let stored = contents.profiles.get(&entry);
        stored.map(|it| it.sent_parts.clone()).unwrap_or_default()
    }

    /// Notes that the server has taken some parts, also for the next collector.
    pub fn add_sent_parts(&self, entry: Entry, parts: &[PartId]) {
        let mut contents = self.contents();
        if let Some(stored) = contents
            .profiles
            .get_mut(&entry)
            .filter(|_| !parts.is_empty())
        {
            stored.sent_parts.extend(parts);
            // The line break comes first, so that a line that a full disk has cut spoils no other.
            let lines = parts
                .iter()
                .map(|(series, number)| format!("\n[{series},{number}]"));
            let _ = self.disk.append(
                &receipts_name(entry),
                Vec::from_iter(lines).concat().as_bytes(),
            );
        }
    }

    /// Ends the wait of a profile, which stays until it has to make room.
    pub fn settle(&self, entry: Entry, is_sent: bool) {
        let contents = &mut *self.contents();
        if let Some(stored) = contents.profiles.remove(&entry) {
            let settled = StoredProfile {
                is_misnamed: true,
                ..StoredProfile::new(stored.size, BTreeSet::new())
            };
            contents.profiles.insert(entry.settled(), settled);
        } else if is_sent {
            // It has made room while it was on its way, and has been counted as dropped.
            contents.counters.dropped_unsent = contents.counters.dropped_unsent.saturating_sub(1);
        } else {
            return;
        }
        contents.counters.sent += u64::from(is_sent);
        contents.counters.dropped_rejected += u64::from(!is_sent);
        self.save(contents);
    }

    pub fn counters(&self) -> Counters {
        self.contents().counters()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{fs, path::Path};

    fn open(directory: &Path, blocks: u64, is_pushed: bool) -> Store {
        Store::open(
            Disk::open(directory, None).unwrap(),
            blocks * BLOCK,
            is_pushed,
        )
        .unwrap()
    }

    fn add(store: &Store, start: u64) {
        let (start, end) = (start * MILLISECOND, (start + 1) * MILLISECOND);
        let profile = Profile {
            start,
            end,
            ..Default::default()
        };
        store.add(&profile, Ok(b"bytes".into()), 0).unwrap();
    }

    fn names(directory: &Path) -> String {
        let entries = directory::list(directory).unwrap().0;
        Vec::from_iter(entries.iter().map(Entry::name)).join(" ")
    }

    #[test]
    fn without_a_server_the_oldest_go_even_if_they_wait() {
        let directory = tempfile::tempdir().unwrap();
        (1..3).for_each(|start| add(&open(directory.path(), 2, true), start));
        (3..5).for_each(|start| add(&open(directory.path(), 2, false), start));
        assert_eq!(names(directory.path()), "3-4.pb.gz 4-5.pb.gz");
    }

    #[test]
    fn with_a_server_those_that_wait_go_last() {
        let directory = tempfile::tempdir().unwrap();
        let store = open(directory.path(), 2, true);
        (1..3).for_each(|start| add(&store, start));
        store.settle(store.waiting()[1], true);
        add(&store, 3);
        assert_eq!(names(directory.path()), "1-2.unsent.pb.gz 3-4.unsent.pb.gz");
    }

    #[test]
    fn the_next_collector_knows_which_parts_were_sent() {
        let directory = tempfile::tempdir().unwrap();
        let store = open(directory.path(), 9, true);
        add(&store, 1);
        let entry = store.waiting()[0];
        store.add_sent_parts(entry, &[(0, 1), (2, 0)]);
        store.add_sent_parts(entry, &[(3, 4)]);
        drop(store);
        let sent = open(directory.path(), 9, true).sent_parts(entry);
        assert_eq!(sent, [(0, 1), (2, 0), (3, 4)].into());
    }

    #[test]
    fn a_profile_that_cannot_be_renamed_stays() {
        let directory = tempfile::tempdir().unwrap();
        let (store, obstacle) = (
            open(directory.path(), 9, true),
            directory.path().join("1-2.pb.gz"),
        );
        add(&store, 1);
        fs::create_dir(&obstacle).unwrap();
        store.settle(store.waiting()[0], false);
        assert!(store.waiting().is_empty());
        fs::remove_dir(&obstacle).unwrap();
        add(&store, 2);
        assert_eq!(names(directory.path()), "1-2.pb.gz 2-3.unsent.pb.gz");
    }

    #[test]
    fn what_cannot_be_removed_does_not_keep_new_profiles_out() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("1-2.pb.gz")).unwrap();
        let store = open(directory.path(), 2, false);
        (2..6).for_each(|start| add(&store, start));
        assert!(names(directory.path()).ends_with("5-6.pb.gz"));
    }
}
