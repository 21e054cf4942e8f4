// SPDX-License-Identifier: GPL-2.0

//! What each CPU's walks write to, so that no two CPUs share a cache line.

use super::{rcu_map::hash, sample::Sample, shim};
use crate::unwind::{
    recipe::Workspace,
    walk::{Place, Readings, Recent, Scratch, Space},
    End, Method,
};
use core::{
    cell::UnsafeCell,
    sync::atomic::{compiler_fence, AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering},
};
use kernel::{error::to_result, prelude::*};

/// A walk in a task can be interrupted by one in an IRQ, and that by one in an NMI. Each can also
/// cause another, by a page fault or by the tracepoint.
const LEVELS: usize = 8;

/// A counter with one writer at a time.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn add(&self, count: u64) {
        self.0
            .store(self.get().wrapping_add(count), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// The counters of one level of one CPU.
pub(crate) struct Counters {
    pub(crate) walks: [Counter; End::ALL.len()],
    pub(crate) frames: [Counter; Method::ALL.len()],
}

/// What only a walk that has interrupted no other may use.
struct Outermost {
    recent: Recent,
    /// For the tracepoint.
    letters: [u8; 1024],
}

/// The frames whose places a recipe can ask for.
const PLACES: usize = 1024;
const HINTS: usize = 64;

/// Where a process last had a frame in a file with a recipe.
pub(crate) struct ProcessHint {
    pub(crate) process: [u64; 2],
    pub(crate) address: u64,
    /// It is 1 if that recipe needed places.
    pub(crate) needs_places: u64,
}

/// What recipes work in.
pub(crate) struct RecipeMemory {
    pub(crate) workspace: Workspace,
    processes: [ProcessHint; HINTS],
    /// The time on this CPU's clock until which its share for recipes is spent.
    pub(crate) paid_until: u64,
}

impl RecipeMemory {
    /// The hint of the sampled process, or another's that it may replace.
    #[inline]
    #[expect(
        clippy::indexing_slicing,
        reason = "the index is a remainder of the length"
    )]
    pub(crate) fn process_hint(&mut self, sample: &Sample<'_>) -> &mut ProcessHint {
        &mut self.processes[hash::<HINTS>(sample.mm().0) % HINTS]
    }
}

/// What a CPU gets with the first recipe. It consists of integers, and a `Workspace`.
pub(crate) struct RecipeRoom {
    pub(crate) places: [Place; PLACES],
    pub(crate) memory: RecipeMemory,
}

/// What a walk may use if it has interrupted no other.
#[derive(Default)]
pub(crate) struct Extras<'a> {
    /// Room for the tracepoint's letters.
    pub(crate) letters: &'a mut [u8],
    pub(crate) recipes: Option<&'a mut RecipeRoom>,
}

#[repr(C, align(128))]
struct Cpu {
    /// Each is null until [`PerCpu::grow`]. The shim sets them, and needs them to come first.
    readings: AtomicPtr<Readings>,
    recipes: AtomicPtr<RecipeRoom>,
    /// The walks that are under way.
    depth: AtomicUsize,
    counters: [Counters; LEVELS],
    outermost: UnsafeCell<Outermost>,
    nested: [UnsafeCell<Scratch>; LEVELS - 1],
}

// SAFETY: Each cell is reached only in `PerCpu::enter`, by one walk at a time.
unsafe impl Sync for Cpu {}

/// The state of every CPU that has been online since the module was loaded.
///
/// # Invariants
///
/// The shim gives each such CPU page-aligned zeros of the size of a `Cpu`, until this is dropped.
/// Those are a valid one: it consists of integers, null pointers, and a `Recent` and `Scratch`es,
/// which say that they may be all zeros. The same goes for the parts that it may add later.
pub(crate) struct PerCpu(());

impl PerCpu {
    /// It succeeds only once.
    pub(crate) fn new() -> Result<Self> {
        static IS_TAKEN: AtomicBool = AtomicBool::new(false);
        if IS_TAKEN.swap(true, Ordering::Relaxed) {
            return Err(EBUSY);
        }
        // SAFETY: This is the first call, so the shim's variables are unused.
        to_result(unsafe { shim::framewalk_add_cpus(size_of::<Cpu>()) }).map(|()| Self(()))
    }

    /// Gives each CPU the part with this number in `Cpu`, unless it has that. May sleep.
    fn grow<const PART: u32, T>(&self, has_grown: &AtomicBool) {
        const { assert!(PART < shim::FRAMEWALK_CPU_PARTS) };
        if !has_grown.swap(true, Ordering::Relaxed) {
            // SAFETY: `new` has added the CPUs, and this is the only call for that part.
            unsafe { shim::framewalk_grow_cpus(PART, size_of::<T>()) };
        }
    }

    /// Gives each CPU room for what it reads from code. May sleep.
    pub(crate) fn keep_readings(&self) {
        static HAS_GROWN: AtomicBool = AtomicBool::new(false);
        self.grow::<0, Readings>(&HAS_GROWN);
    }

    /// Gives each CPU room for running recipes. May sleep.
    pub(crate) fn keep_room_for_recipes(&self) {
        static HAS_GROWN: AtomicBool = AtomicBool::new(false);
        self.grow::<1, RecipeRoom>(&HAS_GROWN);
    }

    /// Runs `f` with counters and space that nothing else uses. Unless it has interrupted another
    /// walk, it gets the cache and the extras.
    #[inline(always)]
    pub(crate) fn enter(
        &self,
        sample: &Sample<'_>,
        f: impl FnOnce(&Counters, Space<'_>, Extras<'_>),
    ) {
        // SAFETY: By the type invariants, a CPU's memory is null or a `Cpu` while `self` exists.
        let Some(cpu) = (unsafe { sample.cpu_memory().cast::<Cpu>().as_ref() }) else {
            return;
        };
        // An interrupt between the load and the store puts the value back before it returns.
        let depth = cpu.depth.load(Ordering::Relaxed);
        let Some(counters) = cpu.counters.get(depth) else {
            return;
        };
        cpu.depth.store(depth.wrapping_add(1), Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);

        // SAFETY: A `Sample` exists only on its CPU and with preemption off, so calls for one `Cpu`
        // nest strictly, and no two see the same depth. Each depth has its own cell, and only the
        // first has the parts, which by the type invariants are null or valid.
        let (space, extras) = unsafe {
            match cpu.nested.get(depth.wrapping_sub(1)) {
                Some(scratch) => (Space::Scratch(&mut *scratch.get()), Extras::default()),
                None => {
                    let Outermost { recent, letters } = &mut *cpu.outermost.get();
                    let readings = cpu.readings.load(Ordering::Relaxed).as_mut();
                    let recipes = cpu.recipes.load(Ordering::Relaxed).as_mut();
                    (Space::Cache(recent, readings), Extras { letters, recipes })
                }
            }
        };
        f(counters, space, extras);

        compiler_fence(Ordering::SeqCst);
        cpu.depth.store(depth, Ordering::Relaxed);
    }

    /// The counters of every level of every CPU.
    pub(crate) fn counters(&self) -> impl Iterator<Item = &Counters> {
        // SAFETY: The shim only reads `nr_cpu_ids`.
        let cpus = (0..unsafe { shim::framewalk_cpus() }).filter_map(|cpu| {
            // SAFETY: `cpu` is below `nr_cpu_ids`. By the type invariants, its memory is null or a
            // `Cpu` while `self` exists.
            unsafe { shim::framewalk_cpu_memory(cpu).cast::<Cpu>().as_ref() }
        });
        cpus.flat_map(|cpu| &cpu.counters)
    }
}

impl Drop for PerCpu {
    fn drop(&mut self) {
        // SAFETY: `new` has added them, and whatever uses their memory borrows `self`.
        unsafe { shim::framewalk_remove_cpus() };
    }
}
