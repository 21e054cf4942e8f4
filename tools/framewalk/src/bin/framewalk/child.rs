// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running other programs.

use crate::output::{Output, Status};
use framewalk::{Error, Result};
use rustix::fs::{access, Access};
use signal_hook::consts::{SIGINT, SIGTERM};
use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, ErrorKind},
    os::unix::{
        ffi::OsStrExt,
        process::{CommandExt, ExitStatusExt},
    },
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{atomic::AtomicBool, Arc},
};

/// The command in `words`, of which there is at least one.
pub fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// This program again, to work in the background. It holds none of our files or directories, and
/// gets no signal from the terminal.
pub fn helper(arguments: &[&str]) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("framewalk")
        .args(arguments)
        .current_dir("/")
        .process_group(0);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    framewalk::inherit_no_files(&mut command);
    command
}

/// Fails if there is no such program to run, by its path or in `PATH`.
pub fn check_runnable(program: &OsStr) -> io::Result<()> {
    let check = |path: &Path| access(path, Access::EXEC_OK);
    match env::var_os("PATH") {
        _ if program.as_bytes().contains(&b'/') => Ok(check(program.as_ref())?),
        Some(list) if env::split_paths(&list).all(|it| check(&it.join(program)).is_err()) => {
            Err(io::Error::from_raw_os_error(libc::ENOENT))
        }
        _ => Ok(()),
    }
}

/// Reports that `program` could not be started, and returns the status that a shell would.
pub fn not_started(program: &OsStr, source: io::Error) -> Status {
    let status = Status(if source.kind() == ErrorKind::NotFound {
        127
    } else {
        126
    });
    let what = Path::new(program).into();
    Output::new(false).error(&Error::Io { what, source });
    status
}

/// The status that a shell would report.
pub fn status(exit: ExitStatus) -> Status {
    Status(
        exit.code()
            .or(exit.signal().map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
    )
}

/// Makes SIGINT and SIGTERM set a flag, so that there is time to report and to clean up.
pub fn catch_interrupts() -> Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&flag)).map_err(Error::on("sigaction"))?;
    }
    Ok(flag)
}

/// What became of a command, with the status that a shell would report.
pub enum Outcome {
    Ended(Status),
    NotStarted(Status),
}

/// Runs `command` to its end, and calls `meanwhile` ten times a second. An interrupt is passed on.
pub fn supervise(
    command: &mut Command,
    started: impl FnOnce(&mut Child),
    mut meanwhile: impl FnMut() -> Result,
) -> Result<Outcome> {
    let interrupted = catch_interrupts()?;
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            let status = not_started(command.get_program(), error);
            return Ok(Outcome::NotStarted(status));
        }
    };
    started(&mut child);
    loop {
        if let Some(exit) = child.try_wait().map_err(Error::on(command.get_program()))? {
            return Ok(Outcome::Ended(status(exit)));
        }
        if interrupted.swap(false, std::sync::atomic::Ordering::Relaxed) {
            let _ = rustix::process::kill_process(
                rustix::process::Pid::from_child(&child),
                rustix::process::Signal::INT,
            );
        }
        meanwhile()?;
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}
