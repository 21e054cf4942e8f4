// SPDX-License-Identifier: GPL-2.0

//! Finding the recipe for a stack, and running it within this CPU's share of the time.

use crate::{
    process::{
        listeners::Listener,
        recipes::{Recipe, Recipes},
    },
    state::ModuleState,
    sys::{
        mm::Object,
        percpu::{ProcessHint, RecipeMemory},
        sample::Sample,
        time::Instant,
        uapi::{self, framewalk_name_note, framewalk_note},
    },
    unwind::{
        arch::{Memory, Peeker},
        recipe::{self, Frame, Names, Outcome, Stack, Thread},
        walk::Place,
        Address, Reg,
    },
};
use core::cell::Cell;

/// Recipes take one part in so many of a CPU's time.
const SHARE: u64 = 8;
/// The nanoseconds that a CPU can save up for a burst of new names.
const BURST: u64 = 20_000_000;

const RECENT: usize = 4;

#[derive(Clone, Copy)]
struct Mapping {
    start: Address,
    size: u64,
    origin: Address,
    object: Object,
}

impl Mapping {
    const NONE: Self = Self {
        start: Address(0),
        size: 0,
        origin: Address(0),
        object: Object::ANONYMOUS,
    };
}

/// The mappings that this sample has looked up last. A stack tends to go back and forth among few.
pub(super) struct Mappings<'a> {
    sample: &'a Sample<'a>,
    recent: [Cell<Mapping>; RECENT],
    next: Cell<usize>,
}

impl<'a> Mappings<'a> {
    pub(super) fn new(sample: &'a Sample<'a>) -> Self {
        Self {
            sample,
            recent: [const { Cell::new(Mapping::NONE) }; RECENT],
            next: Cell::new(0),
        }
    }

    #[inline(never)]
    fn at(&self, address: Address) -> Option<Mapping> {
        let mut known = self.recent.iter().map(Cell::get);
        if let Some(known) = known.find(|it| address.since(it.start) < it.size) {
            return Some(known);
        }
        let (found, index) = (self.sample.mapping(address)?, self.next.get());
        self.next.set(index.wrapping_add(1) % RECENT);
        let found = Mapping {
            start: found.addresses.start,
            size: found.addresses.end.since(found.addresses.start),
            origin: found.origin(),
            object: found.object,
        };
        self.recent.get(index)?.set(found);
        Some(found)
    }
}

/// A recipe that applies to a stack.
pub(super) struct Match<'a> {
    pub(super) recipe: &'a Recipe,
    /// The innermost native frame in the recipe's file, if there is one.
    pub(super) anchor: Option<usize>,
    origin: Address,
}

/// The recipe of the innermost frame whose file has one. A broken stack may not reach that file, so
/// else it is the one that the process had last.
#[inline(never)]
pub(super) fn find<'a>(
    state: &'a ModuleState,
    recipes: &'a Recipes,
    mappings: &Mappings<'a>,
    callers: &[u64],
    hint: &mut ProcessHint,
) -> Option<Match<'a>> {
    let (sample, mut last) = (mappings.sample, Mapping::NONE);
    let earlier = (hint.process == sample.process()).then_some(hint.address);
    let pcs = Iterator::chain([sample.pc().0].into_iter(), callers.iter().copied());
    for (index, pc) in (0..usize::MAX).zip(Iterator::chain(pcs, earlier)) {
        if Address(pc).since(last.start) < last.size {
            continue;
        }
        let Some(mapping) = mappings.at(Address(pc)) else {
            continue;
        };
        let recipe = recipes
            .iter()
            .find(|recipe| recipe.object == mapping.object);
        if let Some(recipe) = recipe.filter(|recipe| state.is_current(recipe, sample.rcu())) {
            (hint.process, hint.address) = (sample.process(), pc);
            hint.needs_places = recipe.needs_places.into();
            return Some(Match {
                recipe,
                anchor: (index <= callers.len()).then_some(index),
                origin: mapping.origin,
            });
        }
        last = mapping;
    }
    None
}

struct Sampled<'a> {
    mappings: &'a Mappings<'a>,
    file: Object,
}

impl Memory for Sampled<'_> {
    #[inline(always)]
    fn read_u32(&self, address: Address) -> Option<u32> {
        self.mappings.sample.read_u32(address)
    }

    #[inline(always)]
    fn read_u64(&self, address: Address) -> Option<u64> {
        self.mappings.sample.read_u64(address)
    }

    #[inline(always)]
    fn can_peek(&self) -> bool {
        self.mappings.sample.can_peek()
    }

    #[inline(always)]
    fn peeking<P: Peeker>(&self, peeker: P) -> P::Output {
        self.mappings.sample.peeking(peeker)
    }
}

impl Thread for Sampled<'_> {
    fn register(&self, reg: Reg) -> Option<u64> {
        self.mappings.sample.register(reg, false)
    }

    fn offset(&self, address: Address) -> u64 {
        match self.mappings.at(address) {
            Some(mapping) if mapping.object == self.file => address.since(mapping.origin),
            Some(mapping) if mapping.object == Object::ANONYMOUS => recipe::ANONYMOUS,
            _ => recipe::OTHER_FILE,
        }
    }
}

/// Puts new names into a listener's ring.
struct NameWriter<'a> {
    listener: &'a Listener,
    recipes: &'a Recipes,
    /// The start of each note but for its size.
    header: framewalk_name_note,
    period: u64,
}

impl Names for NameWriter<'_> {
    #[inline]
    fn is_known(&self, hash: u64) -> bool {
        self.recipes.was_sent(hash, self.period)
    }

    #[inline(never)]
    fn send(&mut self, hash: u64, words: &[u64]) {
        let bytes = size_of::<framewalk_name_note>().wrapping_add(size_of_val(words));
        (self.header.note.size, self.header.name) = (bytes as u16, hash);
        if (self.listener.ring).push(&self.header, words.len(), words.iter().copied()) {
            self.recipes.mark_sent(hash, self.period);
        }
    }
}

/// Runs a recipe for a listener. `note` is the start of the sample's note.
#[inline(never)]
pub(super) fn run<'m>(
    found: &Match<'_>,
    (listener, recipes): (&Listener, &Recipes),
    mappings: &Mappings<'_>,
    (callers, places): (&[u64], &[Place]),
    note: framewalk_note,
    memory: &'m mut RecipeMemory,
) -> (Outcome, &'m [Frame]) {
    let (sample, recipe) = (mappings.sample, found.recipe);
    let start = sample.now();
    if memory.paid_until.saturating_sub(start) > BURST * SHARE {
        return (Outcome::OutOfBudget, &[]);
    }
    let stack = Stack {
        pc: sample.pc(),
        callers,
        places,
        origin: found.origin,
        thread_pointer: sample.thread_pointer(),
        process: sample.process(),
    };
    let mut names = NameWriter {
        listener,
        recipes,
        header: framewalk_name_note {
            note: framewalk_note {
                kind: uapi::FRAMEWALK_NOTE_NAME as u16,
                ..note
            },
            tag: recipe.tag,
            ..Default::default()
        },
        period: Instant::now().0 >> 16,
    };
    let thread = Sampled {
        mappings,
        file: recipe.object,
    };
    let program = (&*recipe.ops, recipe.seed);
    let result = recipe::run(program, &thread, &stack, &mut names, &mut memory.workspace);

    // The host of a virtual machine can stop it for long, which is not the recipe's doing.
    let spent = sample.now().saturating_sub(start).min(BURST / 2);
    memory.paid_until = (memory.paid_until.max(start)).wrapping_add(spent.wrapping_mul(SHARE));
    result
}
