// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! V8, on x86-64.
//!
//! Its interpreter's entry calls the handler of a bytecode, which jumps to the next one's. Reading cannot tell
//! that jump from a switch, and most handlers make no frame record.

use super::{
    address::Address,
    arch::{Arch, Record},
    frame::Frame,
    machine::{Machine, Reg},
    proposal::{Evidence, Proposal},
    rule::{Base, Expr, Rule},
    view::View,
    Task,
};

/// `mov (%r15,%r10,8), %rcx; call *%rcx`, in the last six of eight bytes.
const DISPATCH: u64 = 0xd1ff_d70c_8b4b;

/// Whether `rule` leads through the frame record but takes the caller's sp from r15, as V8's entry into
/// C++ does to drop its arguments. The record alone will do then, since the caller has one too.
pub(in super::super) fn drops_arguments<A: Arch>(rule: &Rule) -> bool {
    A::MACHINE == Machine::X86_64
        && rule.cfa.base == Base::Reg(Reg(15))
        && Some(rule.ra) == Expr::reg(A::MACHINE.fp(), 8).deref()
}

/// For a running handler that has pushed nothing.
#[inline(never)]
pub(in super::super) fn propose<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    (A::MACHINE == Machine::X86_64 && frame.pc_is_exact && view.fallbacks.frame_pointer)
        .then_some(())?;
    let task = view.task();
    let ra = Address(task.read_u64(frame.sp)?);
    view.regions
        .code_around(frame.pc)?
        .contains(&ra)
        .then_some(())?;
    (task.read_u64(ra.minus(8))? >> 16 == DISPATCH).then_some(())?;
    // In a handler that has made a frame, the word may be stale. Such a frame has a small even
    // number below its record, where the interpreter's has a tagged pointer.
    let fp = Address(frame.fp_value::<A>(task).ok()?);
    (task.read_u64(fp.minus(8))? & 1 != 0).then_some(())?;
    Some(Proposal::of_slots::<A>(
        frame,
        Record::of_call::<A>(frame.sp),
        Evidence::Recognised,
        rule,
    ))
}
