// SPDX-License-Identifier: GPL-2.0

//! What is kept for an address space: whether it is attached, and its private tables.

use super::{
    attachment::{Attachment, Holder, Lease},
    ranges::{PrivateTable, PrivateTables},
};
use crate::{
    epoch,
    sys::{
        gfp, gfp_atomic,
        mm::MmId,
        rcu_map::{InRcu, RcuMap},
        task,
        time::Instant,
    },
    unwind::Address,
};
use core::ops::Range;
use kernel::{
    mm::MmWithUser,
    prelude::*,
    sync::{rcu, Arc},
};

#[derive(Clone, Default)]
pub(crate) struct Process {
    pub(crate) attachment: Attachment,
    pub(crate) ranges: PrivateTables,
    /// When it last got an attachment or a private table, having had neither.
    profiled_since: Instant,
}

impl Process {
    /// Since when it has been attached or has had private tables, if it is or has. Any context.
    #[inline]
    pub(crate) fn profiled_since(&self) -> Option<Instant> {
        (self.attachment.holds() || !self.ranges.is_empty()).then_some(self.profiled_since)
    }
}

/// The address spaces for which there is something to keep.
pub(crate) struct Processes {
    map: RcuMap<Process>,
    max_bytes: usize,
}

impl Processes {
    pub(crate) fn new(max_bytes: usize) -> Result<Self> {
        Ok(Self {
            map: RcuMap::new()?,
            max_bytes,
        })
    }

    /// Any context.
    #[inline]
    pub(crate) fn get<'a>(&'a self, mm: MmId, rcu: InRcu<'a>) -> Option<&'a Process> {
        self.map.get(mm.0, rcu).map(|process| &**process)
    }

    /// A copy that stays as it is.
    pub(crate) fn snapshot(&self, mm: MmId) -> Process {
        self.map
            .get_owned(mm.0)
            .map_or_else(Process::default, |process| (*process).clone())
    }

    /// Fork keeps everything, and exec only the attachment. Neither fails for want of memory here.
    pub(crate) fn inherit(&self, mm: MmId, old: MmId, exec: bool) {
        let guard = rcu::read_lock();
        let Some(process) = self.map.get(old.0, InRcu::new(&guard)) else {
            return;
        };
        let inherited = match (process.attachment.holds(), process.ranges.is_empty()) {
            (false, is_empty) if is_empty || exec => return,
            (true, false) if exec => {
                let ranges = PrivateTables::default();
                let Ok(process) = Arc::new(
                    Process {
                        ranges,
                        ..(**process).clone()
                    },
                    gfp_atomic(),
                ) else {
                    return;
                };
                process
            }
            _ => process.clone(),
        };
        let _ = self.map.insert_atomic(mm.0, inherited);
    }

    pub(crate) fn exit(&self, mm: MmId) {
        self.map.remove(mm.0);
    }

    /// `mm` has a user, so its entry cannot be added after [`Self::exit`].
    fn update(&self, mm: &MmWithUser, change: impl Fn(&mut Process) -> Result) -> Result {
        self.map.update(MmId::of(mm).0, |old| {
            let mut process = old.map_or_else(Process::default, |old| (**old).clone());
            process.profiled_since = process.profiled_since().unwrap_or_else(Instant::now);
            change(&mut process)?;
            Ok(Arc::new(process, gfp())?)
        })?;
        epoch::advance(MmId::of(mm));
        Ok(())
    }

    pub(crate) fn set_attached(
        &self,
        mm: &MmWithUser,
        holder: Holder<'_>,
        attached: bool,
    ) -> Result {
        self.update(mm, |process| process.attachment.set(holder, attached))
    }

    /// Advances the epochs of the processes that the closed `lease` had attached.
    pub(crate) fn forget(&self, lease: &Arc<Lease>) {
        let guard = rcu::read_lock();
        for (mm, process) in self.map.iter(InRcu::new(&guard)) {
            if process.attachment.right_of(lease).is_some() {
                epoch::advance(MmId(mm));
            }
        }
    }

    /// Puts `private` in place of the tables that it overlaps.
    pub(crate) fn register(&self, mm: &MmWithUser, private: &Arc<PrivateTable>) -> Result {
        self.update(mm, |process| {
            process.ranges = clear(&process.ranges, private.addresses.clone())?.with(private)?;
            (process.ranges.bytes() <= self.max_bytes)
                .then_some(())
                .ok_or(EDQUOT)
        })
    }

    /// Drops the tables that overlap `addresses`, of which there must be one.
    pub(crate) fn clear(&self, mm: &MmWithUser, addresses: Range<Address>) -> Result {
        self.update(mm, |process| {
            process
                .ranges
                .overlapping(addresses.clone())
                .next()
                .ok_or(ENOENT)?;
            process.ranges = clear(&process.ranges, addresses.clone())?;
            Ok(())
        })
    }
}

fn clear(ranges: &PrivateTables, addresses: Range<Address>) -> Result<PrivateTables> {
    ranges
        .overlapping(addresses)
        .try_fold(ranges.clone(), |rest, private| {
            task::pause()?;
            rest.without(private)
        })
}
