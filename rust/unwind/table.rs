// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The compact table, from file offset to rule.
//!
//! A row takes two bytes: the low byte of its offset, and the number of its rule. A block index
//! gives the rest of the offset. Rules are numbered by frequency, and the few rows whose number
//! needs more than a byte have it in a list at the side. Rows also mark the gaps.

mod builder;
mod intern;
mod rows;
mod shape;
mod step;

pub(super) use self::{
    builder::Builder,
    step::{Kind, Step},
};
pub use self::{
    rows::{Summary, Table},
    shape::Found,
};
use super::{address, env, error, limits, machine, row, rule, sort};
