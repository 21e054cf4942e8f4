// SPDX-License-Identifier: GPL-2.0

//! Frame records, and the evidence that the one to which fp points is the frame's own.

use super::{
    address::Address,
    arch::{Arch, Call, Record},
    frame::{Frame, Lazy},
    layout::Layout,
    machine::Reg,
    regions::Regions,
    signal,
    slow::{Attempt, Walker},
    table::{Kind, Step},
    End, Method, Task,
};
use core::ops::Range;

/// Nothing is mapped below this, so a read there would only cost a fault.
pub(super) const LOWEST_STACK: u64 = 4096;
/// A frame pointer this little below sp does not point into another stack.
const DEAD_ZONE: u64 = 4096;
/// The words below a record that are searched for a return address, with care and without.
const SEARCHED: u64 = 256;
const GLANCED_AT: u64 = 32;

/// What it takes to follow a frame pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    /// There is no return address between sp and the record.
    NothingBetween,
    /// Only that it leads to code. Frames may be skipped.
    None,
}

/// Whether some word in `gap` passes `test`, or there are more than `most`.
#[inline(always)]
fn any_word<A: Arch>(
    task: &impl Task,
    gap: &Range<Address>,
    most: u64,
    mut test: impl FnMut(u64) -> bool,
) -> bool {
    let words = gap.end.since(gap.start) >> A::WORD.trailing_zeros();
    let slot = |index: u64| gap.start.plus(index.wrapping_mul(A::WORD));
    words > most || (0..words).any(|index| A::read_word(task, slot(index)).is_none_or(&mut test))
}

/// Whether `gap` may hold a return address into the code that the process is known to run.
#[inline(always)]
pub(super) fn may_hide_frames<A: Arch>(
    task: &impl Task,
    layout: &Layout,
    gap: &Range<Address>,
) -> bool {
    let is_code = |word| layout.find(Address(word & task.code_mask())).is_some();
    !gap.is_empty() && any_word::<A>(task, gap, GLANCED_AT, is_code)
}

impl<A: Arch, T: Task> Walker<'_, '_, '_, A, T> {
    /// The frame record at `fp`, if there can be one.
    fn record_at(&mut self, fp: Address) -> Option<Record> {
        let task = self.task();
        let holds_code = |slot: Address| {
            A::read_word(task, slot).is_some_and(|word| self.regions.resolve(word, slot).is_ok())
        };
        let is_sound = fp.0 >= LOWEST_STACK && fp.0 & A::WORD.wrapping_sub(1) == 0;
        is_sound.then(|| A::record(fp, holds_code))
    }

    /// The record to which `frame`'s frame pointer points, whatever that is worth.
    pub(super) fn first_record(&mut self, frame: &Frame) -> Option<(Address, Record)> {
        let fp = Address(frame.get::<A>(self.task(), frame.fp::<A>()).ok()?);
        Some((fp, self.record_at(fp)?))
    }

    /// Go on AArch64 keeps half of its record below sp, so it is the end that counts.
    pub(super) fn is_below_sp(frame: &Frame, record: &Record) -> bool {
        frame.sp.since(record.cfa) <= DEAD_ZONE
    }

    /// The record that may be `frame`'s, and its address.
    #[inline(never)]
    pub(super) fn record(&mut self, frame: &Frame) -> Option<(Address, Record)> {
        let (mut fp, mut record) = self.first_record(frame)?;
        // A caller can make a record for a callee that makes none. It links to the caller's own.
        if Self::is_below_sp(frame, &record) {
            fp = Address(A::read_word(self.task(), record.fp?)?);
            record = self.record_at(fp)?;
        }
        (!Self::is_below_sp(frame, &record)).then_some((fp, record))
    }

    /// Follows a frame pointer in the middle of a chain, unless the process has given cause to
    /// doubt.
    #[inline(never)]
    pub(super) fn by_trusted_record(&mut self, frame: &mut Frame, has_no_rule: bool) -> Attempt {
        if !has_no_rule || !self.fallbacks.frame_pointer {
            return None;
        }
        let is_doubted = self.memo.as_ref().is_none_or(|memo| {
            let span = memo.layout.find(frame.rule_address());
            (memo.layout).is_doubted(span.is_none_or(|span| span.class.has_keys))
        });
        if frame.in_chain && !(is_doubted && self.may_read(frame)) {
            let (fp, record) = self.record(frame)?;
            return self.follow(frame, fp, record);
        }
        // Its code is known to say nothing.
        (self.remembered(frame)?.kind == Kind::Silent)
            .then(|| self.by_record(frame, Evidence::NothingBetween))?
    }

    /// Follows the frame pointer for one step, if there is that much `evidence`.
    #[inline(never)]
    pub(super) fn by_record(&mut self, frame: &mut Frame, evidence: Evidence) -> Attempt {
        let (fp, record) = self
            .record(frame)
            .filter(|_| self.fallbacks.frame_pointer)?;
        let word = A::read_word(self.task(), record.ra)?;
        let ra = self.regions.resolve(word, record.cfa).ok()?;
        if evidence == Evidence::NothingBetween {
            if self.may_skip(frame, fp, ra) {
                return None;
            }
            self.remember(frame, Step::record(Kind::Silent, A::MACHINE));
        }
        self.learn(frame, true);
        let attempt = self.follow(frame, fp, record);
        self.has_guessed = evidence == Evidence::None && attempt.is_some();
        attempt
    }

    /// Whether `frame` may return elsewhere than to `ra`, which is in the record at `fp`.
    fn may_skip(&mut self, frame: &Frame, fp: Address, ra: Address) -> bool {
        let task = self.task();
        if let Some(link) = A::MACHINE.link().filter(|_| frame.stopped) {
            // A function that has saved the link register still has it, or has made a call since.
            let link = frame
                .get::<A>(task, link)
                .map(|word| Regions::<A, T>::strip(task, word));
            // In a recursion the caller's record has that address too, but further up.
            let is_saved = link == Ok(ra) && fp == frame.sp;
            if !is_saved && !link.is_ok_and(|link| Self::is_own_call(task, frame, link, ra)) {
                return true;
            }
        }
        if self.holds_return_address(frame) {
            return true;
        }
        let Some(budget) = self.budget.checked_sub(SEARCHED as u32 / 8) else {
            return true;
        };
        self.budget = budget;
        // A record on another stack is the only way on from this one.
        fp > frame.sp && self.may_hold_return_address(&(frame.sp..fp))
    }

    /// Whether the return address of `frame` may be in an unusual register. V8 takes it off the
    /// stack to move its arguments, and Go's prologues hand it to the code that grows the stack.
    fn holds_return_address(&mut self, frame: &Frame) -> bool {
        let (task, link) = (self.task(), A::MACHINE.link());
        let is_innermost = task.register(A::MACHINE.sp()) == Some(frame.sp.0);
        let others = (0..A::MACHINE.pc_number())
            .map(Reg)
            .filter(|&it| Some(it) != link);
        let mut words = others.filter_map(|reg| task.register(reg));
        is_innermost && words.any(|word| self.is_return_address(word, frame.sp))
    }

    pub(super) fn may_hold_return_address(&mut self, stack: &Range<Address>) -> bool {
        any_word::<A>(self.task(), stack, SEARCHED, |word| {
            self.is_return_address(word, stack.end)
        })
    }

    /// Whether `word`, which was found near `sp`, follows a call.
    fn is_return_address(&mut self, word: u64, sp: Address) -> bool {
        let is_plausible = word >= LOWEST_STACK && word.abs_diff(sp.0) >= DEAD_ZONE;
        let code = is_plausible.then(|| self.regions.resolve(word, sp).ok());
        (code.flatten()).is_some_and(|code| A::call_before(self.task(), code).is_some())
    }

    /// Whether `link` follows a call of the function that `frame` is in, which returns to `ra`.
    fn is_own_call(task: &T, frame: &Frame, link: Address, ra: Address) -> bool {
        let target = |ra| match A::call_before(task, ra) {
            Some(Call::Direct(target)) => Some(frame.pc.since(target)),
            _ => None,
        };
        // Of two functions that start before the pc, it is in the nearer.
        match (target(ra), target(link)) {
            (Some(own), Some(others)) => own < others,
            (None, Some(others)) => link.0.abs_diff(frame.pc.0) < others,
            _ => false,
        }
    }

    /// Whether the return address in `record` follows a call, or is a signal handler's.
    fn leads_to_call(&self, record: &Record) -> bool {
        let task = self.task();
        A::read_word(task, record.ra).is_some_and(|ra| {
            A::call_before(task, Address(ra)).is_some()
                || signal::starts_trampoline::<A>(task, Address(ra & !1))
        })
    }

    /// Turns `frame` into its caller's by the record at `fp`.
    pub(super) fn follow(&mut self, frame: &mut Frame, fp: Address, record: Record) -> Attempt {
        // Most ARM code has other things in these registers, such as an array of functions. The
        // start of a fiber, which follows no call, has those of the code that made it.
        let is_called = || frame.stopped || A::call_before(self.task(), frame.address()).is_some();
        if A::THUMB_FP.is_some() && !(is_called() && self.leads_to_call(&record)) {
            return None;
        }
        self.leave_record(frame, record)?;
        // ARM and Thumb code each leave the other's frame pointer alone, as a rule.
        frame.lose(!(A::MACHINE.fp().bit() | A::THUMB_FP.map_or(0, Reg::bit)));
        frame.in_chain = true;
        frame.callee_record = (!A::RECORD_GIVES_SP).then_some(fp);
        Some(Ok(Method::FramePointer))
    }

    /// Gives `frame` the pc, sp and fp in `record`, and leaves its other registers alone.
    pub(super) fn leave_record(&mut self, frame: &mut Frame, record: Record) -> Option<()> {
        let fp = frame.fp::<A>();
        self.enter(frame, Lazy::At(record.ra), record.cfa, false)
            .ok()?;
        if let Some(slot) = record.fp {
            frame.set(fp, Lazy::At(slot));
        }
        Some(())
    }

    /// Why a chain goes no further than `frame`, if its frame pointer tells.
    pub(super) fn end_of_chain(&mut self, frame: &Frame) -> Option<End> {
        let (task, (fp, record)) = (self.task(), self.record(frame)?);
        match A::read_word(task, record.ra) {
            // Some chains end in a null record. So does any pointer into zeros.
            Some(0) if A::read_word(task, fp) == Some(0) => Some(End::Uncertain),
            Some(_) => None,
            None => Some(End::UnreadableStack),
        }
    }
}
