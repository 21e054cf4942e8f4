// SPDX-License-Identifier: GPL-2.0

//! What stands for `present.rs` on a kernel with the first release of the series. That one queues
//! the task work itself, and exports the vDSOs and a process's mm.

use crate::sys::{
    backend::{instance, Backend},
    mm::{self, Access, Mapping, Object},
    rcu_map::InRcu,
    shim,
};
use core::{ptr, slice};
use kernel::{
    bindings, error::from_err_ptr, fs::File, mm::MmWithUser, prelude::*, sync::aref::ARef,
};

/// # Safety
///
/// The caller holds the RCU read lock, in a task that has an mm.
#[inline(always)]
pub(in super::super) unsafe fn find_mapping(
    address: usize,
    mapping: &mut shim::framewalk_mapping,
) -> bool {
    // SAFETY: By the safety requirements. `first.h` checks that the two structs are alike.
    unsafe { bindings::unwind_user_find_mapping(address, ptr::from_mut(mapping).cast()) }
}

pub(in super::super) fn get_mm(pidfd: i32, access: Access) -> Result<ARef<MmWithUser>> {
    // SAFETY: It checks its arguments.
    let mm = from_err_ptr(unsafe { shim::framewalk_get_mm(pidfd, access == Access::Modify) })?;
    // SAFETY: It has returned a reference of the kind that mmput() drops.
    unsafe { mm::adopt(mm) }
}

pub(in super::super) fn commit(backend: &impl Backend) {
    for compat in [false, true] {
        let mut size = 0;
        // SAFETY: The pointer comes from a reference.
        let image = unsafe { bindings::unwind_user_vdso(compat, &mut size) };
        if !image.is_null() {
            // SAFETY: An image has `size` bytes, is never freed, and does not change after boot.
            let bytes = unsafe { slice::from_raw_parts(image.cast(), size) };
            backend.vdso_found(Object(image.addr()), bytes);
        }
    }
}

/// # Safety
///
/// It is called as the callback of this name, of a registered `B`.
unsafe extern "C" fn file_mapped<B: Backend>(
    file: *mut bindings::file,
    mapping: *const bindings::unwind_user_mapping,
) -> bool {
    // SAFETY: This is a callback. It runs under RCU, with arguments that are valid until it
    // returns. The file's position is never used.
    unsafe {
        let mapping = Mapping::from_raw(&*mapping.cast());
        instance::<B>().file_mapped(File::from_raw_file(file), &mapping, InRcu::assume())
    }
}

/// # Safety
///
/// It is called as the callback of this name, of a registered `B`.
unsafe extern "C" fn file_load<B: Backend>(
    file: *mut bindings::file,
    mapping: *const bindings::unwind_user_mapping,
) {
    // SAFETY: This is a callback that pins the module, with arguments that are valid until it
    // returns. The file's position is never used.
    unsafe {
        let mapping = Mapping::from_raw(&*mapping.cast());
        instance::<B>().file_load(File::from_raw_file(file), &mapping)
    }
}

pub(super) fn code_callbacks<B: Backend>(
    module: &'static ThisModule,
) -> bindings::unwind_user_backend {
    bindings::unwind_user_backend {
        file_mapped: Some(file_mapped::<B>),
        file_load: Some(file_load::<B>),
        owner: module.as_ptr(),
        ..Default::default()
    }
}
