// SPDX-License-Identifier: GPL-2.0

//! A coarse clock.

use super::shim;

/// Milliseconds on a clock that never wraps, and is far past 0 at boot.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instant(pub(crate) u64);

impl Instant {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// Any context.
    #[inline]
    pub(crate) fn now() -> Self {
        // SAFETY: The shim only reads a clock that is safe in NMI.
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
