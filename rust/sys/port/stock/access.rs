// SPDX-License-Identifier: GPL-2.0

//! Whether the caller may act on another process.
//!
//! The kernel's ptrace check is not exported, and a copy of it would miss Yama and the other
//! security modules. Opening a process's `maps` or `mem` in procfs makes that very check.

use crate::sys::{mm::Access, pid::Pid, shim};
use kernel::{error::to_result, mm::MmWithUser, prelude::*, sync::aref::ARef};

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
        // SAFETY: It is mounted.
        unsafe { shim::framewalk_unmount_proc() };
    }
}

fn check(pid: &Pid, access: Access) -> Result {
    let name = match access {
        Access::Read => c"maps",
        Access::Modify => c"mem",
    };
    // SAFETY: It has no requirements.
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

pub(crate) fn get_mm(pidfd: i32, access: Access) -> Result<ARef<MmWithUser>> {
    // SAFETY: The shim checks its argument, and returns a reference or an error.
    let pid = unsafe { Pid::from_raw(shim::framewalk_get_pid(pidfd)) }?;
    pid.checked_mm(|| check(&pid, access))
}
