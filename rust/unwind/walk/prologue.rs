// SPDX-License-Identifier: GPL-2.0

//! A running function that has not made its frame record yet, or has dropped it already.

use super::{
    arch::{Arch, Call, Record, Stopped},
    frame::{Frame, Lazy},
    slow::{Attempt, Walker},
    Method, Task,
};

impl<A: Arch, T: Task> Walker<'_, '_, '_, A, T> {
    /// Leaves a function that is stopped where its frame pointer is still, or again, its caller's.
    #[inline(never)]
    pub(super) fn by_prologue(&mut self, frame: &mut Frame, has_no_rule: bool) -> Attempt {
        if !frame.stopped || !has_no_rule || !self.fallbacks.frame_pointer {
            return None;
        }
        let task = self.task();
        if let Some(link) = A::MACHINE.link() {
            let ra = frame.get::<A>(task, link).ok()?;
            let call = self.regions.resolve(ra, frame.sp).ok();
            let call = call.and_then(|ra| A::call_before(task, ra));
            let is_callers_gift = |(_, record): (_, Record)| {
                Self::is_below_sp(frame, &record) && A::read_word(task, record.ra) == Some(ra)
            };
            if A::has_no_frame_at(task, frame.pc)
                || call == Some(Call::Direct(frame.pc))
                || self.first_record(frame).is_some_and(is_callers_gift)
            {
                self.enter(frame, Lazy::Value(ra), frame.sp, false).ok()?;
                frame.lose(link.bit());
                return Some(Ok(Method::FramePointer));
            }
        }
        let record = if frame.top && task.at_function_start() {
            Record {
                ra: frame.sp,
                fp: None,
                cfa: frame.sp.plus(A::WORD),
            }
        } else {
            let (pc, sp) = (frame.pc, frame.sp);
            let fp = frame.get::<A>(task, frame.fp::<A>()).ok();
            A::stopped_in(task, Stopped { pc, sp, fp })?
        };
        self.leave_record(frame, record)?;
        Some(Ok(Method::FramePointer))
    }
}
