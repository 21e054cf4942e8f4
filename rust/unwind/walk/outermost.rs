// SPDX-License-Identifier: GPL-2.0

//! The evidence that a frame has no caller, where no table says so.

use super::{
    address::Address,
    arch::{Arch, Call},
    code::{
        self,
        instruction::{Effect, Flow},
    },
    frame::Frame,
    reading::Text,
    regions::Regions,
    slow::Walker,
    table::{Found, Kind, Step},
    End, Task,
};

/// A program's entry code keeps sp this near to where it started.
const ENTRY_FRAME: u64 = 64;
/// It has no more bytes of code than this.
const ENTRY_CODE: u64 = 256;
/// Code that has called a function on another stack is back within so many instructions.
const SWITCH_DISTANCE: usize = 8;
/// A thread's entry code makes its last system call this soon after its function has returned.
const EXIT_DISTANCE: u64 = 16;

/// Whether a frame with this sp is that of the program's entry code.
#[inline(always)]
pub(super) fn is_start(task: &impl Task, sp: Address, stopped: bool) -> bool {
    // ld.so's entry has no rule. Its callees are on their way when sp is lower and they stop.
    let reach = if stopped { 0 } else { ENTRY_FRAME };
    task.initial_sp()
        .is_some_and(|initial| initial.since(sp) <= reach)
}

impl<A: Arch, T: Task> Walker<'_, '_, '_, A, T> {
    /// Whether a frame without a rule is the entry of a program, or of a fiber that libc has made.
    #[inline(never)]
    pub(super) fn is_outermost(&mut self, frame: &Frame) -> bool {
        let task = self.task();
        if frame.callee_record.is_none() && is_start(task, frame.sp, frame.stopped) {
            // The first functions that the entry code calls can have frames as small as that.
            let above = frame.sp..task.initial_sp().unwrap_or(frame.sp);
            return !self.may_hold_return_address(&above) && !self.is_just_called(frame);
        }
        // makecontext() plants the start of a function as a return address.
        !frame.stopped
            && self.find(frame.pc) != Found::Nothing
            && self.find(frame.rule_address()) == Found::Nothing
            && A::call_before(task, frame.address()).is_none()
    }

    /// Whether the link register of a running frame is from a call that has not returned yet.
    fn is_just_called(&self, frame: &Frame) -> bool {
        let link = A::MACHINE.link().filter(|_| frame.stopped);
        let Some(Ok(link)) = link.map(|link| frame.get::<A>(self.task(), link)) else {
            return false;
        };
        let link = Regions::<A, T>::strip(self.task(), link);
        let since_return = frame.address().since(link);
        A::call_before(self.task(), link).is_some_and(|call| match call {
            Call::Direct(target) => frame.pc.since(target) < since_return,
            Call::Indirect => since_return > ENTRY_CODE,
        })
    }

    /// Whether the code at `frame` soon takes its sp from elsewhere, as Go's `systemstack` does.
    #[inline(never)]
    fn goes_back_to_another_stack(&mut self, frame: &Frame) -> bool {
        let (sp, fp) = (A::MACHINE.sp(), frame.fp::<A>());
        let Some(mut text) = self
            .may_read(frame)
            .then(|| Text::new(self.regions, frame.pc))
            .flatten()
        else {
            return false;
        };
        for instruction in code::instructions::<A>(&mut text, frame.address()).take(SWITCH_DISTANCE)
        {
            match (instruction.flow, instruction.effect) {
                (_, Effect::Add(to, from, _)) if to == sp => return from != sp && from != fp,
                (_, Effect::Load(transfer)) if transfer.first == sp => return true,
                (Flow::Next | Flow::Padding | Flow::Call(_), _) => {}
                _ => break,
            }
        }
        false
    }

    /// Whether the thread ends when its function returns to `pc`.
    fn exits_thread(&self, pc: Address) -> bool {
        let exits = |code| A::THREAD_EXITS.iter().any(|exit| exit.starts(code));
        (0..EXIT_DISTANCE).any(|skipped| self.task().read_u64(pc.plus(skipped)).is_some_and(exits))
    }

    /// Why the walk ends at `frame`, which no method can unwind. `missing` is what its table lacks.
    #[inline(never)]
    pub(super) fn end_at(&mut self, frame: &Frame, missing: End) -> End {
        let task = self.task();
        let fp = frame.get::<A>(task, frame.fp::<A>());
        let has_rule = matches!(missing, End::BadPc | End::BadSp);
        match fp {
            Err(End::LostRegister) if frame.partial => End::LostRegister,
            _ if frame.stopped => missing,
            // A fiber may start with a null return address, but wrong rules find null words too.
            Ok(0) if has_rule && self.returns_to_null(frame) => End::Uncertain,
            _ if has_rule => missing,
            Ok(0) if frame.in_chain && self.goes_back_to_another_stack(frame) => End::Uncertain,
            Ok(0) if frame.in_chain => {
                self.remember(frame, Step::record(Kind::Silent, A::MACHINE));
                End::Complete
            }
            // Go, for one, plants a return address under a goroutine's first frame.
            Ok(0) if A::call_before(task, frame.address()).is_none() => End::Complete,
            _ if self.exits_thread(frame.pc) => End::Complete,
            _ if frame.in_chain => self.end_of_chain(frame).unwrap_or(missing),
            _ => missing,
        }
    }

    fn returns_to_null(&mut self, frame: &Frame) -> bool {
        matches!(self.find(frame.rule_address()), Found::Rule(_))
            && self.exit(frame).and_then(|it| it.ra.read::<A>(self.task())) == Ok(0)
    }
}
