// SPDX-License-Identifier: GPL-2.0

//! Walking a stack.
//!
//! This runs in NMI, on 8 KiB of stack that it shares with perf and BPF. It allocates nothing,
//! takes no lock, and every loop is bounded by the size of the callchain or by a budget.
//!
//! Every step is a rule: from a table, from the frame pointer or from the code. Nearly every frame
//! needs only pc, sp and fp, and `fast` follows just those, with rules from the `cache`. Any other
//! frame goes to `slow`, which has the methods in their order. When one needs a register that the
//! fast path did not follow, the stack is unwound again from the top, in full.

mod apply;
mod cache;
mod chain;
mod fast;
mod frame;
mod from_entry;
mod grown;
mod layout;
mod leaf;
mod outcome;
mod outermost;
mod overrule;
mod prologue;
mod pushed;
mod reading;
mod record;
mod regions;
mod signal;
mod slow;
mod sp;
mod stride;
mod task;
#[cfg(test)]
mod tests;

use self::{cache::Memo, chain::Chain, fast::Cursor, frame::Frame, regions::Regions, slow::Walker};
pub use self::{
    cache::{Cache, Scratch},
    chain::Observer,
    outcome::{End, Method},
    task::{Epoch, Placed, Region, Task},
};
use super::{
    address,
    arch::{self, Arch},
    code, env, machine, rule, table,
};

/// After so many restarts all frames take the slow path, which keeps the walk linear.
const RESTARTS: u8 = 3;

/// What the walk may do where code has no rule. [`Task::reads_code`] adds [`Method::Code`].
#[derive(Clone, Copy, Debug)]
pub struct Fallbacks {
    /// Use [`Method::FramePointer`].
    pub frame_pointer: bool,
    /// Use [`Method::Leaf`].
    pub leaf: bool,
}

impl Fallbacks {
    /// Everything.
    pub const ALL: Self = Self {
        frame_pointer: true,
        leaf: true,
    };
}

/// Stores the return addresses of `task`'s frames in `entries`, innermost first. Returns how many
/// there are, and why there are no more.
///
/// Every address is in an executable mapping. `cache` makes the walk faster, and can be shared
/// between all tasks, one walk at a time. Without one, a [`Scratch`] is put on the stack.
#[inline]
pub fn walk<A: Arch, T: Task>(
    task: &T,
    fallbacks: Fallbacks,
    cache: Option<&mut Cache>,
    entries: &mut [u64],
    observer: &mut impl Observer,
) -> (usize, End) {
    match cache {
        Some(cache) => walk_in::<A, T>(task, fallbacks, Space::Cache(cache), entries, observer),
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
    /// With what earlier walks have found out.
    Cache(&'a mut Cache),
    /// Without. Every frame takes the slow path.
    Scratch(&'a mut Scratch),
}

/// The same as [`walk()`], for a caller that has little stack.
#[inline(always)]
pub fn walk_in<A: Arch, T: Task>(
    task: &T,
    fallbacks: Fallbacks,
    space: Space<'_>,
    entries: &mut [u64],
    observer: &mut impl Observer,
) -> (usize, End) {
    let mut chain = Chain::new(entries, observer);
    let mut regions = Regions::<A, T>::new(task);
    let mut cursor = Cursor::top::<A>(task);
    let (mut memo, scratch) = match space {
        Space::Cache(cache) => cache.open(task),
        Space::Scratch(scratch) => (None, scratch),
    };
    let ended = memo.as_mut().map_or(Ok(()), |memo| {
        fast::run(&mut regions, memo, fallbacks, &mut cursor, &mut chain)
    });
    let end = match ended {
        Err(end) => end,
        Ok(()) if !task.has_room() => End::DepthLimit,
        Ok(()) => finish(
            &mut Walker::new(&mut regions, memo.as_mut(), scratch, fallbacks),
            &cursor,
            &mut chain,
        ),
    };
    let has_gap = |memo: &Memo<'_>| record::may_hide_frames::<A>(task, memo.layout, &chain.gap);
    let may_have_skipped = || chain.is_uncertain || memo.as_ref().is_some_and(has_gap);
    match end {
        End::Complete if may_have_skipped() => (chain.len, End::Uncertain),
        end => (chain.len, end),
    }
}

/// Goes on from the first frame that the fast path could not unwind.
#[inline(never)]
fn finish<A: Arch, T: Task>(
    walker: &mut Walker<'_, '_, '_, A, T>,
    cursor: &Cursor,
    chain: &mut Chain<'_, impl Observer>,
) -> End {
    let mut frame = Frame::top::<A>(walker.task());
    if chain.len != 0 {
        frame.catch_up::<A>(cursor);
    }
    // The frames before `first_fast` take the slow path.
    let (mut first_fast, mut restarts) = (0, 0u8);

    loop {
        let step = walker.step(&mut frame);
        chain.is_uncertain |= core::mem::take(&mut walker.has_guessed);
        if let Err(end) = step.and_then(|method| chain.push(frame.pc, method)) {
            if end == End::LostRegister && frame.partial {
                restarts = restarts.saturating_add(1);
                first_fast = chain.len.wrapping_add(1);
            } else if end.is_broken() && walker.begin_to_check_calls(chain.so_far()) {
                restarts = u8::MAX;
            } else {
                return end;
            }
            frame.restart::<A>(walker.task());
            chain.restart();
            continue;
        }

        let depth = chain.len;
        let cursor = frame.cursor::<A>();
        let cursor = cursor.filter(|_| depth >= first_fast && restarts < RESTARTS);
        let (Some(mut cursor), Some(memo)) = (cursor, walker.memo.as_deref_mut()) else {
            continue;
        };
        if let Err(end) = fast::run(walker.regions, memo, walker.fallbacks, &mut cursor, chain) {
            return end;
        }
        if chain.len != depth {
            frame.catch_up::<A>(&cursor);
        }
    }
}
