// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A running function that has pushed little or nothing, on the evidence of a trial: the walk from
//! its supposed caller reaches the outermost frame by rules.

use super::{
    address::Address,
    apply::apply,
    arch::{Arch, Call, Record},
    frame::Frame,
    frame_pointer, lost_sp,
    proposal::{Evidence, Proposal},
    record,
    regions::{Regions, LARGEST_FUNCTION},
    rule::Rule,
    trial,
    verify::verify,
    view::View,
    Found, Method, Task,
};

/// The largest function that a direct call is taken to have led into, if the caller has no rule.
const STUB_SIZE: u64 = 64;

#[inline(never)]
pub(in super::super) fn propose<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    (frame.pc_is_exact && view.fallbacks.leaf).then_some(())?;
    let pushed = A::LEAF_FRAMES
        .iter()
        .find(|&&pushed| passes_trial(view, frame, pushed, rule).is_some())?;
    Some(having_pushed::<A>(frame, *pushed, rule))
}

fn having_pushed<A: Arch>(frame: &Frame, pushed: u64, rule: &mut Rule) -> Proposal {
    Proposal::of_link::<A>(frame, pushed, Method::Leaf, rule).unwrap_or_else(|| Proposal {
        method: Method::Leaf,
        ..Proposal::of_slots::<A>(
            frame,
            Record::of_call::<A>(frame.sp.plus(pushed)),
            Evidence::Recognised,
            rule,
        )
    })
}

fn passes_trial<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    pushed: u64,
    rule: &mut Rule,
) -> Option<()> {
    let (task, mut caller) = (view.task(), *frame);
    let leaf = verify(view, frame, having_pushed::<A>(frame, pushed, rule), rule).ok()?;
    let call = A::call_before(task, leaf.pc)?;
    apply::<A>(task, &mut caller, &leaf, rule);

    // A stub of the crt files calls another. Only so short a distance makes up for the rule that
    // the caller lacks.
    let is_near = matches!(call, Call::Direct(target) if frame.pc.since(target) < STUB_SIZE);
    if is_near && view.regions.find(caller.rule_address(), rule) == Found::Nothing {
        let proposal = frame_pointer::propose_any(view, &caller, rule)?;
        let stub = verify(view, &caller, proposal, rule).ok()?;
        apply::<A>(task, &mut caller, &stub, rule);
        if matches!(
            view.regions.find(caller.rule_address(), rule),
            Found::Rule(_)
        ) {
            (caller.sp, caller.callee_record) =
                (lost_sp::likeliest(&mut view.regions, &caller, rule), None);
        }
    }
    let callers_cfa = trial::run(view, &mut caller, rule)?;

    // If the frame pointer is below the supposed caller's CFA, it may be this function's own, and
    // the word a leftover of some earlier call. Then the calls must show that it is not.
    let Some((fp, record)) = record::of(&mut view.regions, frame) else {
        return Some(());
    };
    let records_ra = A::read_word(task, record.ra).map(|word| Regions::<A, T>::strip(task, word));
    let is_own = fp < leaf.exit.sp && records_ra == Some(leaf.pc);
    let may_be_own = (frame.sp..callers_cfa).contains(&fp)
        && A::MACHINE.link().is_none()
        && !leads_to(&mut view.regions, call, frame.pc, rule)
        && !records_ra.is_some_and(|ra| calls_code_with_rule(&mut view.regions, ra, rule));
    (!is_own && !may_be_own).then_some(())
}

/// Whether `call` is likely to have led to the code without a rule at `pc`.
fn leads_to<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    call: Call,
    pc: Address,
    rule: &mut Rule,
) -> bool {
    let Call::Direct(to) = call else {
        return false;
    };
    regions.is_plt_entry(to)
        || (pc.since(to) < LARGEST_FUNCTION && regions.find(to, rule) == Found::Nothing)
}

/// Whether `ra` follows a direct call to a function that has a rule.
fn calls_code_with_rule<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    ra: Address,
    rule: &mut Rule,
) -> bool {
    let Some(Call::Direct(to)) = regions.call_before(ra) else {
        return false;
    };
    !regions.is_plt_entry(to) && matches!(regions.find(to, rule), Found::Rule(_))
}
