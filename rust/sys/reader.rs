// SPDX-License-Identifier: GPL-2.0

//! Whoever has asked for notes: their rights, their pid namespace and their clock.

use super::{sample::Sample, shim};

/// # Invariants
///
/// `raw` came from the shim, and owns a reference to its pid.
pub(crate) struct Reader {
    raw: shim::framewalk_reader,
    wants_monotonic: bool,
}

// SAFETY: A pid may be read and put by any task, and in softirq context.
unsafe impl Send for Reader {}
// SAFETY: Nothing changes it once it is made.
unsafe impl Sync for Reader {}

impl Reader {
    /// The current task.
    pub(crate) fn current(wants_monotonic: bool) -> Self {
        let mut raw = shim::framewalk_reader::default();
        // SAFETY: The pointer comes from a reference.
        unsafe { shim::framewalk_get_reader(&mut raw) };
        Self {
            raw,
            wants_monotonic,
        }
    }

    /// Whether it may watch every user's processes.
    pub(crate) fn is_privileged(&self) -> bool {
        self.raw.is_privileged
    }

    /// The sampled thread's id as this reader sees it, unless it may not hear of that thread.
    #[inline]
    pub(crate) fn tid_of(&self, _: &Sample<'_>) -> Option<u32> {
        // SAFETY: The pid is valid by the type invariants, and a `Sample` exists only under RCU.
        unsafe { shim::framewalk_tid_for(&self.raw) }
            .try_into()
            .ok()
    }

    /// Whether the sampled task, which was its to trace when it was attached, still is.
    #[inline]
    pub(crate) fn may_read(&self, _: &Sample<'_>) -> bool {
        // SAFETY: A `Sample` exists only under RCU, in a task that has an mm.
        unsafe { shim::framewalk_may_read_memory(&self.raw) }
    }

    /// Nanoseconds on its clock. Any context.
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        // SAFETY: The shim only reads a clock that is safe in NMI.
        unsafe { shim::framewalk_nanoseconds(self.wants_monotonic) }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // SAFETY: By the type invariants it owns that reference.
        unsafe { shim::framewalk_put_pid(self.raw.pid) };
    }
}
