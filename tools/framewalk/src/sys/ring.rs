// SPDX-License-Identifier: GPL-2.0

//! A perf event, and the buffer in which the kernel leaves its records.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering},
};

const PERF_FLAG_FD_CLOEXEC: libc::c_ulong = 8;
/// Where `struct perf_event_mmap_page` has `data_head` and `data_tail`.
const HEAD: usize = 1024;
const TAIL: usize = 1032;

/// A perf event with its buffer.
///
/// # Invariants
///
/// `start` is a shared mapping of the event: a page for the header, and `size` bytes of records.
pub struct Ring {
    event: OwnedFd,
    start: *mut u8,
    page: usize,
    size: usize,
}

// SAFETY: The mapping belongs to the value, and to no thread.
unsafe impl Send for Ring {}

impl Ring {
    /// Opens an event. `attr` is a `struct perf_event_attr`, and the buffer has at least `size` bytes.
    pub fn open(attr: &[u8; 128], pid: i32, cpu: i32, size: usize) -> io::Result<Self> {
        // The kernel reads as much as the struct says that it has, and may write that field.
        let mut attr = *attr;
        attr[4..8].copy_from_slice(&128u32.to_ne_bytes());
        let flags = PERF_FLAG_FD_CLOEXEC;
        let attr = attr.as_mut_ptr();
        // SAFETY: The attribute is valid for its size.
        let fd = unsafe { libc::syscall(libc::SYS_perf_event_open, attr, pid, cpu, -1, flags) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: The descriptor is new.
        let event = unsafe { OwnedFd::from_raw_fd(fd as _) };

        let page = rustix::param::page_size();
        let size = size.max(page).next_power_of_two();
        let (anywhere, access) = (std::ptr::null_mut(), libc::PROT_READ | libc::PROT_WRITE);
        let fd = event.as_raw_fd();
        // SAFETY: The kernel picks the place.
        let start = unsafe { libc::mmap(anywhere, page + size, access, libc::MAP_SHARED, fd, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let start = start.cast();
        Ok(Self {
            event,
            start,
            page,
            size,
        })
    }

    /// Moves the records that have come to the end of `records`.
    pub fn drain(&mut self, records: &mut Vec<u8>) {
        // SAFETY: By the invariant, these are aligned words of the header.
        let word = |at| unsafe { AtomicU64::from_ptr(self.start.add(at).cast()) };
        let head = word(HEAD).load(Ordering::Acquire);
        let tail = word(TAIL).load(Ordering::Relaxed);
        let length = head.wrapping_sub(tail).min(self.size as u64) as usize;
        let first = (tail % self.size as u64) as usize;
        let to_end = length.min(self.size - first);
        for (at, length) in [(first, to_end), (0, length - to_end)] {
            // SAFETY: That is in the mapping, and the kernel leaves it alone until the tail passes it.
            let part =
                unsafe { std::slice::from_raw_parts(self.start.add(self.page + at), length) };
            records.extend_from_slice(part);
        }
        word(TAIL).store(head, Ordering::Release);
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is our mapping, and nothing points into it any more.
        unsafe { libc::munmap(self.start.cast(), self.page + self.size) };
    }
}
