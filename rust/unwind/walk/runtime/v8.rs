// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! V8, on x86-64 and AArch64.
//!
//! Its interpreter's entry calls the handler of a bytecode, which jumps to the next one's. Reading
//! cannot tell that jump from a switch, and most handlers make no frame record.

use super::{
    address::Address,
    arch::{Arch, Record},
    frame::Frame,
    machine::{Machine, Reg},
    proposal::{Evidence, Proposal},
    rule::{Base, Expr, Rule},
    view::View,
    Method, Task,
};

/// `mov (%r15,%r10,8), %rcx; call *%rcx`, in the last six of eight bytes.
const X86_DISPATCH: u64 = 0xd1ff_d70c_8b4b;
/// `ldr x2, [x21, x1]; blr x2`
const ARM64_DISPATCH: u64 = 0xd63f_0040_f861_6aa2;
/// All of the interpreter's entry is this near to its call, and no handler is.
const ENTRY_SIZE: u64 = 4096;
/// The least that an interpreter's frame has below its record.
const FIXED_FRAME: u64 = 48;
/// No frame that is recognised has so many bytes or arguments, and no object is at so low an
/// address.
const LARGEST_FRAME: u64 = 1 << 16;
/// On AArch64 it has the bytecodes, whose place in the frame is this far below the record.
const BYTECODES: (Reg, u64) = (Reg(20), 32);

/// Whether `rule` leads through the frame record but takes the caller's sp from r15, as V8's entry
/// into C++ does to drop its arguments. The record alone will do then, since the caller has one
/// too.
pub(in super::super) fn drops_arguments<A: Arch>(rule: &Rule) -> bool {
    A::MACHINE == Machine::X86_64
        && rule.cfa.base == Base::Reg(Reg(15))
        && Some(rule.ra) == Expr::reg(A::MACHINE.fp(), 8).deref()
}

/// Whether the frame pointer of `frame` is at the frame of a JavaScript function, which may be a
/// caller's. Below the record, such a frame has a context, a function and a count of arguments.
pub(in super::super) fn has_function_frame<A: Arch>(task: &impl Task, frame: &Frame) -> bool {
    // A pointer to an object is odd. The first word of each is its map, and the map of maps its
    // own.
    let map_of = |object: u64| {
        task.read_u64(Address(
            Some(object).filter(|it| it % 8 == 1 && *it > LARGEST_FRAME)? & !1,
        ))
    };
    let check = || {
        let fp = Address(frame.fp_value::<A>(task).ok()?);
        (A::WORD == 8 && (24..LARGEST_FRAME).contains(&fp.since(frame.sp))).then_some(())?;
        let word = |below| task.read_u64(fp.minus(below));
        (word(8)? % 8 == 1 && word(24)? < LARGEST_FRAME).then_some(())?;
        let map_of_maps = map_of(map_of(word(16)?)?)?;
        Some(map_of(map_of_maps)? == map_of_maps)
    };
    check() == Some(true)
}

/// For a running handler that has pushed nothing.
#[inline(never)]
pub(in super::super) fn propose<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    (frame.pc_is_exact && view.fallbacks.frame_pointer).then_some(())?;
    let task = view.task();
    let ra = Address(match A::MACHINE {
        Machine::X86_64 => task.read_u64(frame.sp)?,
        Machine::Arm64 => frame.get::<A>(task, A::MACHINE.link()?).ok()?,
        _ => return None,
    });
    (view.regions.code_around(frame.pc)?.contains(&ra)).then_some(())?;
    let call = task.read_u64(ra.minus(8))?;
    (call >> 16 == X86_DISPATCH || call == ARM64_DISPATCH).then_some(())?;
    // In a handler that has made a frame, the word may be stale. Such a frame has a small even
    // number below its record, where the interpreter's has a tagged pointer.
    let fp = Address(frame.fp_value::<A>(task).ok()?);
    (task.read_u64(fp.minus(8))? & 1 != 0).then_some(())?;
    if A::MACHINE == Machine::X86_64 {
        let slots = Record::of_call::<A>(frame.sp);
        return Some(Proposal::of_slots::<A>(
            frame,
            slots,
            Evidence::Recognised,
            rule,
        ));
    }
    // The link register is still the same in a function that a handler has jumped to.
    let is_interpreters = fp >= frame.sp.plus(FIXED_FRAME)
        && frame.pc.0.abs_diff(ra.0) > ENTRY_SIZE
        && frame.get::<A>(task, BYTECODES.0).ok()? == task.read_u64(fp.minus(BYTECODES.1))?;
    is_interpreters.then(|| Proposal::of_link::<A>(frame, 0, Method::FramePointer, rule))?
}
