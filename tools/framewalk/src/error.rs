// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What can go wrong, with its cause and its cure.

use crate::{module, Text};
use framewalk_unwind as unwind;
use std::{io, path::Path};

/// The result of this library's functions.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// What can go wrong.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the framewalk module is not loaded; {}", module::cure())]
    NotLoaded,
    /// The kernel has refused to load it.
    #[error("the framewalk module is not loaded, and cannot be: {0}")]
    NotLoadable(String),
    #[error(
        "the module is loaded, but /dev/framewalk is missing; in a container, pass the device in"
    )]
    NoDevice,
    #[error("no permission to {action}; {cure}")]
    Permission { action: String, cure: &'static str },
    #[error("no such process: {0}; give the id of a running process, not of one of its threads")]
    NoSuchProcess(u32),
    #[error("{path}: {error}{}", cure_for(error))]
    BadFile { path: Text, error: unwind::Error },
    #[error("{path}: {problem}")]
    BadDebugFile { path: Text, problem: String },
    #[error("limit reached: {0}")]
    Limit(&'static str),
    /// The module has refused a request for the reason given, with this errno.
    #[error("{reason}")]
    Refused { reason: &'static str, errno: i32 },
    #[error("{what}: {source}")]
    Io { what: Text, source: io::Error },
}

fn cure_for(error: &unwind::Error) -> &'static str {
    match error {
        unwind::Error::NotElf => {
            "; give a program or shared library, or for a script its interpreter"
        }
        unwind::Error::NotLoadable => "; link it first",
        unwind::Error::Truncated => "; copy or install it again",
        unwind::Error::WrongMachine => {
            "; framewalk reads little-endian x86-64, i386, arm64 and arm"
        }
        unwind::Error::TooBig(_) => "; the manual's security page lists the limits",
        _ => "",
    }
}

impl Error {
    /// Makes an error of a failed operation on `path`.
    pub fn on(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Self {
        move |source| {
            let what = Text::from(path.as_ref());
            match source.kind() {
                io::ErrorKind::PermissionDenied => Self::Permission {
                    action: format!("use {what}"),
                    cure: "run as root or as its owner",
                },
                _ => Self::Io { what, source },
            }
        }
    }

    /// What an errno from the module means. `pid` is the process that the request was about.
    pub(crate) fn from_module(errno: i32, pid: u32) -> Self {
        let refused = |reason| Self::Refused { reason, errno };
        match errno {
            libc::EPERM => Self::Permission {
                action: "act on the whole system".into(),
                cure: "that takes CAP_SYS_ADMIN, so run as root",
            },
            libc::EACCES => Self::Permission {
                action: format!("act on process {pid}"),
                cure: "that takes the right to ptrace it, so run as root or as its owner",
            },
            libc::ESRCH => Self::NoSuchProcess(pid),
            libc::EFBIG => Self::Limit(
                "too large for one table; \
                `framewalk status --json` lists the limits",
            ),
            libc::EDQUOT => Self::Limit(
                "table memory of this process or user; \
                raise the module's max_process_kb or max_user_kb",
            ),
            libc::ENOSPC => Self::Limit("table memory in all; raise the module's max_total_kb"),
            libc::EINPROGRESS => refused(
                "its table is still being built; \
                its file system may have stalled",
            ),
            libc::EBUSY => refused(
                "too many builds or attachments at once; \
                the next mapping tries again",
            ),
            libc::ETIMEDOUT => refused(
                "the process's memory map stays locked; \
                a file system may have stalled",
            ),
            libc::EAGAIN => refused("the file kept changing while it was read"),
            libc::ENOEXEC => refused(
                "not an ELF file, or of the wrong architecture for \
                this kernel",
            ),
            libc::EBADMSG => refused("a truncated file or a malformed unwind section"),
            libc::EPROTONOSUPPORT => refused("an unknown version of SFrame"),
            libc::EOPNOTSUPP => refused("the module has these formats switched off"),
            libc::ENODATA => refused("the sections have no rule for this code"),
            libc::ENXIO => refused("nothing is mapped at this address"),
            libc::ENOENT => refused("nothing is registered in this range"),
            _ => Self::on(module::DEVICE)(io::Error::from_raw_os_error(errno)),
        }
    }
}
