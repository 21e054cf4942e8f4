// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Code without a table, in a process that nobody has attached. It is crossed by frame pointers, as
//! cheaply as by the kernel's own walker, so the stack is at best uncertain.

use super::{
    address::Address,
    arch::{signal, Arch, Stopped},
    frame::Cursor,
    record,
    source::outermost,
    stride, End, Task,
};

/// What to do with such a frame.
pub(super) enum Next {
    /// Follow its frame pointer, which is so near that a stride can.
    Stride,
    /// Follow its frame pointer.
    Step,
    /// Leave it to the slow path. It may be a signal's, or have no record at this instruction.
    Slow,
    End(End),
}

#[inline(always)]
pub(super) fn next<A: Arch>(task: &impl Task, cursor: &Cursor) -> Next {
    let (pc, sp) = (cursor.pc, cursor.sp);
    let Some(fp) = cursor.fp::<A>(task) else {
        return Next::Slow;
    };
    let may_lack_record = || {
        let fp = Some(fp);
        A::MACHINE.link().is_some()
            || task.at_function_start()
            || A::stopped_in(task, Stopped { pc, sp, fp }).is_some()
    };
    if cursor.pc_is_exact && may_lack_record() {
        Next::Slow
    } else if stride::is_near::<A>(fp, sp) {
        Next::Stride
    } else if signal::may_be_at::<A>(task, sp, Some(fp).filter(|_| cursor.sp_is_lower_bound)) {
        Next::Slow
    } else if record::can_be_at::<A>(fp) {
        Next::Step
    } else if (cursor.reached_by_record && fp == 0)
        || outermost::is_start(task, sp, cursor.pc_is_exact)
    {
        Next::End(End::Complete)
    } else {
        Next::End(End::NoRule)
    }
}

/// Whether the walk ends at such a frame, whose record has `ra`, which is not executable. If not,
/// the slow path may know more.
#[inline(always)]
pub(super) fn ends_at(task: &impl Task, cursor: &Cursor, ra: Address) -> bool {
    !cursor.pc_is_exact
        && ra.0 != 0
        && !outermost::is_start(task, cursor.sp, false)
        && task.writable_mapping(ra).is_none()
}
