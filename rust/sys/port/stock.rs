// SPDX-License-Identifier: GPL-2.0

//! A kernel without the series: ftrace tells the module of calls to some of its functions.
//!
//! Each of them is in another file than its callers, so it cannot have been inlined in some and
//! left in others. `Kbuild.stock` refuses kernels with link-time optimisation.

mod access;
mod events;
mod hook;
mod node;
mod walk;

use crate::sys::{backend::Backend, gfp, shim, uapi};
use hook::{Group, Hook};
use kernel::prelude::*;

pub(crate) use access::get_target;
pub(crate) use node::Node;

/// Whether the kernel has this one of `FRAMEWALK_FEATURE_*`.
fn has(feature: u32) -> bool {
    // SAFETY: The shim only returns a constant.
    unsafe { shim::framewalk_kernel_features() & feature != 0 }
}

pub(crate) fn kernel_flags() -> u32 {
    match has(shim::FRAMEWALK_FEATURE_DEFERRED) {
        true => uapi::FRAMEWALK_KERNEL_STOCK,
        false => uapi::FRAMEWALK_KERNEL_STOCK | uapi::FRAMEWALK_KERNEL_NO_DEFERRED,
    }
}

pub(crate) struct Hooks {
    _groups: KVec<Group>,
    _proc: access::Proc,
}

impl Hooks {
    /// # Safety
    ///
    /// [`crate::sys::backend::instance`] gives a `B` until this is dropped.
    pub(crate) unsafe fn register<B: Backend>() -> Result<Self> {
        let counts_changes = has(shim::FRAMEWALK_FEATURE_COUNTS_CHANGES);
        let mapped = match counts_changes {
            true => events::mapped::<B>,
            false => events::mapped_and_changed::<B>,
        };
        // The most frequent come first.
        let watched = [
            Hook::new(c"perf_callchain_user", walk::for_perf::<B>),
            Hook::new(c"perf_event_mmap", mapped).or_kprobe(),
            Hook::new(c"security_inode_free", events::inode_gone::<B>),
            Hook::new(c"exit_mmap", events::mm_exit::<B>),
            Hook::new(c"uprobe_dup_mmap", events::fork::<B>),
            Hook::new(c"membarrier_exec_mmap", events::exec::<B>),
        ];
        let unmapped = Hook::new(c"unmap_vmas", events::changed::<B>);
        let has_deferred = has(shim::FRAMEWALK_FEATURE_DEFERRED);
        let for_ftrace = Hook::new(c"stack_trace_save_user", walk::for_ftrace::<B>);
        let deferred = Hook::new(c"unwind_user", walk::deferred::walk::<B>);
        let request = Hook::new(c"unwind_deferred_request", walk::deferred::request);
        let replaced = [
            has(shim::FRAMEWALK_FEATURE_FTRACE_STACKS).then_some(for_ftrace),
            has_deferred.then_some(deferred),
            has_deferred.then_some(request),
        ];

        let (proc, mut groups) = (access::Proc::mount()?, KVec::new());
        if !counts_changes {
            // SAFETY: The callback ignores its arguments, and `instance` serves it.
            groups.push(unsafe { Group::watching(&[unmapped]) }?, gfp())?;
        }
        // SAFETY: Each callback is written for its function, and `instance` serves them all.
        groups.push(unsafe { Group::watching(&watched) }?, gfp())?;
        for hook in replaced.into_iter().flatten() {
            // SAFETY: The callback is written for its function, and what it returns has that type.
            groups.push(unsafe { Group::replacing(hook) }?, gfp())?;
        }
        Ok(Self {
            _groups: groups,
            _proc: proc,
        })
    }
}
