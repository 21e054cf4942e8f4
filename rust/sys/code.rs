// SPDX-License-Identifier: GPL-2.0

//! From a new executable mapping to the backend, before the task returns to user mode.

use super::{
    backend::{instance, Backend},
    mm::{self, MappedRange, Object},
    rcu_map::InRcu,
    shim,
};
use core::{
    mem::MaybeUninit,
    slice,
    sync::atomic::{AtomicBool, Ordering},
};
use kernel::{bindings, fs::File, prelude::*, sync::rcu};

/// A pin does not keep a module whose loading fails, so no callback takes one until this is set.
static COMMITTED: AtomicBool = AtomicBool::new(false);

pub(super) fn is_committed() -> bool {
    COMMITTED.load(Ordering::Acquire)
}

/// Lets tasks sleep inside the module, and finds the vDSOs of the running processes.
pub(super) fn commit(backend: &impl Backend) {
    COMMITTED.store(true, Ordering::Release);
    let lacks = |is_32_bit| !has_vdso(is_32_bit).load(Ordering::Relaxed);
    let lacks_any = || lacks(true) || cfg!(CONFIG_64BIT) && lacks(false);
    for (mm, _) in mm::of_all_threads().take_while(|_| lacks_any()) {
        // SAFETY: The reference is a user.
        unsafe { find_vdso(backend, mm.as_raw()) };
    }
}

/// Whether the vDSO of 32-bit or of 64-bit tasks has been found. That takes a process that maps it.
fn has_vdso(is_32_bit: bool) -> &'static AtomicBool {
    static OF_32_BITS: AtomicBool = AtomicBool::new(false);
    static OF_64_BITS: AtomicBool = AtomicBool::new(false);
    match is_32_bit {
        true => &OF_32_BITS,
        false => &OF_64_BITS,
    }
}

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
        let is_32_bit = matches!(image.get(E_MACHINE), Some(&(EM_386 | EM_ARM)));
        has_vdso(is_32_bit).store(true, Ordering::Relaxed);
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
            let mapping = MappedRange::from_raw(&code.mapping);
            backend.file_load(File::from_raw_file(code.file), &mapping);
        }
    }
}

/// Takes note of an executable VMA of the current mm that is new or has new permissions. Does not
/// sleep.
///
/// # Safety
///
/// The caller is a callback of a registered `B`, and holds the mmap lock of `vma`.
#[inline(always)]
pub(super) unsafe fn mapped<B: Backend>(vma: *mut c_void) {
    let mut code = MaybeUninit::uninit();
    // SAFETY: The VMA is stable, and holds its file. If the shim says yes, it has filled `code` in.
    unsafe {
        if shim::framewalk_describe_code(vma, code.as_mut_ptr()) && is_committed() {
            let code = code.assume_init_ref();
            let wanted = if code.file.is_null() {
                !has_vdso(code.is_32_bit).load(Ordering::Relaxed)
            } else {
                let (file, guard) = (File::from_raw_file(code.file), rcu::read_lock());
                let mapping = MappedRange::from_raw(&code.mapping);
                instance::<B>().file_mapped(file, &mapping, InRcu::new(&guard))
            };
            if wanted {
                shim::framewalk_before_user_mode(Some(load::<B>), code);
            }
        }
    }
}
