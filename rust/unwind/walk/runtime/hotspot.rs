// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! HotSpot's interpreter, on x86-64 and AArch64.
//!
//! It calls a method by pushing an address and jumping, so its return addresses follow no call. Its
//! frames have a record, but the caller's sp is in the word below that: an adapter may have made a
//! compiled caller's frame larger. Its code is too long, and too full of switches, to be read.

use super::{
    address::Address,
    arch::{Arch, Memory},
    frame::Frame,
    machine::Machine,
    proposal::{Evidence, Proposal},
    rule::{Expr, Restore, Rule},
    Method, Task,
};

/// From fp down to the word that has the end of the frame's fixed part and its monitors.
fn fixed_part(machine: Machine) -> Option<u64> {
    match machine {
        Machine::X86_64 => Some(72),
        Machine::Arm64 => Some(80),
        _ => None,
    }
}

/// The most bytes that a frame's monitors, locals or operands are taken to have.
const LARGEST: u64 = 1 << 16;

/// Whether `pc` is where the interpreter goes on after a call. There it loads its sp from its
/// frame.
pub(in super::super) fn is_return_entry<A: Arch>(memory: &impl Memory, pc: Address) -> bool {
    match (
        A::MACHINE,
        fixed_part(A::MACHINE).and_then(|_| memory.read_u64(pc)),
    ) {
        // mov -16(%rbp), %rsp; movq $0, -16(%rbp). From JDK 22: mov -16(%rbp), %rcx; lea
        // (%rbp,%rcx,8), %rsp
        (Machine::X86_64, Some(0xf045_c748_f065_8b48 | 0xcd64_8d48_f04d_8b48)) => true,
        // ldur x20, [x29, #-16]; stur xzr, [x29, #-16]
        (Machine::Arm64, Some(0xf81f_03bf_f85f_03b4)) => true,
        _ => false,
    }
}

/// The frame pointer of `frame`, if it points at a frame of the interpreter.
pub(in super::super) fn interpreter_frame<A: Arch>(
    task: &impl Task,
    frame: &Frame,
) -> Option<Address> {
    let fixed_part = fixed_part(A::MACHINE)?;
    let fp = Address(frame.fp_value::<A>(task).ok()?);
    let slot = Some(fp.minus(fixed_part)).filter(|slot| slot.since(frame.sp) < LARGEST)?;
    // An address, or from JDK 22 a count of words from fp.
    let end = task.read_u64(slot)?;
    let ends = [Address(end), fp.plus(end.wrapping_mul(8))];
    let is_end = |end: &Address| (frame.sp..=slot).contains(end) && slot.since(*end) % 16 == 0;
    let callers_sp = Address(task.read_u64(fp.minus(8))?);
    (ends.iter().any(is_end) && callers_sp.since(fp.plus(16)) < LARGEST).then_some(fp)
}

/// For a frame of the interpreter.
pub(in super::super) fn proposal<A: Arch>(frame: &Frame, rule: &mut Rule) -> Proposal {
    let fp = A::MACHINE.fp();
    let word = |offset| Expr {
        load: true,
        ..Expr::reg(fp, offset)
    };
    rule.begin(word(-8), word(8));
    rule.lose(!A::MACHINE.sp().bit());
    rule.set(fp, Restore::By(word(0)));
    Proposal::new(Method::FramePointer, Evidence::Recognised, frame.sp)
}
