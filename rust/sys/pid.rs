// SPDX-License-Identifier: GPL-2.0

//! From a process to its address space, if the caller has access to that very one.

use super::{
    mm::{self, MmId},
    shim, task,
};
use core::ptr::NonNull;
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

    /// The address space that the process has now. This checks no permission.
    fn mm(&self) -> Result<ARef<MmWithUser>> {
        // SAFETY: The pid is valid by the type invariants, and the shim returns what `adopt` takes.
        unsafe { mm::adopt(shim::framewalk_mm_of(self.as_ptr())) }
    }

    /// The process's address space, if it is the caller's own or `check` succeeds.
    pub(super) fn checked_mm(&self, check: impl Fn() -> Result) -> Result<ARef<MmWithUser>> {
        let mut mm = self.mm()?;
        while MmId::of(&mm) != MmId::current() {
            let verdict = check();
            // If the process has the same mm before and after, then the check was of that one, and
            // its number was not another's meanwhile.
            let now = self.mm()?;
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
