// SPDX-License-Identifier: GPL-2.0

//! A mapping's request for its table: it takes the file from one state to the next, and waits.
//!
//! ```text
//! unknown -- a worker --> building --> ready, or refused with a policy for retries
//!                            ^            | the file's stamp changes
//!                            |            v
//!                            +-------- in doubt, until somebody needs its rules. Then a worker
//!                                      builds those again whose input has changed.
//! ```
//!
//! No process builds a table. It waits for a worker, for a bounded time, so it pays with neither
//! memory nor processor time, and to freeze or kill it holds up no other.

use super::{
    entry::{Build, FileEntry, Part, Refusal, Requester, Status},
    files::{Files, PostponedCheck},
    job::{EndOnDrop, Job},
    quota::User,
};
use crate::{
    epoch,
    sys::{
        file::{FileSystem, Stamp},
        gfp,
        mm::Object,
        task,
        time::Instant,
        worker::BuildWaitQueue,
    },
    unwind::FileOffset,
};
use core::ops::Range;
use kernel::{fs::File, prelude::*, sync::Arc};

/// A part of a file that has been mapped.
pub(crate) struct TableRequest<'a> {
    pub(crate) files: &'a Arc<Files>,
    pub(crate) file: &'a File,
    pub(crate) mapped: Range<FileOffset>,
    /// `None` for a process that is not attached. It only must not get old rules.
    pub(crate) requester: Option<Requester>,
    /// Says whether anybody needs the rules that the file has had.
    pub(crate) is_needed: &'a dyn Fn() -> bool,
}

/// How long a request waits.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    /// For no build that is older, in milliseconds.
    pub(crate) patience: u64,
    pub(crate) deadline: Instant,
    /// Only until its build has begun.
    pub(crate) for_start: bool,
}

impl Wait {
    /// To the end of one build that takes no longer than `patience`.
    pub(crate) fn for_one(patience: u64) -> Self {
        Self {
            patience,
            deadline: Instant::now().plus(patience),
            for_start: false,
        }
    }
}

/// How far a request has got.
enum Progress {
    /// There is a table, or none is wanted, or this is why there is none.
    Done(Result),
    Building(Arc<Build>),
    /// There is no slot, or no memory yet. The youngest build that is in the way began then.
    Queued(Instant),
}

impl TableRequest<'_> {
    /// Sees a request through. Returns its build if it has waited only for that to begin.
    pub(crate) fn obtain(&self, wait: Wait) -> Result<Option<Arc<Build>>> {
        let deadline = wait.deadline;
        if self.changed_entry().is_some() {
            epoch::advance_runners_of(self.file);
        }
        // After a build has failed, to force a retry would start the next.
        let mut requester = self.requester;
        let mut has_waited = false;
        let mut is_queued;
        let result = loop {
            let queue = BuildWaitQueue::join();
            let progress = self.advance(requester);
            is_queued = matches!(progress, Ok(Progress::Queued(_)));
            // When the build that it has to wait for began.
            let since = match progress {
                Err(EAGAIN) if !deadline.has_passed() && task::pause().is_ok() => continue,
                Err(error) => break Err(error),
                Ok(Progress::Done(result)) => break result,
                Ok(Progress::Building(build)) if wait.for_start => return Ok(Some(build)),
                Ok(Progress::Building(build)) => {
                    requester
                        .iter_mut()
                        .for_each(|requester| requester.force_retry = false);
                    has_waited = true;
                    build.since
                }
                Ok(Progress::Queued(since)) => since,
            };
            match (
                queue.wait(deadline.min(since.plus(wait.patience))),
                requester,
            ) {
                (Ok(()), _) if !deadline.has_passed() => {}
                (Err(ETIMEDOUT), Some(requester)) if is_queued => {
                    break self.refuse(Refusal::for_now(EBUSY, requester.user));
                }
                (result, _) => break result.and(Err(ETIMEDOUT)),
            }
        };
        // The caller goes on to run the file, and must not do so with the rules of other contents.
        let changed = self
            .changed_entry()
            .inspect(|entry| entry.version.suspend());
        // A build advances the epochs after it has published, which can be too late for the caller.
        if changed.is_some() || has_waited {
            epoch::advance_runners_of(self.file);
        }
        if changed.is_some() && is_queued {
            self.postpone_check();
        }
        result.map(|()| None)
    }

    /// Has the file checked if it has changed, for a process that nobody profiles. That waits for
    /// nothing, and its walks do not use rules that are in doubt.
    pub(crate) fn start_check(&self) {
        if self.changed_entry().is_some() {
            epoch::advance_runners_of(self.file);
        }
        // With `EAGAIN`, another task has done it.
        if let Ok(Progress::Queued(_)) = self.advance(None) {
            self.postpone_check();
        }
    }

    /// Leaves the check to the job that frees a slot. No other mapping may ever ask for it, and the
    /// processes that run the file would stay without its rules.
    #[inline(never)]
    fn postpone_check(&self) {
        let check = PostponedCheck {
            file: self.file.into(),
            mapped: self.mapped.clone(),
        };
        let key = Object::of_file(self.file).key();
        if Arc::new(check, gfp()).is_ok_and(|check| self.files.postponed.insert(key, check).is_ok())
        {
            // The last job may have ended meanwhile.
            self.retry_check();
        }
    }

    /// Tries a postponed check again. Returns whether the file now has a job.
    fn retry_check(&self) -> bool {
        let progress = self.advance(None);
        if !matches!(progress, Ok(Progress::Queued(_))) {
            self.files
                .postponed
                .remove(Object::of_file(self.file).key());
        }
        matches!(progress, Ok(Progress::Building(_)))
    }

    /// The file's entry, if the file has changed since that was made.
    fn changed_entry(&self) -> Option<Arc<FileEntry>> {
        let entry = self.files.entries.get_owned(Object::of_file(self.file));
        entry.filter(|entry| entry.stamp != Stamp::of(self.file))
    }

    /// Takes the next step for a request. Fails with `EAGAIN` if another task has taken one.
    fn advance(&self, requester: Option<Requester>) -> Result<Progress> {
        let (file, stamp) = (self.file, Stamp::of(self.file));
        let requester = requester.filter(|_| !self.files.settings.formats.is_empty());
        let mut known = self.files.entries.get_owned(Object::of_file(file));

        if let Some(old) = known.as_ref().filter(|old| !old.is_current(stamp)) {
            match old.build() {
                Some(build) => return Ok(Progress::Building(build.clone())),
                None if old.has_rules() && (self.is_needed)() => {
                    return self.start(old, false, requester.map_or(old.payer, |it| it.user));
                }
                // The check is left to whoever needs the rules next.
                None if old.has_rules() => {
                    old.version.suspend();
                    return Ok(Progress::Done(Ok(())));
                }
                None if requester.is_some_and(|requester| old.is_search_paused(requester)) => {
                    old.version.retire();
                    epoch::advance_runners_of(file);
                    return Ok(Progress::Done(Err(ENOEXEC)));
                }
                None => known = Some(self.files.renew(file)?),
            }
        }
        let Some(requester) = requester else {
            return Ok(Progress::Done(Ok(())));
        };
        let entry = known.map_or_else(|| self.files.renew(file), Ok)?;
        Ok(
            match entry.status(&self.mapped, requester, &self.files.quota) {
                Status::Unknown => self.start(&entry, true, requester.user)?,
                Status::WaitingForMemory => {
                    Progress::Queued(self.files.slots.youngest(requester.user))
                }
                Status::Building(build) => Progress::Building(build.clone()),
                Status::Ready => Progress::Done(Ok(())),
                Status::Refused(error) => Progress::Done(Err(error)),
            },
        )
    }

    /// It is not inlined, which keeps its copy of the entry off the stack of every request. On
    /// 32-bit ARM, a sample inside a request needs that room.
    #[inline(never)]
    fn refuse(&self, refusal: Refusal) -> Result {
        let part = || Part::refused(self.mapped.clone(), refusal);
        let _ = self
            .files
            .change(self.file, |_| true, |entry| entry.add_part(part()));
        Err(refusal.error)
    }

    /// Starts a job in one of the slots of `user`. It checks a file that has changed. If it `adds`
    /// a table for the mapped part, `user` pays for that.
    fn start(&self, entry: &Arc<FileEntry>, adds: bool, user: User) -> Result<Progress> {
        let slot = match self.files.slots.claim(user, FileSystem::of(self.file)) {
            Ok(slot) => slot,
            Err(youngest) => return Ok(Progress::Queued(youngest)),
        };
        let user = if adds { user } else { entry.payer };
        let spawn = || {
            let build = Build::new(self.mapped.clone())?;
            let begin = |entry: &mut FileEntry| {
                entry.building = Some(build.clone());
                Ok(())
            };
            let job = Job {
                entry: self
                    .files
                    .change(self.file, |now| Arc::ptr_eq(now, entry), begin)?,
                file: self.file.into(),
                _slot: slot,
                files: self.files.clone(),
                user,
                adds,
                build: EndOnDrop(build.clone()),
            };
            let files = self.files.clone();
            self.files.workers.spawn(self.file, move || {
                job.run();
                start_postponed_check(&files);
            })?;
            Ok(Progress::Building(build))
        };
        // Others may be waiting for the slot, or for the build.
        spawn().inspect_err(|_| BuildWaitQueue::wake_all())
    }
}

/// Gives a slot that has become free to a postponed check. Its job starts the next in turn.
#[inline(never)]
fn start_postponed_check(files: &Arc<Files>) {
    let _ = files.postponed.for_each(|check| {
        let request = TableRequest {
            files,
            file: &check.file,
            mapped: check.mapped.clone(),
            requester: None,
            is_needed: &|| true,
        };
        match request.retry_check() {
            // An error ends the search.
            true => Err(EBUSY),
            false => task::pause(),
        }
    });
}
