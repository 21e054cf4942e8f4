// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Perf events and their ring buffers. No crate has them for 32-bit ARM.

#![allow(missing_docs, reason = "the names are those of perf_event_open(2)")]

use rustix::mm::{mmap, munmap, MapFlags, ProtFlags};
use std::{
    io,
    os::fd::{AsFd, FromRawFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering},
};

pub const TYPE_HARDWARE: u32 = 0;
pub const TYPE_SOFTWARE: u32 = 1;
pub const TYPE_TRACEPOINT: u32 = 2;

pub const HW_CPU_CYCLES: u64 = 0;
pub const SW_CPU_CLOCK: u64 = 0;
pub const SW_CONTEXT_SWITCHES: u64 = 3;
pub const SW_DUMMY: u64 = 9;

pub const SAMPLE_TID: u64 = 1 << 1;
pub const SAMPLE_CALLCHAIN: u64 = 1 << 5;

pub const DISABLED: u64 = 1 << 0;
pub const INHERIT: u64 = 1 << 1;
pub const EXCLUDE_KERNEL: u64 = 1 << 5;
pub const ENABLE_ON_EXEC: u64 = 1 << 12;
/// The lowest level of `precise_ip`.
pub const PRECISE_IP: u64 = 1 << 15;
pub const EXCLUDE_CALLCHAIN_KERNEL: u64 = 1 << 21;
pub const REMOVE_ON_EXEC: u64 = 1 << 36;
pub const SIGTRAP: u64 = 1 << 37;
pub const DEFER_CALLCHAIN: u64 = 1 << 38;
pub const DEFER_OUTPUT: u64 = 1 << 39;

pub const RECORD_SAMPLE: u32 = 9;
pub const RECORD_CALLCHAIN_DEFERRED: u32 = 22;

pub const CONTEXT_USER: u64 = -512i64 as u64;
pub const CONTEXT_USER_DEFERRED: u64 = -640i64 as u64;

/// `struct perf_event_attr` up to its fourth size, which all machines lay out alike.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Attr {
    pub kind: u32,
    /// The methods fill it in.
    pub size: u32,
    pub config: u64,
    /// Or a frequency, by a flag.
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    /// Or a number of bytes, by a flag.
    pub wakeup_events: u32,
    pub bp_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clockid: i32,
}

impl Attr {
    /// Its bytes, as a recording has them.
    pub fn bytes(mut self) -> [u8; size_of::<Self>()] {
        self.size = size_of::<Self>() as u32;
        // SAFETY: It consists of integers, without padding.
        unsafe { std::mem::transmute(self) }
    }

    /// Opens the event. A `pid` of 0 is the calling thread, and -1 stands for any thread or CPU.
    pub fn open(self, pid: i32, cpu: i32) -> io::Result<OwnedFd> {
        const NO_GROUP: libc::c_int = -1;
        const CLOEXEC: libc::c_ulong = 8;
        let mut bytes = self.bytes();
        let attr = bytes.as_mut_ptr();
        // SAFETY: The attribute is valid for its size. The kernel checks any pointer in it, and
        // only reads through it.
        let fd =
            unsafe { libc::syscall(libc::SYS_perf_event_open, attr, pid, cpu, NO_GROUP, CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: The descriptor is new.
        Ok(unsafe { OwnedFd::from_raw_fd(fd as libc::c_int) })
    }
}

/// An event's records.
///
/// # Invariants
///
/// `start` is a mapping of the event: one page for the header, and then `bytes`.
pub struct Ring {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: It owns the mapping.
unsafe impl Send for Ring {}

impl Ring {
    /// Where the header has `data_head` and `data_tail`.
    const HEAD: usize = 1024;
    const TAIL: usize = 1032;

    /// Maps a buffer of `pages`, which must be a power of two.
    pub fn new(event: impl AsFd, pages: usize) -> io::Result<Self> {
        let (page, access) = (
            rustix::param::page_size(),
            ProtFlags::READ | ProtFlags::WRITE,
        );
        let (anywhere, bytes) = (std::ptr::null_mut(), pages * page);
        // SAFETY: The kernel picks the place.
        let start = unsafe { mmap(anywhere, page + bytes, access, MapFlags::SHARED, event, 0) }?;
        let start = start.cast();
        Ok(Self { start, bytes })
    }

    /// The words that have come since the last call. [`records`] takes them apart.
    pub fn take(&mut self) -> Vec<u64> {
        // SAFETY: By the type invariants. The kernel leaves the words between tail and head alone.
        unsafe {
            let counter = |at| AtomicU64::from_ptr(self.start.add(at).cast());
            let data = self.start.add(rustix::param::page_size());
            let word = |at: u64| *data.add(at as usize % self.bytes).cast::<u64>();
            // A 32-bit kernel counts in 32 bits, and wraps.
            let head = counter(Self::HEAD).load(Ordering::Acquire);
            let tail = counter(Self::TAIL).load(Ordering::Relaxed);
            let unread = (head.wrapping_sub(tail) as u32 / 8).into();
            let words = (0..unread).map(|i: u64| word(tail + 8 * i)).collect();
            counter(Self::TAIL).store(head, Ordering::Release);
            words
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, and nothing points into the mapping any more.
        let _ = unsafe { munmap(self.start.cast(), rustix::param::page_size() + self.bytes) };
    }
}

/// Each record's type, and its words from its header on.
pub fn records(mut words: &[u64]) -> impl Iterator<Item = (u32, &[u64])> {
    std::iter::from_fn(move || {
        let header = *words.first()?;
        let record;
        (record, words) = words.split_at_checked(((header >> 48) as usize / 8).max(1))?;
        Some((header as u32, record))
    })
}
