// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The evidence that a frame has no caller, where no table says so.

use super::{
    address::Address,
    arch::{Arch, Call},
    frame::Frame,
    reading, record,
    regions::Regions,
    rule::Rule,
    runtime::{boost, go, makecontext},
    scan, table,
    verify::Exit,
    view::View,
    End, Task,
};

/// A program's entry code keeps sp this near to where it started.
const ENTRY_FRAME: u64 = 64;
/// It has no more bytes of code than this.
const ENTRY_CODE: u64 = 256;
/// The bytes in which a JIT's frame is searched for its return address.
const JIT_FRAME: u64 = 512;
/// A thread's entry code makes its last system call this soon after its function has returned.
const EXIT_DISTANCE: u64 = 16;

/// Whether a frame with this sp may be that of the program's entry code.
#[inline(always)]
pub(in super::super) fn is_start(task: &impl Task, sp: Address, pc_is_exact: bool) -> bool {
    // ld.so's entry has no rule. Its callees are on their way when sp is lower and they stop.
    let reach = if pc_is_exact { 0 } else { ENTRY_FRAME };
    task.initial_sp()
        .is_some_and(|initial| initial.since(sp) <= reach)
}

/// Whether a frame without a rule is the entry of a program or of a fiber.
#[inline(never)]
pub(in super::super) fn is_entry<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> bool {
    let task = view.task();
    if frame.callee_record.is_none() && is_start(task, frame.sp, frame.pc_is_exact) {
        // The first functions that the entry code calls can have frames as small as that.
        let above = frame.sp..task.initial_sp().unwrap_or(frame.sp);
        return !scan::stack_may_hold_one(view, above) && !is_just_called(&mut view.regions, frame);
    }
    !frame.pc_is_exact
        && A::call_before(task, frame.address()).is_none()
        && (boost::is_planted::<A>(task, frame.pc)
            || makecontext::is_planted(&mut view.regions, frame.pc, rule))
}

/// Whether the link register of a running frame is from a call that has not returned yet.
fn is_just_called<A: Arch, T: Task>(regions: &mut Regions<'_, A, T>, frame: &Frame) -> bool {
    let task = regions.task;
    let link = A::MACHINE.link().filter(|_| frame.pc_is_exact);
    let Some(Ok(link)) = link.map(|link| frame.get::<A>(task, link)) else {
        return false;
    };
    let link = Regions::<A, T>::strip(task, link);
    let since_return = frame.address().since(link);
    regions.call_before(link).is_some_and(|call| match call {
        Call::Direct(target) => frame.pc.since(target) < since_return,
        Call::Indirect => since_return > ENTRY_CODE,
    })
}

/// Why the walk ends at `frame`, which no source can unwind. `lack` is what its table lacks.
#[inline(never)]
pub(in super::super) fn end_at<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    lack: End,
    rule: &mut Rule,
) -> End {
    let task = view.task();
    let is_planted = || A::call_before(task, frame.address()).is_none();
    let end = match frame.fp_value::<A>(task) {
        Err(End::LostRegister) if frame.has_skipped_registers => return End::LostRegister,
        _ if frame.pc_is_exact => lack,
        _ if matches!(lack, End::BadPc | End::BadSp) => {
            end_at_null(view, frame, rule).unwrap_or(lack)
        }
        Ok(0) if go::goes_back_to_another_stack(view, frame) => End::Uncertain,
        // Go, for one, plants a return address under a goroutine's first frame.
        Ok(0) if is_planted() => return End::Complete,
        // A JIT may use the register for anything, and so may code that could not be read in time.
        Ok(0) if frame.reached_by_record => {
            match view.meter.has_run_out || may_be_called_jit_code(view, frame) {
                true => End::Uncertain,
                false => End::Complete,
            }
        }
        _ if exits_thread::<A>(task, frame.pc) => return End::Complete,
        _ if frame.reached_by_record => end_of_chain(view, frame).unwrap_or(lack),
        _ => lack,
    };
    if end.is_broken() && view.meter.has_run_out {
        End::OutOfBudget
    } else {
        end
    }
}

/// Whether `frame` is in code that is no file's, with what may be its return address above it.
fn may_be_called_jit_code<A: Arch, T: Task>(view: &mut View<'_, A, T>, frame: &Frame) -> bool {
    view.regions.seeks_evidence(frame.pc)
        && !view.task().is_constant(frame.pc)
        && scan::stack_may_hold_one(view, frame.sp..frame.sp.plus(JIT_FRAME))
}

/// Whether the thread ends when its function returns to `pc`.
fn exits_thread<A: Arch>(task: &impl Task, pc: Address) -> bool {
    let exits = |code| A::THREAD_EXITS.iter().any(|exit| exit.starts(code));
    (0..EXIT_DISTANCE).any(|skipped| task.read_u64(pc.plus(skipped)).is_some_and(exits))
}

/// A fiber may start with a null return address and a null frame pointer, but a wrong rule finds
/// null words too. So that is its end only if the instructions agree with the table.
#[inline(never)]
fn end_at_null<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<End> {
    let task = view.task();
    table::propose(view, frame, rule).ok()?;
    let exit = Exit::of::<A>(task, frame, frame.sp, rule).ok()?;
    let fp = exit.callers_fp::<A>(task, frame, frame.sp, rule)?;
    (exit.ra.read::<A>(task) == Ok(0) && fp.read::<A>(task) == Ok(0)).then_some(())?;
    let is_read = reading::forward(view, frame, rule).is_some();
    let agrees =
        is_read && Exit::of::<A>(task, frame, frame.sp, rule).is_ok_and(|read| read.ra == exit.ra);
    Some(if agrees {
        End::Complete
    } else {
        End::Uncertain
    })
}

/// Why a chain of frame pointers goes no further than `frame`, if the next record tells.
fn end_of_chain<A: Arch, T: Task>(view: &mut View<'_, A, T>, frame: &Frame) -> Option<End> {
    let (task, (fp, record)) = (view.task(), record::of(&mut view.regions, frame)?);
    match A::read_word(task, record.ra) {
        // Some chains end in a null record. So does any pointer into zeros.
        Some(0) if A::read_word(task, fp) == Some(0) => Some(End::Uncertain),
        Some(_) => None,
        None => Some(End::UnreadableStack),
    }
}
