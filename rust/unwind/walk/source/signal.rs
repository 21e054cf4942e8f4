// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Signal frames that have no rule.

use super::{
    arch::{signal, Arch},
    frame::Frame,
    machine::Reg,
    proposal::{Evidence, Proposal},
    rule::{Expr, Restore, Rule},
    Method, Task,
};

#[inline(never)]
pub(in super::super) fn propose<A: Arch>(
    task: &impl Task,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    let fp = frame
        .callee_record
        .and_then(|_| frame.fp_value::<A>(task).ok());
    let context = signal::stack_pointers::<A>(frame.sp, fp)
        .find_map(|sp| signal::context::<A>(task, frame.pc, sp, frame.pc_is_exact))?;

    let slot = |index: u8| Expr::saved_at(i32::from(index).wrapping_mul(A::WORD as i32));
    let (&pc, registers) = A::SIGNAL.slots.split_last()?;
    rule.begin(Expr::reg(A::MACHINE.sp(), 0), slot(pc));
    rule.signal = true;
    for (number, &index) in registers.iter().enumerate() {
        rule.set(Reg(number as u8), Restore::By(slot(index)));
    }
    Some(Proposal::new(Method::Signal, Evidence::Table, context))
}
