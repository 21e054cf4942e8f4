// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rows: what a decoder gives to whoever builds a table.

use super::{address::Address, error::Result, rule::Rule};
use core::ops::Range;

/// What a format says about some code.
#[derive(Clone, Copy, Debug)]
pub enum Row<'a> {
    /// How to unwind it.
    Unwind(&'a Rule),
    /// As [`Self::Unwind`], and only the CFA's offset differs from that of the row before. This is
    /// so for half of all rows, and saves the sink from looking at the rest.
    Shifted(&'a Rule),
    /// It has no caller.
    Outermost,
    /// It is described, but not in a way that reduces to a [`Rule`].
    Unsupported,
}

/// Where a decoder delivers its rows.
pub trait Sink {
    /// Takes the row for `code`. Functions come in order of address; where they overlap, the first
    /// one counts.
    fn row(&mut self, code: Range<Address>, row: Row<'_>) -> Result;
}
