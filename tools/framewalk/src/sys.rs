// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The system calls that no safe crate makes.

use crate::abi::{self, *};
use rustix::{
    ioctl::{opcode, Direction},
    mm::{mmap, munmap, MapFlags, ProtFlags},
};
use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
};

/// The result of an ioctl, or its errno.
pub(crate) type Raw<T> = Result<T, i32>;

/// # Safety
///
/// `T` is the argument of the ioctl `number`, and the pointers in it are valid for that ioctl.
unsafe fn ioctl<T>(device: &File, direction: Direction, number: u32, argument: &mut T) -> Raw<u32> {
    let kind = abi::FRAMEWALK_IOCTL_TYPE as u8;
    let request = opcode::from_components(direction, kind, number as u8, size_of::<T>());
    // SAFETY: By the safety requirements.
    let result = unsafe {
        libc::ioctl(
            device.as_raw_fd(),
            request as libc::Ioctl,
            argument as *mut T,
        )
    };
    u32::try_from(result).map_err(|_| {
        io::Error::last_os_error()
            .raw_os_error()
            .unwrap_or(libc::EIO)
    })
}

pub(crate) fn get_info(device: &File) -> Raw<framewalk_info> {
    let mut info = Default::default();
    // SAFETY: The type matches, and has no pointers.
    unsafe { ioctl(device, Direction::Read, FRAMEWALK_NR_GET_INFO, &mut info) }.map(|_| info)
}

pub(crate) fn get_stats(device: &File) -> Raw<framewalk_stats> {
    let mut stats = Default::default();
    // SAFETY: The type matches, and has no pointers.
    unsafe { ioctl(device, Direction::Read, FRAMEWALK_NR_GET_STATS, &mut stats) }.map(|_| stats)
}

pub(crate) fn set_sections(device: &File, mut request: framewalk_set_sections) -> Raw<()> {
    // SAFETY: The type matches. The kernel only reads through its pointers, and checks them.
    unsafe {
        ioctl(
            device,
            Direction::Write,
            FRAMEWALK_NR_SET_SECTIONS,
            &mut request,
        )
    }
    .map(drop)
}

pub(crate) fn clear_sections(device: &File, mut request: framewalk_clear_sections) -> Raw<()> {
    // SAFETY: The type matches, and has no pointers.
    unsafe {
        ioctl(
            device,
            Direction::Write,
            FRAMEWALK_NR_CLEAR_SECTIONS,
            &mut request,
        )
    }
    .map(drop)
}

pub(crate) fn set_attached(device: &File, mut target: framewalk_target, attached: bool) -> Raw<()> {
    let number = if attached {
        FRAMEWALK_NR_ATTACH
    } else {
        FRAMEWALK_NR_DETACH
    };
    // SAFETY: The type matches both, and has no pointers.
    unsafe { ioctl(device, Direction::Write, number, &mut target) }.map(drop)
}

pub(crate) fn list_tables(
    device: &File,
    target: framewalk_target,
    tables: &mut [framewalk_table],
    names: &mut [u8],
) -> Raw<framewalk_list> {
    let mut request = framewalk_list {
        pidfd: target.pidfd,
        flags: target.flags,
        tables: tables.as_mut_ptr() as u64,
        names: names.as_mut_ptr() as u64,
        table_size: size_of::<framewalk_table>() as u32,
        table_count: tables.len() as u32,
        names_size: names.len() as u32,
        state: 0,
    };
    // SAFETY: The type matches, and its pointers are to buffers of integers of at least those
    // sizes.
    unsafe {
        ioctl(
            device,
            Direction::ReadWrite,
            FRAMEWALK_NR_LIST_TABLES,
            &mut request,
        )
    }
    .map(|_| request)
}

pub(crate) fn drop_unused(device: &File) -> Raw<u32> {
    // SAFETY: It has no argument.
    unsafe { ioctl(device, Direction::None, FRAMEWALK_NR_DROP_UNUSED, &mut ()) }
}

pub(crate) fn start_notes(device: &File, mut request: framewalk_start_notes) -> Raw<()> {
    let number = FRAMEWALK_NR_START_NOTES;
    // SAFETY: The type matches, and has no pointers.
    unsafe { ioctl(device, Direction::Write, number, &mut request) }.map(drop)
}

/// Puts notes in place of what `buffer` holds, up to its capacity. Returns how many were lost.
pub(crate) fn read_notes(device: &File, buffer: &mut Vec<u8>) -> Raw<u64> {
    let mut request = framewalk_read_notes {
        buffer: buffer.as_mut_ptr() as u64,
        size: buffer.capacity() as u32,
        ..Default::default()
    };
    // SAFETY: The type matches, and its pointer is to at least that many bytes. The kernel says how
    // many of them it has written.
    unsafe {
        ioctl(
            device,
            Direction::ReadWrite,
            FRAMEWALK_NR_READ_NOTES,
            &mut request,
        )?;
        buffer.set_len(buffer.capacity().min(request.size as usize));
    }
    Ok(request.lost)
}

/// Sets a recipe for `runtime`, which is mapped meanwhile.
pub(crate) fn set_recipe(
    device: &File,
    runtime: &File,
    ops: &[framewalk_op],
    tag: u32,
    seed: u64,
) -> Raw<()> {
    // SAFETY: The kernel picks the place of the mapping, which nothing reads and which ends here.
    // The request's type matches, and the kernel only reads through its pointers.
    unsafe {
        let mapped = mmap(
            std::ptr::null_mut(),
            1,
            ProtFlags::READ,
            MapFlags::PRIVATE,
            runtime,
            0,
        );
        let address = mapped.map_err(|errno| errno.raw_os_error())?;
        let mut request = framewalk_set_recipe {
            address: address as u64,
            ops: ops.as_ptr() as u64,
            count: ops.len() as u32,
            seed,
            tag,
            ..Default::default()
        };
        let result = ioctl(
            device,
            Direction::Write,
            FRAMEWALK_NR_SET_RECIPE,
            &mut request,
        );
        let _ = munmap(address, 1);
        result.map(drop)
    }
}

/// Has the program of `command` start with no open file but its standard streams.
#[cfg(feature = "command")]
#[doc(hidden)]
pub fn inherit_no_files(command: &mut Command) {
    let mark = || {
        close_fds::set_fds_cloexec(3, &[]);
        Ok(())
    };
    // SAFETY: That function is async-signal-safe.
    unsafe { command.pre_exec(mark) };
}

/// Has the program of `command` get SIGINT when the thread that starts it ends, in whatever way.
pub fn interrupt_at_exit(command: &mut Command) {
    use rustix::process::{getpid, getppid, set_parent_process_death_signal, Signal};
    let parent = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(Signal::INT))?;
        let is_in_time = getppid() == Some(parent);
        is_in_time
            .then_some(())
            .ok_or(rustix::io::Errno::SRCH.into())
    };
    // SAFETY: The closure only makes system calls.
    unsafe { command.pre_exec(arm) };
}

/// The return addresses outside the calling function, by the C library's unwinder. Only glibc has
/// one.
#[doc(hidden)]
#[inline(always)]
pub fn callers() -> Vec<u64> {
    #[cfg(target_env = "gnu")]
    {
        let mut frames = [std::ptr::null_mut(); 64];
        // SAFETY: The buffer has that length.
        let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
        let frames = frames.iter().take(count as usize).skip(1);
        frames.map(|frame| frame.addr() as u64).collect()
    }
    #[cfg(not(target_env = "gnu"))]
    Vec::new()
}

/// Has host names looked up in `/etc/hosts` and by DNS alone. A statically linked program must call
/// this, since any other source is a library that was built for another C library.
#[cfg(target_env = "gnu")]
pub fn use_built_in_resolver() {
    extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            sources: *const libc::c_char,
        ) -> libc::c_int;
    }
    // SAFETY: Both are terminated strings, which the function only reads.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
