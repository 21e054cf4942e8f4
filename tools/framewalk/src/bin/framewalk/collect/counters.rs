// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What has become of the profiles since their directory was made.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    pub written: u64,
    /// Removed to make room, and not waiting to be sent.
    pub expired: u64,
    pub sent: u64,
    /// Those that could not be written.
    pub dropped_unwritten: u64,
    /// Those that made room before they were sent.
    pub dropped_unsent: u64,
    /// Those of which the server would not have all. They stay in the directory.
    pub dropped_rejected: u64,
    /// The records that the kernel had no room for.
    pub lost_records: u64,
    pub waiting: u64,
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "profiles: {} written, {} expired, {} sent, {} waiting; ",
            self.written, self.expired, self.sent, self.waiting
        )?;
        write!(
            f,
            "dropped: {} unwritten, {} unsent, {} rejected, {} records",
            self.dropped_unwritten, self.dropped_unsent, self.dropped_rejected, self.lost_records
        )
    }
}
