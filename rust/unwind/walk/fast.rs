// SPDX-License-Identifier: GPL-2.0

//! The fast path: frames whose rule has a short form. Each costs one read of the stack.
//!
//! It gives up on anything unusual, and leaves it to the slow path to find out what is wrong.

use super::{
    address::Address,
    arch::Arch,
    cache::Cache,
    env::Env,
    regions::Regions,
    table::{Kind, Step, Table},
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

/// Where short forms come from. The loop is compiled once for each source.
trait Steps {
    /// The short form for a table's `key`. `pc` is at that byte or just after it.
    fn step<A: Arch, E: Env>(&mut self, table: &Table<E>, key: u64, pc: Address) -> &Step;
}

/// The table itself.
struct Uncached(Step);

impl Steps for Uncached {
    #[inline(never)]
    fn step<A: Arch, E: Env>(&mut self, table: &Table<E>, key: u64, _pc: Address) -> &Step {
        self.0 = table.step(key);
        &self.0
    }
}

impl Steps for Cache {
    #[inline(always)]
    fn step<A: Arch, E: Env>(&mut self, table: &Table<E>, key: u64, pc: Address) -> &Step {
        // The slot depends on the pc alone, which keeps the chain of loads short.
        self.get(key, pc.0.wrapping_shr(A::CODE_ALIGN_BITS), move || {
            table.step(key)
        })
    }
}

/// Tells the compiler to keep its registers and its straight line for the other branch.
#[cold]
#[inline(always)]
fn seldom() {}

/// Unwinds frames while their rules have short forms and they return into a span.
#[inline(always)]
fn unwind<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    steps: &mut impl Steps,
    cursor: &mut Cursor,
    chain: &mut Chain<'_, impl Observer>,
) -> Result<(), End> {
    let task = regions.task;
    let mut found = regions.span(cursor.pc.minus((!cursor.stopped).into()), 1);
    while let Some(span) = found {
        let method = span.placed.table.main_format().into();
        let (mut sp, mut fp_slot, mut pc) = (cursor.sp, cursor.fp_slot, cursor.pc);
        let mut inside = pc.minus((!cursor.stopped).into()).since(span.start);
        // A return address must be in the span, and so must the byte before it.
        let (first_ra, last_inside) = (span.start.plus(1), span.len.wrapping_sub(1));
        let at_top = chain.len == 0;
        let free = chain.entries.get_mut(chain.len..).unwrap_or_default();
        let (room, mut free) = (free.len(), free.iter_mut());

        // Ends with the return address of a frame that it has left, or else with the frame's kind.
        let leaving = loop {
            let step =
                steps.step::<A, T::Env>(span.placed.table, span.key.wrapping_add(inside), pc);
            let mut base = sp;
            if step.kind != Kind::FromSp {
                let fp = match (step.kind, A::MACHINE.link()) {
                    (Kind::FromFp, _) if fp_slot.0 == 0 => cursor.fp,
                    (Kind::FromFp, _) => A::read_word(task, fp_slot),
                    (Kind::Leaf, Some(link)) if at_top && free.len() == room => {
                        sp = sp.plus(step.to_slot.into());
                        break Ok(task.register(link));
                    }
                    (kind, _) => break Err(kind),
                };
                match fp {
                    Some(fp) if fp >= sp.0 && fp & A::WORD.wrapping_sub(1) == 0 => {
                        base = Address(fp)
                    }
                    _ => break Err(Kind::Slow),
                }
            }

            // Done before the read, which in the kernel is a call, so that less has to survive it.
            let slot = base.plus(step.to_slot.into());
            sp = slot.plus(step.to_cfa.into());
            if step.to_fp != 0 {
                fp_slot = slot.offset(i64::from(step.to_fp).wrapping_mul(A::WORD as i64));
            }
            let Some(word) = A::read_word(task, slot) else {
                seldom();
                break Ok(None);
            };

            pc = Regions::<A, T>::strip(task, word);
            inside = pc.since(first_ra);
            if inside >= last_inside {
                break Ok(Some(pc.0));
            }
            let Some(entry) = free.next() else {
                seldom();
                break Ok(Some(pc.0));
            };
            *entry = pc.0;
        };
        let count = room.wrapping_sub(free.len());
        chain.len = chain.len.wrapping_add(count);
        chain.observer.frames(method, count);

        let word = match leaving {
            Ok(word) => word.ok_or(End::UnreadableStack)?,
            Err(Kind::Outermost) => return Err(End::Complete),
            Err(_) => {
                (cursor.pc, cursor.sp, cursor.fp_slot) = (pc, sp, fp_slot);
                cursor.stopped &= count == 0;
                break;
            }
        };
        // A return probe's trampoline has no table, so an address in a span is genuine.
        let mut pc = Regions::<A, T>::strip(task, word);
        found = regions.span(pc.minus(1), 2);
        if found.is_none() {
            pc = regions.resolve(word, sp)?;
            found = regions.span(pc.minus(1), 1);
        }
        chain.push(pc, method)?;
        (cursor.pc, cursor.sp, cursor.fp_slot, cursor.stopped) = (pc, sp, fp_slot, false);
    }
    Ok(())
}

/// Moves `cursor` up the stack, until the walk ends or a frame needs the slow path.
#[inline(never)]
pub(super) fn run<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    cache: Option<&mut Cache>,
    cursor: &mut Cursor,
    chain: &mut Chain<'_, impl Observer>,
) -> Result<(), End> {
    // With two frame pointers there is no short form. Short forms keep sp aligned.
    if A::THUMB_FP.is_some() || cursor.sp.0 & A::WORD.wrapping_sub(1) != 0 {
        return Ok(());
    }
    match cache {
        Some(cache) => unwind(regions, cache, cursor, chain),
        None => unwind(regions, &mut Uncached(Step::SLOW), cursor, chain),
    }
}
