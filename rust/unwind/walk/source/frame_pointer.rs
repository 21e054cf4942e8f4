// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Following the frame pointer, and the evidence that the record there is the frame's own.

use super::{
    address::Address,
    arch::{Arch, Call, Record},
    frame::Frame,
    proposal::{Evidence, Lifetime, Proposal},
    record,
    regions::{Regions, LARGEST_FUNCTION},
    rule::Rule,
    runtime::{hotspot, v8},
    scan,
    view::View,
    Task,
};

fn record_of<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
) -> Option<(Address, Record)> {
    // On 32-bit ARM the start of a fiber, which follows no call, has its maker's frame pointers.
    let is_planted = A::THUMB_FP.is_some()
        && !frame.pc_is_exact
        && A::call_before(view.task(), frame.address()).is_none();
    (view.fallbacks.frame_pointer && !is_planted && !may_be_data(view, frame))
        .then(|| record::of(&mut view.regions, frame))?
}

/// What may be data must not get into a callchain on the word of a frame pointer alone.
fn may_be_data<A: Arch, T: Task>(view: &mut View<'_, A, T>, frame: &Frame) -> bool {
    view.regions.is_writable(frame.pc) && view.regions.seeks_evidence(frame.pc)
}

/// Follows it as the kernel's own walker would.
#[inline(never)]
pub(in super::super) fn propose_any<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    record_of(view, frame).map(|it| Proposal::of_record::<A>(frame, it, Evidence::Assumed, rule))
}

/// Follows it if the frame has no return address anywhere else.
#[inline(never)]
pub(in super::super) fn propose_own<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    view.regions.seeks_evidence(frame.pc).then_some(())?;
    let (fp, record) = record_of(view, frame)?;
    let ra = view
        .regions
        .resolve(A::read_word(view.task(), record.ra)?, record.cfa)
        .ok()?;
    if may_skip(view, frame, fp, ra) {
        return None;
    }
    // The code has the same frame at this pc each time. With more budget, its code might tell more.
    let lasts = fp >= frame.sp && !view.meter.has_run_out;
    Some(Proposal {
        lifetime: if lasts {
            Lifetime::EpochOrShape
        } else {
            Lifetime::Once
        },
        ..Proposal::of_record::<A>(frame, (fp, record), Evidence::Recognised, rule)
    })
}

/// Follows it out of a JavaScript function. Reading the code of V8's baseline compiler takes
/// millions of instructions and finds nothing, since shared routines make and drop its frames.
#[inline(never)]
pub(in super::super) fn propose_javascript<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    (view.regions.is_generated(frame.pc) && v8::has_function_frame::<A>(view.task(), frame))
        .then_some(())?;
    propose_own(view, frame, rule)
}

/// Follows it out of a frame of HotSpot's interpreter.
#[inline(never)]
pub(in super::super) fn propose_interpreted<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    let task = view.task();
    let fp = hotspot::interpreter_frame::<A>(task, frame)
        .filter(|_| view.may_read(frame.pc) && !may_be_data(view, frame))?;
    let ra = Address(A::read_word(task, fp.plus(A::WORD))?);
    let is_own = (!frame.pc_is_exact && hotspot::is_return_entry::<A>(task, frame.pc))
        || !may_skip(view, frame, fp, ra);
    is_own.then(|| hotspot::proposal::<A>(frame, rule))
}

/// Whether `frame` may return elsewhere than to `ra`, which is in the record at `fp`.
fn may_skip<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    fp: Address,
    ra: Address,
) -> bool {
    let task = view.task();
    if let Some(link) = A::MACHINE.link().filter(|_| frame.pc_is_exact) {
        // A function that has saved the link register still has it, or has made a call since.
        let link = frame
            .get::<A>(task, link)
            .map(|word| Regions::<A, T>::strip(task, word));
        // In a recursion the caller's record has that address too, but further up.
        let is_saved = link == Ok(ra) && fp == frame.sp;
        if !is_saved && !link.is_ok_and(|link| is_own_call(&mut view.regions, frame, link, ra)) {
            return true;
        }
    }
    // A record on another stack is the only way on from this one.
    scan::register_may_hold_one(view, frame)
        || (fp > frame.sp && scan::stack_may_hold_one(view, frame.sp..fp))
}

/// Whether `link` follows a call of the function that `frame` is in, which returns to `ra`.
fn is_own_call<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    frame: &Frame,
    link: Address,
    ra: Address,
) -> bool {
    let mut target = |ra| match regions.call_before(ra) {
        Some(Call::Direct(target)) => Some(frame.pc.since(target)),
        _ => None,
    };
    // Of two functions that start before the pc, it is in the nearer.
    match (target(ra), target(link)) {
        (Some(own), Some(others)) => own < others.min(LARGEST_FUNCTION),
        (None, Some(others)) => link.0.abs_diff(frame.pc.0) < others.min(LARGEST_FUNCTION),
        _ => false,
    }
}
