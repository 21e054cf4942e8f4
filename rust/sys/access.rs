// SPDX-License-Identifier: GPL-2.0

//! From the pidfd of a request to an address space on which the caller may act.

use super::{
    mm::{self, Access},
    port, shim, uapi,
};
use kernel::{mm::MmWithUser, prelude::*, sync::aref::ARef};

/// The address space of the process `pidfd`, or for `FRAMEWALK_SELF` the caller's.
pub(crate) fn mm_of(pidfd: i32, access: Access) -> Result<ARef<MmWithUser>> {
    match pidfd {
        // SAFETY: The shim returns null or a new user of the caller's mm, as `adopt` requires.
        uapi::FRAMEWALK_SELF => unsafe { mm::adopt(shim::framewalk_own_mm()) },
        _ => port::get_mm(pidfd, access),
    }
}
