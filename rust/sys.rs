// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over the kernel's C. This is the only place for bindings and for `unsafe`.

pub(crate) mod array;
pub(crate) mod backend;
pub(crate) mod file;
pub(crate) mod inode_map;
pub(crate) mod mm;
pub(crate) mod percpu;
pub(crate) mod rcu_map;
pub(crate) mod sample;
pub(crate) mod task;

use kernel::{alloc::Flags, prelude::*};

/// Memory is charged to the caller's cgroup, and a failure is the caller's to report.
pub(crate) fn gfp() -> Flags {
    GFP_KERNEL_ACCOUNT | __GFP_NOWARN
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
    use kernel::bindings::{file, inode, mm_struct, unwind_user_mapping};

    include!(concat!(env!("FRAMEWALK_GENERATED"), "/shim_generated.rs"));
}
