// SPDX-License-Identifier: GPL-2.0

//! The event of `perf record -g -e cpu-clock:u`, for one thread, which also stops at each sample.

use anyhow::{ensure, Context, Result};
use framewalk::perf_event::*;
use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    time::Duration,
};

/// `PERF_EVENT_IOC_PERIOD`.
const SET_PERIOD: libc::c_ulong = 0x4008_2404;

pub struct Timer {
    fd: OwnedFd,
    ring: Ring,
}

/// Between one and one and a half `period`s, so that no loop stays in step with the samples.
fn jittered(period: Duration) -> u64 {
    period.mul_f64(1.0 + fastrand::f64() / 2.0).as_nanos() as u64
}

impl Timer {
    /// The thread gets SIGTRAP before it runs another instruction, so it must be traced.
    pub fn start(tid: u32, period: Duration) -> Result<Self> {
        let attr = Attr {
            kind: TYPE_SOFTWARE,
            config: SW_CPU_CLOCK,
            sample_period: jittered(period),
            sample_type: SAMPLE_CALLCHAIN,
            flags: EXCLUDE_KERNEL | EXCLUDE_CALLCHAIN_KERNEL | REMOVE_ON_EXEC | SIGTRAP,
            ..Default::default()
        };
        let fd = attr.open(tid as i32, -1).context("perf_event_open")?;
        let ring = Ring::new(&fd, 4)?;
        Ok(Self { fd, ring })
    }

    pub fn restart(&self, period: Duration) -> Result<()> {
        // SAFETY: The pointer comes from a reference.
        let result = unsafe { libc::ioctl(self.fd.as_raw_fd(), SET_PERIOD, &jittered(period)) };
        ensure!(result == 0, "PERIOD: {}", io::Error::last_os_error());
        Ok(())
    }

    /// The callchains since the last call, each from its pc on.
    pub fn take(&mut self) -> Vec<Vec<u64>> {
        let chain = |record: (u32, &[u64])| match record {
            (RECORD_SAMPLE, [_, _, CONTEXT_USER, chain @ ..]) => Some(chain.to_vec()),
            _ => None,
        };
        records(&self.ring.take()).filter_map(chain).collect()
    }
}
