// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Walking a stack.
//!
//! This runs in NMI, on 8 KiB of stack that it shares with perf and BPF. It allocates nothing,
//! takes no lock, and every loop is bounded by the size of the callchain or by a budget.
//!
//! Every step is a rule. A `source` or a `runtime` proposes one with its evidence, `step` has their
//! order, `verify` checks the proposal, and `apply` moves the frame. The weakest evidence of a walk
//! decides its verdict. That is the `slow` path.
//!
//! Nearly every frame needs only pc, sp and fp, and the `fast` path follows just those, by rules
//! from the `cache`. When a rule needs a register that it did not follow, the stack is unwound
//! again.

mod apply;
mod budget;
mod cache;
mod chain;
mod fast;
mod frame;
mod layout;
mod outcome;
mod proposal;
mod reading;
mod readings;
mod record;
mod regions;
mod runtime;
mod scan;
mod slow;
mod source;
mod step;
mod steps;
mod stride;
mod task;
#[cfg(test)]
mod tests;
mod trial;
mod unchecked;
mod verify;
mod view;

use self::{budget::Meter, chain::Chain, frame::Cursor, regions::Regions, view::View};
pub use self::{
    cache::{Cache, Recent, Scratch},
    chain::{Observer, Place},
    outcome::{End, Method},
    readings::Readings,
    task::{Epoch, Placed, Region, Task},
    view::Fallbacks,
};
use super::{
    address,
    arch::{self, Arch},
    code, env, machine, rule, table,
};

/// Stores the return addresses of `task`'s frames in `entries`, innermost first. Returns how many
/// there are, and why there are no more.
///
/// Every address is in code, which a JIT may have made writable. `cache` makes the walk faster, and
/// can be shared between all tasks, one walk at a time. Without one, a [`Scratch`] is put on the
/// stack.
#[inline]
pub fn walk<A: Arch, T: Task>(
    task: &T,
    fallbacks: Fallbacks,
    cache: Option<&mut Cache>,
    entries: &mut [u64],
    observer: &mut impl Observer,
) -> (usize, End) {
    match cache {
        Some(Cache { recent, readings }) => {
            let space = Space::Cache(recent, Some(readings));
            walk_in::<A, T>(task, fallbacks, space, entries, observer)
        }
        None => walk_on_stack::<A, T>(task, fallbacks, entries, observer),
    }
}

#[inline(never)]
fn walk_on_stack<A: Arch, T: Task>(
    task: &T,
    fallbacks: Fallbacks,
    entries: &mut [u64],
    observer: &mut impl Observer,
) -> (usize, End) {
    let mut scratch = Scratch::EMPTY;
    let space = Space::Scratch(&mut scratch);
    walk_in::<A, T>(task, fallbacks, space, entries, observer)
}

/// The memory that a walk works in.
pub enum Space<'a> {
    /// With what earlier walks have found out: the two parts of a [`Cache`].
    Cache(&'a mut Recent, Option<&'a mut Readings>),
    /// Without. Every frame takes the slow path.
    Scratch(&'a mut Scratch),
}

impl Space<'_> {
    /// The same memory, for one of several walks.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Space<'_> {
        match self {
            Self::Cache(recent, readings) => Space::Cache(recent, readings.as_deref_mut()),
            Self::Scratch(scratch) => Space::Scratch(scratch),
        }
    }
}

/// Does what [`walk()`] does, for a caller that has little stack.
#[inline(always)]
pub fn walk_in<A: Arch, T: Task>(
    task: &T,
    fallbacks: Fallbacks,
    space: Space<'_>,
    entries: &mut [u64],
    observer: &mut impl Observer,
) -> (usize, End) {
    let mut chain = Chain::new(entries, observer);
    let mut cursor = Cursor::top::<A>(task);
    let ((mut memo, scratch), readings) = match space {
        Space::Cache(recent, readings) => (recent.open(task), readings),
        Space::Scratch(scratch) => ((None, scratch), None),
    };
    let mut view = View {
        regions: Regions::<A, T>::new(task),
        fallbacks,
        meter: Meter::new(&mut scratch.budget),
        reader: &mut scratch.reader,
        readings,
        checks_table_rules: false,
        refuses_writable: false,
    };
    let ended = memo.as_mut().map_or(Ok(()), |memo| {
        fast::run(&mut view, memo, &mut cursor, &mut chain)
    });
    let end = match ended {
        Err(end) => end,
        Ok(()) if !task.has_room() => End::DepthLimit,
        Ok(()) => {
            let (frame, rule) = (&mut scratch.frame, &mut scratch.rule);
            slow::run(&mut view, memo.as_mut(), frame, rule, &cursor, &mut chain)
        }
    };
    (chain.len, chain.verdict(end))
}
