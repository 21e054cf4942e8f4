// SPDX-License-Identifier: GPL-2.0

//! The calling task, in process context.

use super::shim;
use kernel::prelude::*;

/// Lets other tasks run. Fails if this one is being killed.
pub(crate) fn pause() -> Result {
    // SAFETY: The shim only reschedules, and looks at the current task.
    unsafe { shim::framewalk_pause() }
        .then_some(())
        .ok_or(EINTR)
}

/// Fails unless the task has `CAP_SYS_ADMIN` in the initial user namespace.
pub(crate) fn require_admin() -> Result {
    // SAFETY: The shim only checks the current task's credentials.
    unsafe { shim::framewalk_is_admin() }
        .then_some(())
        .ok_or(EPERM)
}

/// Fails unless the task has `CAP_SYS_PTRACE` in the initial user namespace.
pub(crate) fn require_ptrace() -> Result {
    // SAFETY: The shim only checks the current task's credentials.
    unsafe { shim::framewalk_may_ptrace_all() }
        .then_some(())
        .ok_or(EPERM)
}

/// The user against whose quota the task's tables count.
pub(crate) fn paying_uid() -> u32 {
    // SAFETY: The shim only reads the current task's credentials.
    unsafe { shim::framewalk_paying_uid() }
}

/// Whether the task is in a 32-bit system call.
pub(crate) fn in_compat_syscall() -> bool {
    // SAFETY: The shim only reads a flag of the current task.
    unsafe { shim::framewalk_in_compat_syscall() }
}

/// The module parameter `unwinder`.
pub(crate) fn unwinder_parameter() -> &'static CStr {
    // SAFETY: It is a static, terminated string that is read-only once the module is loaded.
    unsafe { CStr::from_char_ptr(shim::framewalk_unwinder_parameter()) }
}
