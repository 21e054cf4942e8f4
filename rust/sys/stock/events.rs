// SPDX-License-Identifier: GPL-2.0

//! The hooks that tell of new code, and of the lives of address spaces and inodes.

use super::is_committed;
use crate::sys::{
    backend::{instance, Backend},
    mm::{self, Mapping, MmId, Object},
    rcu_map::InRcu,
    shim,
};
use core::{
    mem::MaybeUninit,
    ptr, slice,
    sync::atomic::{AtomicBool, Ordering},
};
use kernel::{bindings, fs::File, prelude::*, sync::rcu};

/// The vDSO of 32-bit tasks has been found. That takes a process that maps it.
static HAS_COMPAT_VDSO: AtomicBool = AtomicBool::new(false);

/// # Safety
///
/// `mm` has a user.
unsafe fn find_vdso(backend: &impl Backend, mm: *mut bindings::mm_struct) {
    const EM_386: u8 = 3;
    const EM_ARM: u8 = 40;
    const E_MACHINE: usize = 18;

    let mut vdso = shim::framewalk_vdso::default();
    // SAFETY: By the safety requirements.
    if unsafe { shim::framewalk_find_vdso(mm, &mut vdso) } {
        // SAFETY: An image has `size` bytes, is never freed, and does not change after boot.
        let image = unsafe { slice::from_raw_parts(vdso.image, vdso.size as usize) };
        backend.vdso_found(Object(vdso.object.addr()), image);
        if let Some(&(EM_386 | EM_ARM)) = image.get(E_MACHINE) {
            HAS_COMPAT_VDSO.store(true, Ordering::Relaxed);
        }
    }
}

/// Finds the vDSOs of the running processes, of which the caller is one.
pub(super) fn find_vdsos(backend: &impl Backend) {
    for (mm, _) in mm::of_all_threads() {
        // SAFETY: The reference is a user.
        unsafe { find_vdso(backend, mm.as_raw()) };
    }
}

/// # Safety
///
/// It runs as task work that pins the module and the file, in a task that has an mm.
unsafe extern "C" fn load<B: Backend>(code: *const shim::framewalk_code) {
    // SAFETY: By the safety requirements. The file's position is never used.
    unsafe {
        let (backend, code) = (instance::<B>(), &*code);
        if code.file.is_null() {
            find_vdso(backend, shim::framewalk_current_mm());
        } else {
            let mapping = Mapping::from_raw(&code.mapping);
            backend.file_load(File::from_raw_file(code.file), &mapping);
        }
    }
}

/// # Safety
///
/// It is the hook of `perf_event_mmap(vma)`.
pub(super) unsafe extern "C" fn mapped<B: Backend>(
    vma: *mut c_void,
    _: *mut c_void,
) -> *const c_void {
    let mut code = MaybeUninit::uninit();
    // SAFETY: The VMA is stable, and holds its file. If the shim says yes, it has filled `code` in.
    unsafe {
        if shim::framewalk_describe_code(vma, code.as_mut_ptr()) && is_committed() {
            let code = code.assume_init_ref();
            let wanted = if code.file.is_null() {
                !HAS_COMPAT_VDSO.load(Ordering::Relaxed)
            } else {
                let (file, guard) = (File::from_raw_file(code.file), rcu::read_lock());
                let mapping = Mapping::from_raw(&code.mapping);
                instance::<B>().file_mapped(file, &mapping, InRcu::new(&guard))
            };
            if wanted {
                shim::framewalk_before_user_mode(Some(load::<B>), code);
            }
        }
    }
    ptr::null()
}

/// # Safety
///
/// It is the hook of `uprobe_dup_mmap(old, mm)`, which runs under the old mm's mmap lock.
pub(super) unsafe extern "C" fn fork<B: Backend>(
    old: *mut c_void,
    mm: *mut c_void,
) -> *const c_void {
    // SAFETY: This is a hook.
    unsafe { instance::<B>() }.mm_inherit(MmId(mm.addr()), MmId(old.addr()), false);
    ptr::null()
}

/// # Safety
///
/// It is the hook of `membarrier_exec_mmap(mm)`, which runs under `exec_update_lock`, just before
/// the task lets go of its old mm.
pub(super) unsafe extern "C" fn exec<B: Backend>(mm: *mut c_void, _: *mut c_void) -> *const c_void {
    // SAFETY: This is a hook.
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
    // SAFETY: This is a hook.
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
    // SAFETY: This is a hook.
    unsafe { instance::<B>() }.files().inode_gone(inode.cast());
    ptr::null()
}
