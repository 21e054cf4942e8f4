// SPDX-License-Identifier: GPL-2.0

//! Files that are mapped into a process.

use super::{array::Array, gfp, mm::MmId, shim};
use core::ptr;
use kernel::{bindings, error::from_err_ptr, fs::File, prelude::*};

/// Changes whenever a file's contents may have.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Stamp {
    pub(crate) size: u64,
    version: u64,
    times: [(i64, u32); 2],
}

impl Stamp {
    /// The present stamp of `file`. Does not sleep.
    pub(crate) fn of(file: &File) -> Self {
        let mut raw = shim::framewalk_stamp::default();
        // SAFETY: Both pointers come from references.
        unsafe { shim::framewalk_file_stamp(file.as_ptr(), &mut raw) };
        Self {
            size: raw.size,
            version: raw.version,
            times: [
                (raw.ctime_sec, raw.ctime_nsec),
                (raw.mtime_sec, raw.mtime_nsec),
            ],
        }
    }
}

/// Names a mounted file system, for as long as one of its files is open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileSystem(pub(crate) usize);

impl FileSystem {
    pub(crate) fn of(file: &File) -> Self {
        // SAFETY: The pointer comes from a reference.
        Self(unsafe { shim::framewalk_file_system(file.as_ptr()) }.addr())
    }
}

/// How a user would know a file.
#[derive(Default)]
pub(crate) struct Name {
    pub(crate) path: KVec<u8>,
    pub(crate) inode: u64,
    pub(crate) device: u32,
}

impl Name {
    /// The name of `file` as the current task sees it. A path that is too long is left empty.
    pub(crate) fn of(file: &File) -> Result<Self> {
        const SIZE: usize = 4096;
        let mut name = Self::default();
        let mut buffer = Array::default();
        buffer.reserve(SIZE)?;
        buffer.fill_up(SIZE, 0u8);
        // SAFETY: The pointers come from references, and the buffer has `SIZE` bytes.
        let path = from_err_ptr(unsafe {
            let (inode, device) = (&mut name.inode, &mut name.device);
            shim::framewalk_file_path(
                file.as_ptr(),
                buffer.as_mut_ptr(),
                SIZE as c_int,
                inode,
                device,
            )
        });
        if let Ok(path) = path {
            // SAFETY: d_path() has returned a terminated string inside `buffer`.
            let path = unsafe { CStr::from_char_ptr(path) };
            name.path.extend_from_slice(path.to_bytes(), gfp())?;
        }
        Ok(name)
    }

    pub(crate) fn copy(&self) -> Result<Self> {
        let mut path = KVec::new();
        path.extend_from_slice(&self.path, gfp())?;
        Ok(Self { path, ..*self })
    }
}

/// Whether `file` is executable in an address space that `is_wanted`, which must not sleep.
pub(crate) fn is_run_by(file: &File, is_wanted: &dyn Fn(MmId) -> bool) -> bool {
    /// # Safety
    ///
    /// `data` points to `is_wanted`.
    unsafe extern "C" fn ask(data: *const c_void, mm: *mut bindings::mm_struct) -> bool {
        // SAFETY: By the safety requirements.
        unsafe { (*data.cast::<&dyn Fn(MmId) -> bool>())(MmId(mm.addr())) }
    }
    // SAFETY: The file is valid, and the shim only passes the pointer on to `ask`.
    unsafe { shim::framewalk_is_run_by(file.as_ptr(), Some(ask), ptr::from_ref(&is_wanted).cast()) }
}

/// Reads from `file` at `offset`, and returns how many bytes there were.
pub(crate) fn read(file: &File, offset: u64, buffer: &mut [u8]) -> Result<usize> {
    let offset = offset.try_into()?;
    // SAFETY: The pointers come from references, and the length is the buffer's.
    let count = unsafe {
        shim::framewalk_read_file(
            file.as_ptr(),
            buffer.as_mut_ptr().cast(),
            buffer.len(),
            offset,
        )
    };
    usize::try_from(count).map_err(|_| EIO)
}
