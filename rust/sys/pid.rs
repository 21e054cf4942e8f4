// SPDX-License-Identifier: GPL-2.0

//! From a process to its address space, if the caller has access to that very one.

use super::{mm::MmId, shim, task};
use core::ptr::{self, NonNull};
use kernel::{error::from_err_ptr, mm::MmWithUser, prelude::*, sync::aref::ARef};

/// # Invariants
///
/// It owns a reference to a `struct pid`.
pub(super) struct Pid(NonNull<c_void>);

impl Pid {
    /// # Safety
    ///
    /// `pid` is an error pointer, or a reference that the caller gives up.
    pub(super) unsafe fn from_raw(pid: *mut c_void) -> Result<Self> {
        NonNull::new(from_err_ptr(pid)?).map(Self).ok_or(ESRCH)
    }

    pub(super) fn as_ptr(&self) -> *mut c_void {
        self.0.as_ptr()
    }

    /// The process's address space, if it is the caller's own or `check` succeeds.
    pub(super) fn checked_mm(&self, check: impl Fn() -> Result) -> Result<ARef<MmWithUser>> {
        let mut mm = mm_of(Some(self))?;
        while MmId::of(&mm) != MmId::current() {
            let verdict = check();
            // If the process has the same mm before and after, then the check was of that one, and
            // its number was not another's meanwhile.
            let now = mm_of(Some(self))?;
            if MmId::of(&now) == MmId::of(&mm) {
                return verdict.map(|()| mm);
            }
            mm = now;
            task::pause()?;
        }
        Ok(mm)
    }
}

impl Drop for Pid {
    fn drop(&mut self) {
        // SAFETY: By the type invariants.
        unsafe { shim::framewalk_put_pid(self.as_ptr()) };
    }
}

/// The address space that a process, or else the caller, has now. This checks no permission.
fn mm_of(pid: Option<&Pid>) -> Result<ARef<MmWithUser>> {
    // SAFETY: The pid is valid by its type invariants, or null for the current task.
    let mm = unsafe { shim::framewalk_mm_of(pid.map_or(ptr::null_mut(), Pid::as_ptr)) };
    // SAFETY: The shim has returned a reference of the kind that mmput() drops.
    Ok(unsafe { ARef::from_raw(NonNull::new(mm).ok_or(ESRCH)?.cast()) })
}

pub(super) fn own_mm() -> Result<ARef<MmWithUser>> {
    mm_of(None)
}
