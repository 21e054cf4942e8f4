// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over the kernel's C. This is the only place for bindings and for `unsafe`.

pub(crate) mod array;
pub(crate) mod backend;
#[cfg(not(FRAMEWALK_FIRST_SERIES))]
mod code;
pub(crate) mod file;
pub(crate) mod inode_map;
pub(crate) mod lock;
pub(crate) mod mm;
#[cfg(all(CONFIG_X86_64, not(debug_assertions)))]
mod peek;
pub(crate) mod percpu;
#[cfg(not(FRAMEWALK_FIRST_SERIES))]
mod pid;
pub(crate) mod rcu_map;
mod registers;
pub(crate) mod sample;
pub(crate) mod task;
pub(crate) mod time;
pub(crate) mod user;
pub(crate) mod worker;

#[cfg(not(FRAMEWALK_STOCK))]
mod series;
#[cfg(FRAMEWALK_STOCK)]
mod stock;

/// What the module needs from a kernel.
mod port {
    #[cfg(not(FRAMEWALK_STOCK))]
    use super::series as kernel;
    #[cfg(FRAMEWALK_STOCK)]
    use super::stock as kernel;

    // To be asked for stacks, and told of new code, vDSOs, fork, exec and the end of an mm or
    // inode.
    pub(super) use kernel::{commit, Hooks};
    // In any context: what is mapped at an address, and what a uretprobe has replaced.
    pub(super) use kernel::{find_mapping, return_address};
    // Another process's mm, if ptrace would be allowed.
    pub(super) use kernel::get_mm;
    // The device node, and the `FRAMEWALK_KERNEL_*` flags that describe this kernel.
    pub(crate) use kernel::{kernel_flags, Node};
}

pub(crate) use port::{kernel_flags, Node};

use kernel::alloc::Flags;

fn flags(may_sleep: bool) -> Flags {
    // SAFETY: The shim has no requirements, and `Flags` is nothing but a `gfp_t`.
    unsafe { core::mem::transmute::<u32, Flags>(shim::framewalk_gfp(may_sleep)) }
}

/// Memory is charged to the caller's cgroup, which for a worker is none. An allocation fails before
/// it would call the OOM killer, and that is the caller's to report.
pub(crate) fn gfp() -> Flags {
    flags(true)
}

/// The same, for a caller that cannot sleep.
pub(crate) fn gfp_atomic() -> Flags {
    flags(false)
}

/// An address as the kernel holds it. One that does not fit becomes one that no user can have.
#[inline(always)]
fn narrow(address: u64) -> usize {
    usize::try_from(address).unwrap_or(usize::MAX)
}

/// The machine's memory, as far as the kernel can address it at once.
pub(crate) fn memory_bytes() -> usize {
    // SAFETY: It has no requirements.
    unsafe { shim::framewalk_memory_bytes() }
}

/// `include/uapi/linux/framewalk.h`.
#[allow(dead_code, non_camel_case_types, unreachable_pub)]
pub(crate) mod uapi {
    include!(concat!(env!("FRAMEWALK_GENERATED"), "/uapi_generated.rs"));
}

/// `shim.h`.
#[allow(
    dead_code,
    non_camel_case_types,
    unreachable_pub,
    improper_ctypes,
    clippy::undocumented_unsafe_blocks
)]
mod shim {
    use kernel::bindings::{callback_head, file, inode, mm_struct, shrink_control, shrinker};

    include!(concat!(env!("FRAMEWALK_GENERATED"), "/shim_generated.rs"));
}
