// SPDX-License-Identifier: GPL-2.0

//! What belongs to one address space: why it is attached, who hears of its walks and with
//! which recipes, and its private tables.

pub(crate) mod attachment;
pub(crate) mod listeners;
pub(crate) mod ranges;
pub(crate) mod recipes;
pub(crate) mod registry;
pub(crate) mod ring;
