// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What every decoder works with.

use super::{
    address::Address,
    env::{Budget, Buffer, Env},
    error::Result,
    machine::Machine,
    sort::sort_by_key,
};
use core::ops::Range;

/// What the decoders of one build share.
pub struct Context<E> {
    /// The machine that the code is for.
    pub machine: Machine,
    /// The code of interest, at most 4 GiB. Functions outside it are skipped.
    pub code: Range<Address>,
    /// The work that is left.
    pub budget: Budget<E>,
}

/// A section's functions, which it may list in any order.
pub(super) struct Functions<E: Env>(E::Vec<(u32, u32)>);

impl<E: Env> Functions<E> {
    pub(super) fn new() -> Self {
        Self(Default::default())
    }

    /// Notes the function at `code`, under a number by which its decoder finds it again.
    #[inline]
    pub(super) fn add(
        &mut self,
        context: &mut Context<E>,
        code: &Range<Address>,
        entry: u32,
    ) -> Result {
        context.budget.spend(1)?;
        let start = code.start.max(context.code.start);
        if start < code.end.min(context.code.end) {
            self.0
                .push((start.since(context.code.start) as u32, entry))?;
        }
        Ok(())
    }

    /// The functions' numbers, in order of address.
    pub(super) fn sorted(&mut self) -> Result<impl Iterator<Item = u32> + '_> {
        sort_by_key::<E>(&mut self.0)?;
        Ok(self.0.iter().map(|&(_, entry)| entry))
    }
}
