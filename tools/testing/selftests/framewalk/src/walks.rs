// SPDX-License-Identifier: GPL-2.0

//! What the module says of its walks, by its counters and its tracepoint.

use crate::subject::Subject;
use anyhow::Result;
use framewalk::{Device, Method};
use framewalk_testing::shell;

/// Checks that `f` has had at least `count` frames unwound by `method`.
pub fn uses(method: Method, count: u64, f: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = Device::open()?.stats()?;
    f()?;
    let walked = Device::open()?.stats()?.since(&before);
    assert!(walked.unwound(method) >= count, "{method:?}: {walked:?}");
    Ok(())
}

/// The last address of a subject's first stack, and what the tracepoint has said.
pub fn traced(line: &str) -> Result<(u64, String)> {
    shell("cd /sys/kernel/tracing; : > trace; echo 1 > events/framewalk/framewalk_walk/enable")?;
    let last = *Subject::start(line)?.sample()?.user.last().unwrap();
    let trace = shell(
        "cd /sys/kernel/tracing; echo 0 > events/framewalk/framewalk_walk/enable; cat trace",
    )?;
    Ok((last, trace))
}
