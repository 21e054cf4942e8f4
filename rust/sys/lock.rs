// SPDX-License-Identifier: GPL-2.0

//! The module's spinlocks. They never nest, and nothing is allocated or freed under them.

use super::shim;

/// Runs `f` with the lock that `key` chooses. Not in an interrupt.
#[inline]
pub(crate) fn with<R>(key: usize, f: impl FnOnce() -> R) -> R {
    // SAFETY: The shim reduces any key to one of its static locks.
    unsafe { shim::framewalk_lock(key) };
    let result = f();
    // SAFETY: This task has just taken that lock.
    unsafe { shim::framewalk_unlock(key) };
    result
}
