// SPDX-License-Identifier: GPL-2.0

//! Work in the kernel's own threads, which belong to no cgroup, and which nobody can freeze or
//! kill.

use super::{gfp, shim, time::Instant};
use core::ptr::{self, NonNull};
use kernel::{error::to_result, fs::File, prelude::*};

/// Keeps the module's workqueue. There can be only one.
pub(crate) struct Workers(());

impl Workers {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: The module has one `ModuleState`, and so one of these.
        to_result(unsafe { shim::framewalk_start_workers() }).map(|()| Self(()))
    }

    /// Runs `job` soon, as the user who opened `file`. It pins the module until it ends, so that
    /// `rmmod` fails and does not hang if a read stalls.
    pub(crate) fn spawn<F: FnOnce() + Send + 'static>(&self, file: &File, job: F) -> Result {
        /// # Safety
        ///
        /// `job` is a leaked `KBox<Option<F>>`.
        unsafe extern "C" fn run<F: FnOnce()>(job: *mut c_void) {
            let job = job.cast::<Option<F>>();
            // SAFETY: By the safety requirements.
            let (taken, _freed) = unsafe { ((*job).take(), KBox::from_raw(job)) };
            taken.into_iter().for_each(|job| job());
        }

        let job = KBox::into_raw(KBox::new(Some(job), gfp())?);
        // SAFETY: The workqueue exists, and `run` gets what it asks for.
        let queued = unsafe { shim::framewalk_spawn(Some(run::<F>), job.cast(), file.as_ptr()) };
        // SAFETY: If it has failed, the shim has kept nothing.
        to_result(queued).inspect_err(|_| drop(unsafe { KBox::from_raw(job) }))
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // SAFETY: `new` has made the workqueue. A job pins the module, whose own reference to this
        // is dropped last, so this is not one of its workers.
        unsafe { shim::framewalk_stop_workers() };
    }
}

/// Is asked before each allocation of so many bytes, and can refuse it.
type Meter<'a> = &'a dyn Fn(usize) -> bool;

/// The place for the current job's meter, if this is a job.
fn meter_slot() -> Option<NonNull<*mut c_void>> {
    // SAFETY: The shim only looks at the current task's work item.
    NonNull::new(unsafe { shim::framewalk_job_slot() })
}

/// In a job, runs `f` with `meter` over all the arrays that it makes.
pub(crate) fn metered<R>(meter: Meter<'_>, f: impl FnOnce() -> R) -> R {
    let set = |to: *const Meter<'_>| {
        // SAFETY: The slot is the current job's, which no other task uses.
        meter_slot().inspect(|slot| unsafe { slot.write(to.cast_mut().cast()) });
    };
    set(&meter);
    let result = f();
    set(ptr::null());
    result
}

/// Whether the current task may allocate an array of `bytes`.
pub(super) fn may_allocate(bytes: usize) -> bool {
    // SAFETY: The slot is null, or has the meter of a call of `metered` that has not returned.
    let meter = meter_slot().and_then(|slot| unsafe { slot.read().cast::<Meter<'_>>().as_ref() });
    meter.is_none_or(|meter| meter(bytes))
}

/// A place in the queue that is woken whenever a build ends. Join it before looking at what you
/// would wait for, so that no wake-up is missed.
pub(crate) struct BuildWaitQueue(u32);

impl BuildWaitQueue {
    pub(crate) fn join() -> Self {
        // SAFETY: The shim only reads a static counter.
        Self(unsafe { shim::framewalk_wake_ups() })
    }

    /// Wakes all who wait.
    pub(crate) fn wake_all() {
        // SAFETY: The counter and the wait queue are static.
        unsafe { shim::framewalk_wake_all() };
    }

    /// Sleeps until the queue is woken, or less. Fails if `deadline` has passed, or the task is
    /// being killed.
    pub(crate) fn wait(self, deadline: Instant) -> Result {
        let left = deadline.0.saturating_sub(Instant::now().0);
        if left == 0 {
            return Err(ETIMEDOUT);
        }
        // SAFETY: The counter and the wait queue are static.
        to_result(unsafe { shim::framewalk_wait_for_wake_up(self.0, left.min(60_000) as u32) })
    }
}
