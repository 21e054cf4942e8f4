// SPDX-License-Identifier: GPL-2.0

//! Why a process, or the machine, is attached: until further notice, or while some file is open.

use crate::{epoch, sys::gfp};
use core::sync::atomic::{
    AtomicBool, AtomicUsize,
    Ordering::{Relaxed, SeqCst},
};
use kernel::{prelude::*, sync::Arc};

/// The open files that can have one process attached at once.
const LEASES: usize = 64;

/// What one open file of the device has attached for as long as it is open.
#[derive(Default)]
pub(crate) struct Lease {
    closed: AtomicBool,
    has_machine: AtomicBool,
}

/// Which attachment a request is about.
#[derive(Clone, Copy)]
pub(crate) enum Holder<'a> {
    Lasting,
    File(&'a Arc<Lease>),
}

/// A process's reasons. Its descendants get a copy.
#[derive(Clone, Default)]
pub(crate) struct Attachment {
    lasting: bool,
    leases: Option<Arc<KVec<Arc<Lease>>>>,
}

impl Attachment {
    #[inline]
    fn open_leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        let all = self.leases.iter().flat_map(|leases| leases.iter());
        all.filter(|lease| !lease.closed.load(Relaxed))
    }

    /// Any context.
    #[inline]
    pub(crate) fn holds(&self) -> bool {
        self.lasting || self.open_leases().next().is_some()
    }

    pub(crate) fn set(&mut self, holder: Holder<'_>, attached: bool) -> Result {
        let Holder::File(own) = holder else {
            self.lasting = attached;
            return Ok(());
        };
        let mut leases = KVec::new();
        let others = self.open_leases().filter(|lease| !Arc::ptr_eq(lease, own));
        for lease in Iterator::chain(others, attached.then_some(own)) {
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
}

impl MachineAttachment {
    /// Any context.
    #[inline]
    pub(crate) fn holds(&self) -> bool {
        self.count.load(Relaxed) != 0
    }

    pub(crate) fn set(&self, holder: Holder<'_>, attached: bool) {
        let flag = match holder {
            Holder::Lasting => &self.lasting,
            Holder::File(lease) => &lease.has_machine,
        };
        match (flag.swap(attached, SeqCst), attached) {
            (false, true) => self.count.fetch_add(1, SeqCst),
            (true, false) => self.count.fetch_sub(1, SeqCst),
            _ => 0,
        };
        epoch::advance();
    }

    /// Ends all that `lease` has attached.
    pub(crate) fn close(&self, lease: &Arc<Lease>) {
        lease.closed.store(true, Relaxed);
        self.set(Holder::File(lease), false);
    }
}
