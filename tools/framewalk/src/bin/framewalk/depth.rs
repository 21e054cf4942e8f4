// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Raising the sysctl `kernel.perf_event_max_stack` for as long as we sample.
//!
//! The kernel refuses to change it while any perf event with callchains is open, ours included. So
//! it can be put back only after the last profiler has ended, which may be after us. A *janitor*
//! process sees to that, also when we are killed. Each framewalk holds a shared lock on the
//! sysctl's file, so that the limit is not lowered just before it opens its events.

use crate::child;
use rustix::fs::{flock, FlockOperation};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    process::{Child, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

const SYSCTL: &str = "/proc/sys/kernel/perf_event_max_stack";
/// The frames that a callchain gets.
const DEEP: usize = 1024;
/// The kernel's default.
const USUAL: usize = 127;
/// The kernel frees a closed event a moment later. It is given so many pauses for that.
const PAUSES: u32 = 10;
const PAUSE: Duration = Duration::from_millis(20);
/// How often the janitor tries.
const JANITOR_PAUSE: Duration = Duration::from_millis(500);

fn current() -> Option<usize> {
    fs::read_to_string(SYSCTL).ok()?.trim().parse().ok()
}

/// Repeats `attempt` for a moment, as long as it finds something busy.
fn briefly<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..PAUSES {
        match attempt() {
            Err(error) if is_busy(&error) => thread::sleep(PAUSE),
            result => return result,
        }
    }
    attempt()
}

fn is_busy(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ResourceBusy | ErrorKind::WouldBlock
    )
}

fn lock(operation: FlockOperation) -> io::Result<File> {
    let file = File::open(SYSCTL)?;
    flock(&file, operation)?;
    Ok(file)
}

/// Puts the limit back to `found`, unless somebody has set another since we raised it.
fn restore(found: usize) -> io::Result<()> {
    let _lock = lock(FlockOperation::NonBlockingLockExclusive)?;
    match current() {
        Some(DEEP) => fs::write(SYSCTL, found.to_string()),
        _ => Ok(()),
    }
}

/// Keeps callchains deep until it is dropped, which must be after our events are closed.
pub struct DeepStacks {
    /// The frames that a callchain can have.
    pub frames: usize,
    /// Why that is less than we wanted.
    obstacle: Option<io::Error>,
    lock: Option<File>,
    /// If we have raised the limit: its value before that, and the janitor.
    raised: Option<(usize, Child)>,
}

impl DeepStacks {
    pub fn ask() -> Self {
        let lock = briefly(|| lock(FlockOperation::NonBlockingLockShared)).ok();
        let found = current().unwrap_or(USUAL);
        let mut this = Self {
            frames: found,
            obstacle: None,
            lock,
            raised: None,
        };
        if found < DEEP {
            this.obstacle = this.raise(found).err();
        }
        this
    }

    fn raise(&mut self, found: usize) -> io::Result<()> {
        // Whoever may not write it needs no janitor.
        File::options().write(true).open(SYSCTL)?;
        let mut janitor = child::helper(&["restore-depth", &found.to_string()]);
        let janitor = janitor.stdin(Stdio::piped()).spawn()?;
        self.raised = Some((found, janitor));
        briefly(|| fs::write(SYSCTL, DEEP.to_string())).inspect_err(|_| self.dismiss_janitor())?;
        self.frames = DEEP;
        Ok(())
    }

    fn dismiss_janitor(&mut self) {
        if let Some((_, mut janitor)) = self.raised.take() {
            let _ = janitor.kill().and_then(|()| janitor.wait());
        }
    }

    /// What to tell a user whose stacks have been cut.
    pub fn cure(&self) -> String {
        let frames = self.frames;
        let setting = format!(
            "sysctl kernel.perf_event_max_stack={}",
            DEEP.max(2 * frames)
        );
        let cure = match &self.obstacle {
            Some(error) if is_busy(error) => {
                format!(
                    "another profiler keeps that limit from being raised: \
                    stop it, or run `{setting}` before it starts"
                )
            }
            _ => format!("run `{setting}` as root, while no profiler is running"),
        };
        format!("stacks are cut at {frames} frames; {cure}")
    }
}

impl Drop for DeepStacks {
    fn drop(&mut self) {
        self.lock = None;
        if (self.raised.as_ref()).is_some_and(|it| briefly(|| restore(it.0)).is_ok()) {
            self.dismiss_janitor();
        }
    }
}

/// The janitor. Its input ends when the framewalk that has started it does, in whatever way.
pub fn restore_in_the_end(found: usize) -> io::Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    io::copy(&mut io::stdin(), &mut io::sink())?;
    loop {
        match restore(found) {
            Err(error) if is_busy(&error) => thread::sleep(JANITOR_PAUSE),
            result => return result,
        }
    }
}
