// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The C library's `makecontext`, which gives a fiber's first function the start of another for its
//! return address.

use super::{address::Address, arch::Arch, regions::Regions, rule::Rule, table::Found, Task};

/// Whether `pc`, which follows no call, is such an address: it has a rule, and the byte before
/// none.
pub(in super::super) fn is_planted<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    pc: Address,
    rule: &mut Rule,
) -> bool {
    regions.find(pc, rule) != Found::Nothing && regions.find(pc.minus(1), rule) == Found::Nothing
}
