// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The innermost loop: a run of frames of one method, whose rules are in the cache.
//!
//! It calls nothing, so the kernel can open user memory once for all its reads; hence it uses no
//! closures, which the compiler may fail to inline. It stops before any frame that is not plain,
//! and leaves that frame as it found it.

use super::{
    address::Address,
    arch::{Arch, Peek, Peeker},
    frame::Cursor,
    layout::{Layout, Span},
    regions::Regions,
    steps::{Place, Steps},
    table::Kind,
    Task,
};
use core::marker::PhantomData;

// The values of a stride's `MODE`, which cannot be an enum in a const generic.

/// Rules from a table.
pub(super) const TABLE: u8 = 0;
/// Rules that were read from code.
pub(super) const READ: u8 = 1;
/// Frame records that have been verified.
pub(super) const CHAIN: u8 = 2;
/// Frame pointers that nobody checks, in spans that have no rules at all.
pub(super) const BARE: u8 = 3;

/// Every signal frame is larger, so a frame pointer this near to sp leads past none.
const NEAR: u64 = 512;
/// How far above sp a frame pointer may be where its record is known to be the frame's own.
const FAR: u64 = 1 << 30;

/// Whether `fp` is aligned, and at `sp` or less than `reach`, a power of two, above it.
#[inline(always)]
fn is_within<A: Arch>(fp: u64, sp: Address, reach: u64) -> bool {
    fp.wrapping_sub(sp.0) & !reach.wrapping_sub(A::WORD) == 0
}

/// Whether a stride follows the frame pointer `fp` where there is no rule.
#[inline(always)]
pub(super) fn is_near<A: Arch>(fp: u64, sp: Address) -> bool {
    is_within::<A>(fp, sp, NEAR)
}

/// A span, as the loop keeps it in registers. A return address must be in it, and so must the byte
/// before.
#[derive(Clone, Copy)]
struct Window {
    first_ra: Address,
    count: u64,
    key: u64,
}

impl Window {
    #[inline(always)]
    fn new(span: &Span) -> Self {
        Self {
            first_ra: span.start.plus(1),
            count: span.len.wrapping_sub(1),
            key: span.key,
        }
    }
}

/// Tells the compiler to keep its registers and its straight line for the other branch.
#[cold]
#[inline(always)]
fn seldom() {}

pub(super) struct Stride<'s, A, T, const MODE: u8> {
    pub(super) task: &'s T,
    pub(super) steps: &'s Steps,
    pub(super) layout: &'s Layout,
    /// The first frame, whose rule has just been looked up, and its span. Only its `sp` and
    /// `fp_slot` are updated.
    pub(super) cursor: &'s mut Cursor,
    pub(super) span: &'s Span,
    pub(super) arch: PhantomData<A>,
    pub(super) free: &'s mut [u64],
}

impl<A: Arch, T: Task, const MODE: u8> Stride<'_, A, T, MODE> {
    #[inline(always)]
    fn is_from_sp(kind: Kind) -> bool {
        (MODE == TABLE && kind == Kind::FromSp) || (MODE == READ && kind == Kind::ReadFromSp)
    }

    /// Whether a frame of this kind is left by its frame record.
    #[inline(always)]
    fn is_record(kind: Kind) -> bool {
        match MODE {
            TABLE => kind == Kind::Record,
            CHAIN => kind == Kind::FpVerified,
            _ => MODE == BARE,
        }
    }

    /// Moves `window` to the span of `ra`, if the stride can go on there. Returns the key of the
    /// byte before `ra`.
    #[inline(always)]
    fn enter(layout: &Layout, from: &Span, window: &mut Window, ra: Address) -> Option<u64> {
        let mut inside = ra.since(window.first_ra);
        if inside >= window.count {
            seldom();
            let span = layout.find(ra)?;
            *window = Window::new(span);
            inside = ra.since(window.first_ra);
            if inside >= window.count || span.class.bits() != from.class.bits() {
                return None;
            }
        }
        Some(window.key.wrapping_add(inside))
    }
}

impl<A: Arch, T: Task, const MODE: u8> Peeker for Stride<'_, A, T, MODE> {
    /// The return addresses that it has stored.
    type Output = usize;

    #[inline(always)]
    fn run(self, stack: &impl Peek) -> usize {
        let (task, steps, layout, span) = (self.task, self.steps, self.layout, self.span);
        let (mut sp, mut fp_slot) = (self.cursor.sp, self.cursor.fp_slot);
        let mut window = Window::new(span);
        let mut place = Place::of::<A>(self.cursor.pc.plus(self.cursor.pc_is_exact.into()));
        let (room, mut free) = (self.free.len(), self.free.iter_mut());
        let reach = if MODE == BARE { NEAR } else { FAR };

        'frames: loop {
            while Self::is_from_sp(steps.at(place).kind) {
                let step = steps.at(place);
                let slot = sp.plus(step.to_slot.into());
                stack.prefetch(slot);
                let ra = Regions::<A, T>::strip(task, A::peek_word(stack, slot));
                let Some(key) = Self::enter(layout, span, &mut window, ra) else {
                    break 'frames;
                };
                let Some(entry) = free.next() else {
                    break 'frames;
                };
                (*entry, sp) = (ra.0, slot.plus(step.to_cfa.into()));
                if step.to_fp != 0 {
                    fp_slot = slot.offset(i64::from(step.to_fp).wrapping_mul(A::WORD as i64));
                }
                place = Place::of::<A>(ra);
                if !steps.holds(place, key) {
                    break 'frames;
                }
            }
            if !Self::is_record(steps.at(place).kind) {
                break;
            }

            let mut fp = match fp_slot.0 {
                0 => self.cursor.fp.unwrap_or(0),
                _ => A::peek_word(stack, fp_slot),
            };
            loop {
                if !is_within::<A>(fp, sp, reach) {
                    break 'frames;
                }
                let [callers_fp, word] = A::peek_pair(stack, Address(fp));
                let ra = Regions::<A, T>::strip(task, word);
                let Some(key) = Self::enter(layout, span, &mut window, ra) else {
                    break 'frames;
                };
                let Some(entry) = free.next() else {
                    break 'frames;
                };
                (*entry, fp_slot, fp) = (ra.0, Address(fp), callers_fp);
                sp = fp_slot
                    .plus(A::WORD)
                    .plus(match MODE == CHAIN && !A::RECORD_GIVES_SP {
                        true => steps.at(place).to_cfa.into(),
                        false => A::WORD,
                    });
                if MODE != BARE {
                    place = Place::of::<A>(ra);
                    match steps.holds(place, key) {
                        true if Self::is_record(steps.at(place).kind) => {}
                        true if MODE == TABLE => break,
                        _ => break 'frames,
                    }
                }
            }
        }
        (self.cursor.sp, self.cursor.fp_slot) = (sp, fp_slot);
        room.wrapping_sub(free.len())
    }
}
