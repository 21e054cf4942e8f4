// SPDX-License-Identifier: GPL-2.0

//! The mappings that one walk has met.

use super::{
    address::{Address, FileOffset},
    arch::Arch,
    env::Env,
    rule::Rule,
    table::Found,
    End, Mapping, Placed, Task,
};
use core::marker::PhantomData;

/// A stack goes back and forth between a few files.
const REMEMBERED: usize = 4;

impl<E: Env> Placed<'_, E> {
    #[inline]
    pub(super) fn offset(&self, address: Address) -> FileOffset {
        FileOffset(address.since(self.origin))
    }
}

/// The part of a mapping that its first table spans.
pub(super) struct Span<'a, E: Env> {
    pub(super) placed: Placed<'a, E>,
    pub(super) start: Address,
    pub(super) len: u64,
    /// The table's key for `start`.
    pub(super) key: u64,
}

impl<E: Env> Span<'_, E> {
    /// Whether the `count` bytes from `address` on are inside.
    #[inline]
    fn holds(&self, address: Address, count: u64) -> bool {
        address.since(self.start) < self.len.saturating_sub(count.wrapping_sub(1))
    }
}

struct Region<'a, E: Env> {
    mapping: Mapping<'a, E>,
    span: Option<Span<'a, E>>,
}

impl<'a, E: Env> Region<'a, E> {
    #[inline]
    fn new<A: Arch>(mut mapping: Mapping<'a, E>) -> Self {
        // A process can switch between 32-bit and 64-bit code.
        let usable = |placed: &Placed<'a, E>| placed.table.machine() == A::MACHINE;
        let [first, second] = mapping.tables;
        mapping.tables = match (first.filter(usable), second.filter(usable)) {
            (None, second) => [second, None],
            (first, second) => [first, second],
        };
        let [first, _] = mapping.tables;
        let span = first.map(|placed| {
            let rows = placed.table.range();
            let start = placed.offset(mapping.code.start).max(rows.start);
            let end = placed.offset(mapping.code.end).min(rows.end);
            Span {
                placed,
                start: placed.origin.plus(start.0),
                len: end.0.saturating_sub(start.0),
                key: placed
                    .table
                    .key()
                    .wrapping_add(start.0.wrapping_sub(rows.start.0)),
            }
        });
        Self { mapping, span }
    }
}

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

    #[inline(always)]
    fn region(&mut self, address: Address) -> Option<&Region<'a, T::Env>> {
        let mut known = self.regions.iter().map_while(Option::as_ref);
        match known.position(|region| region.mapping.code.contains(&address)) {
            Some(index) => self.regions.get(index)?.as_ref(),
            None => self.look_up(address),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, address: Address) -> Option<&Region<'a, T::Env>> {
        let region = Region::new::<A>(self.task.mapping(address)?);
        let slot = self.regions.get_mut(self.oldest)?;
        self.oldest = self.oldest.wrapping_add(1) % REMEMBERED;
        Some(slot.insert(region))
    }

    fn mapping(&mut self, address: Address) -> Option<&Mapping<'a, T::Env>> {
        self.region(address).map(|region| &region.mapping)
    }

    /// The span that holds the `count` bytes from `address` on.
    #[inline(always)]
    pub(super) fn span(&mut self, address: Address, count: u64) -> Option<Span<'a, T::Env>> {
        let span = self.region(address)?.span.as_ref()?;
        span.holds(address, count).then_some(Span { ..*span })
    }

    /// What the tables say about `address`. If that is a rule, it is stored in `rule`.
    pub(super) fn find(&mut self, address: Address, rule: &mut Rule) -> Found {
        let mut best = Found::Nothing;
        let tables = self
            .mapping(address)
            .map_or([None; 2], |mapping| mapping.tables);
        for placed in tables.iter().flatten() {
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
        if ra.0 == 0 {
            return Err(End::Complete);
        }
        self.mapping(ra).map(|_| ra).ok_or(End::BadPc)
    }
}
