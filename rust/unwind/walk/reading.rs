// SPDX-License-Identifier: GPL-2.0

//! Rules that are read from a frame's instructions: when to believe one, and when to keep it.

use super::{
    address::Address,
    apply::Exit,
    arch::{Arch, Call},
    code::{self, Reading, Start},
    frame::{Frame, Lazy},
    pushed,
    regions::Regions,
    rule::{Base, Format, Restore, Rule},
    signal,
    slow::{Attempt, Walker},
    table::{Found, Kind, Step},
    End, Method, Task,
};
use core::ops::Range;

/// The instructions that one walk may read.
pub(super) const BUDGET: u32 = 16384;
/// The bytes of a function that can come before its prologue.
const LEAD: u64 = 32;

/// The task's code, for the reader.
pub(super) struct Text<'t, 'a, A, T: Task> {
    regions: &'t mut Regions<'a, A, T>,
    /// The region in which the search has started.
    home: Range<Address>,
    /// The answer rests on all of the code in `home` that it asked for, and on no other.
    is_settled: bool,
    /// Where a rule was asked for last.
    asked: Address,
}

impl<'t, 'a, A: Arch, T: Task> Text<'t, 'a, A, T> {
    #[inline(always)]
    pub(super) fn new(regions: &'t mut Regions<'a, A, T>, start: Address) -> Option<Self> {
        Some(Self {
            home: regions.region(start)?.code.clone(),
            regions,
            is_settled: true,
            asked: Address(0),
        })
    }
}

impl<A: Arch, T: Task> code::Text for Text<'_, '_, A, T> {
    #[inline]
    fn read(&mut self, address: Address) -> Option<u64> {
        if !self.home.contains(&address) {
            self.regions.region(address)?;
            self.is_settled = false;
        }
        let code = self.regions.task.read_u64(address);
        self.is_settled &= code.is_some();
        code
    }

    fn rule_at(&mut self, address: Address, rule: &mut Rule) -> bool {
        self.asked = address;
        let found = self.regions.find(address, rule);
        matches!(found, Found::Rule(format) if format != Format::Ehabi) && !rule.signal
    }
}

impl<A: Arch, T: Task> Walker<'_, '_, '_, A, T> {
    /// Whether the code of `frame` may be read.
    pub(super) fn may_read(&mut self, frame: &Frame) -> bool {
        let task = self.task();
        let region = self.regions.region(frame.pc);
        task.reads_code()
            && region.is_some_and(|it| it.tables.iter().any(Option::is_some) || task.is_attached())
    }

    /// Reads forward from the pc of `frame` to its function's end.
    #[inline(never)]
    pub(super) fn by_reading(&mut self, frame: &mut Frame) -> Attempt {
        self.read(frame, None)
    }

    /// Reads the rule of `frame`, from its pc on or from `entry` to there, and applies it.
    pub(super) fn read(&mut self, frame: &mut Frame, entry: Option<Address>) -> Attempt {
        if !self.may_read(frame) {
            return None;
        }
        let (pc, thumb, stopped) = (frame.pc, frame.thumb, frame.stopped);
        let mut text = Text::new(self.regions, pc)?;
        let (scratch, budget, rule) = (&mut *self.reader, &mut self.budget, &mut *self.rule);
        let reading = match entry {
            None => {
                let start = Start { pc, thumb, stopped };
                code::read::<A>(&mut text, start, scratch, budget, rule)
            }
            Some(entry) => code::read_from_entry::<A>(&mut text, entry, pc, scratch, budget, rule),
        }?;
        let (is_settled, asked) = (text.is_settled, text.asked);
        if reading.leaned {
            if let Some(sp) = self.sp_before_growth(frame, asked) {
                return self.leave_grown(frame, asked, sp);
            }
        }

        let bound = (frame.sp, frame.callee_record);
        if frame.callee_record.is_some() && self.needs_sp() {
            let sp = (self.sp_by_own_record(frame)).or_else(|| self.sp_by_callee(frame));
            (frame.sp, frame.callee_record) = (sp.unwrap_or(frame.sp), None);
        }
        let attempt = self.take(frame, &reading, entry, is_settled);
        if attempt.is_none() {
            (frame.sp, frame.callee_record) = bound;
        }
        attempt
    }

    /// Applies the rule that has been read, if the stack bears it out.
    #[inline(never)]
    fn take(
        &mut self,
        frame: &mut Frame,
        reading: &Reading,
        entry: Option<Address>,
        is_settled: bool,
    ) -> Attempt {
        let (task, fp) = (self.task(), frame.fp::<A>());
        let located = self.exit(frame);
        let (exit, word) = match located.and_then(|exit| Ok((exit, exit.ra.read::<A>(task)?))) {
            Err(End::LostRegister) if frame.partial => return Some(Err(End::LostRegister)),
            located => located.ok()?,
        };
        let saved_fp = match self.rule.get(fp) {
            Restore::By(expr) => frame.evaluate::<A>(task, &expr, exit.cfa).ok(),
            _ => None,
        };

        let record = self.record(frame).filter(|_| self.fallbacks.frame_pointer);
        let is_record = record.is_some_and(|(_, record)| {
            exit.ra == Lazy::At(record.ra) && saved_fp == record.fp.map(Lazy::At)
        });
        // The code takes a callee's record off the chain, which the callee's step may have done.
        let unlinks = self.rule.cfa.base == Base::Reg(fp)
            && (self.rule.cfa.load, self.rule.cfa.offset) == (true, 0);
        if let (true, Some((fp, record))) = (unlinks, record) {
            return self.follow(frame, fp, record);
        }
        if !is_record && !self.is_way_out(frame, &exit, word, saved_fp, reading) {
            return None;
        }

        // A guess on the way from an entry may have left that function. Only a direct call tells.
        // Without one, a record is no evidence: the caller's leads to a return address too.
        if let Some(entry) = entry.filter(|_| reading.assumed) {
            let is_borne_out = match A::call_before(task, Regions::<A, T>::strip(task, word)) {
                Some(Call::Direct(to)) if !A::is_plt_entry(task, to) => {
                    to.0.abs_diff(entry.0) <= LEAD
                }
                _ => !is_record,
            };
            if !is_borne_out {
                return None;
            }
        }

        if is_settled {
            let step = match A::THUMB_FP {
                None => Some(Step::read(self.rule, A::MACHINE, is_record)),
                Some(_) => pushed::pack(self.rule, fp).filter(|_| !is_record),
            };
            if let Some(step) = step {
                self.remember(frame, step);
            }
        }
        self.learn(frame, is_record);
        self.apply(frame).ok()?;
        frame.in_chain = is_record;
        Some(Ok(match is_record {
            true => Method::FramePointer,
            false => Method::Code,
        }))
    }

    /// Whether `word` is a return address: it follows a call, or the kernel or a runtime has
    /// plainly put it there.
    fn is_way_out(
        &mut self,
        frame: &Frame,
        exit: &Exit,
        word: u64,
        saved_fp: Option<Lazy>,
        reading: &Reading,
    ) -> bool {
        let task = self.task();
        let Ok(ra) = self.regions.resolve(word, exit.sp) else {
            return false;
        };
        if self.follows_call(ra, exit.sp) {
            return true;
        }
        // An interpreter, or the start of a fiber, pushes an address and jumps. Its chain of frame
        // pointers goes on from there, or ends.
        let callers_fp = saved_fp.map_or_else(
            || frame.get::<A>(task, frame.fp::<A>()),
            |fp| fp.read::<A>(task),
        );
        let is_pushed = |slot| saved_fp == Some(Lazy::At(slot));
        match (callers_fp, exit.ra) {
            (Ok(0), _) => reading.calls == 0,
            (Ok(fp), Lazy::At(slot)) if fp >= exit.sp.0 && is_pushed(slot.minus(A::WORD)) => {
                let next = A::read_word(task, Address(fp).plus(A::WORD));
                next.is_some_and(|next| self.regions.resolve(next, Address(fp)).is_ok())
            }
            _ => false,
        }
    }

    /// Whether `ra` follows a call, or is the trampoline of a signal frame at `sp`.
    pub(super) fn follows_call(&self, ra: Address, sp: Address) -> bool {
        let pc = Address(ra.0 & !u64::from(A::THUMB_FP.is_some()));
        A::call_before(self.task(), ra).is_some()
            || signal::context::<A>(self.task(), pc, sp, false).is_some()
    }

    /// Keeps `step` for the pc of `frame`, if the code there cannot change.
    pub(super) fn remember(&mut self, frame: &Frame, step: Step) {
        let address = frame.rule_address();
        // Whether a table's rule is wrong can depend on the stack.
        let has_rule = self.regions.table_at(address).is_some_and(|(table, key)| {
            !matches!(table.step(key).kind, Kind::Nothing | Kind::Unsupported)
        });
        if let Some(memo) = self.memo.as_mut().filter(|_| !has_rule) {
            if memo
                .layout
                .span(self.regions, address)
                .is_some_and(|it| !it.class.has_second)
                && self.regions.task.is_constant(address)
            {
                memo.remember::<A>(address, step);
            }
        }
    }

    /// What the cache has for the pc of `frame`.
    pub(super) fn remembered(&mut self, frame: &Frame) -> Option<Step> {
        let (memo, address) = (self.memo.as_mut()?, frame.rule_address());
        let span = *memo.layout.span(self.regions, address)?;
        Some(memo.step(self.regions, &span, address))
    }

    /// Takes note of whether `frame` has a record. Any running function may lack one.
    pub(super) fn learn(&mut self, frame: &Frame, has_record: bool) {
        if let Some(memo) = self.memo.as_mut().filter(|_| !frame.stopped) {
            (memo.layout).learn(has_record, || self.regions.task.is_constant(frame.pc));
        }
    }
}
