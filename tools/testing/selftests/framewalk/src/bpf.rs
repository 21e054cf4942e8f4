// SPDX-License-Identifier: GPL-2.0

//! The smallest BPF program that calls `bpf_get_stackid`, which Debian's bpftrace does not use.

use anyhow::{ensure, Result};
use framewalk_testing::perf::Event;
use rustix::process::{setrlimit, Resource, Rlimit};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const DEPTH: usize = 127;

/// Makes the `bpf` system call with the first words of its attribute.
///
/// # Safety
///
/// The pointers in `attribute` are valid for `command`.
unsafe fn bpf(command: i32, attribute: &[u64]) -> Result<i32> {
    // SAFETY: By the safety requirements.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            attribute.as_ptr(),
            size_of_val(attribute),
        )
    };
    ensure!(
        result >= 0,
        "bpf({command}): {}",
        std::io::Error::last_os_error()
    );
    Ok(result as i32)
}

/// A stack map with one bucket, which a program fills whenever an event fires.
pub struct StackMap(OwnedFd);

impl StackMap {
    pub fn attach(event: &Event) -> Result<Self> {
        // Before Linux 5.11, maps count against this limit.
        let unlimited = Rlimit {
            current: None,
            maximum: None,
        };
        setrlimit(Resource::Memlock, unlimited)?;
        let pair = |low: u64, high: u64| low | (high << 32);
        // SAFETY: MAP_CREATE of a STACK_TRACE map takes no pointers, and returns a new descriptor.
        let map =
            unsafe { OwnedFd::from_raw_fd(bpf(0, &[pair(7, 4), pair(DEPTH as u64 * 8, 1)])?) };
        let code = [
            pair(0x0008_1279, 0),                 // r2 = the number of the system call
            pair(0x0004_0255, 4000),              // unless it is PROBE()'s, skip four
            pair(0x1218, map.as_raw_fd() as u64), // r2 = map
            0,
            pair(0x03b7, 0x100), // r3 = BPF_F_USER_STACK
            pair(0x0085, 27),    // call bpf_get_stackid
            pair(0x00b7, 1),     // r0 = 1, so that perf gets the event too
            pair(0x0095, 0),     // exit
        ];
        let attribute = [
            pair(5, code.len() as u64),
            code.as_ptr() as u64,
            c"GPL".as_ptr() as u64,
        ];
        // SAFETY: PROG_LOAD of a TRACEPOINT program reads the code and the licence, and returns a
        // new descriptor.
        let program = unsafe { OwnedFd::from_raw_fd(bpf(5, &attribute)?) };
        event.set_bpf(&program)?;
        Ok(Self(map))
    }

    pub fn only_stack(&self) -> Result<Vec<u64>> {
        let (key, mut stack) = (0u32, vec![0; DEPTH]);
        // SAFETY: MAP_LOOKUP_ELEM reads a key and writes a value, of the sizes that the map has.
        unsafe {
            bpf(
                1,
                &[
                    self.0.as_raw_fd() as u64,
                    &raw const key as u64,
                    stack.as_mut_ptr() as u64,
                ],
            )?
        };
        stack.retain(|&address| address != 0);
        Ok(stack)
    }
}
