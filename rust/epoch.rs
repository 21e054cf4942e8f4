// SPDX-License-Identifier: GPL-2.0

//! Counts the changes to which tables apply where. Walks remember what they have looked up until
//! this count moves, or that of the address space's own mappings.

use core::sync::atomic::{AtomicU64, Ordering};

static CHANGES: AtomicU64 = AtomicU64::new(0);

/// Call it after the change. Any context.
#[inline]
pub(crate) fn advance() {
    CHANGES.fetch_add(1, Ordering::Release);
}

/// Call it before looking anything up. Any context.
#[inline]
pub(crate) fn changes() -> u64 {
    CHANGES.load(Ordering::Acquire)
}
