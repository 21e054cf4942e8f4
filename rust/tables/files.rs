// SPDX-License-Identifier: GPL-2.0

//! The entries of all files, and the ways in which one entry replaces another.

use super::{
    contents::Contents,
    digest::Digest,
    entry::{FileEntry, Requester, Status},
    quota::{Quota, Reservation, User},
    slots::Slots,
    version::Version,
};
use crate::{
    epoch,
    settings::Settings,
    sys::{
        file::{Name, Stamp},
        gfp,
        inode_map::InodeMap,
        rcu_map::RcuMap,
        time::Instant,
        worker::Workers,
    },
    unwind::FileOffset,
};
use core::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use kernel::{
    fs::File,
    prelude::*,
    sync::{aref::ARef, rcu, Arc},
};

/// A changed file whose rules a running process needs, and for whose check there was no slot.
pub(super) struct PostponedCheck {
    pub(super) file: ARef<File>,
    pub(super) mapped: Range<FileOffset>,
}

pub(crate) struct Files {
    pub(crate) entries: InodeMap<FileEntry>,
    pub(crate) quota: Quota,
    pub(crate) builds: AtomicU64,
    pub(crate) failed_builds: AtomicU64,
    pub(super) settings: Arc<Settings>,
    pub(super) slots: Slots,
    /// By inode. Each job that ends starts one of them.
    pub(super) postponed: RcuMap<PostponedCheck, 64>,
    pub(super) workers: Workers,
}

impl Files {
    pub(crate) fn new(settings: Arc<Settings>) -> Result<Arc<Self>> {
        let files = Self {
            entries: InodeMap::new()?,
            quota: Quota::new(&settings)?,
            builds: AtomicU64::new(0),
            failed_builds: AtomicU64::new(0),
            settings,
            slots: Slots::new()?,
            postponed: RcuMap::new()?,
            workers: Workers::new()?,
        };
        Ok(Arc::new(files, gfp())?)
    }

    pub(crate) fn count_build(&self, succeeded: bool) {
        let counter = match succeeded {
            true => &self.builds,
            false => &self.failed_builds,
        };
        counter.fetch_add(1, Relaxed);
    }

    /// Frees the tables of files that nobody maps, and counts the files.
    pub(crate) fn drop_unused(&self) -> usize {
        let dropped = self.entries.shrink(usize::MAX);
        if dropped != 0 {
            rcu::rcu_barrier();
        }
        dropped
    }

    /// Runs `f` with a reservation that can also use the room that unused tables take.
    pub(crate) fn with_reservation<R>(
        &self,
        user: User,
        f: impl FnOnce(&Reservation<'_>) -> R,
    ) -> Result<R> {
        let make_room = || self.drop_unused() != 0;
        let reservation = self.quota.reservation(user, &make_room)?;
        Ok(f(&reservation))
    }

    /// Leaves the rules of `version` to those who were running it, for as long as a check may take.
    pub(super) fn doubt(&self, version: &Version) {
        version.doubt(Instant::now().plus(self.settings.max_wait_ms));
    }

    /// Whether a new mapping of a known file has to go through a `TableRequest`. Does not sleep.
    #[inline(never)]
    pub(crate) fn needs_request(
        &self,
        file: &File,
        mapped: Range<FileOffset>,
        requester: Option<Requester>,
        is_profiled: impl FnOnce() -> bool,
    ) -> bool {
        let stamp = Stamp::of(file);
        self.entries.with_mapped(file, |entry| match entry {
            None => requester.is_some(),
            Some(entry) if entry.is_current(stamp) => requester.is_some_and(|requester| {
                let status = entry.status(&mapped, requester, &self.quota);
                !matches!(status, Status::Ready | Status::Refused(_))
            }),
            // A build may be about to give rules for the old contents.
            Some(entry) if entry.has_rules() || entry.build().is_some() => {
                let is_unused = entry.version.is_stale();
                self.doubt(&entry.version);
                !is_unused || is_profiled()
            }
            // Only a request may sleep, as it takes to tell those who have private tables for it.
            Some(entry) if entry.lacks_digest => true,
            Some(entry) => {
                entry.version.retire();
                requester.is_some_and(|requester| !entry.is_search_paused(requester))
            }
        })
    }

    /// The entry for the present contents of `file`. What was known of other contents goes.
    pub(super) fn renew(&self, file: &File) -> Result<Arc<FileEntry>> {
        let mut has_retired = false;
        let entry = self.entries.update(file, |old| {
            let stamp = Stamp::of(file);
            if let Some(old) = old.filter(|old| old.is_current(stamp)) {
                return Ok(old.clone());
            }
            let old = old.map(|old| &**old).inspect(|old| old.version.retire());
            has_retired |= old.is_some();
            let version = Version::new(old.map(|old| &*old.version), Name::of(file)?)?;
            let blank = FileEntry::blank(old, version, stamp, User::current());
            Ok(Arc::new(blank, gfp())?)
        });
        if has_retired {
            epoch::advance_runners_of(file);
        }
        entry
    }

    /// Changes the entry of `file`. Fails with `EAGAIN` unless it is one that `is_meant`.
    pub(super) fn change(
        &self,
        file: &File,
        is_meant: impl Fn(&Arc<FileEntry>) -> bool,
        change: impl Fn(&mut FileEntry) -> Result,
    ) -> Result<Arc<FileEntry>> {
        self.entries.update(file, |now| {
            let now = now.filter(|now| is_meant(now));
            now.ok_or(EAGAIN)?.changed(&change)
        })
    }

    /// The present version of `file`, for a private table. With `code`, the table is for those
    /// bytes, and outlasts a change that leaves them alone.
    pub(crate) fn version_for(
        &self,
        file: &File,
        code: Option<Range<FileOffset>>,
    ) -> Result<Arc<Version>> {
        let entry = self.renew(file)?;
        let has_digest = |code: &_| {
            entry
                .code_digests
                .iter()
                .any(|known| known.offsets() == *code)
        };
        if let Some(code) = code.filter(|code| !entry.lacks_digest && !has_digest(code)) {
            let digest = Digest::of(&Contents(file, entry.stamp.size), code);
            let digest = digest.ok().filter(|_| Stamp::of(file) == entry.stamp);
            let is_same = |now: &Arc<FileEntry>| Arc::ptr_eq(&now.version, &entry.version);
            match self.change(file, is_same, |now| now.add_code_digest(digest)) {
                // Then the version is retired, and the table will not be used.
                Ok(_) | Err(EAGAIN) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(entry.version.clone())
    }
}
