// SPDX-License-Identifier: GPL-2.0

//! How a backend learns of code and of processes.

use crate::sys::{backend::Backend, code, mm::Access, pid::Pid};
use kernel::{bindings, mm::MmWithUser, prelude::*, sync::aref::ARef};

pub(in super::super) use crate::sys::{code::commit, shim::framewalk_find_mapping as find_mapping};

pub(in super::super) fn get_mm(pidfd: i32, access: Access) -> Result<ARef<MmWithUser>> {
    // SAFETY: It checks its arguments, and returns a reference or an error.
    let check = || unsafe {
        Pid::from_raw(bindings::unwind_user_check_access(pidfd, access == Access::Modify).cast())
    };
    let pid = check()?;
    // Another thread can put another process behind the descriptor.
    pid.checked_mm(|| {
        (check()?.as_ptr() == pid.as_ptr())
            .then_some(())
            .ok_or(EBADF)
    })
}

/// # Safety
///
/// It is called as the callback of this name, of a registered `B`.
unsafe extern "C" fn code_mapped<B: Backend>(vma: *mut bindings::vm_area_struct) {
    // SAFETY: The kernel holds the mmap lock.
    unsafe { code::mapped::<B>(vma.cast()) }
}

pub(super) fn code_callbacks<B: Backend>(_: &'static ThisModule) -> bindings::unwind_user_backend {
    bindings::unwind_user_backend {
        code_mapped: Some(code_mapped::<B>),
        ..Default::default()
    }
}
