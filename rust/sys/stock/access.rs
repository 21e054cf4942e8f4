// SPDX-License-Identifier: GPL-2.0

//! Whether the caller may act on another process.
//!
//! The kernel's ptrace check is not exported, and a copy of it would miss Yama and the other
//! security modules. Opening a process's `maps` or `mem` in procfs makes that very check.

use crate::sys::{
    mm::{Access, MmId},
    shim, task, uapi,
};
use core::ptr::{self, NonNull};
use kernel::{
    bindings,
    error::{from_err_ptr, to_result},
    mm::MmWithUser,
    prelude::*,
    sync::aref::ARef,
};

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

/// # Invariants
///
/// It owns a reference to a `struct pid`.
struct Pid(NonNull<c_void>);

impl Pid {
    fn of(pidfd: i32) -> Result<Self> {
        // SAFETY: It checks its argument.
        let pid = from_err_ptr(unsafe { shim::framewalk_get_pid(pidfd) })?;
        NonNull::new(pid).map(Self).ok_or(ESRCH)
    }

    /// The address space that the process has now, whoever asks.
    fn mm(&self) -> Result<ARef<MmWithUser>> {
        // SAFETY: By the type invariants.
        owned(unsafe { shim::framewalk_mm_of(self.0.as_ptr()) })
    }

    fn check(&self, access: Access) -> Result {
        let name = match access {
            Access::Read => c"maps",
            Access::Modify => c"mem",
        };
        // SAFETY: It has no requirements.
        if !unsafe { shim::framewalk_fs_ids_are_real() } {
            return Err(EACCES);
        }
        // SAFETY: By the type invariants. Only ioctls come here, so procfs is mounted.
        let opened =
            unsafe { shim::framewalk_try_proc_file(self.0.as_ptr(), name.as_ptr().cast()) };
        match to_result(opened) {
            result @ (Ok(()) | Err(ENOMEM | EINTR)) => result,
            Err(_) => Err(EACCES),
        }
    }
}

impl Drop for Pid {
    fn drop(&mut self) {
        // SAFETY: By the type invariants.
        unsafe { shim::framewalk_put_pid(self.0.as_ptr()) };
    }
}

/// Takes over what the shim has returned: null, or a reference of the kind that `mmput()` drops.
fn owned(mm: *mut bindings::mm_struct) -> Result<ARef<MmWithUser>> {
    // SAFETY: By this private function's description.
    Ok(unsafe { ARef::from_raw(NonNull::new(mm).ok_or(ESRCH)?.cast()) })
}

pub(in super::super) fn get_mm(pidfd: i32, access: Access) -> Result<ARef<MmWithUser>> {
    if pidfd == uapi::FRAMEWALK_SELF {
        // SAFETY: A null pid is the current task.
        return owned(unsafe { shim::framewalk_mm_of(ptr::null_mut()) });
    }
    let pid = Pid::of(pidfd)?;
    let mut mm = pid.mm()?;
    while MmId::of(&mm) != MmId::current() {
        let verdict = pid.check(access);
        // If the process has the same mm before and after, then the check was of that one, and its
        // number was not another's meanwhile.
        let now = pid.mm()?;
        if MmId::of(&now) == MmId::of(&mm) {
            return verdict.map(|()| mm);
        }
        mm = now;
        task::pause()?;
    }
    Ok(mm)
}
