// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Moving a frame to its caller. Nothing else on the slow path changes a walk's frame.

use super::{
    arch::Arch,
    frame::{Frame, Lazy},
    machine::Reg,
    rule::Rule,
    verify::Verified,
    Task,
};

#[inline(never)]
pub(super) fn apply<A: Arch>(
    task: &impl Task,
    frame: &mut Frame,
    verified: &Verified,
    rule: &Rule,
) {
    let Verified { proposal, exit, .. } = verified;
    // Every expression sees the callee's registers.
    let callee = *frame;
    frame.lose(rule.lost() | A::MACHINE.link().map_or(0, Reg::bit));
    for (reg, expr) in rule.saves() {
        match callee.evaluate::<A>(task, expr, proposal.sp, exit.cfa) {
            Ok(value) => frame.set(reg, value),
            Err(_) => frame.lose(reg.bit()),
        }
    }

    if exit.sp < frame.sp {
        (frame.last_switch, frame.switches) = (exit.sp, frame.switches.wrapping_add(1));
    }
    frame.set_pc::<A>(verified.pc);
    if let (true, Lazy::At(slot)) = (rule.signal, exit.ra) {
        frame.thumb = A::interrupted_thumb(task, slot);
    }
    (frame.sp, frame.pc_is_exact, frame.is_innermost) = (exit.sp, rule.signal, false);
    frame.reached_by_record = verified.is_record;
    frame.callee_record = proposal.record.filter(|_| !A::RECORD_GIVES_SP);
}
