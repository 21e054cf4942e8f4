// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The result of one check.

use framewalk::Text;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    /// Stacks are right, but something else will not work as one would expect.
    Warning,
    Failed,
}

impl State {
    pub fn of(self, detail: impl AsRef<str>) -> Finding {
        Finding {
            state: self,
            detail: detail.as_ref().into(),
        }
    }
}

#[derive(Serialize)]
pub struct Finding {
    pub state: State,
    pub detail: Text,
}
