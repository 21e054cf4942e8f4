// SPDX-License-Identifier: GPL-2.0

//! Loading and unloading the module, in the guest.

use anyhow::{Context, Result};
use std::{
    ffi::CString,
    fs::File,
    io,
    sync::{Mutex, OnceLock},
    thread::sleep,
    time::Duration,
};

static DEFAULTS: Mutex<&str> = Mutex::new("");

/// Sets the parameters that go before those of each later load.
pub fn set_defaults(parameters: &'static str) {
    *DEFAULTS.lock().unwrap() = parameters;
}

/// Which of the manual's two kernels the guest has, as the headings of its tables call it.
pub fn kernel() -> &'static str {
    match std::fs::read_to_string("/proc/version") {
        Ok(version) if version.contains("(framewalk@guest)") => "Patched",
        _ => "Debian",
    }
}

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

/// The same, once the builds in flight have ended.
pub fn unload_when_idle() -> io::Result<()> {
    let is_busy = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
    for _ in 0..6000 {
        match unload() {
            Err(error) if is_busy(&error) => sleep(Duration::from_millis(10)),
            result => return result,
        }
    }
    unload()
}

/// Loads the module afresh. Unless `parameters` say otherwise, a mapping waits for its table for as
/// long as an emulator on a busy host may need.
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
    unload_when_idle().context("rmmod")?;
    // A parameter may be given only once.
    let is_open =
        |default: &&str| !parameters.contains(default.split_inclusive('=').next().unwrap());
    let defaults = ["max_wait_ms=60000"]
        .into_iter()
        .chain(DEFAULTS.lock().unwrap().split_whitespace());
    let all: Vec<_> = defaults.filter(is_open).chain([parameters]).collect();
    let parameters = CString::new(all.join(" "))?;
    let file = File::open(path)?;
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
