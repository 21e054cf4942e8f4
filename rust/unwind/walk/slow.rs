// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The slow path: propose, verify, keep and apply, for each frame that the fast path gives up on.

use super::{
    address::Address,
    apply::apply,
    arch::Arch,
    chain::{Chain, Observer},
    fast,
    frame::{Cursor, Frame},
    proposal::Lifetime,
    readings::Question,
    rule::Rule,
    source::table,
    step,
    steps::Memo,
    table::{Kind, Step},
    verify::Verified,
    view::View,
    End, Task,
};

/// After so many restarts all frames take the slow path, which keeps the walk linear.
const RESTARTS: u8 = 3;

/// Goes on from `cursor` to the walk's end. `frame` and `rule` are room to work in.
#[inline(never)]
pub(super) fn run<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    mut memo: Option<&mut Memo<'_>>,
    frame: &mut Frame,
    rule: &mut Rule,
    cursor: &Cursor,
    chain: &mut Chain<'_, impl Observer>,
) -> End {
    let task = view.task();
    frame.restart::<A>(task);
    if chain.len != 0 {
        frame.catch_up::<A>(cursor);
    }
    // The frames before `first_fast` take the slow path.
    let (mut first_fast, mut restarts) = (0, 0u8);

    loop {
        chain.place(frame.sp, || frame.fp_value::<A>(task).ok());
        let found = step::way_out(view, frame, rule);
        if let Some(memo) = memo.as_deref_mut() {
            keep(view, memo, frame, &found, rule);
        }
        let moved = found.and_then(|verified| {
            apply::<A>(task, frame, &verified, rule);
            chain.weakest = chain.weakest.min(verified.proposal.evidence);
            chain.push(frame.pc, verified.proposal.method)
        });
        if let Err(end) = moved {
            if end == End::LostRegister && frame.has_skipped_registers {
                (restarts, first_fast) = (restarts.saturating_add(1), chain.len.wrapping_add(1));
            } else if end != End::DepthLimit && view.regions.is_writable(frame.pc) {
                // Only a step on from there would have shown that it is code.
                view.refuses_writable = true;
                view.regions.forget_writable();
            } else if end.is_broken()
                && !view.checks_table_rules
                && table::may_have_misled(view, chain.so_far(), rule)
            {
                (restarts, view.checks_table_rules) = (u8::MAX, true);
            } else {
                return end;
            }
            frame.restart::<A>(task);
            chain.restart();
            continue;
        }

        let depth = chain.len;
        let cursor = frame
            .cursor::<A>()
            .filter(|_| depth >= first_fast && restarts < RESTARTS);
        let (Some(mut cursor), Some(memo)) = (cursor, memo.as_deref_mut()) else {
            continue;
        };
        if let Err(end) = fast::run(view, memo, &mut cursor, chain) {
            return end;
        }
        if chain.len != depth {
            frame.catch_up::<A>(&cursor);
        }
    }
}

/// Lets the fast path repeat what has been `found` for `frame`, for as long as that holds.
#[inline(never)]
fn keep<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    memo: &mut Memo<'_>,
    frame: &Frame,
    found: &Result<Verified, End>,
    rule: &Rule,
) -> Option<()> {
    let (task, address) = (view.task(), frame.rule_address());
    let (step, lifetime) = match found {
        _ if A::THUMB_FP.is_some() => return None,
        Ok(Verified { proposal, .. }) if proposal.lifetime == Lifetime::Once => return None,
        Ok(Verified { proposal, .. }) if proposal.record.is_some() => {
            let kind = if A::RECORD_GIVES_SP {
                Kind::FpVerified
            } else {
                Kind::FpWithoutSp
            };
            (Step::record(kind, A::MACHINE), proposal.lifetime)
        }
        Ok(Verified {
            proposal,
            is_record,
            ..
        }) => (Step::read(rule, A::MACHINE, *is_record), proposal.lifetime),
        Err(End::Complete) if frame.reached_by_record && frame.fp_value::<A>(task) == Ok(0) => {
            (Step::plain(Kind::EndOfChain), Lifetime::Epoch)
        }
        Err(_) => return None,
    };
    // Whether a table's rule is wrong can depend on the stack.
    matches!(
        view.regions.step_at(address).kind,
        Kind::Nothing | Kind::Unsupported
    )
    .then_some(())?;
    let class = memo.layout.span(&mut view.regions, address)?.class;
    (class.seeks_evidence && !class.has_second_table).then_some(())?;

    let question = Question::forward(frame.pc, frame.pc_is_exact);
    if lifetime != Lifetime::Code && task.is_constant(address) {
        memo.remember::<A>(address, step)?;
    } else if lifetime == Lifetime::EpochOrShape && !frame.pc_is_exact {
        let distance = Address(frame.fp_value::<A>(task).ok()?).since(frame.sp);
        (view.readings.as_mut()?).confirm_record(task, &question, step, distance)?;
    } else if matches!(lifetime, Lifetime::Code | Lifetime::EpochOrCode) {
        view.readings.as_mut()?.confirm(task, &question, step)?;
    }
    Some(())
}
