// SPDX-License-Identifier: GPL-2.0

//! Watching the kernel's log for faults.

use anyhow::Result;
use std::{
    fs::{File, OpenOptions},
    io::{ErrorKind, Read, Seek, SeekFrom},
    os::unix::fs::OpenOptionsExt,
};

const FAULTS: [&str; 7] = [
    "WARNING:",
    "BUG:",
    "Oops",
    " stall",
    "blocked for more than",
    "kmemleak:",
    "Busy inodes",
];

/// No task may have come nearer than this to the end of its kernel stack.
const STACK_MARGIN: u32 = 2048;

pub struct KernelLog {
    file: File,
    /// The least that has been left of a stack. It takes `CONFIG_DEBUG_STACK_USAGE`.
    pub stack_left: Option<u32>,
}

fn stack_left(line: &str) -> Option<u32> {
    let (_, rest) = line.split_once("used greatest stack depth: ")?;
    rest.split(' ').next()?.parse().ok()
}

impl KernelLog {
    pub fn open() -> Result<Self> {
        let mut file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/kmsg")?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self {
            file,
            stack_left: None,
        })
    }

    /// The faults that have been logged since the last call.
    pub fn faults(&mut self) -> Result<Vec<String>> {
        let (mut faults, mut record) = (Vec::new(), [0; 8192]);
        loop {
            match self.file.read(&mut record) {
                Ok(length) => {
                    let line = String::from_utf8_lossy(&record[..length]);
                    let left = stack_left(&line);
                    self.stack_left = left.or(self.stack_left);
                    if FAULTS.iter().any(|fault| line.contains(fault))
                        || left.is_some_and(|left| left < STACK_MARGIN)
                    {
                        faults.push(line.trim_end().into());
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(faults),
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    faults.push("records that were overwritten before they were read".into())
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}
