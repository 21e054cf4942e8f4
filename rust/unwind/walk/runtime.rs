// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the walk knows of particular runtimes. Each is recognised by its code, never by a name.

pub(super) mod boost;
pub(super) mod ghc;
pub(super) mod go;
pub(super) mod hotspot;
pub(super) mod luajit;
pub(super) mod makecontext;
pub(super) mod v8;

use super::{
    address, arch, budget, code, frame, machine, proposal, reading, regions, rule, table, trial,
    view, End, Method, Task,
};
