// SPDX-License-Identifier: GPL-2.0

//! The ioctls as they are, for requests that the library would not make.

use framewalk::abi::{self, framewalk_section, framewalk_set_sections};
use rustix::{
    ioctl::{opcode, Direction},
    mm::{mmap, MapFlags, ProtFlags},
};
use std::{fs::File, io, os::fd::AsRawFd};

pub struct Raw(File);

impl Raw {
    pub fn open() -> io::Result<Self> {
        File::open("/dev/framewalk").map(Self)
    }

    /// Makes an ioctl whose argument is at `address`, and returns its errno or 0.
    ///
    /// # Safety
    ///
    /// What the ioctl writes, through `address` or pointers there, is the caller's to overwrite.
    pub unsafe fn call(
        &self,
        direction: Direction,
        number: u32,
        size: usize,
        address: usize,
    ) -> i32 {
        let request = opcode::from_components(
            direction,
            abi::FRAMEWALK_IOCTL_TYPE as u8,
            number as u8,
            size,
        );
        // SAFETY: By the safety requirements.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request as libc::Ioctl, address) } {
            0.. => 0,
            _ => io::Error::last_os_error().raw_os_error().unwrap(),
        }
    }

    /// Makes an ioctl that only reads its argument.
    pub fn send<T>(&self, number: u32, argument: &T) -> i32 {
        // SAFETY: With this direction, nothing is written.
        unsafe {
            self.call(
                Direction::Write,
                number,
                size_of::<T>(),
                std::ptr::from_ref(argument) as usize,
            )
        }
    }

    pub fn set(&self, request: &framewalk_set_sections) -> i32 {
        self.send(abi::FRAMEWALK_NR_SET_SECTIONS, request)
    }
}

/// A request for the caller's own range, with one section.
pub fn request(start: u64, size: u64, kind: u32, bytes: &[u8]) -> framewalk_set_sections {
    let mut request = framewalk_set_sections {
        pidfd: abi::FRAMEWALK_SELF,
        start,
        end: start + size,
        ..Default::default()
    };
    request.sections[kind as usize] = framewalk_section {
        address: 0,
        length: bytes.len() as u64,
        bytes: bytes.as_ptr() as u64,
    };
    request
}

/// Memory of our own, which stands for a JIT's.
pub struct Arena {
    pub start: u64,
    size: usize,
}

impl Arena {
    pub fn new(size: usize) -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: The kernel picks the place.
        let start = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                size,
                libc::PROT_READ | libc::PROT_EXEC,
                flags,
                -1,
                0,
            )
        };
        assert_ne!(start, libc::MAP_FAILED);
        Self {
            start: start as u64,
            size,
        }
    }

    /// Maps a file over all of it, as code.
    pub fn map(&self, file: &File, offset: u64) -> io::Result<()> {
        let (protection, flags) = (
            ProtFlags::READ | ProtFlags::EXEC,
            MapFlags::PRIVATE | MapFlags::FIXED,
        );
        // SAFETY: The range is this arena's, and nothing points into it.
        unsafe {
            mmap(
                self.start as *mut _,
                self.size,
                protection,
                flags,
                file,
                offset,
            )
        }?;
        Ok(())
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: Nothing points into it.
        unsafe { libc::munmap(self.start as *mut _, self.size) };
    }
}
