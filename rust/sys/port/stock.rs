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

use crate::sys::{backend::Backend, gfp, uapi};
use hook::{Group, Hook};
use kernel::prelude::*;

pub(crate) use access::get_target;
pub(crate) use node::Node;

pub(crate) fn kernel_flags() -> u32 {
    if cfg!(CONFIG_UNWIND_USER) {
        uapi::FRAMEWALK_KERNEL_STOCK
    } else {
        uapi::FRAMEWALK_KERNEL_STOCK | uapi::FRAMEWALK_KERNEL_NO_DEFERRED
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
        // The most frequent come first.
        let watched = [
            Hook::new(c"perf_callchain_user", walk::for_perf::<B>),
            Hook::new(c"perf_event_mmap", events::mapped::<B>),
            Hook::new(c"security_inode_free", events::inode_gone::<B>),
            Hook::new(c"exit_mmap", events::mm_exit::<B>),
            Hook::new(c"uprobe_dup_mmap", events::fork::<B>),
            Hook::new(c"membarrier_exec_mmap", events::exec::<B>),
        ];
        let replaced = [
            Hook::new(c"stack_trace_save_user", walk::for_ftrace::<B>),
            #[cfg(CONFIG_UNWIND_USER)]
            Hook::new(c"unwind_user", walk::deferred::walk::<B>),
            #[cfg(CONFIG_UNWIND_USER)]
            Hook::new(c"unwind_deferred_request", walk::deferred::request),
        ];

        let (proc, mut groups) = (access::Proc::mount()?, KVec::new());
        // SAFETY: Each callback is written for its function, and `instance` serves them all.
        groups.push(unsafe { Group::watching(&watched) }?, gfp())?;
        for hook in replaced {
            // SAFETY: The callback is written for its function, and what it returns has that type.
            groups.push(unsafe { Group::replacing(hook) }?, gfp())?;
        }
        Ok(Self {
            _groups: groups,
            _proc: proc,
        })
    }
}
