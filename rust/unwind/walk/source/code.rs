// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rules that are read forward, from a frame's pc to its function's end.

use super::{
    arch::Arch,
    frame::Frame,
    lost_sp,
    proposal::{Evidence, Lifetime, Proposal},
    reading,
    readings::Answer,
    record,
    rule::Rule,
    runtime::{ghc, go, luajit, v8},
    view::View,
    Method, Task,
};

#[inline(never)]
pub(in super::super) fn propose<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    let answer = reading::forward(view, frame, rule)?;
    let ends_at = frame.pc.offset(answer.to_other_end.into());
    if answer.reading.ended_at_table_rule && luajit::may_be_interpreter(&mut view.regions, ends_at)
    {
        // A trial overwrites the rule.
        return luajit::propose(view, frame, ends_at, rule).or_else(|| {
            reading::forward(view, frame, rule)?;
            Some(of_answer(view, frame, &answer, Lifetime::Epoch, rule))
        });
    }
    let is_v8 = v8::drops_arguments::<A>(rule);
    if (is_v8 || go::takes_back_record::<A>(frame, rule)) && view.fallbacks.frame_pointer {
        let record = record::of(&mut view.regions, frame)?;
        let lifetime = match is_v8 {
            true => of_answer(view, frame, &answer, Lifetime::Epoch, rule).lifetime,
            false => Lifetime::Once,
        };
        return Some(Proposal {
            lifetime,
            ..Proposal::of_record::<A>(frame, record, Evidence::Instructions, rule)
        });
    }
    Some(of_answer(view, frame, &answer, Lifetime::EpochOrCode, rule))
}

/// The proposal for a rule that has been read.
pub(super) fn of_answer<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    answer: &Answer,
    longest: Lifetime,
    rule: &Rule,
) -> Proposal {
    let sp = lost_sp::likeliest(&mut view.regions, frame, rule);
    let evidence = if ghc::is_frame_of_all_haskell::<A>(rule) {
        Evidence::Assumed
    } else {
        Evidence::Instructions
    };
    Proposal {
        // Code in another region may change before the epoch ends.
        lifetime: match longest {
            _ if evidence == Evidence::Assumed => Lifetime::Once,
            Lifetime::EpochOrCode if !answer.is_of_this_pc && answer.stays_in_region => {
                Lifetime::Epoch
            }
            _ if answer.stays_in_region => longest,
            Lifetime::EpochOrCode if answer.is_of_this_pc => Lifetime::Code,
            _ => Lifetime::Once,
        },
        passes_no_call: answer.reading.calls == 0,
        ..Proposal::new(Method::Code, evidence, sp)
    }
}
