// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The fast path: it repeats rules that have a short form, from a table or from an earlier walk
//! that has verified them. It gives up on anything unusual, and leaves that to the slow path.

use super::{
    address::Address,
    arch::{Arch, Checked, Peeker, Stopped},
    chain::{Chain, Observer},
    frame::Cursor,
    layout::Span,
    proposal::Evidence,
    readings::Question,
    regions::Regions,
    runtime::hotspot,
    steps::Memo,
    stride::{Stride, BARE, CHAIN, READ, TABLE},
    table::{Kind, Step},
    unchecked::{self, Next},
    view::View,
    End, Method, Task,
};
use core::{convert::Infallible, marker::PhantomData};

/// Why the fast path stops: the walk has ended, or with `None` the frame needs the slow path.
type Stop = Option<End>;

struct Fast<'f, 'a, 'm, 'c, A, T: Task, O> {
    view: &'f mut View<'a, A, T>,
    memo: &'f mut Memo<'m>,
    cursor: &'f mut Cursor,
    chain: &'f mut Chain<'c, O>,
}

impl<A: Arch, T: Task, O: Observer> Fast<'_, '_, '_, '_, A, T, O> {
    /// Notes that the last `count` entries, up to `pc`, were found by rules of this `kind`.
    #[inline(always)]
    fn arrive(&mut self, pc: Address, count: usize, kind: Kind, span: &Span) {
        let method = match kind {
            Kind::Nothing | Kind::FpWithoutSp | Kind::FpVerified => Method::FramePointer,
            Kind::ReadFromSp | Kind::ReadFromFp | Kind::ReadLeaf => Method::Code,
            _ => span.class.method,
        };
        if kind == Kind::Nothing {
            self.chain.weakest = Evidence::Assumed;
        }
        self.chain.grow(count, method);
        (self.cursor.pc, self.cursor.pc_is_exact) = (pc, false);
        self.cursor.reached_by_record = kind as i8 >= Kind::Nothing as i8;
        self.cursor.sp_is_lower_bound =
            !A::RECORD_GIVES_SP && matches!(kind, Kind::Nothing | Kind::FpWithoutSp);
    }

    /// Unwinds as many frames as one stride can, and says whether there were any. Each kind of
    /// stride is a function of its own, which gives it all the registers.
    #[inline(never)]
    fn stride<const MODE: u8>(&mut self, span: &Span) -> bool {
        match self.view.task().can_peek() {
            true => self.stride_with::<MODE, true>(span),
            false => self.stride_by_reads::<MODE>(span),
        }
    }

    #[cold]
    #[inline(never)]
    fn stride_by_reads<const MODE: u8>(&mut self, span: &Span) -> bool {
        self.stride_with::<MODE, false>(span)
    }

    #[inline(always)]
    fn stride_with<const MODE: u8, const PEEKS: bool>(&mut self, span: &Span) -> bool {
        let task = self.view.task();
        let stride = Stride::<A, T, MODE> {
            task,
            steps: self.memo.steps,
            layout: self.memo.layout,
            cursor: self.cursor,
            span,
            arch: PhantomData,
            free: self.chain.free(),
        };
        let count = match PEEKS {
            true => task.peeking(stride),
            false => stride.run(&Checked(task)),
        };
        let Some(&last) = self.chain.free().get(count.wrapping_sub(1)) else {
            return false;
        };
        let kind = match MODE {
            TABLE => Kind::FromSp,
            READ => Kind::ReadFromSp,
            CHAIN => Kind::FpVerified,
            _ => Kind::Nothing,
        };
        self.arrive(Address(last), count, kind, span);
        true
    }

    /// Unwinds one frame, into any code.
    #[inline(never)]
    fn step(&mut self, span: &Span, step: &Step, needs_call: bool) -> Result<(), Stop> {
        let (task, cursor) = (self.view.task(), &*self.cursor);
        let is_aligned = |fp: &u64| *fp >= cursor.sp.0 && fp & A::WORD.wrapping_sub(1) == 0;
        let base = match step.kind {
            Kind::FromSp | Kind::ReadFromSp | Kind::Leaf | Kind::ReadLeaf => {
                Some(cursor.sp).filter(|_| !cursor.sp_is_lower_bound)
            }
            _ => cursor.fp::<A>(task).filter(is_aligned).map(Address),
        };
        let slot = base.ok_or(None)?.plus(step.to_slot.into());
        let sp = slot.plus(step.to_cfa.into());
        let at = Stopped {
            pc: cursor.pc,
            sp: cursor.sp,
            fp: cursor.fp,
        };
        let word = match (step.kind, A::MACHINE.link()) {
            (Kind::Leaf | Kind::ReadLeaf, link) => link
                .filter(|_| {
                    self.chain.len == 0 && A::left_by_plt(task, at, |reg| task.register(reg)) == 0
                })
                .and_then(|link| task.register(link))
                .filter(|&word| Regions::<A, T>::strip(task, word) != cursor.pc),
            _ => A::read_word(task, slot),
        };

        let mut pc = Regions::<A, T>::strip(task, word.ok_or(None)?);
        if task.has_return_probes() {
            pc = Regions::<A, T>::strip(task, task.unprobed(pc, sp.minus(A::WORD)).0);
        }
        if pc.0 == 0 || self.memo.layout.span(&mut self.view.regions, pc).is_none() {
            return Err(
                (step.kind == Kind::Nothing && unchecked::ends_at(task, cursor, pc))
                    .then_some(End::NoRule),
            );
        }
        if needs_call
            && A::call_before(task, pc).is_none()
            && !hotspot::is_return_entry::<A>(task, pc)
        {
            return Err(None);
        }

        *self.chain.free().first_mut().ok_or(End::DepthLimit)? = pc.0;
        self.cursor.sp = sp;
        if step.to_fp != 0 {
            self.cursor.fp_slot = slot.offset(i64::from(step.to_fp).wrapping_mul(A::WORD as i64));
        }
        self.arrive(pc, 1, step.kind, span);
        Ok(())
    }

    /// Unwinds one frame of code that can change, by the rule that an earlier walk has read there.
    #[inline(never)]
    fn step_as_read(&mut self, span: &Span) -> Result<(), Stop> {
        let question = Question::forward(self.cursor.pc, self.cursor.pc_is_exact);
        let kept = self.view.kept(&question).ok_or(None)?;
        let (step, distance) = (kept.step, u64::from(kept.record_distance));
        let has_moved =
            || self.cursor.fp::<A>(self.view.task()) != Some(self.cursor.sp.plus(distance).0);
        if step.kind == Kind::Slow || (distance != 0 && has_moved()) {
            return Err(None);
        }
        self.step(span, &step, true)
    }

    #[inline(always)]
    fn run(&mut self) -> Result<Infallible, Stop> {
        loop {
            let (task, regions) = (self.view.task(), &mut self.view.regions);
            let strides = !self
                .chain
                .place(self.cursor.sp, || self.cursor.fp::<A>(task));
            let address = self.cursor.pc.minus((!self.cursor.pc_is_exact).into());
            let span = &{ *self.memo.layout.span(regions, address).ok_or(None)? };
            let mut step = self.memo.step(regions, span, address);
            let has_moved = match step.kind {
                Kind::Outermost => return Err(Some(End::Complete)),
                Kind::EndOfChain
                    if self.cursor.reached_by_record && self.cursor.fp::<A>(task) == Some(0) =>
                {
                    return Err(Some(End::Complete))
                }
                Kind::Slow | Kind::Unsupported | Kind::EndOfChain => return Err(None),
                Kind::FromSp | Kind::ReadFromSp if self.cursor.sp_is_lower_bound => {
                    return Err(None)
                }
                Kind::FromSp | Kind::Record if self.chain.free().is_empty() => false,
                Kind::FromSp | Kind::Record => strides && self.stride::<TABLE>(span),
                Kind::ReadFromSp => strides && self.stride::<READ>(span),
                Kind::FpVerified => strides && self.stride::<CHAIN>(span),
                Kind::FromFp
                | Kind::ReadFromFp
                | Kind::Leaf
                | Kind::ReadLeaf
                | Kind::FpWithoutSp => false,
                Kind::Nothing if span.class.has_second_table => return Err(None),
                Kind::Nothing if span.class.seeks_evidence => {
                    self.step_as_read(span).map(|()| true)?
                }
                Kind::Nothing if !self.view.fallbacks.frame_pointer => return Err(None),
                Kind::Nothing => {
                    step = Step::record(Kind::Nothing, A::MACHINE);
                    match unchecked::next::<A>(task, self.cursor) {
                        Next::Stride => strides && self.stride::<BARE>(span),
                        Next::Step => false,
                        Next::Slow => return Err(None),
                        Next::End(end) => return Err(Some(end)),
                    }
                }
            };
            if !has_moved {
                self.step(span, &step, false)?;
            }
        }
    }
}

/// Moves `cursor` up the stack, until the walk ends or a frame needs the slow path.
#[inline(never)]
pub(super) fn run<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    memo: &mut Memo<'_>,
    cursor: &mut Cursor,
    chain: &mut Chain<'_, impl Observer>,
) -> Result<(), End> {
    // With two frame pointers there is no short form. Short forms keep sp aligned.
    if A::THUMB_FP.is_some() || cursor.sp.0 & A::WORD.wrapping_sub(1) != 0 {
        return Ok(());
    }
    let Err(stop) = Fast {
        view,
        memo,
        cursor,
        chain,
    }
    .run();
    stop.map_or(Ok(()), Err)
}
