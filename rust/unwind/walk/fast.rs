// SPDX-License-Identifier: GPL-2.0

//! The fast path: frames whose rule has a short form. Each costs one read of the stack.
//!
//! It gives up on anything unusual, and leaves it to the slow path to find out what is wrong.

use super::{
    address::Address,
    arch::Arch,
    cache::Cache,
    env::Env,
    regions::{Regions, Span},
    table::{Kind, Step},
    Chain, End, Observer, Task,
};

/// A frame's pc, sp and fp.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) pc: Address,
    /// The pc is the next instruction to run, not a return address.
    pub(super) stopped: bool,
    pub(super) sp: Address,
    /// Where fp is saved, since few frames need its value. If 0, the value is in `fp`.
    pub(super) fp_slot: Address,
    pub(super) fp: Option<u64>,
}

impl Cursor {
    #[inline]
    pub(super) fn top<A: Arch>(task: &impl Task) -> Self {
        Self {
            pc: task.pc(),
            stopped: true,
            sp: Address(task.register(A::MACHINE.sp()).unwrap_or(0)),
            fp_slot: Address(0),
            fp: task.register(A::MACHINE.fp()),
        }
    }
}

/// Where short forms come from.
trait Steps {
    /// The short form for the byte `inside` bytes into `span`. `pc` is at it or just after it.
    fn get<A: Arch, E: Env>(&mut self, span: &Span<'_, E>, inside: u64, pc: Address) -> Step;
}

#[inline(never)]
fn look_up<E: Env>(span: &Span<'_, E>, inside: u64) -> Step {
    span.placed
        .table
        .step(span.placed.offset(span.start.plus(inside)))
}

impl Steps for Option<&mut Cache> {
    #[inline(always)]
    fn get<A: Arch, E: Env>(&mut self, span: &Span<'_, E>, inside: u64, pc: Address) -> Step {
        let Some(cache) = self else {
            return look_up(span, inside);
        };
        // The slot depends on the pc alone, which keeps the chain of loads short.
        let slot = cache.slot(pc.0.wrapping_shr(A::CODE_ALIGN_BITS));
        let key = span.key.wrapping_add(inside);
        if slot.key != key {
            (slot.key, slot.step) = (key, look_up(span, inside));
        }
        slot.step
    }
}

/// Why the frames of one span came to an end.
enum Exit {
    /// The frame at the cursor is not for the fast path.
    Slow,
    Outermost,
    /// The frame at the cursor returns to `word`, which is outside the span or does not fit.
    Leaving {
        word: u64,
        sp: Address,
        fp_slot: Address,
    },
}

/// Unwinds frames for as long as they return into `span`. Returns how many it stored.
#[inline(always)]
fn within<A: Arch, T: Task>(
    task: &T,
    steps: &mut impl Steps,
    span: &Span<'_, T::Env>,
    cursor: &mut Cursor,
    entries: &mut [u64],
) -> (usize, Exit) {
    let (mut sp, mut fp_slot, mut pc) = (cursor.sp, cursor.fp_slot, cursor.pc);
    let mut inside = pc.minus((!cursor.stopped).into()).since(span.start);
    // A return address must be in the span, and so must the byte before it.
    let (first_ra, last_inside) = (span.start.plus(1), span.len.wrapping_sub(1));
    let mut count = 0;

    let exit = loop {
        let step = steps.get::<A, T::Env>(span, inside, pc);
        let base = if step.kind == Kind::FromSp {
            sp
        } else if step.kind == Kind::FromFp {
            let fp = if fp_slot.0 == 0 {
                cursor.fp
            } else {
                A::read_word(task, fp_slot)
            };
            match fp {
                Some(fp) if fp >= sp.0 && fp & A::WORD.wrapping_sub(1) == 0 => Address(fp),
                _ => break Exit::Slow,
            }
        } else if step.kind == Kind::Outermost {
            break Exit::Outermost;
        } else {
            break Exit::Slow;
        };

        let slot = base.plus(step.to_slot.into());
        let Some(word) = A::read_word(task, slot) else {
            break Exit::Slow;
        };
        let caller_sp = slot.plus(step.to_cfa.into());
        let caller_fp_slot = match step.to_fp {
            0 => fp_slot,
            words => slot.offset(i64::from(words).wrapping_mul(A::WORD as i64)),
        };

        let ra = Regions::<A, T>::strip(task, word);
        inside = ra.since(first_ra);
        match entries.get_mut(count) {
            Some(entry) if inside < last_inside => *entry = ra.0,
            _ => {
                break Exit::Leaving {
                    word,
                    sp: caller_sp,
                    fp_slot: caller_fp_slot,
                }
            }
        }
        count = count.wrapping_add(1);
        (pc, sp, fp_slot) = (ra, caller_sp, caller_fp_slot);
    };
    (cursor.pc, cursor.sp, cursor.fp_slot) = (pc, sp, fp_slot);
    cursor.stopped &= count == 0;
    (count, exit)
}

/// Leaves the top frame, if its return address is still in the link register.
#[inline(always)]
fn from_leaf<A: Arch, T: Task>(
    task: &T,
    steps: &mut impl Steps,
    span: &Span<'_, T::Env>,
    cursor: &Cursor,
) -> Option<Exit> {
    let link = A::MACHINE.link()?;
    let step = steps.get::<A, T::Env>(span, cursor.pc.since(span.start), cursor.pc);
    (step.kind == Kind::Leaf).then_some(Exit::Leaving {
        word: task.register(link)?,
        sp: cursor.sp.plus(step.to_slot.into()),
        fp_slot: cursor.fp_slot,
    })
}

/// Moves `cursor` up the stack, until the walk ends or a frame needs the slow path.
#[inline(never)]
pub(super) fn run<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    mut cache: Option<&mut Cache>,
    cursor: &mut Cursor,
    chain: &mut Chain<'_, impl Observer>,
) -> Result<(), End> {
    // With two frame pointers there is no short form. Short forms keep sp aligned.
    if A::THUMB_FP.is_some() || cursor.sp.0 & A::WORD.wrapping_sub(1) != 0 {
        return Ok(());
    }
    let task = regions.task;
    while let Some(span) = regions.span(cursor.pc.minus((!cursor.stopped).into())) {
        let method = span.placed.table.main_format().into();
        let at_top = chain.len == 0;
        let leaf = at_top.then(|| from_leaf::<A, T>(task, &mut cache, &span, cursor));
        let exit = leaf.flatten().unwrap_or_else(|| {
            let free = chain.entries.get_mut(chain.len..).unwrap_or_default();
            let (count, exit) = within::<A, T>(task, &mut cache, &span, cursor, free);
            chain.len = chain.len.wrapping_add(count);
            chain.observer.frames(method, count);
            exit
        });
        match exit {
            Exit::Slow => break,
            Exit::Outermost => return Err(End::Complete),
            Exit::Leaving { word, sp, fp_slot } => {
                let pc = regions.resolve(word, sp)?;
                chain.push(pc, method)?;
                (cursor.pc, cursor.sp, cursor.fp_slot) = (pc, sp, fp_slot);
                cursor.stopped = false;
            }
        }
    }
    Ok(())
}
