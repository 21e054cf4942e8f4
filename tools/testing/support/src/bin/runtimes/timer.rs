// SPDX-License-Identifier: GPL-2.0

//! The event of `perf record -g -e cpu-clock:u`, for one thread, which also stops at each sample.

use anyhow::{ensure, Result};
use perf_event_open_sys::{bindings::*, perf_event_open};
use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

const PAGE: usize = 4096;
const RING: usize = 4 * PAGE;
/// `PERF_EVENT_IOC_PERIOD`. The bindings pass its argument by value.
const SET_PERIOD: libc::c_ulong = 0x4008_2404;

pub struct Timer {
    fd: OwnedFd,
    ring: *mut u8,
}

/// Between one and one and a half `period`s, so that no loop stays in step with the samples.
fn jittered(period: Duration) -> u64 {
    period.mul_f64(1.0 + fastrand::f64() / 2.0).as_nanos() as u64
}

impl Timer {
    /// The thread gets SIGTRAP before it runs another instruction, so it must be traced.
    pub fn start(tid: u32, period: Duration) -> Result<Self> {
        let mut attr = perf_event_attr {
            size: size_of::<perf_event_attr>() as u32,
            type_: PERF_TYPE_SOFTWARE,
            config: PERF_COUNT_SW_CPU_CLOCK.into(),
            sample_type: PERF_SAMPLE_CALLCHAIN.into(),
            ..Default::default()
        };
        attr.__bindgen_anon_1.sample_period = jittered(period);
        attr.set_exclude_kernel(1);
        attr.set_exclude_callchain_kernel(1);
        attr.set_remove_on_exec(1);
        attr.set_sigtrap(1);
        let flags = PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: The attribute is valid.
        let fd = unsafe { perf_event_open(&mut attr, tid as i32, -1, -1, flags) };
        ensure!(fd >= 0, "perf_event_open: {}", io::Error::last_os_error());
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: The descriptor is new, and the kernel picks the place of the mapping.
        let (ring, fd) = unsafe {
            let anywhere = std::ptr::null_mut();
            let ring = libc::mmap(anywhere, PAGE + RING, access, libc::MAP_SHARED, fd, 0);
            (ring, OwnedFd::from_raw_fd(fd))
        };
        let error = io::Error::last_os_error();
        ensure!(ring != libc::MAP_FAILED, "mmap: {error}");
        let ring = ring.cast();
        Ok(Self { fd, ring })
    }

    pub fn restart(&self, period: Duration) -> Result<()> {
        // SAFETY: The pointer comes from a reference.
        let result = unsafe { libc::ioctl(self.fd.as_raw_fd(), SET_PERIOD, &jittered(period)) };
        ensure!(result == 0, "PERIOD: {}", io::Error::last_os_error());
        Ok(())
    }

    /// The callchains since the last call, each from its pc on.
    pub fn take(&mut self) -> Vec<Vec<u64>> {
        let page = self.ring.cast::<perf_event_mmap_page>();
        // SAFETY: The first page is the header, and the ring follows it. The kernel leaves the
        // words between tail and head alone.
        let words: Vec<u64> = unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*page).data_head).load(Ordering::Acquire);
            let tail = AtomicU64::from_ptr(&raw mut (*page).data_tail);
            let word = |at| *self.ring.add(PAGE + at as usize % RING).cast::<u64>();
            let unread = (tail.load(Ordering::Relaxed)..head).step_by(8);
            let words = unread.map(word).collect();
            tail.store(head, Ordering::Release);
            words
        };
        let (mut chains, mut rest) = (Vec::new(), &words[..]);
        while let [header, ..] = *rest {
            let record;
            (record, rest) = rest.split_at((header >> 48) as usize / 8);
            if let (PERF_RECORD_SAMPLE, [_, _, PERF_CONTEXT_USER, chain @ ..]) =
                (header as u32, record)
            {
                chains.push(chain.to_vec());
            }
        }
        chains
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: Nothing points into the mapping any more.
        unsafe { libc::munmap(self.ring.cast(), PAGE + RING) };
    }
}
