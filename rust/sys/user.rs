// SPDX-License-Identifier: GPL-2.0

//! What user space sees: an open file of the device, and the bytes of the ioctls' structs.

use super::{narrow, uapi};
use core::{ptr, slice};
use kernel::prelude::*;

/// An open file of `/dev/framewalk`. It is dropped when the file is closed.
pub(crate) trait Device: Send + Sync + Sized + 'static {
    fn open() -> Result<Self>;

    fn ioctl(&self, cmd: u32, arg: usize) -> Result<isize>;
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
    framewalk_info,
    framewalk_list,
    framewalk_set_sections,
    framewalk_stats,
    framewalk_table,
    framewalk_target
);
