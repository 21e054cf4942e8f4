// SPDX-License-Identifier: GPL-2.0

//! The owner of the state of every file: each step from one entry to the next is here.
//!
//! ```text
//! unknown -- a worker --> building --> ready, or refused with a term
//!    ^                       ^            | the file's stamp changes
//!    |                       +------------+ and somebody needs its rules
//!    +------------------------------------+ and nobody does
//! ```
//!
//! No process builds a table. It waits for a worker, for a bounded time, so it pays with neither
//! memory nor processor time, and to freeze or kill it holds up no other.

mod job;

use self::job::{Ending, Job};
use crate::{
    build::{self, Contents},
    entry::{Asker, Build, Entry, Part, Refusal, Status},
    epoch,
    quota::{Quota, Tab, User},
    settings::Settings,
    slots::Slots,
    sys::{
        file::{Name, Stamp},
        gfp,
        inode_map::InodeMap,
        mm::Object,
        task,
        time::{Instant, News},
        worker::Workers,
    },
    unwind::FileOffset,
    version::Version,
};
use core::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use kernel::{
    fs::File,
    prelude::*,
    sync::{rcu, Arc},
};

/// A part of a file that has been mapped.
pub(crate) struct Request<'a> {
    pub(crate) file: &'a File,
    pub(crate) mapped: Range<FileOffset>,
    /// `None` for a process that is not attached. It only must not get old rules.
    pub(crate) asker: Option<Asker>,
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

pub(crate) struct Files {
    pub(crate) entries: InodeMap<Entry>,
    pub(crate) quota: Quota,
    pub(crate) builds: AtomicU64,
    pub(crate) failed_builds: AtomicU64,
    settings: Arc<Settings>,
    slots: Slots,
    workers: Workers,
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

    /// Runs `f` with a tab that can also use the room that unused tables take.
    pub(crate) fn on_tab<R>(&self, user: User, f: impl FnOnce(&Tab<'_>) -> R) -> Result<R> {
        let make_room = || self.drop_unused() != 0;
        let tab = self.quota.tab(user, &make_room)?;
        Ok(f(&tab))
    }

    /// Whether a new mapping of a known file has to go through [`Self::obtain`]. Does not sleep.
    #[inline(never)]
    pub(crate) fn is_unsettled(
        &self,
        file: &File,
        mapped: Range<FileOffset>,
        asker: Option<Asker>,
    ) -> bool {
        let stamp = Stamp::of(file);
        self.entries.with_mapped(file, |entry| match entry {
            None => asker.is_some(),
            Some(entry) if entry.is_current(stamp) => asker.is_some_and(|asker| {
                let status = entry.status(&mapped, asker, &self.quota);
                !matches!(status, Status::Ready | Status::Refused(_))
            }),
            Some(entry) if entry.has_rules() => {
                let deadline = Instant::now().plus(self.settings.max_wait_ms);
                entry.version.doubt(deadline);
                true
            }
            // It may be about to give rules for the old contents.
            Some(entry) if entry.build().is_some() => true,
            Some(entry) => {
                entry.version.retire();
                asker.is_some_and(|asker| !entry.is_resting(asker))
            }
        })
    }

    /// Sees a request through. Returns its build if it has waited only for that to begin.
    pub(crate) fn obtain(
        this: &Arc<Self>,
        request: &Request<'_>,
        wait: Wait,
    ) -> Result<Option<Arc<Build>>> {
        let deadline = wait.deadline;
        // After a build has failed, to insist would be to start the next.
        let mut asker = request.asker;
        let result = loop {
            let news = News::so_far();
            // When the build that it has to wait for began, and whether that is another file's.
            let (since, is_queued) = match Self::advance(this, request, asker) {
                Err(EAGAIN) if !deadline.has_passed() && task::pause().is_ok() => continue,
                Err(error) => break Err(error),
                Ok(Progress::Done(result)) => break result,
                Ok(Progress::Building(build)) if wait.for_start => return Ok(Some(build)),
                Ok(Progress::Building(build)) => {
                    asker.iter_mut().for_each(|asker| asker.insists = false);
                    (build.since, false)
                }
                Ok(Progress::Queued(since)) => (since, true),
            };
            match (news.wait(deadline.min(since.plus(wait.patience))), asker) {
                (Ok(()), _) if !deadline.has_passed() => {}
                (Err(ETIMEDOUT), Some(asker)) if is_queued => {
                    break this.refuse(request, Refusal::for_now(EBUSY, asker.user));
                }
                (result, _) => break result.and(Err(ETIMEDOUT)),
            }
        };
        // The caller goes on to run the file, and must not do so with the rules of other contents.
        let entry = this.entries.get_owned(Object::of_file(request.file));
        if let Some(entry) = entry.filter(|entry| entry.stamp != Stamp::of(request.file)) {
            entry.version.suspend();
        }
        result.map(|()| None)
    }

    /// Takes the next step for a request. Fails with `EAGAIN` if another task has taken one.
    fn advance(this: &Arc<Self>, request: &Request<'_>, asker: Option<Asker>) -> Result<Progress> {
        let (file, stamp) = (request.file, Stamp::of(request.file));
        let asker = asker.filter(|_| !this.settings.formats.is_empty());
        let mut known = this.entries.get_owned(Object::of_file(file));

        if let Some(old) = known.as_ref().filter(|old| !old.is_current(stamp)) {
            match old.build() {
                Some(build) => return Ok(Progress::Building(build.clone())),
                None if old.has_rules() && (request.is_needed)() => {
                    return Self::start(this, request, old, None);
                }
                None if asker.is_some_and(|asker| old.is_resting(asker)) => {
                    old.version.retire();
                    return Ok(Progress::Done(Err(ENOEXEC)));
                }
                None => known = Some(this.renew(file)?),
            }
        }
        let Some(asker) = asker else {
            return Ok(Progress::Done(Ok(())));
        };
        let entry = known.map_or_else(|| this.renew(file), Ok)?;
        Ok(match entry.status(&request.mapped, asker, &this.quota) {
            Status::Unknown => Self::start(this, request, &entry, Some(asker.user))?,
            Status::Crowded => Progress::Queued(this.slots.youngest(asker.user)),
            Status::Building(build) => Progress::Building(build.clone()),
            Status::Ready => Progress::Done(Ok(())),
            Status::Refused(error) => Progress::Done(Err(error)),
        })
    }

    fn update(
        &self,
        file: &File,
        next: impl FnMut(Option<&Arc<Entry>>) -> Result<Arc<Entry>>,
    ) -> Result<Arc<Entry>> {
        self.entries
            .update(file, next)
            .inspect(|_| epoch::advance())
    }

    /// The entry for the present contents of `file`. What was known of other contents goes.
    fn renew(&self, file: &File) -> Result<Arc<Entry>> {
        self.update(file, |old| {
            let stamp = Stamp::of(file);
            if let Some(old) = old.filter(|old| old.is_current(stamp)) {
                return Ok(old.clone());
            }
            let old = old.map(|old| &**old).inspect(|old| old.version.retire());
            let version = Version::new(old.map(|old| &*old.version), Name::of(file)?)?;
            let blank = Entry::blank(old, version, stamp, User::current());
            Ok(Arc::new(blank, gfp())?)
        })
    }

    /// Changes the entry of `file`. Fails with `EAGAIN` unless it is one that `is_meant`.
    fn change(
        &self,
        file: &File,
        is_meant: impl Fn(&Arc<Entry>) -> bool,
        change: impl Fn(&mut Entry) -> Result,
    ) -> Result<Arc<Entry>> {
        self.update(file, |now| {
            let now = now.filter(|now| is_meant(now));
            now.ok_or(EAGAIN)?.changed(&change)
        })
    }

    fn refuse(&self, request: &Request<'_>, refusal: Refusal) -> Result {
        let part = || Part {
            offsets: request.mapped.clone(),
            table: Err(refusal),
        };
        let _ = self.change(request.file, |_| true, |entry| entry.add_part(part()));
        Err(refusal.error)
    }

    /// Has a worker build the mapped part for `user`, or else what the file had before it changed.
    fn start(
        this: &Arc<Self>,
        request: &Request<'_>,
        entry: &Arc<Entry>,
        user: Option<User>,
    ) -> Result<Progress> {
        let (adds, user) = (user.is_some(), user.unwrap_or(entry.payer));
        let Some(slot) = this.slots.claim(user) else {
            return Ok(Progress::Queued(this.slots.youngest(user)));
        };
        let spawn = || {
            let build = Build::new(request.mapped.clone())?;
            let begin = |entry: &mut Entry| {
                entry.building = Some(build.clone());
                Ok(())
            };
            let job = Job {
                entry: this.change(request.file, |now| Arc::ptr_eq(now, entry), begin)?,
                file: request.file.into(),
                _slot: slot,
                files: this.clone(),
                user,
                adds,
                build: Ending(build.clone()),
            };
            this.workers.spawn(request.file, move || job.run())?;
            Ok(Progress::Building(build))
        };
        // Others may be waiting for the slot, or for the build.
        spawn().inspect_err(|_| News::announce())
    }

    /// The present version of `file`, for a private table. With `code`, the table is for those
    /// bytes, and outlasts a change that leaves them alone.
    pub(crate) fn version_for(
        &self,
        file: &File,
        code: Option<Range<FileOffset>>,
    ) -> Result<Arc<Version>> {
        let entry = self.renew(file)?;
        let is_proven = |code: &_| entry.proofs.iter().any(|proof| proof.offsets == *code);
        if let Some(code) = code.filter(|code| !entry.unproven && !is_proven(code)) {
            let proof = build::proof(&Contents(file, entry.stamp.size), code);
            let proof = proof.ok().filter(|_| Stamp::of(file) == entry.stamp);
            let is_same = |now: &Arc<Entry>| Arc::ptr_eq(&now.version, &entry.version);
            match self.change(file, is_same, |now| now.add_proof(proof.clone())) {
                // Then the version is retired, and the table will not be used.
                Ok(_) | Err(EAGAIN) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(entry.version.clone())
    }
}
