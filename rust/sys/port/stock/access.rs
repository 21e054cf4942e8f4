// SPDX-License-Identifier: GPL-2.0

//! Whether the caller may act on another process.
//!
//! The kernel's ptrace check is not exported, and a copy of it would miss Yama and the other
//! security modules. Opening a process's `maps` or `mem` in procfs makes that very check.

use crate::sys::{
    mm::Access,
    pid::{self, Pid, Target},
    shim,
};
use kernel::{error::to_result, prelude::*};

/// Keeps the module's own mount of procfs. It outlives the device node.
pub(super) struct Proc(());

impl Proc {
    pub(super) fn mount() -> Result<Self> {
        // SAFETY: There is one registration, and so one `Proc`, at a time.
        to_result(unsafe { shim::framewalk_mount_proc() }).map(|()| Self(()))
    }
}

impl Drop for Proc {
    fn drop(&mut self) {
        // SAFETY: A `Proc` is made only once procfs is mounted, and is the only one.
        unsafe { shim::framewalk_unmount_proc() };
    }
}

fn check(pid: &Pid, access: Access) -> Result {
    let name = match access {
        Access::Read => c"maps",
        Access::Modify => c"mem",
    };
    // SAFETY: The shim only reads the current task's credentials.
    if !unsafe { shim::framewalk_fs_ids_are_real() } {
        return Err(EACCES);
    }
    // SAFETY: The pid is valid. Only ioctls come here, so procfs is mounted.
    let opened = unsafe { shim::framewalk_try_proc_file(pid.as_ptr(), name.as_ptr().cast()) };
    match to_result(opened) {
        result @ (Ok(()) | Err(ENOMEM | EINTR)) => result,
        Err(_) => Err(EACCES),
    }
}

pub(crate) fn get_target(pidfd: i32, access: Access) -> Result<Target> {
    // SAFETY: The shim checks the descriptor, and returns null, a reference to a pid or an error.
    let thread = || unsafe { Pid::from_raw(shim::framewalk_get_thread(pidfd)) };
    pid::checked_target(thread, |thread| check(thread, access))
}
