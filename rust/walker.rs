// SPDX-License-Identifier: GPL-2.0

//! The sample path: from the kernel's request to the unwinder, and from an address to its tables.
//!
//! This runs in any context, NMI included. It must not allocate, lock, sleep or drop an `Arc`.

use crate::{
    entry::Entry,
    heap::Kernel,
    ranges::{Private, Ranges},
    settings::{Compat, Native},
    state::State,
    sys::{
        mm::{self, Object},
        percpu::{Counters, Scratch},
        sample::{Sample, Trace},
    },
    unwind::{
        self,
        arch::Memory,
        walk::{Mapping, Observer, Placed},
        Address, End, FileOffset, Method, Reg,
    },
};
use core::ops::Range;
use kernel::sync::Arc;

/// The current task. `COMPAT` says that it runs 32-bit code.
struct Current<'a, const COMPAT: bool> {
    sample: &'a Sample<'a>,
    state: &'a State,
    ranges: Option<&'a Ranges>,
}

impl Private {
    /// Whether `mapping`, of which `entry` is known, maps what this table was registered for.
    #[inline]
    pub(crate) fn applies_to(&self, mapping: &mm::Mapping, entry: Option<&Arc<Entry>>) -> bool {
        match (&self.backing, entry) {
            (None, _) => mapping.object == Object::ANONYMOUS,
            (Some(backing), Some(entry)) => {
                backing.origin == mapping.origin()
                    && backing.version.file == entry.version.file
                    && (backing.shared || !backing.version.is_stale())
            }
            (Some(_), None) => false,
        }
    }
}

/// Shrinks `code` around `address` so that it is inside `range` or outside it, and says which.
#[inline]
fn narrow<T: Copy + Ord>(code: &mut Range<T>, address: T, range: &Range<T>) -> bool {
    if address >= range.end {
        code.start = code.start.max(range.end);
    } else if address < range.start {
        code.end = code.end.min(range.start);
    } else {
        *code = code.start.max(range.start)..code.end.min(range.end);
        return true;
    }
    false
}

impl<const COMPAT: bool> Memory for Current<'_, COMPAT> {
    #[inline(always)]
    fn read_u32(&self, address: Address) -> Option<u32> {
        self.sample.read_u32(address)
    }

    #[inline(always)]
    fn read_u64(&self, address: Address) -> Option<u64> {
        self.sample.read_u64(address)
    }
}

impl<const COMPAT: bool> unwind::Task for Current<'_, COMPAT> {
    type Env = Kernel;

    #[inline]
    fn pc(&self) -> Address {
        self.sample.pc()
    }

    #[inline]
    fn register(&self, reg: Reg) -> Option<u64> {
        self.sample.register(reg, COMPAT)
    }

    #[inline]
    fn mapping(&self, address: Address) -> Option<Mapping<'_, Kernel>> {
        let mapping = self.sample.mapping(address)?;
        let entry = self.state.entry(mapping.object, self.sample.rcu());
        let (origin, mut code) = (mapping.origin(), mapping.addresses.clone());

        let mut shared = None;
        if let Some(entry) = entry.filter(|entry| !entry.version.is_stale()) {
            let (offset, mut offsets) = (FileOffset(address.since(origin)), mapping.offsets());
            for image in entry.images.iter() {
                if let (true, Ok(held)) =
                    (narrow(&mut offsets, offset, &image.offsets), &image.table)
                {
                    shared = Some(Placed {
                        table: &held.table,
                        origin,
                    });
                }
            }
            code = origin.plus(offsets.start.0)..origin.plus(offsets.end.0);
        }

        let mut private = None;
        if let Some((before, next)) = self.ranges.map(|ranges| ranges.around(address)) {
            code.start = code.start.max(before);
            private = next
                .filter(|next| {
                    narrow(&mut code, address, &next.addresses) && next.applies_to(&mapping, entry)
                })
                .map(|next| Placed {
                    table: &next.table.table,
                    origin: next.addresses.start,
                });
        }
        Some(Mapping {
            code,
            tables: [private, shared],
        })
    }

    #[inline]
    fn code_mask(&self) -> u64 {
        self.sample.code_mask()
    }

    #[inline]
    fn unprobed(&self, ra: Address, slot: Address) -> Address {
        self.sample.unprobed(ra, slot)
    }

    fn initial_sp(&self) -> Option<Address> {
        Some(self.sample.initial_sp())
    }

    fn at_function_start(&self) -> bool {
        self.sample.at_function_start()
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.sample.has_stack(self.state.settings.min_stack_bytes)
    }
}

/// The methods of one walk. They count only once it is certain not to be repeated.
struct Tally<'a> {
    frames: [u32; Method::ALL.len()],
    /// Room for the tracepoint's letters, if it is on.
    letters: &'a mut [u8],
    written: usize,
}

impl Tally<'_> {
    #[cold]
    #[inline(never)]
    fn write_letters(&mut self, method: Method, count: usize) {
        let letter = b"esdafgl".get(method as usize).copied().unwrap_or(b'?');
        for slot in self.letters.iter_mut().skip(self.written).take(count) {
            *slot = letter;
            self.written = self.written.wrapping_add(1);
        }
    }

    #[inline]
    fn commit(&self, end: End, counters: &Counters) {
        for (counter, &count) in counters.frames.iter().zip(&self.frames) {
            counter.add(count.into());
        }
        if let Some(counter) = counters.walks.get(end as usize) {
            counter.add(1);
        }
    }
}

impl Observer for Tally<'_> {
    #[inline]
    fn frames(&mut self, method: Method, count: usize) {
        if let Some(frames) = self.frames.get_mut(method as usize) {
            *frames = frames.wrapping_add(count as u32);
        }
        if !self.letters.is_empty() {
            self.write_letters(method, count);
        }
    }
}

#[cold]
#[inline(never)]
fn trace(state: &State, sample: &Sample<'_>, chain: &[u64], end: End, tally: &Tally<'_>) {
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
        methods: tally.letters.get(..tally.written).unwrap_or_default(),
        ip,
        path: entry.map_or(&[], |entry| &entry.version.name.path),
        offset: FileOffset(mapping.map_or(0, |mapping| ip.since(mapping.origin()))),
    });
}

/// Stores the current task's return addresses and counts them, or names an address to fault in.
#[inline(always)]
pub(crate) fn walk(
    state: &State,
    sample: &Sample<'_>,
    entries: &mut [u64],
) -> Result<usize, Address> {
    let mut result = Ok(0);
    state.cpus.enter(sample, |counters, scratch| {
        let (cache, letters) = match scratch {
            Some(Scratch { cache, methods }) if sample.is_traced() => {
                (Some(cache), &mut methods[..])
            }
            Some(Scratch { cache, .. }) => (Some(cache), &mut [][..]),
            None => (None, &mut [][..]),
        };
        let mut tally = Tally {
            frames: Default::default(),
            letters,
            written: 0,
        };
        let process = state.processes.get(sample.mm(), sample.rcu());
        let ranges = process
            .map(|process| &process.ranges)
            .filter(|ranges| !ranges.is_empty());
        let fallbacks = state.settings.fallbacks;

        let (count, end) = if !sample.has_least_stack() {
            (0, End::DepthLimit)
        } else if sample.is_compat() {
            let task = Current::<true> {
                sample,
                state,
                ranges,
            };
            unwind::walk::<Compat, _>(&task, fallbacks, cache, entries, &mut tally)
        } else {
            let task = Current::<false> {
                sample,
                state,
                ranges,
            };
            unwind::walk::<Native, _>(&task, fallbacks, cache, entries, &mut tally)
        };

        let broken = !matches!(end, End::Complete | End::DepthLimit);
        if let Some(fault) = sample.curable_fault().filter(|_| broken) {
            result = Err(fault);
            return;
        }
        tally.commit(end, counters);
        // A walk that the tracepoint itself has caused must not fire it again.
        if !tally.letters.is_empty() {
            trace(
                state,
                sample,
                entries.get(..count).unwrap_or_default(),
                end,
                &tally,
            );
        }
        result = Ok(count);
    });
    result
}
