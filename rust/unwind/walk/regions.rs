// SPDX-License-Identifier: GPL-2.0

//! The regions that one walk has met, with their tables.

use super::{
    address::Address,
    arch::Arch,
    rule::Rule,
    table::{Found, Table},
    End, Placed, Region, Task,
};
use core::marker::PhantomData;

/// A stack goes back and forth between a few files.
const REMEMBERED: usize = 4;

pub(super) struct Regions<'a, A, T: Task> {
    pub(super) task: &'a T,
    /// Those that are in use come first.
    regions: [Option<Region<'a, T::Env>>; REMEMBERED],
    oldest: usize,
    arch: PhantomData<A>,
}

impl<'a, A: Arch, T: Task> Regions<'a, A, T> {
    #[inline]
    pub(super) fn new(task: &'a T) -> Self {
        Self {
            task,
            // A constant would be written out whole.
            regions: core::array::from_fn(|_| None),
            oldest: 0,
            arch: PhantomData,
        }
    }

    #[inline(never)]
    pub(super) fn region(&mut self, address: Address) -> Option<&Region<'a, T::Env>> {
        let mut known = self.regions.iter().map_while(Option::as_ref);
        if let Some(index) = known.position(|region| region.code.contains(&address)) {
            return self.regions.get(index)?.as_ref();
        }
        let mut region = self.task.mapping(address)?;
        // A process can switch between 32-bit and 64-bit code.
        for table in &mut region.tables {
            *table = table.filter(|placed| placed.table.machine() == A::MACHINE);
        }
        let slot = self.regions.get_mut(self.oldest)?;
        self.oldest = self.oldest.wrapping_add(1) % REMEMBERED;
        Some(slot.insert(region))
    }

    fn tables(&mut self, address: Address) -> impl Iterator<Item = Placed<'a, T::Env>> + '_ {
        let tables = self.region(address).map_or(&[][..], |it| &it.tables);
        tables.iter().filter_map(|placed| *placed)
    }

    /// The first table that spans `address`, and its key for it.
    pub(super) fn table_at(&mut self, address: Address) -> Option<(&'a Table<T::Env>, u64)> {
        self.tables(address).find_map(|placed| {
            let (rows, offset) = (placed.table.range(), placed.offset(address));
            let key = (placed.table.key()).wrapping_add(offset.0.wrapping_sub(rows.start.0));
            rows.contains(&offset).then_some((placed.table, key))
        })
    }

    /// What the tables say about `address`. If that is a rule, it is stored in `rule`.
    #[inline(never)]
    pub(super) fn find(&mut self, address: Address, rule: &mut Rule) -> Found {
        let mut best = Found::Nothing;
        for placed in self.tables(address) {
            match placed.table.find(placed.offset(address), rule) {
                Found::Nothing => {}
                Found::Unsupported => best = Found::Unsupported,
                found => return found,
            }
        }
        best
    }

    /// Removes the signature of pointer authentication. Every method's addresses come through here.
    #[inline(always)]
    pub(super) fn strip(task: &T, word: u64) -> Address {
        Address(word & task.code_mask())
    }

    /// The code to which a frame with the return address `word` returns, whose sp is `sp`.
    #[inline(never)]
    pub(super) fn resolve(&mut self, word: u64, sp: Address) -> Result<Address, End> {
        let ra = self
            .task
            .unprobed(Self::strip(self.task, word), sp.minus(A::WORD));
        let ra = Self::strip(self.task, ra.0);
        let is_code = ra.0 != 0 && self.region(ra).is_some();
        is_code.then_some(ra).ok_or(End::BadPc)
    }
}
