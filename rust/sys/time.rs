// SPDX-License-Identifier: GPL-2.0

//! A coarse clock, and waiting with a bound.

use super::shim;
use kernel::{error::to_result, prelude::*};

/// Milliseconds on a clock that never wraps, and is far past 0 at boot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instant(pub(crate) u64);

impl Instant {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// Any context.
    #[inline]
    pub(crate) fn now() -> Self {
        // SAFETY: It has no requirements.
        Self(unsafe { shim::framewalk_milliseconds() })
    }

    pub(crate) fn plus(self, milliseconds: u64) -> Self {
        Self(self.0.saturating_add(milliseconds))
    }

    #[inline]
    pub(crate) fn has_passed(self) -> bool {
        self <= Self::now()
    }
}

/// How often [`News::announce`] had been called. Take it before looking at what you would wait for.
pub(crate) struct News(u32);

impl News {
    pub(crate) fn so_far() -> Self {
        // SAFETY: It has no requirements.
        Self(unsafe { shim::framewalk_news() })
    }

    /// Wakes all who wait.
    pub(crate) fn announce() {
        // SAFETY: It has no requirements.
        unsafe { shim::framewalk_announce() };
    }

    /// Sleeps until there is more. Fails if `deadline` has passed, or the task is being killed.
    pub(crate) fn wait(self, deadline: Instant) -> Result {
        let left = deadline.0.saturating_sub(Instant::now().0);
        if left == 0 {
            return Err(ETIMEDOUT);
        }
        // SAFETY: It has no requirements.
        to_result(unsafe { shim::framewalk_wait_for_news(self.0, left.min(60_000) as u32) })
    }
}
