// SPDX-License-Identifier: GPL-2.0

//! Counts the changes to which tables apply in an address space. Walks remember what they have
//! looked up until this count moves, or that of the address space's own mappings.
//!
//! Address spaces are hashed to counters, so that a walk pays two loads and no lookup. One in 4,096
//! shares another's counter, and then only looks its tables up again needlessly.

use crate::sys::{file, mm::MmId, rcu_map};
use core::sync::atomic::{AtomicUsize, Ordering};
use kernel::fs::File;

const COUNTERS: usize = 4096;

static OF_MACHINE: AtomicUsize = AtomicUsize::new(0);
static OF_PROCESSES: [AtomicUsize; COUNTERS] = [const { AtomicUsize::new(0) }; COUNTERS];

#[inline(always)]
fn counter(mm: MmId) -> &'static AtomicUsize {
    let index = rcu_map::hash::<COUNTERS>(mm.0);
    OF_PROCESSES.get(index).unwrap_or(&OF_MACHINE)
}

/// Call it after a change that concerns `mm` alone. Any context.
#[inline]
pub(crate) fn advance(mm: MmId) {
    counter(mm).fetch_add(1, Ordering::Release);
}

/// Call it after a change to the rules of `file`. May sleep.
pub(crate) fn advance_runners_of(file: &File) {
    file::is_run_by(file, &|mm| {
        advance(mm);
        false
    });
}

/// Call it after a change that concerns every process. Any context.
pub(crate) fn advance_all() {
    OF_MACHINE.fetch_add(1, Ordering::Release);
}

/// Call it before looking anything up in `mm`. Any context.
#[inline(always)]
pub(crate) fn changes(mm: MmId) -> u64 {
    let own = counter(mm).load(Ordering::Acquire);
    own.wrapping_add(OF_MACHINE.load(Ordering::Acquire)) as u64
}
