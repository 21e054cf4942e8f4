// SPDX-License-Identifier: GPL-2.0

//! From the pidfd of a request to an address space on which the caller may act.

use super::{
    mm::{self, Access},
    pid::Target,
    port, shim, task, uapi,
};
use kernel::{mm::MmWithUser, prelude::*, sync::aref::ARef};

/// The process `pidfd`, or for `FRAMEWALK_SELF` the caller.
pub(crate) fn target(pidfd: i32, access: Access) -> Result<Target> {
    match pidfd {
        uapi::FRAMEWALK_SELF => Ok(Target {
            // SAFETY: The shim returns null or a new user of the caller's mm, as `adopt` requires.
            mm: unsafe { mm::adopt(shim::framewalk_own_mm()) }?,
            paying_uid: task::paying_uid(),
        }),
        _ => port::get_target(pidfd, access),
    }
}

/// The address space of that [`target`].
pub(crate) fn mm_of(pidfd: i32, access: Access) -> Result<ARef<MmWithUser>> {
    Ok(target(pidfd, access)?.mm)
}
