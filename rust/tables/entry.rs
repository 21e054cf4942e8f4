// SPDX-License-Identifier: GPL-2.0

//! What is known of one file. An entry never changes: `files.rs` puts another in its place.

use super::{
    digest::Digest,
    quota::{ChargedTable, Quota, Room, User},
    version::Version,
};
use crate::{
    sys::{array::Array, file::Stamp, gfp, time::Instant},
    unwind::FileOffset,
};
use core::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering},
};
use kernel::{prelude::*, sync::Arc};

/// The parts that are remembered for one file.
const PARTS: usize = 256;
/// The ranges under private tables by which a file can be known again.
const CODE_DIGESTS: usize = 64;
/// After so many searches in a row that found no ELF image, a file is left alone for a while.
const FAILED_SEARCHES: u32 = 4;
/// How long a refusal for want of memory, a slot or a read stands, in milliseconds.
pub(crate) const BACK_OFF: u64 = 1000;

/// Who wants a table.
#[derive(Clone, Copy)]
pub(crate) struct Requester {
    pub(crate) user: User,
    /// It is `ATTACH`, for which only a refusal for the contents stands.
    pub(crate) force_retry: bool,
}

/// How long a refusal stands.
#[derive(Clone, Copy)]
pub(crate) enum RetryPolicy {
    /// Until the contents change.
    Contents,
    /// For whoever has not so many bytes of quota left, until the time comes to make room.
    Room { bytes: usize, until: Instant },
    /// For this user alone, until then.
    BackOff { user: User, until: Instant },
}

#[derive(Clone, Copy)]
pub(crate) struct Refusal {
    pub(crate) error: Error,
    pub(crate) retry: RetryPolicy,
}

impl Refusal {
    pub(crate) fn for_now(error: Error, user: User) -> Self {
        let until = Instant::now().plus(BACK_OFF);
        let retry = RetryPolicy::BackOff { user, until };
        Self { error, retry }
    }

    /// Whether this refusal still stands for `requester`, in terms of room.
    fn room_for(&self, requester: Requester, quota: &Quota) -> Room {
        match self.retry {
            RetryPolicy::Contents => Room::TooLittle,
            _ if requester.force_retry => Room::Enough,
            RetryPolicy::Room { bytes, until } if !until.has_passed() => {
                quota.room_for(requester.user, bytes)
            }
            RetryPolicy::BackOff { user, until }
                if user == requester.user && !until.has_passed() =>
            {
                Room::TooLittle
            }
            _ => Room::Enough,
        }
    }
}

/// A part of a file: an ELF image with its table, or the reason why there is none.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) offsets: Range<FileOffset>,
    pub(crate) table: Result<Arc<ChargedTable>, Refusal>,
    /// All that the table's build has read of the file, unless that was in too many pieces. While
    /// those bytes stay the same, another build would give the same table.
    pub(crate) inputs: Option<Arc<Array<Digest>>>,
}

impl Part {
    pub(crate) fn refused(offsets: Range<FileOffset>, refusal: Refusal) -> Self {
        Self {
            offsets,
            table: Err(refusal),
            inputs: None,
        }
    }

    fn overlaps(&self, offsets: &Range<FileOffset>) -> bool {
        self.offsets.start < offsets.end && offsets.start < self.offsets.end
    }

    fn covers(&self, offsets: &Range<FileOffset>) -> bool {
        self.offsets.start <= offsets.start && offsets.end <= self.offsets.end
    }

    fn has_no_image(&self) -> bool {
        matches!(self.table, Err(Refusal { error: ENOEXEC, .. }))
    }

    /// Whether `newer` says all that this does, or this has run out.
    fn yields_to(&self, newer: &Self) -> bool {
        let user_of = |part: &Self| match part.table {
            Err(Refusal {
                retry: RetryPolicy::BackOff { user, .. },
                ..
            }) => Some(user),
            _ => None,
        };
        match self.table.as_ref().map_err(|refusal| refusal.retry) {
            Ok(_) | Err(RetryPolicy::Contents) => false,
            Err(RetryPolicy::BackOff { until, .. }) if until.has_passed() => true,
            _ => {
                self.overlaps(&newer.offsets)
                    && (user_of(newer).is_none() || user_of(newer) == user_of(self))
            }
        }
    }
}

/// A build that has begun.
pub(crate) struct Build {
    pub(crate) since: Instant,
    pub(crate) mapped: Range<FileOffset>,
    has_ended: AtomicBool,
}

impl Build {
    pub(crate) fn new(mapped: Range<FileOffset>) -> Result<Arc<Self>> {
        let build = Self {
            since: Instant::now(),
            mapped,
            has_ended: AtomicBool::new(false),
        };
        Ok(Arc::new(build, gfp())?)
    }

    pub(crate) fn end(&self) {
        self.has_ended.store(true, Ordering::Release);
    }
}

/// The state of a part of a file.
pub(crate) enum Status<'a> {
    Unknown,
    /// Unknown, and other builds have the memory that it takes to find out.
    WaitingForMemory,
    Building(&'a Arc<Build>),
    Ready,
    Refused(Error),
}

/// The searches for an ELF image that have failed in a row, in any version of a file.
#[derive(Clone, Copy)]
struct FailedSearches {
    count: u32,
    next_search: Instant,
}

impl FailedSearches {
    const NONE: Self = Self {
        count: 0,
        next_search: Instant(0),
    };
}

pub(crate) struct FileEntry {
    pub(crate) version: Arc<Version>,
    /// The file as it was when the rest was found out.
    pub(crate) stamp: Stamp,
    pub(crate) parts: KVec<Part>,
    /// A file has one build at a time.
    pub(crate) building: Option<Arc<Build>>,
    /// Of the code for which there are private tables. If all still match after a change of the
    /// file, those tables stay.
    pub(crate) code_digests: KVec<Digest>,
    /// The code of some private table has no digest.
    pub(crate) lacks_digest: bool,
    /// Who caused its rules, and pays if they have to be built again.
    pub(crate) payer: User,
    failed_searches: FailedSearches,
}

fn copied<T: Clone>(values: &[T]) -> Result<KVec<T>> {
    let mut copy = KVec::new();
    copy.extend_from_slice(values, gfp())?;
    Ok(copy)
}

impl FileEntry {
    /// An entry with nothing in it, in place of `previous`.
    pub(crate) fn blank(
        previous: Option<&Self>,
        version: Arc<Version>,
        stamp: Stamp,
        payer: User,
    ) -> Self {
        Self {
            version,
            stamp,
            parts: KVec::new(),
            building: None,
            code_digests: KVec::new(),
            lacks_digest: false,
            payer,
            failed_searches: previous
                .map_or(FailedSearches::NONE, |previous| previous.failed_searches),
        }
    }

    /// A copy to which `change` has been done.
    pub(crate) fn changed(&self, change: impl FnOnce(&mut Self) -> Result) -> Result<Arc<Self>> {
        let mut copy = Self {
            version: self.version.clone(),
            parts: copied(&self.parts)?,
            building: self.building.clone(),
            code_digests: copied(&self.code_digests)?,
            ..*self
        };
        change(&mut copy)?;
        Ok(Arc::new(copy, gfp())?)
    }

    pub(crate) fn add_part(&mut self, part: Part) -> Result {
        let mut kept = KVec::new();
        for old in self.parts.iter().filter(|old| !old.yields_to(&part)) {
            kept.push(old.clone(), gfp())?;
        }
        let has_table = kept.iter().any(|old: &Part| old.table.is_ok());
        if part.has_no_image() && !has_table {
            let count = self.failed_searches.count.saturating_add(1);
            let rest = BACK_OFF.wrapping_shl(count.saturating_sub(FAILED_SEARCHES).min(6));
            let next_search = Instant::now().plus(rest);
            self.failed_searches = FailedSearches { count, next_search };
        } else if part.table.is_ok() {
            self.failed_searches.count = 0;
        }
        if kept.len() < PARTS {
            kept.push(part, gfp())?;
        }
        self.parts = kept;
        Ok(())
    }

    /// Notes that a private table rests on the file, with the digest of its code if there is one.
    pub(crate) fn add_code_digest(&mut self, digest: Option<Digest>) -> Result {
        match digest.filter(|_| self.code_digests.len() < CODE_DIGESTS) {
            Some(digest) => self.code_digests.push(digest, gfp())?,
            None => self.lacks_digest = true,
        }
        Ok(())
    }

    /// The parts that overlap `offsets`.
    pub(crate) fn parts_in(&self, offsets: Range<FileOffset>) -> impl Iterator<Item = &Part> {
        let parts = self.parts.iter();
        parts.filter(move |part| part.overlaps(&offsets))
    }

    /// The build that is in flight.
    pub(crate) fn build(&self) -> Option<&Arc<Build>> {
        let building = self.building.as_ref();
        building.filter(|build| !build.has_ended.load(Ordering::Acquire))
    }

    /// Whether it describes the file whose stamp is `stamp`.
    pub(crate) fn is_current(&self, stamp: Stamp) -> bool {
        self.stamp == stamp && !self.version.is_retired()
    }

    /// Whether there is something to lose if the file has changed.
    pub(crate) fn has_rules(&self) -> bool {
        !self.version.is_retired()
            && (!self.code_digests.is_empty() || self.parts.iter().any(|part| part.table.is_ok()))
    }

    /// Whether searches for an ELF image have failed so often that the file is left alone for a
    /// while, whatever its contents. That happens to a JIT's file.
    pub(crate) fn is_search_paused(&self, requester: Requester) -> bool {
        self.failed_searches.count >= FAILED_SEARCHES
            && !requester.force_retry
            && !self.failed_searches.next_search.has_passed()
    }

    /// Whether a search may look before the mapping for a header, as in an archive.
    pub(crate) fn may_search_far(&self) -> bool {
        let failed_searches = self.parts.iter().filter(|part| part.has_no_image());
        self.failed_searches.count < FAILED_SEARCHES
            && failed_searches.count() < FAILED_SEARCHES as usize
    }

    /// The state of the `mapped` part of a file of which this entry is current.
    pub(crate) fn status(
        &self,
        mapped: &Range<FileOffset>,
        requester: Requester,
        quota: &Quota,
    ) -> Status<'_> {
        let (mut refused, mut waits_for_memory) = (None, false);
        for part in self.parts_in(mapped.clone()) {
            match &part.table {
                Ok(_) => return Status::Ready,
                Err(refusal) if part.covers(mapped) => match refusal.room_for(requester, quota) {
                    Room::TooLittle => refused = Some(refusal.error),
                    Room::AfterBuilds => waits_for_memory = true,
                    Room::Enough => {}
                },
                Err(_) => {}
            }
        }
        match (refused, self.build()) {
            (None, Some(build)) => Status::Building(build),
            (Some(_), Some(build)) if build.mapped == *mapped => Status::Building(build),
            (Some(error), _) => Status::Refused(error),
            _ if self.is_search_paused(requester) => Status::Refused(ENOEXEC),
            _ if self.parts.len() >= PARTS => Status::Refused(EFBIG),
            _ if waits_for_memory => Status::WaitingForMemory,
            _ => Status::Unknown,
        }
    }
}
