// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! LuaJIT, whose frame grows past its rule.
//!
//! Its interpreter is in assembly, and has one rule for all of its code, its entry included. The
//! code that it compiles runs in the same frame, makes that larger by an amount that only the
//! runtime knows, and leaves by a jump back. The frame's top is then where the call to that entry
//! returns.

use super::{
    address::Address,
    arch::{Arch, Call},
    budget::cost,
    frame::Frame,
    proposal::{Evidence, Proposal},
    regions::Regions,
    rule::Rule,
    table::{Kind, Step},
    trial,
    view::View,
    Method, Task,
};

/// The words by which a frame can have grown.
const WORDS: u64 = 256;

/// Whether the rule at `address` is one that no ordinary function has at its entry.
pub(in super::super) fn may_be_interpreter<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    address: Address,
) -> bool {
    matches!(
        regions.step_at(address),
        Step {
            kind: Kind::FromSp,
            to_slot: 1..,
            ..
        }
    )
}

/// The lowest sp with which the rule at `interpreter` finds a call to the interpreter.
#[inline(never)]
fn sp_before_growth<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    interpreter: Address,
) -> Option<Address> {
    (may_be_interpreter(&mut view.regions, interpreter) && view.may_read(frame.pc)).then_some(())?;
    let (task, code) = (view.task(), view.regions.code_around(interpreter)?);
    let step = view.regions.step_at(interpreter);
    for index in 0..WORDS {
        view.meter.afford(task, cost::WORD)?;
        let sp = frame.sp.plus(index.wrapping_mul(A::WORD));
        let word = A::read_word(task, sp.plus(step.to_slot.into()))?;
        let ra = Some(Regions::<A, T>::strip(task, word)).filter(|ra| code.contains(ra));
        if let Some(Call::Direct(entry)) = ra.and_then(|ra| A::call_before(task, ra)) {
            if code.contains(&entry) && view.regions.step_at(entry) == step {
                return Some(sp);
            }
        }
    }
    None
}

/// The rule at `interpreter`, with the sp from which rules lead to the outermost frame.
#[inline(never)]
pub(in super::super) fn propose<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    interpreter: Address,
    rule: &mut Rule,
) -> Option<Proposal> {
    let (called, mut sp) = (sp_before_growth(view, frame, interpreter)?, frame.sp);
    // A tail call may have entered the interpreter again since, which only a trial can show.
    loop {
        let mut supposed = *frame;
        (supposed.pc, supposed.sp) = (interpreter.plus((!frame.pc_is_exact).into()), sp);
        supposed.callee_record = None;
        if trial::steps_to_call(view, &mut supposed, rule)
            && trial::run(view, &mut supposed, rule).is_some()
        {
            break;
        }
        sp = Some(sp.plus(A::WORD)).filter(|&sp| sp <= called)?;
    }
    view.regions.find(interpreter, rule);
    let evidence = if sp == called {
        Evidence::Recognised
    } else {
        Evidence::Assumed
    };
    Some(Proposal::new(Method::Code, evidence, sp))
}
