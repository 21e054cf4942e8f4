// SPDX-License-Identifier: GPL-2.0

//! The sample path: from the kernel's request to the unwinder, and the counting of walks.
//!
//! This runs in any context, NMI included. It must not allocate, lock, sleep or drop an `Arc`.

mod notes;
mod recipe;
mod task;
pub(crate) mod walker;
