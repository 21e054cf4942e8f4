// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Steps that take no guess, and trials: such steps from a supposed frame, to see where they lead.

use super::{
    address::Address,
    apply::apply,
    arch::Arch,
    budget::cost,
    frame::Frame,
    rule::Rule,
    source::{outermost, signal, table},
    verify::{verify, Verified},
    view::View,
    End, Task,
};

/// The way out of `frame` by its table, or as a signal frame. [`End::Complete`] if it needs none.
#[inline(never)]
pub(super) fn exact_way_out<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Result<Verified, End> {
    let proposal = table::propose(view, frame, rule).or_else(|lack| match lack {
        End::Complete => Err(lack),
        _ => signal::propose::<A>(view.task(), frame, rule).ok_or_else(
            || match outermost::is_entry(view, frame, rule) {
                true => End::Complete,
                false => lack,
            },
        ),
    })?;
    verify(view, frame, proposal, rule)
}

fn step<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &mut Frame,
    rule: &mut Rule,
) -> Result<(), End> {
    view.meter
        .afford(view.task(), cost::TRIAL_STEP)
        .ok_or(End::OutOfBudget)?;
    let verified = exact_way_out(view, frame, rule)?;
    apply::<A>(view.task(), frame, &verified, rule);
    Ok(())
}

/// Moves `supposed` on. If that reaches the outermost frame, which is strong evidence, returns the
/// CFA of the frame that it was.
#[inline(never)]
pub(super) fn run<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    supposed: &mut Frame,
    rule: &mut Rule,
) -> Option<Address> {
    let (first_sp, mut cfa) = (supposed.sp, None);
    loop {
        match step(view, supposed, rule) {
            Ok(()) => cfa = cfa.or(Some(supposed.sp)),
            Err(End::Complete) => return cfa.or(Some(first_sp)),
            Err(_) => return None,
        }
    }
}

/// Moves `supposed` on by one step, and says whether it has then come to a call.
pub(super) fn steps_to_call<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    supposed: &mut Frame,
    rule: &mut Rule,
) -> bool {
    step(view, supposed, rule).is_ok() && A::call_before(view.task(), supposed.address()).is_some()
}
