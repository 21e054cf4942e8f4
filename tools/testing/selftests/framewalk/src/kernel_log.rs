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

pub struct KernelLog(File);

impl KernelLog {
    pub fn open() -> Result<Self> {
        let mut file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/kmsg")?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self(file))
    }

    /// The faults that have been logged since the last call.
    pub fn faults(&mut self) -> Result<Vec<String>> {
        let (mut faults, mut record) = (Vec::new(), [0; 8192]);
        loop {
            match self.0.read(&mut record) {
                Ok(length) => {
                    let line = String::from_utf8_lossy(&record[..length]);
                    if FAULTS.iter().any(|fault| line.contains(fault)) {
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
