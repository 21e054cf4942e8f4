// SPDX-License-Identifier: GPL-2.0

//! User addresses, and the bytes of the ioctls' structs.

use super::uapi;
use core::{ptr, slice};
use kernel::prelude::*;

/// An address as the kernel holds it. One that does not fit becomes one that no user can have.
#[inline(always)]
pub(super) fn narrow(address: u64) -> usize {
    usize::try_from(address).unwrap_or(usize::MAX)
}

/// A pointer that an ioctl's struct holds.
pub(crate) fn pointer(address: u64) -> UserPtr {
    UserPtr::from_addr(narrow(address))
}

/// A struct that can be copied to and from user space.
///
/// # Safety
///
/// It has no padding, and any bytes are a valid value.
pub(crate) unsafe trait Plain: Default {
    fn as_bytes(&self) -> &[u8] {
        // SAFETY: All its bytes are initialised.
        unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), size_of::<Self>()) }
    }

    fn as_mut_bytes(&mut self) -> &mut [u8] {
        // SAFETY: All its bytes are initialised, and can have any value.
        unsafe { slice::from_raw_parts_mut(ptr::from_mut(self).cast(), size_of::<Self>()) }
    }
}

macro_rules! plain {
    ($($name:ident),*) => {$(
        // SAFETY: The header has only integers, and `shim.c` does not compile if it has padding.
        unsafe impl Plain for uapi::$name {}
    )*};
}

plain!(
    framewalk_clear_sections,
    framewalk_frames_note,
    framewalk_info,
    framewalk_list,
    framewalk_name_note,
    framewalk_op,
    framewalk_read_notes,
    framewalk_set_recipe,
    framewalk_set_sections,
    framewalk_start_notes,
    framewalk_stats,
    framewalk_table,
    framewalk_target,
    framewalk_walk_note
);
