// SPDX-License-Identifier: GPL-2.0

//! The hooks that walk a stack: for perf and BPF, for ftrace, and for the deferred mode.

use crate::{
    sys::{
        backend::{instance, Backend},
        sample::{self, WalkRequest},
        shim,
    },
    unwind::Address,
};
use core::{ptr, slice};
use kernel::prelude::*;

/// Fills `entries` with the pc and the return addresses, and counts them, or names an address to
/// fault in. Returns `None` if the stack is for the kernel's own walker. Any context.
///
/// # Safety
///
/// The caller is a hook, or pins the module. `regs` are the current task's user registers.
#[inline(never)]
unsafe fn walk<B: Backend>(
    regs: *mut c_void,
    entries: &mut [u64],
    may_fault: bool,
) -> Option<Result<usize, Address>> {
    let first = entries.first_mut()?;
    let mut top = shim::framewalk_top::default();
    // SAFETY: By the safety requirements.
    if !unsafe { shim::framewalk_begin_walk(regs, &mut top) } {
        return None;
    }
    *first = top.ip;
    let request = WalkRequest {
        regs: regs.cast(),
        compat: top.compat,
        at_function_start: top.at_function_start,
        may_fault,
    };
    // SAFETY: The caller is a registered hook or pins the module, so `instance` is valid.
    let backend = unsafe { instance::<B>() };
    // SAFETY: The shim has entered the context that `serve` asks for.
    let length =
        unsafe { sample::serve(request, entries, |sample, rest| backend.walk(sample, rest)) };
    // SAFETY: The walk has begun.
    unsafe { shim::framewalk_end_walk() };
    Some(length)
}

/// # Safety
///
/// It is the hook of `perf_callchain_user(context, regs)`.
pub(super) unsafe extern "C" fn for_perf<B: Backend>(
    context: *mut c_void,
    regs: *mut c_void,
) -> *const c_void {
    // SAFETY: Those are the function's arguments, and the callchain is this call's alone.
    unsafe {
        let room = shim::framewalk_perf_room(context);
        let entries = slice::from_raw_parts_mut(room.entries, room.count as usize);
        if let Some(Ok(count)) = walk::<B>(regs, entries, false) {
            shim::framewalk_perf_finish(context, count as u32);
        }
    }
    ptr::null()
}

/// # Safety
///
/// It is the hook of `stack_trace_save_user(store, size)`.
pub(super) unsafe extern "C" fn for_ftrace<B: Backend>(
    store: *mut c_void,
    size: *mut c_void,
) -> *const c_void {
    /// A replacement cannot be told the count, but no entry is 0 and the rest are.
    unsafe extern "C" fn count(store: *const u64, size: c_uint) -> c_uint {
        // SAFETY: The hook has just filled that array.
        let entries = unsafe { slice::from_raw_parts(store, size as usize) };
        entries.iter().take_while(|&&entry| entry != 0).count() as c_uint
    }

    // SAFETY: Those are the function's arguments, and a long is a `u64`.
    let entries = unsafe { slice::from_raw_parts_mut(store.cast(), size as c_uint as usize) };
    // SAFETY: This hook is registered, and the registers are the current task's.
    match unsafe { walk::<B>(shim::framewalk_user_regs(), entries, false) } {
        Some(Ok(stored)) => {
            entries.iter_mut().skip(stored).for_each(|entry| *entry = 0);
            count as *const c_void
        }
        _ => ptr::null(),
    }
}

pub(super) mod deferred {
    use super::{ptr, shim, slice, Address, Backend};
    use crate::sys::code::is_committed;
    use kernel::prelude::*;

    /// # Safety
    ///
    /// The caller is the hook of `unwind_user(trace, max)`, or a replacement that pins the module.
    unsafe fn fill<B: Backend>(
        trace: *mut c_void,
        max: c_uint,
        may_fault: bool,
    ) -> Option<Result<(), Address>> {
        // SAFETY: Those are the function's arguments, and a long is a `u64`.
        unsafe {
            let entries = shim::framewalk_deferred_entries(trace);
            let entries = slice::from_raw_parts_mut(entries, max as usize);
            let walked = super::walk::<B>(shim::framewalk_user_regs(), entries, may_fault)?;
            Some(walked.map(|count| shim::framewalk_deferred_finish(trace, count as u32)))
        }
    }

    extern "C" fn done(_trace: *mut c_void, _max: c_uint) -> c_int {
        0
    }

    /// # Safety
    ///
    /// It replaces `unwind_user`, and the hook has pinned the module for it.
    unsafe extern "C" fn with_faults<B: Backend>(trace: *mut c_void, max: c_uint) -> c_int {
        // Pages can be reclaimed as fast as they come in, hence the bound.
        let (mut faults, mut may_fault) = (0..max, true);
        // SAFETY: By the safety requirements. `unwind_user` may sleep.
        unsafe {
            shim::framewalk_deferred_finish(trace, 0);
            while let Some(Err(fault)) = fill::<B>(trace, max, may_fault) {
                may_fault = faults.next().is_some() && shim::framewalk_fault_in(fault.0);
            }
            shim::framewalk_unpin_module();
        }
        0
    }

    /// Only a walk that has to wait for a page pins the module, so sampling does not hold up
    /// `rmmod`.
    ///
    /// # Safety
    ///
    /// It is the hook of `unwind_user(trace, max)`.
    pub(in super::super) unsafe extern "C" fn walk<B: Backend>(
        trace: *mut c_void,
        max: *mut c_void,
    ) -> *const c_void {
        // SAFETY: By the safety requirements.
        match unsafe { fill::<B>(trace, max as c_uint, is_committed()) } {
            Some(Ok(())) => done as *const c_void,
            // SAFETY: A registered hook keeps the module in memory while it tries to pin it.
            Some(Err(_)) if unsafe { shim::framewalk_pin_module() } => {
                with_faults::<B> as *const c_void
            }
            _ => ptr::null(),
        }
    }

    /// A sample that comes after the deferred walk would get no stack. Refused, perf walks at once.
    pub(in super::super) extern "C" fn request(_: *mut c_void, _: *mut c_void) -> *const c_void {
        /// # Safety
        ///
        /// It replaces `unwind_deferred_request`.
        unsafe extern "C" fn refuse(_work: *mut c_void, cookie: *mut u64) -> c_int {
            // SAFETY: The function sets it whatever it returns.
            unsafe { cookie.write(0) };
            EINVAL.to_errno()
        }

        // SAFETY: The shim only reads a field of the current task.
        match unsafe { shim::framewalk_too_late_to_defer() } {
            true => refuse as *const c_void,
            false => ptr::null(),
        }
    }
}
