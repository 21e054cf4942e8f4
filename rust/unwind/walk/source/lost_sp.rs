// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A table's rule that starts from sp, for a frame that was reached by a record which gives only a
//! lower bound for it.

use super::{
    address::Address,
    arch::{Arch, Call},
    frame::Frame,
    proposal::{Evidence, Proposal},
    regions::Regions,
    rule::{Expr, Restore, Rule},
    trial,
    view::View,
    Found, Task,
};

/// If `rule` saves a frame record, the frame pointer presumably points there.
fn by_own_record<A: Arch>(task: &impl Task, frame: &Frame, rule: &Rule) -> Option<Address> {
    let Restore::By(saved) = rule.get(frame.fp::<A>()) else {
        return None;
    };
    let is_record = saved == Expr::saved_at(saved.offset)
        && rule.ra == Expr::saved_at(saved.offset.wrapping_add(A::WORD as i32));
    let to_record = i64::from(rule.cfa.offset).wrapping_add(saved.offset.into());
    let sp = Address(frame.fp_value::<A>(task).ok()?).offset(to_record.wrapping_neg());
    (is_record && rule.cfa.is_simple() && sp >= frame.sp).then_some(sp)
}

/// The callee's first instructions tell how far above its record its frame ends.
fn by_callee<A: Arch, T: Task>(regions: &mut Regions<'_, A, T>, frame: &Frame) -> Option<Address> {
    let task = regions.task;
    let Call::Direct(callee) = A::call_before(task, frame.address())? else {
        return None;
    };
    regions.code_around(callee)?;
    Some((frame.callee_record?).plus(A::record_to_cfa(task, callee)?))
}

/// The sp of `frame`, whose rule is `rule`, as far as that can be told without a trial.
#[inline(never)]
pub(super) fn likeliest<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    frame: &Frame,
    rule: &Rule,
) -> Address {
    let is_lost = !A::RECORD_GIVES_SP && frame.callee_record.is_some() && rule.needs_sp(A::MACHINE);
    let found = is_lost.then(|| {
        by_own_record::<A>(regions.task, frame, rule).or_else(|| by_callee(regions, frame))
    });
    found.flatten().unwrap_or(frame.sp)
}

#[inline(never)]
pub(in super::super) fn propose<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    frame.callee_record.filter(|_| !A::RECORD_GIVES_SP)?;
    let (task, address) = (view.task(), frame.rule_address());
    let Found::Rule(format) = view.regions.find(address, rule) else {
        return None;
    };
    rule.needs_sp(A::MACHINE).then_some(())?;
    let (by_record, by_callee) = (
        by_own_record::<A>(task, frame, rule),
        by_callee(&mut view.regions, frame),
    );

    // Two independent signs that agree need no trial.
    let mut proven = by_record.filter(|&sp| by_callee == Some(sp) || sp == frame.sp);
    for sp in [by_callee, by_record, Some(frame.sp)].into_iter().flatten() {
        if proven.is_none() {
            let mut supposed = *frame;
            (supposed.sp, supposed.callee_record) = (sp, None);
            proven = trial::run(view, &mut supposed, rule).map(|_| sp);
            view.regions.find(address, rule);
        }
    }
    // A trial fails at the next frame without a rule. The bound itself is right for most compilers.
    Some(match proven {
        Some(sp) => Proposal::new(format.into(), Evidence::Table, sp),
        None => Proposal::new(
            format.into(),
            Evidence::Instructions,
            by_callee.or(by_record).unwrap_or(frame.sp),
        ),
    })
}
