// SPDX-License-Identifier: GPL-2.0

//! The fast path: frames whose rule has a short form, a frame pointer's among them.
//!
//! It gives up on anything unusual, and leaves it to the slow path to find out what is wrong.

use super::{
    address::Address,
    arch::{Arch, Stopped},
    cache::Memo,
    chain::{Chain, Observer},
    layout::Span,
    outermost,
    record::LOWEST_STACK,
    regions::Regions,
    signal,
    stride::{self, Stride, BARE, CHAIN, READ, TABLE},
    table::{Kind, Step},
    End, Fallbacks, Method, Task,
};
use core::marker::PhantomData;

/// A frame's pc, sp and fp.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) pc: Address,
    pub(super) sp: Address,
    /// Where fp is saved, since few frames need its value. If 0, the value is in `fp`.
    pub(super) fp_slot: Address,
    pub(super) fp: Option<u64>,
    /// The pc is the next instruction to run, not a return address.
    pub(super) stopped: bool,
    /// It was reached by the frame record of code that has no rule.
    pub(super) in_chain: bool,
    /// `sp` is only a lower bound: the end of the callee's frame record, which is at `fp_slot`.
    pub(super) is_bound: bool,
}

impl Cursor {
    #[inline]
    pub(super) fn top<A: Arch>(task: &impl Task) -> Self {
        Self {
            pc: task.pc(),
            sp: Address(task.register(A::MACHINE.sp()).unwrap_or(0)),
            fp_slot: Address(0),
            fp: task.register(A::MACHINE.fp()),
            stopped: true,
            in_chain: false,
            is_bound: false,
        }
    }

    #[inline(always)]
    fn fp<A: Arch>(&self, task: &impl Task) -> Option<u64> {
        match self.fp_slot.0 {
            0 => self.fp,
            _ => A::read_word(task, self.fp_slot),
        }
    }

    #[inline(always)]
    fn stop(&self) -> Stopped {
        let (pc, sp, fp) = (self.pc, self.sp, self.fp);
        Stopped { pc, sp, fp }
    }

    /// Notes that a rule of `kind` has led to `pc`.
    #[inline(always)]
    fn arrive<A: Arch>(&mut self, pc: Address, kind: Kind) {
        (self.pc, self.stopped) = (pc, false);
        self.in_chain = kind.is_chain();
        self.is_bound = !A::RECORD_GIVES_SP && self.in_chain && kind != Kind::Proven;
    }
}

/// Why the fast path stops: the walk has ended, or with `None` the frame needs the slow path.
type Stop = Option<End>;

struct Fast<'f, 'a, 'm, 'c, A, T: Task, O> {
    regions: &'f mut Regions<'a, A, T>,
    memo: &'f mut Memo<'m>,
    cursor: &'f mut Cursor,
    chain: &'f mut Chain<'c, O>,
}

impl<A: Arch, T: Task, O: Observer> Fast<'_, '_, '_, '_, A, T, O> {
    /// Unwinds as many frames as one stride can, and says whether there were any. Each kind of
    /// stride is a function of its own, which gives it all the registers.
    #[inline(never)]
    fn stride<const MODE: u8>(&mut self, span: &Span, step: &Step) -> bool {
        let task = self.regions.task;
        let count = task.peeking(Stride::<A, T, MODE> {
            task,
            steps: self.memo.steps,
            layout: self.memo.layout,
            cursor: self.cursor,
            span,
            step,
            arch: PhantomData,
            free: self.chain.free(),
        });
        let Some(&last) = self.chain.free().get(count.wrapping_sub(1)) else {
            return false;
        };
        let (method, kind) = match MODE {
            TABLE => (span.class.method, Kind::FromSp),
            READ => (Method::Code, Kind::ReadFromSp),
            _ => (Method::FramePointer, Kind::Nothing),
        };
        self.cursor.arrive::<A>(Address(last), kind);
        self.chain.grow(count, method);
        true
    }

    /// Unwinds one frame, into any code.
    #[inline(never)]
    fn step(&mut self, span: &Span, step: &Step) -> Result<(), Stop> {
        let (task, cursor) = (self.regions.task, &*self.cursor);
        let is_aligned = |fp: &u64| *fp >= cursor.sp.0 && fp & A::WORD.wrapping_sub(1) == 0;
        let base = match step.kind {
            Kind::FromSp | Kind::ReadFromSp | Kind::Leaf | Kind::ReadLeaf => cursor.sp,
            _ => Address(cursor.fp::<A>(task).filter(is_aligned).ok_or(None)?),
        };
        let slot = base.plus(step.to_slot.into());
        let sp = slot.plus(step.to_cfa.into());
        let word = match (step.kind, A::MACHINE.link()) {
            (Kind::Leaf | Kind::ReadLeaf, link) => link
                .filter(|_| self.chain.len == 0)
                .filter(|_| A::left_by_plt(task, cursor.stop(), |reg| task.register(reg)) == 0)
                .and_then(|link| task.register(link))
                .filter(|&word| Regions::<A, T>::strip(task, word) != cursor.pc),
            _ => A::read_word(task, slot),
        };

        // Where no evidence is sought, the slow path has nothing to add to a broken chain.
        let is_chain = step.kind.is_chain();
        let stop = (is_chain && !span.class.is_careful && !cursor.stopped).then_some(End::NoRule);
        let word = word.ok_or(None)?;
        let mut pc = Regions::<A, T>::strip(task, word);
        if task.has_return_probes() {
            pc = Regions::<A, T>::strip(task, task.unprobed(pc, sp.minus(A::WORD)).0);
        }
        if pc.0 == 0 || self.memo.layout.span(self.regions, pc).is_none() {
            return Err(stop.filter(|_| pc.0 != 0 && !outermost::is_start(task, cursor.sp, false)));
        }

        let method = match step.kind {
            _ if is_chain => Method::FramePointer,
            Kind::ReadFromSp | Kind::ReadFromFp | Kind::ReadLeaf => Method::Code,
            _ => span.class.method,
        };
        self.chain.push(pc, method)?;
        self.cursor.sp = sp;
        if step.to_fp != 0 {
            self.cursor.fp_slot = slot.offset(i64::from(step.to_fp).wrapping_mul(A::WORD as i64));
        }
        self.cursor.arrive::<A>(pc, step.kind);
        Ok(())
    }

    /// Lets a frame that has no rule be left by its frame pointer, if that needs no evidence. Says
    /// whether a stride can do it.
    #[inline(always)]
    fn admit(&mut self, span: &Span, kind: Kind) -> Result<bool, Stop> {
        let (task, cursor, is_careful) = (self.regions.task, &*self.cursor, span.class.is_careful);
        let is_trusted = cursor.in_chain
            && (kind == Kind::Silent || !self.memo.layout.is_doubted(span.class.has_keys));
        if span.class.has_second || (is_careful && !is_trusted) {
            return Err(None);
        }
        let fp = cursor.fp::<A>(task).ok_or(None)?;
        let (pc, sp) = (cursor.pc, cursor.sp);
        let at = Stopped {
            pc,
            sp,
            fp: Some(fp),
        };
        if cursor.stopped
            && (A::MACHINE.link().is_some()
                || task.at_function_start()
                || A::stopped_in(task, at).is_some())
        {
            return Err(None);
        }

        let is_near = stride::is_near::<A>(fp, sp);
        if !is_near {
            if signal::may_be_at::<A>(task, sp, Some(fp).filter(|_| cursor.is_bound)) {
                return Err(None);
            }
            if fp < LOWEST_STACK || fp & A::WORD.wrapping_sub(1) != 0 {
                let is_end = cursor.in_chain && fp == 0;
                return Err(match kind {
                    Kind::Silent if is_end => Some(End::Complete),
                    _ if is_careful => None,
                    _ if is_end || outermost::is_start(task, sp, cursor.stopped) => {
                        Some(End::Complete)
                    }
                    _ => Some(End::NoRule),
                });
            }
        }
        if !cursor.in_chain {
            self.chain.is_uncertain |= !self.chain.gap.is_empty();
            self.chain.gap = sp..Address(fp);
        }
        Ok(is_near)
    }

    #[inline(always)]
    fn run(&mut self, fallbacks: Fallbacks) -> Result<core::convert::Infallible, Stop> {
        loop {
            let address = self.cursor.pc.minus((!self.cursor.stopped).into());
            let span = &{ *self.memo.layout.span(self.regions, address).ok_or(None)? };
            let mut step = self.memo.step(self.regions, span, address);
            let has_stridden = match step.kind {
                Kind::Outermost => return Err(Some(End::Complete)),
                Kind::Slow | Kind::Unsupported => return Err(None),
                Kind::FromSp | Kind::ReadFromSp if self.cursor.is_bound => return Err(None),
                Kind::FromSp | Kind::Record if self.chain.free().is_empty() => false,
                Kind::FromSp | Kind::Record => self.stride::<TABLE>(span, &step),
                Kind::ReadFromSp => self.stride::<READ>(span, &step),
                Kind::FromFp | Kind::ReadFromFp | Kind::Leaf | Kind::ReadLeaf => false,
                // Where a record gives no sp, this rule does.
                Kind::Proven => {
                    A::RECORD_GIVES_SP
                        && !span.class.has_second
                        && self.stride::<CHAIN>(span, &step)
                }
                Kind::Nothing | Kind::Silent if !fallbacks.frame_pointer => return Err(None),
                kind @ (Kind::Nothing | Kind::Silent) => {
                    step = Step::record(kind, A::MACHINE);
                    self.admit(span, kind)?
                        && match span.class.has_keys {
                            true => self.stride::<CHAIN>(span, &step),
                            false => self.stride::<BARE>(span, &step),
                        }
                }
            };
            if !has_stridden {
                self.step(span, &step)?;
            }
        }
    }
}

/// Moves `cursor` up the stack, until the walk ends or a frame needs the slow path.
#[inline(never)]
pub(super) fn run<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    memo: &mut Memo<'_>,
    fallbacks: Fallbacks,
    cursor: &mut Cursor,
    chain: &mut Chain<'_, impl Observer>,
) -> Result<(), End> {
    // With two frame pointers there is no short form. Short forms keep sp aligned.
    if A::THUMB_FP.is_some() || cursor.sp.0 & A::WORD.wrapping_sub(1) != 0 {
        return Ok(());
    }
    let mut fast = Fast {
        regions,
        memo,
        cursor,
        chain,
    };
    let Err(stop) = fast.run(fallbacks);
    stop.map_or(Ok(()), Err)
}
