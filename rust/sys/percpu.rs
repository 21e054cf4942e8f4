// SPDX-License-Identifier: GPL-2.0

//! What each CPU's walks write to, so that no two CPUs share a cache line.

use super::{array::Zeroed, sample::Sample, shim};
use crate::unwind::{walk::Cache, End, Method};
use core::{
    cell::UnsafeCell,
    sync::atomic::{compiler_fence, AtomicU64, AtomicUsize, Ordering},
};
use kernel::prelude::*;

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
pub(crate) struct Scratch {
    pub(crate) cache: Cache,
    /// For the tracepoint.
    pub(crate) methods: [u8; 1024],
}

#[repr(C, align(128))]
struct Cpu {
    /// The walks that are under way.
    depth: AtomicUsize,
    counters: [Counters; LEVELS],
    scratch: UnsafeCell<Scratch>,
}

// SAFETY: `scratch` is reached only in `PerCpu::enter`, by one walk at a time.
unsafe impl Sync for Cpu {}

/// The state of all CPUs. It is too large for the per-CPU allocator.
pub(crate) struct PerCpu(Zeroed<Cpu>);

impl PerCpu {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: The shim has no requirements. A `Cpu` consists of integers, and of a `Cache`,
        // which says that it may be all zeros.
        Ok(Self(unsafe {
            Zeroed::new(shim::framewalk_cpus() as usize)
        }?))
    }

    /// Runs `f` with counters that nothing else writes, and with the CPU's scratch space unless it
    /// has interrupted its user.
    #[inline(always)]
    pub(crate) fn enter(
        &self,
        sample: &Sample<'_>,
        f: impl FnOnce(&Counters, Option<&mut Scratch>),
    ) {
        let Some(cpu) = self.0.get(sample.cpu()) else {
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
        // nest strictly, and only the outermost sees a depth of 0.
        let scratch = (depth == 0).then(|| unsafe { &mut *cpu.scratch.get() });
        f(counters, scratch);

        compiler_fence(Ordering::SeqCst);
        cpu.depth.store(depth, Ordering::Relaxed);
    }

    /// The counters of every level of every CPU.
    pub(crate) fn counters(&self) -> impl Iterator<Item = &Counters> {
        self.0.iter().flat_map(|cpu| &cpu.counters)
    }
}
