// SPDX-License-Identifier: GPL-2.0

//! The kernel's objects that count their own references.

use crate::{bindings, sync::aref::AlwaysRefCounted};
use core::ptr::{self, NonNull};

#[repr(transparent)]
pub struct File(bindings::file);

/// An mm whose `mm_users` is not zero.
#[repr(transparent)]
pub struct MmWithUser(bindings::mm_struct);

impl File {
    pub unsafe fn from_raw_file<'a>(raw: *const bindings::file) -> &'a Self {
        // SAFETY: The caller keeps it valid for `'a`.
        unsafe { &*raw.cast() }
    }

    pub fn as_ptr(&self) -> *mut bindings::file {
        ptr::from_ref(&self.0).cast_mut()
    }
}

impl MmWithUser {
    pub fn as_raw(&self) -> *mut bindings::mm_struct {
        ptr::from_ref(&self.0).cast_mut()
    }
}

macro_rules! counted {
    ($type:ty, $get:ident, $put:ident) => {
        // SAFETY: The kernel lets any thread use it.
        unsafe impl Sync for $type {}

        // SAFETY: The helpers take and drop a reference of the kernel's.
        unsafe impl AlwaysRefCounted for $type {
            fn inc_ref(&self) {
                // SAFETY: The borrow keeps its count above zero.
                unsafe { bindings::$get(ptr::from_ref(&self.0).cast_mut()) };
            }

            unsafe fn dec_ref(this: NonNull<Self>) {
                // SAFETY: The caller gives up a reference.
                unsafe { bindings::$put(this.as_ptr().cast()) };
            }
        }
    };
}

counted!(File, framewalk_get_file, framewalk_fput);
counted!(MmWithUser, framewalk_mmget, framewalk_mmput);
