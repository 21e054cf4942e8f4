// SPDX-License-Identifier: GPL-2.0

//! One walk: the choice of the instruction set, the counters, the notes and the tracepoint.

use super::{
    notes::{self, Walked},
    task::Current,
};
use crate::{
    settings::{Compat, Native},
    state::ModuleState,
    sys::{
        mm::Object,
        percpu::{Counters, RecipeMemory},
        sample::{Sample, Trace},
    },
    unwind::{
        walk::{walk_in, Observer, Place, Space},
        Address, End, FileOffset, Method,
    },
};

/// The methods of one walk. They count only once it is certain not to be repeated.
struct FrameCounts<'a> {
    frames: [u32; Method::ALL.len()],
    /// The set of methods that have any.
    used: u32,
    /// Room for the tracepoint's letters, if it is on.
    letters: &'a mut [u8],
    written: usize,
    /// Room for the frames' places, if a recipe needs them, and how many are known.
    places: &'a mut [Place],
    placed: usize,
}

impl FrameCounts<'_> {
    #[cold]
    #[inline(never)]
    fn write_letters(&mut self, method: Method, count: usize) {
        for slot in self.letters.iter_mut().skip(self.written).take(count) {
            *slot = method.letter();
            self.written = self.written.wrapping_add(1);
        }
    }

    #[inline]
    fn commit(&self, end: End, counters: &Counters) {
        let mut left = self.used;
        while left != 0 {
            let method = left.trailing_zeros() as usize;
            if let (Some(counter), Some(&count)) =
                (counters.frames.get(method), self.frames.get(method))
            {
                counter.add(count.into());
            }
            left &= left.wrapping_sub(1);
        }
        if let Some(counter) = counters.walks.get(end as usize) {
            counter.add(1);
        }
    }
}

impl Observer for FrameCounts<'_> {
    #[inline]
    fn frames(&mut self, method: Method, count: usize) {
        if let Some(frames) = self.frames.get_mut(method as usize) {
            *frames = frames.wrapping_add(count as u32);
            self.used |= 1 << method as u32;
        }
        if !self.letters.is_empty() {
            self.write_letters(method, count);
        }
    }

    fn restart(&mut self) {
        (self.frames, self.written, self.placed) = Default::default();
    }

    #[inline(always)]
    fn wants_places(&self) -> bool {
        !self.places.is_empty()
    }

    #[inline]
    fn place(&mut self, index: usize, place: Place) {
        if let Some(slot) = self.places.get_mut(index) {
            (*slot, self.placed) = (place, index.wrapping_add(1));
        }
    }
}

#[cold]
#[inline(never)]
fn trace(
    state: &ModuleState,
    sample: &Sample<'_>,
    chain: &[u64],
    end: End,
    counts: &FrameCounts<'_>,
) {
    let ip = chain.last().map_or(sample.pc(), |&ra| Address(ra));
    let mapping = sample
        .mapping(ip)
        .filter(|mapping| mapping.object != Object::ANONYMOUS);
    let entry = mapping
        .as_ref()
        .and_then(|mapping| state.entry(mapping.object, sample.rcu()));
    sample.trace(&Trace {
        end,
        frames: chain.len(),
        methods: counts.letters.get(..counts.written).unwrap_or_default(),
        ip,
        path: entry.map_or(&[], |entry| &entry.version.name.path),
        offset: FileOffset(mapping.map_or(0, |mapping| ip.since(mapping.origin()))),
    });
}

#[inline(always)]
fn unwind(
    state: &ModuleState,
    sample: &Sample<'_>,
    space: Space<'_>,
    entries: &mut [u64],
    counts: &mut FrameCounts<'_>,
) -> (usize, End) {
    let fallbacks = state.settings.fallbacks;
    if sample.lacks_registers() || sample.is_in_exec() {
        (0, End::KernelEntry)
    } else if !sample.has_least_stack() {
        (0, End::DepthLimit)
    } else if sample.is_compat() {
        let task = Current::<true> { sample, state };
        walk_in::<Compat, _>(&task, fallbacks, space, entries, counts)
    } else {
        let task = Current::<false> { sample, state };
        walk_in::<Native, _>(&task, fallbacks, space, entries, counts)
    }
}

/// Whether the last sample of this process here had a recipe that needed places.
#[inline]
fn expects_places(sample: &Sample<'_>, memory: &mut RecipeMemory) -> bool {
    let hint = memory.process_hint(sample);
    hint.needs_places != 0 && hint.process == sample.process()
}

/// Stores the current task's return addresses and counts them, or names an address to fault in.
#[inline(always)]
pub(crate) fn walk(
    state: &ModuleState,
    sample: &Sample<'_>,
    entries: &mut [u64],
) -> Result<usize, Address> {
    let mut result = Ok(0);
    state.cpus.enter(sample, |counters, mut space, extras| {
        let mut counts = FrameCounts {
            frames: Default::default(),
            used: 0,
            letters: if sample.is_traced() {
                extras.letters
            } else {
                &mut []
            },
            written: 0,
            places: &mut [],
            placed: 0,
        };
        let is_heard = !state.listeners.is_empty();
        // Recipes take as much of the kernel's stack as the slow path.
        let has_room = |_: &_| is_heard && sample.has_stack(state.settings.min_stack_bytes);
        let room = extras.recipes.filter(has_room);
        let (mut places, mut memory) = room.map(|it| (&mut it.places, &mut it.memory)).unzip();
        let mut needs_places = (memory.as_deref_mut()).is_some_and(|it| expects_places(sample, it));
        // A walk that keeps places is slower. If it turns out that they are needed, it is repeated.
        let (count, end) = loop {
            if let Some(places) = places.take_if(|_| needs_places) {
                counts.restart();
                counts.places = places;
            }
            let (count, end) = unwind(state, sample, space.reborrow(), entries, &mut counts);
            let (Some(_), Some(memory)) = (&places, memory.as_deref_mut()) else {
                break (count, end);
            };
            let callers = entries.get(..count).unwrap_or_default();
            needs_places = notes::need_places(state, sample, callers, memory);
            if !needs_places {
                break (count, end);
            }
        };

        if let Some(fault) = sample.curable_fault().filter(|_| end.is_broken()) {
            result = Err(fault);
            return;
        }
        counts.commit(end, counters);
        let callers = entries.get(..count).unwrap_or_default();
        if is_heard {
            let places = counts.places.get(..counts.placed).unwrap_or_default();
            notes::write(
                state,
                sample,
                &Walked {
                    callers,
                    places,
                    end,
                },
                memory,
            );
        }
        // A walk that the tracepoint itself has caused must not fire it again.
        if !counts.letters.is_empty() {
            trace(state, sample, callers, end, &counts);
        }
        result = Ok(count);
    });
    result
}
