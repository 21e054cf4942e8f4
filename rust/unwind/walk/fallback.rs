// SPDX-License-Identifier: GPL-2.0

//! Frames that have no rule: signal frames, frame pointers and leaves.
//!
//! A short true stack beats an invented one, so a guess needs evidence. The strongest is a trial:
//! the walk from the guessed frame reaches the outermost one by rules alone.

use super::{
    address::Address,
    arch::{Arch, Call, Record, Stopped},
    frame::{Frame, Lazy},
    machine::Reg,
    regions::Regions,
    rule::{Expr, Restore},
    slow::Walker,
    table::Found,
    End, Method, Task,
};

/// The steps that all trials of one walk may take.
pub(super) const TRIAL_STEPS: u32 = 2048;
/// A program's entry code keeps sp this near to where it started.
const ENTRY_FRAME: u64 = 64;
/// A frame pointer this little below sp points at a dead frame, not into another stack.
const DEAD_ZONE: u64 = 4096;
/// The largest function without a rule that a direct call is taken to have led into.
const LEAF_SIZE: u64 = 64 << 10;
/// The same, if the caller has no rule either.
const STUB_SIZE: u64 = 64;

impl<A: Arch, T: Task> Walker<'_, '_, A, T> {
    /// Where the interrupted registers are, if `frame` is in a signal trampoline.
    ///
    /// This and the next two are not inlined, so that their locals are off the stack under a rule.
    #[inline(never)]
    pub(super) fn signal_context(&self, frame: &Frame) -> Option<Address> {
        let task = self.task();
        // The kernel's frame record finds the signal frame when the handler has left sp unknown.
        let by_record = || {
            let below = A::SIGNAL.record.filter(|_| frame.callee_record.is_some())?;
            Some(Address(frame.get::<A>(task, frame.fp::<A>()).ok()?).minus(below.into()))
        };
        let (mark_at, mark) = A::SIGNAL.mark;

        for sp in [Some(frame.sp), by_record()].into_iter().flatten() {
            for trampoline in A::TRAMPOLINES {
                let stops = trampoline.stops.iter();
                for &(into, distance) in stops.take(if frame.stopped { usize::MAX } else { 1 }) {
                    let context = sp.plus(distance.into());
                    if task.read_u32(context.plus(mark_at.into())) != Some(mark) {
                        continue;
                    }
                    // A trampoline that has never run may not be in memory. The mark must do then.
                    let found = match task.read_u64(frame.pc.minus(into.into())) {
                        Some(code) => trampoline.code.iter().any(|pattern| pattern.starts(code)),
                        None => into == 0,
                    };
                    if found {
                        return Some(context);
                    }
                }
            }
        }
        None
    }

    /// Turns a signal trampoline's frame into the interrupted one.
    #[inline(never)]
    pub(super) fn leave_signal(&mut self, frame: &mut Frame, context: Address) -> Result<(), End> {
        let slot = |index: Option<&u8>| {
            let index = u64::from(index.copied().unwrap_or(0));
            Lazy::At(context.plus(index.wrapping_mul(A::WORD)))
        };
        let (pc, registers) = A::SIGNAL.slots.split_last().ok_or(End::NoRule)?;
        let sp = slot(registers.get(usize::from(A::MACHINE.sp().0))).read::<A>(self.task())?;
        self.enter(frame, slot(Some(pc)), Address(sp), true)?;
        for (number, index) in registers.iter().enumerate() {
            frame.set(Reg(number as u8), slot(Some(index)));
        }
        frame.partial = false;
        Ok(())
    }

    /// Whether a frame without a rule is the entry of a program or a fiber.
    #[inline(never)]
    pub(super) fn is_outermost(&mut self, frame: &Frame) -> bool {
        let initial_sp = self
            .task()
            .initial_sp()
            .filter(|_| frame.callee_record.is_none());
        // ld.so's entry has no rule. Its callees are on their way when sp is lower and they stop.
        let near = |initial: Address| initial.since(frame.sp) <= ENTRY_FRAME;
        if initial_sp.is_some_and(|sp| sp == frame.sp || (near(sp) && !frame.stopped)) {
            return true;
        }
        // makecontext() plants the start of a function as a return address.
        !frame.stopped
            && self.find(frame.rule_address()) == Found::Nothing
            && self.find(frame.pc) != Found::Nothing
            && A::call_before(self.task(), frame.pc.plus(frame.thumb.into())).is_none()
    }

    /// Turns `frame` into its caller's without a rule, or fails with `missing`.
    #[inline(never)]
    pub(super) fn fall_back(&mut self, frame: &mut Frame, missing: End) -> Result<Method, End> {
        // A rule that leads to no code may have left out a push. Only the leaf method can mend that.
        let by_frame_pointer = self.fallbacks.frame_pointer && missing != End::BadPc;
        if frame.stopped {
            if by_frame_pointer && self.leave_prologue(frame).is_some() {
                return Ok(Method::FramePointer);
            }
            if self.fallbacks.leaf && self.leave_leaf(frame) {
                return Ok(Method::Leaf);
            }
        }
        if !by_frame_pointer {
            return Err(missing);
        }

        let in_chain = frame.in_chain;
        match self.follow_frame_pointer(frame) {
            Ok(()) => Ok(Method::FramePointer),
            // Unless the callee had a frame pointer too, the register held something else.
            Err(end @ (End::Complete | End::UnreadableStack)) if in_chain => Err(end),
            Err(End::LostRegister) => Err(End::LostRegister),
            Err(_) => Err(missing),
        }
    }

    /// The frame record to which `frame`'s frame pointer points.
    fn record(&mut self, frame: &Frame) -> Result<(Address, Record), End> {
        let task = self.task();
        let fp = Address(frame.get::<A>(task, frame.fp::<A>())?);
        if fp.0 == 0 {
            return Err(End::Complete);
        }
        if fp.0 & A::WORD.wrapping_sub(1) != 0 {
            return Err(End::BadSp);
        }
        let holds_code = |slot: Address| {
            A::read_word(task, slot).is_some_and(|word| self.regions.resolve(word, slot).is_ok())
        };
        let record = A::record(fp, holds_code);
        // Go on AArch64 keeps half of its record below sp, so it is the end that counts.
        (frame.sp.since(record.cfa) > DEAD_ZONE)
            .then_some((fp, record))
            .ok_or(End::BadSp)
    }

    fn follow_frame_pointer(&mut self, frame: &mut Frame) -> Result<(), End> {
        let (fp, record) = self.record(frame)?;
        self.leave_record(frame, record)?;
        // ARM and Thumb code each leave the other's frame pointer alone, as a rule.
        frame.lose(!(A::MACHINE.fp().bit() | A::THUMB_FP.map_or(0, Reg::bit)));
        frame.partial &= A::THUMB_FP.is_some();
        frame.in_chain = true;
        frame.callee_record = (!A::RECORD_GIVES_SP).then_some(fp);
        Ok(())
    }

    fn leave_record(&mut self, frame: &mut Frame, record: Record) -> Result<(), End> {
        let fp = frame.fp::<A>();
        self.enter(frame, Lazy::At(record.ra), record.cfa, false)?;
        if let Some(slot) = record.fp {
            frame.set(fp, Lazy::At(slot));
        }
        Ok(())
    }

    /// Leaves a function that is stopped where its frame pointer is still, or again, its caller's.
    fn leave_prologue(&mut self, frame: &mut Frame) -> Option<()> {
        let task = self.task();
        if let Some(link) = A::MACHINE.link() {
            let ra = frame.get::<A>(task, link).ok()?;
            let mut call = || A::call_before(task, self.regions.resolve(ra, frame.sp).ok()?);
            if A::has_no_frame_at(task, frame.pc) || call() == Some(Call::Direct(frame.pc)) {
                self.enter(frame, Lazy::Value(ra), frame.sp, false).ok()?;
                frame.lose(link.bit());
                return Some(());
            }
        }
        let record = if frame.top && task.at_function_start() {
            Record {
                ra: frame.sp,
                fp: None,
                cfa: frame.sp.plus(A::WORD),
            }
        } else {
            let (pc, sp, fp) = (
                frame.pc,
                frame.sp,
                frame.get::<A>(task, frame.fp::<A>()).ok(),
            );
            A::stopped_in(task, Stopped { pc, sp, fp })?
        };
        self.leave_record(frame, record).ok()
    }

    /// Leaves a stopped function that has pushed little or nothing, if the evidence is strong.
    fn leave_leaf(&mut self, frame: &mut Frame) -> bool {
        A::LEAF_FRAMES
            .iter()
            .any(|&pushed| self.leave_leaf_of(frame, pushed).is_some())
    }

    fn leave_leaf_of(&mut self, frame: &mut Frame, pushed: u64) -> Option<()> {
        let task = self.task();
        let above = frame.sp.plus(pushed);
        let (word, sp) = match A::MACHINE.link() {
            Some(link) => (frame.get::<A>(task, link).ok()?, above),
            None => (A::read_word(task, above)?, above.plus(A::WORD)),
        };
        let ra = self.regions.resolve(word, sp).ok()?;
        let call = A::call_before(task, ra)?;

        let leave = |this: &mut Self, frame: &mut Frame| {
            this.enter(frame, Lazy::Value(word), sp, false).ok()?;
            frame.lose(A::MACHINE.link().map_or(0, Reg::bit));
            Some(())
        };
        let mut start = *frame;
        leave(self, &mut start)?;
        // A stub of the crt files calls another. Only so short a distance makes up for the rule
        // that the caller lacks.
        let is_near = matches!(call, Call::Direct(target) if frame.pc.since(target) < STUB_SIZE);
        if is_near
            && self.fallbacks.frame_pointer
            && self.find(start.rule_address()) == Found::Nothing
        {
            self.follow_frame_pointer(&mut start).ok()?;
            self.recover_sp(&mut start);
        }
        let callers_cfa = self.trial(&mut start)?;

        // If the frame pointer is below the supposed caller's CFA, it may be this function's own,
        // and the word a leftover of some earlier call. Then the calls must show that it is not.
        if let Ok((fp, record)) = self.record(frame) {
            let strip = |word| Regions::<A, T>::strip(task, word);
            let records_ra = A::read_word(task, record.ra).map(strip);
            let is_own = fp < sp && records_ra == Some(strip(word));
            let may_be_own = (frame.sp..callers_cfa).contains(&fp) && A::MACHINE.link().is_none();
            let is_others =
                |this: &mut Self| records_ra.is_some_and(|ra| this.calls_code_with_rule(ra));
            if is_own || (may_be_own && !self.leads_to(call, frame.pc) && !is_others(self)) {
                return None;
            }
        }
        leave(self, frame)
    }

    /// Whether `call` is likely to have led to the code without a rule at `pc`.
    fn leads_to(&mut self, call: Call, pc: Address) -> bool {
        let Call::Direct(target) = call else {
            return false;
        };
        A::is_plt_entry(self.task(), target)
            || (pc.since(target) < LEAF_SIZE && self.find(target) == Found::Nothing)
    }

    /// Whether `ra` follows a direct call to a function that has a rule.
    fn calls_code_with_rule(&mut self, ra: Address) -> bool {
        let Some(Call::Direct(target)) = A::call_before(self.task(), ra) else {
            return false;
        };
        !A::is_plt_entry(self.task(), target) && matches!(self.find(target), Found::Rule(_))
    }

    /// Moves `frame` on by rules alone. If that reaches the outermost frame, returns the CFA of the
    /// frame that it was.
    #[inline(never)]
    fn trial(&mut self, frame: &mut Frame) -> Option<Address> {
        let (first_sp, mut cfa) = (frame.sp, None);
        loop {
            self.trial_steps = self.trial_steps.checked_sub(1)?;
            match self.step_exactly(frame) {
                Ok(_) => cfa = cfa.or(Some(frame.sp)),
                // A null word ends a walk, but is no evidence.
                Err(End::Complete)
                    if !matches!(self.find(frame.rule_address()), Found::Rule(_)) =>
                {
                    return cfa.or(Some(first_sp));
                }
                Err(_) => return None,
            }
        }
    }

    /// Works out the sp of a frame that was reached by a record that gives only a lower bound.
    #[inline(never)]
    pub(super) fn recover_sp(&mut self, frame: &mut Frame) {
        let (task, fp) = (self.task(), frame.fp::<A>());
        let Some(record) = frame.callee_record else {
            return;
        };
        if !matches!(self.find(frame.rule_address()), Found::Rule(_)) || !self.needs_sp() {
            return;
        }

        // If the function saves a frame record, its frame pointer presumably points there.
        let by_own_record = || {
            let Restore::By(saved) = self.rule.get(fp) else {
                return None;
            };
            let is_record = saved == Expr::saved_at(saved.offset)
                && self.rule.ra == Expr::saved_at(saved.offset.wrapping_add(A::WORD as i32));
            let to_record = i64::from(self.rule.cfa.offset).wrapping_add(saved.offset.into());
            let sp = Address(frame.get::<A>(task, fp).ok()?).offset(to_record.wrapping_neg());
            (is_record && self.rule.cfa.is_simple() && sp >= frame.sp).then_some(sp)
        };
        let by_own_record = by_own_record();
        let by_prologue = match A::call_before(task, frame.pc.plus(frame.thumb.into())) {
            Some(Call::Direct(callee)) => A::record_to_cfa(task, callee).map(|n| record.plus(n)),
            _ => None,
        };

        let mut guess = *frame;
        let suppose = |guess: &mut Frame, sp| {
            *guess = *frame;
            (guess.sp, guess.callee_record) = (sp, None);
        };
        // Two independent signs that agree need no trial.
        let guesses = [by_prologue, by_own_record, Some(frame.sp)];
        let agreed = by_own_record.filter(|&sp| by_prologue == Some(sp) || sp == frame.sp);
        let mut tried = guesses.into_iter().flatten().filter(|&sp| {
            suppose(&mut guess, sp);
            self.trial(&mut guess).is_some()
        });
        let sp = agreed
            .or_else(|| tried.next())
            .or(by_prologue)
            .or(by_own_record);

        // A trial fails at the next frame without a rule. The bound itself is right for most
        // compilers, and is taken if it leads to a call.
        suppose(&mut guess, frame.sp);
        let mut leads_to_call = || {
            self.step_exactly(&mut guess).is_ok()
                && A::call_before(task, guess.pc.plus(guess.thumb.into())).is_some()
        };
        if let Some(sp) = sp.or_else(|| leads_to_call().then_some(frame.sp)) {
            (frame.sp, frame.callee_record) = (sp, None);
        }
    }
}
