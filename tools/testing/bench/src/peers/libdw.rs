// SPDX-License-Identifier: GPL-2.0

//! elfutils' libdw, as perf uses it. It keeps the FDEs that it has read.

use super::Unwinder;
use crate::stacks::{Stack, Workload};
use framewalk::Address;
use framewalk_unwind::arch::Memory;
use std::{
    cell::Cell,
    ffi::{c_char, c_int, c_void, CString},
    ptr::{null, null_mut},
};

type Pointer = *mut c_void;
/// The stack that is being walked.
type Current = Cell<*const Stack>;

#[link(name = "dw")]
#[allow(improper_ctypes, reason = "C only hands our argument back")]
extern "C" {
    fn dwfl_begin(callbacks: *const usize) -> Pointer;
    fn dwfl_report_elf(
        dwfl: Pointer,
        name: *const c_char,
        path: *const c_char,
        fd: c_int,
        base: u64,
        add_vaddr: bool,
    ) -> Pointer;
    fn dwfl_report_end(dwfl: Pointer, removed: Pointer, argument: Pointer) -> c_int;
    fn dwfl_attach_state(
        dwfl: Pointer,
        elf: Pointer,
        pid: c_int,
        callbacks: *const usize,
        argument: *const Current,
    ) -> bool;
    fn dwfl_thread_state_registers(
        thread: Pointer,
        first: c_int,
        count: u32,
        values: *const u64,
    ) -> bool;
    fn dwfl_getthread_frames(
        dwfl: Pointer,
        tid: c_int,
        callback: usize,
        argument: Pointer,
    ) -> c_int;
    fn dwfl_frame_pc(frame: Pointer, pc: *mut u64, is_activation: *mut bool) -> bool;
}

extern "C" fn no_file() -> c_int {
    -1
}

extern "C" fn get_thread(
    _: Pointer,
    _tid: c_int,
    current: *const Current,
    argument: &mut *const Current,
) -> bool {
    *argument = current;
    true
}

extern "C" fn read_memory(_: Pointer, address: u64, value: &mut u64, current: &Current) -> bool {
    // SAFETY: `walk` has set it, and is still running.
    unsafe { &*current.get() }
        .memory
        .read_u64(Address(address))
        .map(|word| *value = word)
        .is_some()
}

extern "C" fn set_registers(thread: Pointer, current: &Current) -> bool {
    // SAFETY: `walk` has set it, and is still running. There are more than 17 values.
    unsafe {
        let mut registers = (*current.get()).registers;
        registers.general[16] = registers.pc.0;
        dwfl_thread_state_registers(thread, 0, 17, registers.general.as_ptr())
    }
}

/// The callchain, and the frames so far, the top one included.
struct Output<'a>(&'a mut [u64], usize);

extern "C" fn on_frame(frame: Pointer, output: &mut Output<'_>) -> c_int {
    if let Some(entry) = output.0.get_mut(output.1.wrapping_sub(1)) {
        // SAFETY: The frame is libdw's own.
        unsafe { dwfl_frame_pc(frame, entry, null_mut()) };
    }
    output.1 += 1;
    (output.1 > output.0.len()).into()
}

pub struct Libdw(Pointer, &'static Current);

impl Libdw {
    pub fn new(workload: &Workload) -> Self {
        let files = Box::leak(Box::new([no_file as usize, no_file as usize, 0, 0]));
        let threads = Box::leak(Box::new([
            no_file as usize,
            get_thread as usize,
            read_memory as usize,
            set_registers as usize,
            0,
            0,
        ]));
        let current = Box::leak(Box::new(Cell::new(null())));
        // SAFETY: The arrays have the layouts of Dwfl_Callbacks and Dwfl_Thread_Callbacks, and are
        // never freed.
        unsafe {
            let dwfl = dwfl_begin(files.as_ptr());
            for module in &workload.modules {
                let path = CString::new(&*module.path).unwrap();
                assert!(!dwfl_report_elf(
                    dwfl,
                    path.as_ptr(),
                    path.as_ptr(),
                    -1,
                    module.bias,
                    true
                )
                .is_null());
            }
            dwfl_report_end(dwfl, null_mut(), null_mut());
            assert!(dwfl_attach_state(
                dwfl,
                null_mut(),
                1,
                threads.as_ptr(),
                current
            ));
            Self(dwfl, current)
        }
    }
}

impl Unwinder for Libdw {
    fn walk(&mut self, _: usize, stack: &Stack, entries: &mut [u64]) -> usize {
        let mut output = Output(entries, 0);
        self.1.set(stack);
        // SAFETY: The callback and its argument match.
        unsafe { dwfl_getthread_frames(self.0, 1, on_frame as usize, (&raw mut output).cast()) };
        output.1.saturating_sub(1)
    }
}
