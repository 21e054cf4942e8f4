// SPDX-License-Identifier: GPL-2.0

//! From a process to its address space, if the caller has access to that very one.

use super::{
    mm::{self, MmId},
    shim, task,
};
use core::ptr::NonNull;
use kernel::{error::from_err_ptr, mm::MmWithUser, prelude::*, sync::aref::ARef};

/// The process that a request is about.
pub(crate) struct Target {
    pub(crate) mm: ARef<MmWithUser>,
    /// The uid against whose quota its tables count.
    pub(crate) paying_uid: u32,
}

/// # Invariants
///
/// It owns a reference to a `struct pid`.
pub(super) struct Pid(NonNull<c_void>);

impl Pid {
    /// # Safety
    ///
    /// `pid` is null, an error pointer, or a reference that the caller gives up.
    pub(super) unsafe fn from_raw(pid: *mut c_void) -> Result<Self> {
        NonNull::new(from_err_ptr(pid)?).map(Self).ok_or(ESRCH)
    }

    pub(super) fn as_ptr(&self) -> *mut c_void {
        self.0.as_ptr()
    }

    /// The address space that this thread has now. This checks no permission.
    fn target(&self) -> Option<Target> {
        let mut paying_uid = 0;
        // SAFETY: The pid is valid by the type invariants, and the shim returns what `adopt` takes.
        let mm = unsafe { mm::adopt(shim::framewalk_mm_of(self.as_ptr(), &mut paying_uid)) };
        Some(Target {
            mm: mm.ok()?,
            paying_uid,
        })
    }
}

/// The address space of a process, if it is the caller's own or `check` succeeds.
///
/// `live_thread` finds a thread of it that has the address space, which the main thread need not.
/// `check` fails with `EAGAIN` to have that done again.
pub(super) fn checked_target(
    live_thread: impl Fn() -> Result<Pid>,
    check: impl Fn(&Pid) -> Result,
) -> Result<Target> {
    loop {
        let thread = live_thread()?;
        if let Some(target) = thread.target() {
            let mm = MmId::of(&target.mm);
            if mm == MmId::current() {
                return Ok(target);
            }
            // If the thread has the same mm before and after, then the check was of that one, and
            // its number was not another's meanwhile.
            let verdict = check(&thread);
            let is_same = thread.target().is_some_and(|now| MmId::of(&now.mm) == mm);
            if is_same && verdict != Err(EAGAIN) {
                return verdict.map(|()| target);
            }
        }
        task::pause()?;
    }
}

impl Drop for Pid {
    fn drop(&mut self) {
        // SAFETY: By the type invariants.
        unsafe { shim::framewalk_put_pid(self.as_ptr()) };
    }
}
