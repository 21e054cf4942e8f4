// SPDX-License-Identifier: GPL-2.0

//! Why a process, or the machine, is attached: until further notice, or while some file is open.

use crate::{
    epoch,
    sys::{gfp, time::Instant},
};
use core::sync::atomic::{
    AtomicBool, AtomicU64, AtomicUsize,
    Ordering::{Relaxed, SeqCst},
};
use kernel::{prelude::*, sync::Arc};

/// The open files that can have one process attached at once.
const LEASES: usize = 64;

/// What an open file may learn of a process that it has attached.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Right {
    /// How its walks have ended.
    Walks,
    /// That, and what recipes read in its memory.
    Memory,
}

/// What one open file of the device has attached for as long as it is open.
#[derive(Default)]
pub(crate) struct Lease {
    closed: AtomicBool,
    has_machine: AtomicBool,
    has_machines_memory: AtomicBool,
    has_had_process: AtomicBool,
}

impl Lease {
    /// Any context.
    #[inline]
    pub(crate) fn right_to_machine(&self) -> Option<Right> {
        let right = match self.has_machines_memory.load(Relaxed) {
            true => Right::Memory,
            false => Right::Walks,
        };
        self.has_machine.load(Relaxed).then_some(right)
    }

    /// Ends its hold on processes, and returns whether it has ever had any.
    pub(crate) fn close(&self) -> bool {
        self.closed.store(true, SeqCst);
        self.has_had_process.load(Relaxed)
    }
}

/// Which attachment a request is about.
#[derive(Clone, Copy)]
pub(crate) enum Holder<'a> {
    Lasting,
    File(&'a Arc<Lease>, Right),
}

/// An open file that has a process attached.
type Grant = (Arc<Lease>, Right);

/// A process's reasons. Its descendants get a copy.
#[derive(Clone, Default)]
pub(crate) struct Attachment {
    lasting: bool,
    leases: Option<Arc<KVec<Grant>>>,
}

impl Attachment {
    #[inline]
    fn all_leases(&self) -> impl Iterator<Item = &Grant> {
        self.leases.iter().flat_map(|leases| leases.iter())
    }

    #[inline]
    fn open_leases(&self) -> impl Iterator<Item = &Grant> {
        self.all_leases()
            .filter(|(lease, _)| !lease.closed.load(Relaxed))
    }

    /// What `lease`, open or closed, may learn, if it is one of the reasons. Any context.
    #[inline]
    pub(crate) fn right_of(&self, lease: &Arc<Lease>) -> Option<Right> {
        let mut leases = self.all_leases();
        leases.find_map(|(own, right)| Arc::ptr_eq(own, lease).then_some(*right))
    }

    /// Any context.
    #[inline]
    pub(crate) fn holds(&self) -> bool {
        self.lasting || self.open_leases().next().is_some()
    }

    pub(crate) fn set(&mut self, holder: Holder<'_>, attached: bool) -> Result {
        let Holder::File(own, right) = holder else {
            self.lasting = attached;
            return Ok(());
        };
        own.has_had_process.store(true, Relaxed);
        let mut leases = KVec::new();
        let others = self
            .open_leases()
            .filter(|(lease, _)| !Arc::ptr_eq(lease, own));
        for lease in Iterator::chain(others, attached.then_some(&(own.clone(), right))) {
            leases.push(lease.clone(), gfp())?;
        }
        if leases.len() > LEASES {
            return Err(EBUSY);
        }
        self.leases = Some(Arc::new(leases, gfp())?);
        Ok(())
    }
}

/// The machine's reasons.
#[derive(Default)]
pub(crate) struct MachineAttachment {
    lasting: AtomicBool,
    /// How many there are, that one included.
    count: AtomicUsize,
    /// The [`Instant`] at which the first of them came.
    since: AtomicU64,
}

impl MachineAttachment {
    /// Any context.
    #[inline]
    pub(crate) fn holds(&self) -> bool {
        self.count.load(Relaxed) != 0
    }

    /// Since when it has been attached without a break, if it is. Any context.
    #[inline]
    pub(crate) fn since(&self) -> Option<Instant> {
        (self.count.load(SeqCst) != 0).then(|| Instant(self.since.load(SeqCst)))
    }

    pub(crate) fn set(&self, holder: Holder<'_>, attached: bool) {
        if attached && !self.holds() {
            self.since.store(Instant::now().0, SeqCst);
        }
        let flag = match holder {
            Holder::Lasting => &self.lasting,
            Holder::File(lease, right) => {
                let has_memory = attached && right == Right::Memory;
                lease.has_machines_memory.store(has_memory, SeqCst);
                &lease.has_machine
            }
        };
        let has_changed = match (flag.swap(attached, SeqCst), attached) {
            (false, true) => self.count.fetch_add(1, SeqCst) == 0,
            (true, false) => self.count.fetch_sub(1, SeqCst) == 1,
            _ => false,
        };
        if has_changed {
            epoch::advance_all();
        }
    }
}
