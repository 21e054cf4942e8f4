// SPDX-License-Identifier: GPL-2.0

//! `ATTACH`: tables for what is mapped already. It visits each address space once, and waits for
//! no single file.

use super::{
    entry::{Build, Requester},
    files::Files,
    quota::User,
    request::{TableRequest, Wait},
    slots,
};
use crate::{
    sys::{
        gfp,
        mm::{self, MmId},
        rcu_map::RcuMap,
        task,
        time::Instant,
    },
    unwind::FileOffset,
};
use core::ops::Range;
use kernel::{
    fs::File,
    mm::MmWithUser,
    prelude::*,
    sync::{aref::ARef, Arc},
};

/// A build that is older, in milliseconds, is taken to have stalled.
const PATIENCE: u64 = 10_000;
/// Twice as many as can be in flight.
const RECENT: usize = 2 * slots::IN_ALL;

/// A part of a file whose build has begun.
struct Pending {
    file: ARef<File>,
    mapped: Range<FileOffset>,
    user: User,
    build: Arc<Build>,
}

pub(crate) struct Sweep<'a> {
    files: &'a Arc<Files>,
    patience: u64,
    pending: KVec<Pending>,
    /// The last limit that was reached. The other files are still tried.
    result: Result,
}

impl<'a> Sweep<'a> {
    pub(crate) fn new(files: &'a Arc<Files>, max_wait_ms: u64) -> Self {
        Self {
            files,
            patience: max_wait_ms.max(PATIENCE),
            pending: KVec::new(),
            result: Ok(()),
        }
    }

    /// The first call for a file retries its refusals, and only starts its build.
    fn obtain(
        &mut self,
        file: &File,
        mapped: Range<FileOffset>,
        requester: Requester,
    ) -> Option<Arc<Build>> {
        let request = TableRequest {
            files: self.files,
            file,
            mapped,
            requester: Some(requester),
            is_needed: &|| true,
        };
        let wait = Wait {
            patience: self.patience,
            // Time for a slot, and then for the build.
            deadline: Instant::now().plus(self.patience).plus(self.patience),
            for_start: requester.force_retry,
        };
        let obtained = request.obtain(wait);
        if let Err(error @ (ENOMEM | EDQUOT | ENOSPC)) = obtained {
            self.result = Err(error);
        }
        obtained.ok().flatten()
    }

    /// Starts the builds for one address space, at the cost of `user`.
    pub(crate) fn visit(&mut self, mm: &MmWithUser, user: User) -> Result {
        mm::for_each_code(mm, |vma| {
            let (Some(file), mapped) = (&vma.file, vma.mapping.offsets()) else {
                return Ok(());
            };
            let force_retry = true;
            let Some(build) = self.obtain(file, mapped.clone(), Requester { user, force_retry })
            else {
                return Ok(());
            };
            let mut recent = self.pending.iter().rev().take(RECENT);
            if !recent.any(|other| Arc::ptr_eq(&other.build, &build) && other.mapped == mapped) {
                let file = file.clone();
                let pending = Pending {
                    file,
                    mapped,
                    user,
                    build,
                };
                self.pending.push(pending, gfp())?;
            }
            Ok(())
        })
    }

    /// Starts those for every address space, each at the cost of its own user.
    pub(crate) fn visit_all(&mut self) -> Result {
        let (seen, mark) = (RcuMap::<(), 4096>::new()?, Arc::new((), gfp())?);
        for (mm, uid) in mm::of_all_threads() {
            // The mm of a process with one thread cannot come again.
            if mm::is_shared(&mm) && !seen.insert(MmId::of(&mm).0, mark.clone())? {
                continue;
            }
            match self.visit(&mm, User(uid)) {
                // Its lock is held by a task that waits for some file.
                Err(ETIMEDOUT) => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// Waits for the builds that have not stalled.
    pub(crate) fn finish(mut self) -> Result {
        for pending in core::mem::take(&mut self.pending).iter() {
            let (user, force_retry) = (pending.user, false);
            self.obtain(
                &pending.file,
                pending.mapped.clone(),
                Requester { user, force_retry },
            );
        }
        task::pause().and(self.result)
    }
}
