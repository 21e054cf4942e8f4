// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The sources of rules. Each has a `propose`, which looks at one frame and changes nothing.

pub(super) mod code;
pub(super) mod entry;
pub(super) mod frame_pointer;
pub(super) mod idiom;
pub(super) mod leaf;
pub(super) mod lost_sp;
pub(super) mod outermost;
pub(super) mod signal;
pub(super) mod table;

use super::{
    address, apply, arch, budget, code::Start, frame, machine, proposal, reading, readings, record,
    regions, rule, runtime, scan, table::Found, trial, verify, view, End, Method, Task,
};
