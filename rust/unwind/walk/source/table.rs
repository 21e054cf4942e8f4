// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rules from tables, and the signs that one is wrong.

use super::{
    address::Address,
    arch::Arch,
    frame::Frame,
    proposal::{Evidence, Proposal},
    rule::Rule,
    verify::Exit,
    view::View,
    End, Found, Task,
};

/// How many of its last return addresses are suspected when a walk breaks.
const SUSPECTS: usize = 3;

/// The table's rule for `frame`, or what the table has in its place.
#[inline]
pub(in super::super) fn propose<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Result<Proposal, End> {
    match view.regions.find(frame.rule_address(), rule) {
        Found::Outermost(_) => Err(End::Complete),
        Found::Rule(_) if frame.callee_record.is_some() && rule.needs_sp(A::MACHINE) => {
            Err(End::NoRule)
        }
        Found::Rule(format) => Ok(Proposal::new(format.into(), Evidence::Table, frame.sp)),
        Found::Unsupported => Err(End::UnsupportedRule),
        Found::Nothing => Err(End::NoRule),
    }
}

/// Whether the table's rule finds a return address that cannot be one. That takes a read of code,
/// so a walk asks only after it has broken and has started again.
#[inline(never)]
pub(in super::super) fn leads_to_no_call<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> bool {
    let task = view.task();
    let is_plain =
        propose(view, frame, rule).is_ok() && !rule.signal && rule.ra.is_simple() && rule.ra.load;
    let Some(Ok(exit)) = is_plain.then(|| Exit::of::<A>(task, frame, frame.sp, rule)) else {
        return false;
    };
    let ra = exit
        .ra
        .read::<A>(task)
        .and_then(|word| view.regions.resolve(word, exit.sp));
    ra.is_ok_and(|ra| !view.regions.follows_call(ra, exit.sp))
}

/// Whether a table's rule may have led astray a walk that has broken with these return addresses.
#[inline(never)]
pub(in super::super) fn may_have_misled<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    mut chain: &[u64],
    rule: &mut Rule,
) -> bool {
    let task = view.task();
    let is_suspect = |_| {
        let Some((&ra, rest)) = chain.split_last() else {
            return false;
        };
        chain = rest;
        let callee = rest.last().map_or(task.pc(), |&ra| Address(ra).minus(1));
        A::call_before(task, Address(ra)).is_none()
            && matches!(view.regions.find(callee, rule), Found::Rule(_) if !rule.signal)
    };
    task.reads_code() && A::THUMB_FP.is_none() && (0..SUSPECTS).any(is_suspect)
}
