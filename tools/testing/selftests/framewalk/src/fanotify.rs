// SPDX-License-Identifier: GPL-2.0

//! A listener that is asked before each read of a file.

use anyhow::{ensure, Result};
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use std::{
    ffi::CStr,
    fs::File,
    io::{self, Read, Write},
    mem::offset_of,
    os::fd::{FromRawFd, OwnedFd},
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        Arc,
    },
    thread,
};

type Event = libc::fanotify_event_metadata;

/// It allows all reads until it is told to deny them, and ends soon after it is dropped.
pub struct Guard(Arc<AtomicBool>);

fn answer(mut group: &File, verdict: u32) -> io::Result<()> {
    let mut event = [0; size_of::<Event>()];
    group.read_exact(&mut event)?;
    let fd = *event[offset_of!(Event, fd)..].first_chunk().unwrap();
    // SAFETY: The kernel has opened it for us.
    let _file = unsafe { OwnedFd::from_raw_fd(i32::from_ne_bytes(fd)) };
    group.write_all([fd, verdict.to_ne_bytes()].as_flattened())
}

impl Guard {
    pub fn on(path: &CStr) -> Result<Self> {
        let (add, mask) = (libc::FAN_MARK_ADD, libc::FAN_ACCESS_PERM);
        // SAFETY: The path is a terminated string, and the descriptor is new.
        let group = unsafe {
            let fd = libc::fanotify_init(libc::FAN_CLASS_CONTENT | libc::FAN_CLOEXEC, 0);
            let marked = libc::fanotify_mark(fd, add, mask, libc::AT_FDCWD, path.as_ptr());
            ensure!(marked == 0, "fanotify: {}", io::Error::last_os_error());
            File::from_raw_fd(fd)
        };
        let denies = Arc::new(AtomicBool::new(false));
        let guard = Self(denies.clone());
        thread::spawn(move || {
            let timeout = Timespec {
                tv_sec: 0,
                tv_nsec: 100_000_000,
            };
            while Arc::strong_count(&denies) > 1 {
                if poll(&mut [PollFd::new(&group, PollFlags::IN)], Some(&timeout)) == Ok(1) {
                    let verdict = match denies.load(Relaxed) {
                        true => libc::FAN_DENY,
                        false => libc::FAN_ALLOW,
                    };
                    answer(&group, verdict).unwrap();
                }
            }
        });
        Ok(guard)
    }

    pub fn deny(&self, denies: bool) {
        self.0.store(denies, Relaxed);
    }
}
