// SPDX-License-Identifier: GPL-2.0

//! How the module allocates, and how much memory there is.

use super::shim;
use kernel::alloc::Flags;

fn flags(may_sleep: bool) -> Flags {
    // SAFETY: The shim only computes a `gfp_t`, and `Flags` is nothing but one.
    unsafe { core::mem::transmute::<u32, Flags>(shim::framewalk_gfp(may_sleep)) }
}

/// Memory is charged to the caller's cgroup, which for a worker is none. An allocation fails before
/// it would call the OOM killer, and that is the caller's to report.
pub(crate) fn gfp() -> Flags {
    flags(true)
}

/// The flags for a caller that cannot sleep.
pub(crate) fn gfp_atomic() -> Flags {
    flags(false)
}

/// The machine's memory, as far as the kernel can address it at once.
pub(crate) fn total_bytes() -> usize {
    // SAFETY: The shim only reads the kernel's counts of pages.
    unsafe { shim::framewalk_memory_bytes() }
}
