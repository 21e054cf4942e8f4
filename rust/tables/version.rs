// SPDX-License-Identifier: GPL-2.0

//! A file's contents at some time, and whether the rules for them may still be used.

use crate::{
    env::Kernel,
    epoch,
    sys::{file::Name, gfp, mm::MmId, time::Instant},
    unwind::Env,
};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use kernel::{prelude::*, sync::Arc};

const RETIRED: u64 = 0;
/// A time that has always passed.
const LONG_AGO: Instant = Instant(1);

/// Private tables point to it, to know the file again. Whoever changes its state then advances the
/// epochs of the processes that run the file.
pub(crate) struct Version {
    /// The same for all versions of a file, and never for two files.
    pub(crate) file: u64,
    pub(crate) name: Name,
    /// The [`Instant`] until which its rules are used, or `RETIRED`.
    valid_until: AtomicU64,
}

impl Version {
    /// The version after `previous`, or the first of a file.
    pub(crate) fn new(previous: Option<&Self>, name: Name) -> Result<Arc<Self>> {
        let file = previous.map_or_else(|| Kernel::fresh_keys(1), |old| Ok(old.file))?;
        let valid_until = AtomicU64::new(Instant::NEVER.0);
        let version = Self {
            file,
            name,
            valid_until,
        };
        Ok(Arc::new(version, gfp())?)
    }

    /// Whether its rules must not be used by anybody. Any context.
    #[inline]
    pub(crate) fn is_stale(&self) -> bool {
        !self.is_valid(|_| true)
    }

    /// Whether its rules may be used. While it is in doubt, `may_use_until` is given the deadline
    /// and decides. Any context.
    #[inline]
    pub(crate) fn is_valid(&self, may_use_until: impl FnOnce(Instant) -> bool) -> bool {
        let until = Instant(self.valid_until.load(Relaxed));
        if until == Instant::NEVER || until.has_passed() {
            return until == Instant::NEVER;
        }
        // Nothing will mark the deadline, so no walk may remember this answer.
        epoch::advance(MmId::current());
        may_use_until(until)
    }

    /// The file may have changed. Those who were running it keep its rules until `deadline`.
    pub(crate) fn doubt(&self, deadline: Instant) {
        self.change(|until| until.min(deadline.0));
    }

    /// Nobody may use its rules until [`Self::confirm`].
    pub(crate) fn suspend(&self) {
        self.doubt(LONG_AGO);
    }

    /// The contents have turned out to be the same.
    pub(crate) fn confirm(&self) {
        self.change(|until| match until {
            RETIRED => RETIRED,
            _ => Instant::NEVER.0,
        });
    }

    /// The contents are taken to have changed.
    pub(crate) fn retire(&self) {
        self.change(|_| RETIRED);
    }

    fn change(&self, next: impl Fn(u64) -> u64) {
        let next = |until| Some(next(until));
        let _ = self.valid_until.fetch_update(Relaxed, Relaxed, next);
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.valid_until.load(Relaxed) == RETIRED
    }
}
