// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Functions that never return, or whose end is out of reach: finding where they start, to read
//! their code from there.

use super::{
    address::Address,
    arch::{Arch, Call},
    budget::cost,
    code,
    frame::Frame,
    proposal::{Lifetime, Proposal},
    reading::{self, Searched},
    readings::Answer,
    regions::{Regions, LARGEST_FUNCTION},
    rule::Rule,
    verify::verify,
    view::View,
    End, Start, Task,
};

/// The words of stack that are searched for the call that has led to it.
const WORDS: u64 = 256;
/// The places before the pc that are looked at for a prologue, and the most that are tried.
const PLACES: u64 = 2048;
const TRIES: usize = 3;
/// The smallest page.
const PAGE: u64 = 4096;

/// The bytes of a function that can come before its prologue.
const LEAD: u64 = 32;

#[inline(never)]
pub(in super::super) fn propose<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    let answer = reading::remembered(view, frame, true, rule, |view, start, rule| {
        let answer = search(view, frame, start, rule);
        Some(Searched {
            is_final: answer.is_some() || !view.meter.has_run_out,
            answer,
        })
    })?;
    let entry = frame.pc.offset(answer.to_other_end.into());
    is_borne_out(view, frame, &answer, entry, rule)
        .then(|| code::of_answer(view, frame, &answer, Lifetime::Epoch, rule))
}

/// Reads from each likely entry, until the stack bears one rule out.
#[inline(never)]
fn search<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    target: Start,
    rule: &mut Rule,
) -> Option<Answer> {
    view.meter.allows_search(view.task())?;
    let (task, start) = (view.task(), view.regions.code_around(frame.pc)?.start);
    // Each read of code that is not in memory would cost a fault.
    let is_in_memory = |place: Address| task.read_u32(Address(place.0 & !3));
    is_in_memory(frame.pc)?;
    let (called, others) = callees(view, frame)?;
    let mut read = |view: &mut View<'_, A, T>, entry| {
        let answer = reading::search(view, target, Some(entry), rule)?.answer?;
        is_borne_out(view, frame, &answer, entry, rule).then_some(answer)
    };
    // A compiler puts the parts of a function that seldom run before all the others.
    for &entry in called.iter().chain(others.iter().flatten()) {
        if let Some(answer) = read(view, entry) {
            return Some(answer);
        }
    }

    // A call through a pointer, or a tail call, leaves no such trace.
    let (mut place, mut tries) = (Address(frame.pc.0 & A::ENTRY_ALIGN.wrapping_neg()), TRIES);
    for _ in 0..PLACES {
        view.meter
            .afford(task, cost::WORD)
            .filter(|()| place >= start)?;
        let entry = place.plus(frame.thumb.into());
        if Some(entry) != called && A::may_start_function(task, entry) {
            if let Some(answer) = read(view, entry) {
                return Some(answer);
            }
            tries = tries.checked_sub(1).filter(|&left| left != 0)?;
        }
        if place.0 % PAGE == 0 {
            is_in_memory(place.minus(1))?;
        }
        place = place.minus(A::ENTRY_ALIGN);
    }
    None
}

#[inline(never)]
fn is_borne_out<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    answer: &Answer,
    entry: Address,
    rule: &Rule,
) -> bool {
    let task = view.task();
    let proposal = code::of_answer(view, frame, answer, Lifetime::Once, rule);
    match verify(view, frame, proposal, rule) {
        Err(end) => end == End::LostRegister && frame.has_skipped_registers,
        // A guess on the way from an entry may have left that function. Only a direct call tells.
        // Without one, a record is no evidence: the caller's leads to a return address too.
        Ok(verified) if answer.reading.assumed => match A::call_before(task, verified.pc) {
            Some(Call::Direct(to)) if !view.regions.is_plt_entry(to) => {
                to.0.abs_diff(entry.0) <= LEAD
            }
            _ => !verified.is_record,
        },
        Ok(_) => true,
    }
}

/// Of the direct calls whose return addresses are on the stack: the target that is nearest
/// before the pc, and the innermost ones that are after it.
#[inline(never)]
fn callees<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
) -> Option<(Option<Address>, [Option<Address>; TRIES])> {
    let (task, code) = (view.task(), view.regions.code_around(frame.pc)?);
    view.meter
        .afford(task, const { WORDS as u32 * cost::WORD })?;
    let link = A::MACHINE
        .link()
        .and_then(|it| frame.get::<A>(task, it).ok());
    let slot = |index: u64| frame.sp.plus(index.wrapping_mul(A::WORD));
    let stack = (0..WORDS).map_while(|index| A::read_word(task, slot(index)));
    let target = |word| {
        let ra = Some(Regions::<A, T>::strip(task, word)).filter(|ra| code.contains(ra))?;
        match A::call_before(task, ra)? {
            Call::Direct(target) if code.contains(&target) => Some(target),
            _ => None,
        }
    };
    let (mut nearest, mut others) = (None, [None; TRIES]);
    for target in link.into_iter().chain(stack).filter_map(target) {
        let entry = Some(Address(target.0 | u64::from(frame.thumb)));
        if frame.pc.since(target) < LARGEST_FUNCTION {
            nearest = nearest.max(entry);
        } else if target > frame.pc {
            let mut places = others.iter_mut();
            if let Some(place) = places.find(|it| it.is_none() || **it == entry) {
                *place = entry;
            }
        }
    }
    Some((nearest, others))
}
