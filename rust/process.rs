// SPDX-License-Identifier: GPL-2.0

//! What belongs to one address space: why it is attached, and its private tables.

pub(crate) mod attachment;
pub(crate) mod ranges;
pub(crate) mod registry;
