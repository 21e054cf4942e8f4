// SPDX-License-Identifier: GPL-2.0

//! The hooks that tell of new code, and of the lives of address spaces and inodes.

use crate::sys::{
    backend::{instance, Backend},
    code,
    mm::MmId,
    shim,
};
use core::ptr;
use kernel::prelude::*;

/// # Safety
///
/// It is the hook of `perf_event_mmap(vma)`.
pub(super) unsafe extern "C" fn mapped<B: Backend>(
    vma: *mut c_void,
    _: *mut c_void,
) -> *const c_void {
    // SAFETY: This hook is registered, and its function is called with the mmap lock held.
    unsafe {
        if shim::framewalk_is_own_code(vma) {
            code::mapped::<B>(vma);
        }
    }
    ptr::null()
}

/// Counts a change of the current task's mappings, for a kernel that does not. Every change passes
/// one of the two functions that lead here, once the tree of mappings shows it: `unmap_vmas`
/// and `perf_event_mmap`.
pub(super) extern "C" fn changed<B: Backend>(_: *mut c_void, _: *mut c_void) -> *const c_void {
    B::ON_CHANGE_OF_MAPPINGS(MmId::current());
    ptr::null()
}

/// # Safety
///
/// It is the hook of `perf_event_mmap(vma)`.
pub(super) unsafe extern "C" fn mapped_and_changed<B: Backend>(
    vma: *mut c_void,
    unused: *mut c_void,
) -> *const c_void {
    changed::<B>(vma, unused);
    // SAFETY: By the safety requirements.
    unsafe { mapped::<B>(vma, unused) }
}

/// # Safety
///
/// It is the hook of `uprobe_dup_mmap(old, mm)`, which runs under the old mm's mmap lock.
pub(super) unsafe extern "C" fn fork<B: Backend>(
    old: *mut c_void,
    mm: *mut c_void,
) -> *const c_void {
    // SAFETY: This hook is registered, so `instance` is valid.
    unsafe { instance::<B>() }.mm_inherit(MmId(mm.addr()), MmId(old.addr()), false);
    ptr::null()
}

/// # Safety
///
/// It is the hook of `membarrier_exec_mmap(mm)`, which runs under `exec_update_lock`, just before
/// the task lets go of its old mm.
pub(super) unsafe extern "C" fn exec<B: Backend>(mm: *mut c_void, _: *mut c_void) -> *const c_void {
    // SAFETY: This hook is registered, so `instance` is valid.
    unsafe { instance::<B>() }.mm_inherit(MmId(mm.addr()), MmId::current(), true);
    ptr::null()
}

/// # Safety
///
/// It is the hook of `exit_mmap(mm)`.
pub(super) unsafe extern "C" fn mm_exit<B: Backend>(
    mm: *mut c_void,
    _: *mut c_void,
) -> *const c_void {
    // SAFETY: This hook is registered, so `instance` is valid.
    unsafe { instance::<B>() }.mm_exit(MmId(mm.addr()));
    ptr::null()
}

/// # Safety
///
/// It is the hook of `security_inode_free(inode)`.
pub(super) unsafe extern "C" fn inode_gone<B: Backend>(
    inode: *mut c_void,
    _: *mut c_void,
) -> *const c_void {
    // SAFETY: This hook is registered, so `instance` is valid.
    unsafe { instance::<B>() }.files().inode_gone(inode.cast());
    ptr::null()
}
