// SPDX-License-Identifier: GPL-2.0

//! A build in its worker, from the entry that says "building" to the next.

use super::{
    build::{self, BuildOrder},
    contents::Contents,
    digest::Digest,
    entry::{Build, FileEntry, Part, Refusal},
    files::Files,
    quota::User,
    slots::Slot,
    version::Version,
};
use crate::{
    epoch,
    sys::{file::Stamp, gfp},
    unwind::FileOffset,
};
use core::ops::Range;
use kernel::{
    fs::File,
    prelude::*,
    sync::{aref::ARef, Arc},
};

/// How often a file that changes under its build is read.
const ATTEMPTS: usize = 3;

/// Ends a build when it is dropped, so that one which fails in any way leaves the file to the next.
pub(super) struct EndOnDrop(pub(super) Arc<Build>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// Fields are dropped in this order: once the build has ended, it holds nothing.
pub(super) struct Job {
    pub(super) file: ARef<File>,
    pub(super) _slot: Slot,
    pub(super) files: Arc<Files>,
    /// The file's entry when the build began.
    pub(super) entry: Arc<FileEntry>,
    pub(super) user: User,
    /// The mapped part is wanted, beside what the file has had.
    pub(super) adds: bool,
    pub(super) build: EndOnDrop,
}

/// What one reading of the file has given.
struct Findings {
    stamp: Stamp,
    parts: KVec<Part>,
    /// The file has changed, but not the code for which there are private tables.
    code_is_unchanged: bool,
}

impl Job {
    pub(super) fn run(self) {
        for attempts_left in (0..ATTEMPTS).rev() {
            let Ok(mut found) = self.read() else {
                return;
            };
            // What was read of a file that has changed meanwhile may be of neither version.
            let has_rules =
                found.code_is_unchanged || found.parts.iter().any(|part| part.table.is_ok());
            if has_rules && Stamp::of(&self.file) != found.stamp {
                if attempts_left != 0 {
                    continue;
                }
                let refusal = Refusal::for_now(EAGAIN, self.user);
                found
                    .parts
                    .iter_mut()
                    .for_each(|part| *part = Part::refused(part.offsets.clone(), refusal));
                found.code_is_unchanged = false;
            }
            let _ = self.publish(&found);
            return;
        }
    }

    fn part(&self, contents: &Contents<'_>, mapped: Range<FileOffset>) -> Result<Part> {
        let order = BuildOrder {
            mapped,
            search_far: self.entry.may_search_far(),
            options: self.files.settings.options(false),
            user: self.user,
        };
        let part = self.files.with_reservation(self.user, |reservation| {
            build::part(contents, order, reservation)
        });
        self.files
            .count_build(part.as_ref().is_ok_and(|part| part.table.is_ok()));
        part
    }

    fn read(&self) -> Result<Findings> {
        let (stamp, old) = (Stamp::of(&self.file), &self.entry);
        let (contents, has_changed) = (Contents(&self.file, stamp.size), stamp != old.stamp);

        let all_match = |digests: &[Digest]| digests.iter().all(|digest| digest.matches(&contents));

        let mut parts = KVec::new();
        for part in old
            .parts
            .iter()
            .filter(|part| has_changed && part.table.is_ok())
        {
            if part.inputs.as_ref().is_some_and(|inputs| all_match(inputs)) {
                parts.push(part.clone(), gfp())?;
            } else {
                parts.push(self.part(&contents, part.offsets.clone())?, gfp())?;
            }
        }
        if self.adds {
            parts.push(self.part(&contents, self.build.0.mapped.clone())?, gfp())?;
        }

        let code_is_unchanged =
            has_changed && !old.code_digests.is_empty() && all_match(&old.code_digests);
        Ok(Findings {
            stamp,
            parts,
            code_is_unchanged,
        })
    }

    #[inline(never)]
    fn publish(&self, found: &Findings) -> Result {
        let (old, build) = (&self.entry.version, &self.build.0);
        let is_ours = |now: &Arc<FileEntry>| now.build().is_some_and(|now| Arc::ptr_eq(now, build));
        let entry = self.files.change(&self.file, is_ours, |entry| {
            if !entry.is_current(found.stamp) {
                let has_all_digests = !entry.lacks_digest
                    && entry.code_digests.len() == self.entry.code_digests.len();
                if found.code_is_unchanged && has_all_digests && !old.is_retired() {
                    (entry.stamp, entry.parts) = (found.stamp, KVec::new());
                } else {
                    let version = Version::new(Some(old), old.name.copy()?)?;
                    self.files.doubt(&version);
                    *entry = FileEntry::blank(Some(entry), version, found.stamp, self.user);
                }
            }
            entry.building = None;
            if found.parts.iter().any(|part| part.table.is_ok()) {
                entry.payer = self.user;
            }
            let mut parts = found.parts.iter();
            parts.try_for_each(|part| entry.add_part(part.clone()))
        })?;

        if !Arc::ptr_eq(&entry.version, old) {
            old.retire();
        }
        // Other contents may have been mapped since the last look, or be mapped during this one.
        // Then the rules wait for the next mapping to have them checked.
        let is_current = || Stamp::of(&self.file) == found.stamp;
        if is_current() {
            entry.version.confirm();
        }
        if !is_current() {
            entry.version.suspend();
        }
        epoch::advance_runners_of(&self.file);
        Ok(())
    }
}
