// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The perf map of a process that still runs.

use crate::files;
use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime},
};

/// A file's time lags behind the clock by up to a tick, and /proc rounds a process's to one.
const TIME_STEP: Duration = Duration::from_millis(20);

/// What /proc says of a running process.
pub struct Running {
    uid: u32,
    /// In a container, it knows itself by another id.
    own_pid: i32,
    pub started: SystemTime,
}

impl Running {
    pub fn of(pid: i32) -> Option<Self> {
        let read = |name| {
            let bytes = fs::read(format!("/proc/{pid}/{name}")).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let (status, stat) = (read("status")?, read("stat")?);
        // The last of the ids is that of the innermost namespace, or the one for files.
        let last_of = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace().last()?.parse::<u32>().ok()
        };
        let ticks: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
        let after_boot =
            Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
        let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        Some(Self {
            uid: last_of("Uid:")?,
            own_pid: last_of("NSpid:").map_or(pid, |it| it as i32),
            started: SystemTime::now()
                - Duration::try_from(uptime).ok()?.saturating_sub(after_boot),
        })
    }

    /// Its map, unless another user has planted that, or an earlier process has left it.
    pub fn open_map(&self, pid: i32) -> Option<File> {
        let path = files::proc_directory(pid).join(format!("root/tmp/perf-{}.map", self.own_pid));
        let file = files::open(&path, libc::O_NOFOLLOW)?;
        let meta = file.metadata().ok()?;
        let is_fresh = meta.modified().ok()? + TIME_STEP >= self.started;
        (is_fresh && [0, self.uid].contains(&meta.uid())).then_some(file)
    }
}
