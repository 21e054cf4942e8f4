// SPDX-License-Identifier: GPL-2.0

//! The current task as the unwinder sees it: from an address to its tables.

use crate::{
    env::Kernel,
    epoch,
    state::ModuleState,
    sys::sample::Sample,
    unwind::{
        self,
        arch::{Memory, Peeker},
        walk::{Epoch, Placed, Region},
        Address, FileOffset, Reg,
    },
};
use core::ops::Range;

/// The current task. `COMPAT` says that it runs 32-bit code.
pub(crate) struct Current<'a, const COMPAT: bool> {
    pub(crate) sample: &'a Sample<'a>,
    pub(crate) state: &'a ModuleState,
}

/// Shrinks `code` around `address` so that it is inside `range` or outside it, and says which.
#[inline]
fn clip<T: Copy + Ord>(code: &mut Range<T>, address: T, range: &Range<T>) -> bool {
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

    #[inline(always)]
    fn can_peek(&self) -> bool {
        self.sample.can_peek()
    }

    #[inline(always)]
    fn peeking<P: Peeker>(&self, peeker: P) -> P::Output {
        self.sample.peeking(peeker)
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
    fn mapping(&self, address: Address) -> Option<Region<'_, Kernel>> {
        let mapping = self.sample.mapping(address)?;
        let entry = self.state.entry(mapping.object, self.sample.rcu());
        let (origin, mut code) = (mapping.origin(), mapping.addresses.clone());

        let mut shared = None;
        if let Some(entry) = entry.filter(|entry| self.state.may_use(entry, self.sample.rcu())) {
            let (offset, mut offsets) = (FileOffset(address.since(origin)), mapping.offsets());
            for part in entry.parts.iter() {
                if let (true, Ok(charged)) =
                    (clip(&mut offsets, offset, &part.offsets), &part.table)
                {
                    shared = Some(Placed {
                        table: &charged.table,
                        origin,
                    });
                }
            }
            code = origin.plus(offsets.start.0)..origin.plus(offsets.end.0);
        }

        let mut private = None;
        let process = (self.state.processes).get(self.sample.mm(), self.sample.rcu());
        if let Some((before, next)) = process.map(|process| process.ranges.around(address)) {
            code.start = code.start.max(before);
            private = next
                .filter(|next| {
                    clip(&mut code, address, &next.addresses) && next.applies_to(&mapping, entry)
                })
                .map(|next| Placed {
                    table: &next.table.table,
                    origin: next.addresses.start,
                });
        }
        Some(Region {
            code,
            tables: [private, shared],
        })
    }

    #[inline]
    fn writable_mapping(&self, address: Address) -> Option<Range<Address>> {
        self.sample.writable_mapping(address)
    }

    #[inline]
    fn now(&self) -> Option<u64> {
        Some(self.sample.now())
    }

    #[inline]
    fn epoch(&self) -> Option<Epoch> {
        let own = self.sample.epoch()?;
        let changes = own.changes.wrapping_add(epoch::changes(self.sample.mm()));
        Some(Epoch { changes, ..own })
    }

    /// A JIT's memory is not an ELF image, and it can write to it through another mapping.
    fn is_constant(&self, address: Address) -> bool {
        let is_elf = |region: Region<'_, Kernel>| matches!(region.tables, [_, Some(_)]);
        self.mapping(address).is_some_and(is_elf) && self.sample.is_read_only(address)
    }

    fn is_attached(&self) -> bool {
        self.state.is_current_attached(self.sample.rcu())
    }

    #[inline]
    fn reads_code(&self) -> bool {
        self.state.settings.reads_code()
    }

    #[inline]
    fn has_return_probes(&self) -> bool {
        self.sample.has_return_probes()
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
