// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Results, errors and progress, for a person or for a program.

use anstyle::{AnsiColor, Style};
use framewalk::{Error, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use std::{
    io::{ErrorKind, Write},
    path::Path,
    time::Duration,
};

pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// An exit status. `--help` lists them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Status(pub u8);

impl Status {
    pub const OK: Self = Self(0);
    pub const FAILED: Self = Self(1);
    pub const USAGE: Self = Self(2);

    fn of(error: &Error) -> Self {
        Self(match error {
            Error::NotLoaded | Error::NotLoadable(_) | Error::NoDevice => 3,
            Error::Permission { .. } => 4,
            Error::NoSuchProcess(_) => 5,
            Error::Limit(_)
            | Error::BadFile {
                error: framewalk_unwind::Error::TooBig(_),
                ..
            } => 7,
            Error::BadFile { .. } | Error::BadDebugFile { .. } => 6,
            Error::Refused {
                errno: libc::ENOEXEC | libc::EBADMSG | libc::EPROTONOSUPPORT,
                ..
            } => 6,
            _ => 1,
        })
    }
}

/// Standard output and standard error. Colours are dropped unless they are a terminal.
pub struct Output {
    pub json: bool,
    /// Results go to standard error, because standard output carries another program's data.
    pub to_stderr: bool,
    progress: ProgressBar,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            to_stderr: false,
            progress: ProgressBar::hidden(),
        }
    }

    /// Prints `value` in JSON mode, and else the lines that `text` makes.
    pub fn item(&mut self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result {
        let mut line = match self.json {
            true => {
                serde_json::to_string(value).map_err(|error| Error::on("JSON")(error.into()))?
            }
            false => text(),
        };
        line.push('\n');
        self.raw(line.as_bytes())
    }

    pub fn raw(&mut self, bytes: &[u8]) -> Result {
        let written = self.progress.suspend(|| match (self.to_stderr, self.json) {
            (true, true) => std::io::stderr().write_all(bytes),
            (true, false) => anstream::stderr().write_all(bytes),
            (false, true) => std::io::stdout().write_all(bytes),
            (false, false) => anstream::stdout().write_all(bytes),
        });
        written.map_err(Error::on("standard output"))
    }

    /// Tells the user something on standard error.
    pub fn note(&mut self, label: &str, message: &dyn std::fmt::Display) {
        let _ = self
            .progress
            .suspend(|| writeln!(anstream::stderr(), "{BAD}{label}:{BAD:#} {message}"));
    }

    /// Reports a mistake in the command line.
    pub fn usage(&mut self, message: &str) -> Status {
        self.note("error", &message);
        Status::USAGE
    }

    /// Reports `error`, and returns the status for it. A closed pipe is no error.
    pub fn error(&mut self, error: &Error) -> Status {
        if !is_closed_pipe(error) {
            self.note("error", error);
            return Status::of(error);
        }
        Status::OK
    }

    /// Shows on a terminal that work is going on, until the next call or the end.
    pub fn working(&mut self, message: String) {
        if self.progress.is_hidden() {
            let style = ProgressStyle::with_template("{spinner} {wide_msg}");
            self.progress = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
            self.progress
                .set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            if !self.progress.is_hidden() {
                self.progress.enable_steady_tick(Duration::from_millis(200));
            }
        }
        self.progress.set_message(message);
    }
}

fn is_closed_pipe(error: &Error) -> bool {
    matches!(error, Error::Io { source, .. } if source.kind() == ErrorKind::BrokenPipe)
}

/// For output that must not take the place of a command's own status.
pub fn despite_closed_pipe(result: Result) -> Result {
    result.or_else(|error| is_closed_pipe(&error).then_some(()).ok_or(error))
}

/// The error for a file that is not what it should be.
pub fn unusable(path: &Path, why: impl ToString) -> Error {
    Error::on(path)(std::io::Error::other(why.to_string()))
}

/// A size, as in `12.3 KiB`.
pub fn bytes(count: u64) -> String {
    indicatif::BinaryBytes(count).to_string()
}

/// A share in per cent, rounded down so that only all is `100.0%`.
pub fn share(part: u64, whole: u64) -> String {
    let tenths = (u128::from(part) * 1000)
        .checked_div(whole.into())
        .unwrap_or(0);
    format!("{}.{}%", tenths / 10, tenths % 10)
}
