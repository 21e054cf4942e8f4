// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A running function that has not made its frame record yet, or has dropped it already.

use super::{
    arch::{Arch, Call, Record, Stopped},
    frame::Frame,
    proposal::{Evidence, Proposal},
    record,
    rule::Rule,
    runtime::go,
    view::View,
    Method, Task,
};

#[inline(never)]
pub(in super::super) fn propose<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    (frame.pc_is_exact && view.fallbacks.frame_pointer).then_some(())?;
    let (task, pc, sp) = (view.task(), frame.pc, frame.sp);
    let fp = frame.fp_value::<A>(task).ok();
    if let Some(link) = A::MACHINE.link() {
        let ra = frame.get::<A>(task, link).ok()?;
        let call = view
            .regions
            .resolve(ra, sp)
            .ok()
            .and_then(|ra| A::call_before(task, ra));
        let is_lent_for_this_call = |(_, record): (_, Record)| {
            go::is_lent(frame, &record) && A::read_word(task, record.ra) == Some(ra)
        };
        if A::has_no_frame_at(task, pc)
            || call == Some(Call::Direct(pc))
            || fp
                .and_then(|fp| record::at(&mut view.regions, fp))
                .is_some_and(is_lent_for_this_call)
        {
            return Proposal::of_link::<A>(frame, 0, Method::FramePointer, rule);
        }
    }
    let slots = match frame.is_innermost && task.at_function_start() {
        true => Record::of_call::<A>(sp),
        false => A::stopped_in(task, Stopped { pc, sp, fp })?,
    };
    Some(Proposal::of_slots::<A>(
        frame,
        slots,
        Evidence::Recognised,
        rule,
    ))
}
