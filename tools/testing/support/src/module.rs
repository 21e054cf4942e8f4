// SPDX-License-Identifier: GPL-2.0

//! Loading and unloading the module, in the guest.

use anyhow::{Context, Result};
use std::{ffi::CString, fs::File, io, sync::OnceLock};

/// Unloads the module if it is loaded.
pub fn unload() -> io::Result<()> {
    // SAFETY: The name is a terminated string.
    if unsafe {
        libc::syscall(
            libc::SYS_delete_module,
            c"framewalk".as_ptr(),
            libc::O_NONBLOCK,
        )
    } == 0
    {
        return Ok(());
    }
    Some(io::Error::last_os_error())
        .filter(|error| error.kind() != io::ErrorKind::NotFound)
        .map_or(Ok(()), Err)
}

/// Loads the module afresh.
pub fn reload(parameters: &str) -> Result<()> {
    static PATH: OnceLock<Option<String>> = OnceLock::new();
    let path = PATH.get_or_init(|| crate::shell("modinfo -n framewalk").ok());
    load_file(
        path.as_ref()
            .context("modinfo does not know framewalk")?
            .trim(),
        parameters,
    )
}

/// Loads a build of the module in place of the present one.
pub fn load_file(path: &str, parameters: &str) -> Result<()> {
    use std::os::fd::AsRawFd;
    unload().context("rmmod")?;
    let (file, parameters) = (File::open(path)?, CString::new(parameters)?);
    // SAFETY: The parameters are a terminated string.
    match unsafe {
        libc::syscall(
            libc::SYS_finit_module,
            file.as_raw_fd(),
            parameters.as_ptr(),
            0,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()).context("insmod"),
    }
}
