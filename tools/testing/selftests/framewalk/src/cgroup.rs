// SPDX-License-Identifier: GPL-2.0

//! A cgroup for the length of a test.

use anyhow::{Context, Result};
use rustix::process::{kill_process, Pid, Signal};
use std::{
    fs::{self, File},
    io::Write,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::Command,
};

const ROOT: &str = "/sys/fs/cgroup";

pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new(name: &str) -> Result<Self> {
        fs::write(format!("{ROOT}/cgroup.subtree_control"), "+memory")?;
        let path = PathBuf::from(format!("{ROOT}/{name}"));
        fs::create_dir(&path)?;
        Ok(Self(path))
    }

    pub fn set(&self, file: &str, value: impl ToString) -> Result<()> {
        fs::write(self.0.join(file), value.to_string()).with_context(|| file.to_owned())
    }

    /// Kills its processes. `cgroup.kill` came only with Linux 5.14.
    pub fn kill(&self) -> Result<()> {
        for pid in fs::read_to_string(self.0.join("cgroup.procs"))?.lines() {
            let _ = kill_process(Pid::from_raw(pid.parse()?).context("no pid")?, Signal::KILL);
        }
        Ok(())
    }

    /// The bytes that the kernel's own objects take. Linux 5.18 gave that a line.
    pub fn kernel_bytes(&self) -> Result<u64> {
        let figure = |key| self.figure("memory.stat", key);
        figure("kernel").or_else(|_| {
            let all: u64 = fs::read_to_string(self.0.join("memory.current"))?
                .trim()
                .parse()?;
            Ok(all.saturating_sub(figure("file")? + figure("anon")?))
        })
    }

    /// The number after `key` in one of its files.
    pub fn figure(&self, file: &str, key: &str) -> Result<u64> {
        let text = fs::read_to_string(self.0.join(file))?;
        let mut lines = text.lines();
        let value = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        Ok(value.with_context(|| key.to_owned())?.parse()?)
    }

    /// Makes `command` join it before it executes.
    pub fn holding(&self, mut command: Command) -> Result<Command> {
        let procs = File::create(self.0.join("cgroup.procs"))?;
        // SAFETY: The closure only makes a system call.
        unsafe { command.pre_exec(move || (&procs).write_all(b"0")) };
        Ok(command)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = self.kill();
        let _ = crate::eventually(
            "the cgroup is empty",
            || Ok(fs::remove_dir(&self.0).is_ok()),
        );
    }
}
