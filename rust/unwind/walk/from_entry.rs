// SPDX-License-Identifier: GPL-2.0

//! Functions that never return, or whose end is out of reach: finding where they start, to read
//! their code from there.

use super::{
    address::Address,
    arch::{Arch, Call},
    frame::Frame,
    regions::Regions,
    slow::{Attempt, Walker},
    Task,
};

/// The largest function that is looked for.
const LARGEST: u64 = 64 << 10;
/// The words of stack that are searched for the call that has led to it.
const WORDS: u64 = 256;
/// The places before the pc that are looked at for a prologue, and the most that are tried.
const PLACES: u64 = 2048;
const TRIES: usize = 3;

impl<A: Arch, T: Task> Walker<'_, '_, '_, A, T> {
    #[inline(never)]
    pub(super) fn by_entry(&mut self, frame: &mut Frame) -> Attempt {
        if !self.may_read(frame) {
            return None;
        }
        let start = self.regions.region(frame.pc)?.code.start;
        let (called, others) = self.callees(frame).unwrap_or_default();
        // A compiler puts the parts of a function that seldom run before all the others.
        let mut entries = called.iter().chain(others.iter().flatten());
        if let Some(attempt) = entries.find_map(|&entry| self.read(frame, Some(entry))) {
            return Some(attempt);
        }

        // A call through a pointer, or a tail call, leaves no such trace.
        let (task, step) = (self.task(), A::ENTRY_ALIGN);
        let (mut place, mut tries) = (Address(frame.pc.0 & step.wrapping_neg()), TRIES);
        for _ in 0..PLACES {
            self.budget = self.budget.checked_sub(1).filter(|_| place >= start)?;
            let entry = place.plus(frame.thumb.into());
            if Some(entry) != called && A::may_start_function(task, entry) {
                if let Some(attempt) = self.read(frame, Some(entry)) {
                    return Some(attempt);
                }
                tries = tries.checked_sub(1).filter(|&left| left != 0)?;
            }
            place = place.minus(step);
        }
        None
    }

    /// Of the direct calls whose return addresses are on the stack: the target that is nearest
    /// before the pc, and the innermost ones that are after it.
    #[inline(never)]
    fn callees(&mut self, frame: &Frame) -> Option<(Option<Address>, [Option<Address>; TRIES])> {
        let (task, code) = (self.task(), self.regions.region(frame.pc)?.code.clone());
        self.budget = self.budget.checked_sub(WORDS as u32 / 2)?;
        let link = A::MACHINE
            .link()
            .and_then(|it| frame.get::<A>(task, it).ok());
        let slot = |index: u64| frame.sp.plus(index.wrapping_mul(A::WORD));
        let stack = (0..WORDS).map_while(|index| A::read_word(task, slot(index)));
        let target = |word| {
            let ra = Some(Regions::<A, T>::strip(task, word)).filter(|ra| code.contains(ra))?;
            match A::call_before(task, ra)? {
                Call::Direct(target) if code.contains(&target) => Some(target),
                _ => None,
            }
        };
        let (mut nearest, mut others) = (None, [None; TRIES]);
        for target in link.into_iter().chain(stack).filter_map(target) {
            let entry = Some(Address(target.0 | u64::from(frame.thumb)));
            if frame.pc.since(target) < LARGEST {
                nearest = nearest.max(entry);
            } else if target > frame.pc {
                let mut places = others.iter_mut();
                if let Some(place) = places.find(|it| it.is_none() || **it == entry) {
                    *place = entry;
                }
            }
        }
        Some((nearest, others))
    }
}
