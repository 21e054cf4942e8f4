// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Where a process has code, as far as its walks have found out in this epoch.
//!
//! A walk that meets only known spans and cached rules looks at no mapping and at no table.

use super::{address::Address, arch::Arch, regions::Regions, Epoch, Method, Task};

const SPANS: usize = 12;
/// No span is longer, so that none takes many keys.
const LONGEST: u64 = 1 << 32;

/// How the frames of a span are unwound. A stride goes on from one span to another of its class.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
pub(super) struct Class {
    /// That of the rules from its table.
    pub(super) method: Method,
    /// It has a table, or rules that were read from its code.
    pub(super) has_keys: bool,
    /// A second table may have a rule where the first has none.
    pub(super) has_second_table: bool,
    /// Evidence is sought for frames that have no rule.
    pub(super) seeks_evidence: bool,
}

impl Class {
    /// All of it, to compare at once.
    #[inline(always)]
    pub(super) fn bits(&self) -> u32 {
        u32::from_le_bytes([
            self.method as u8,
            self.has_keys.into(),
            self.has_second_table.into(),
            self.seeks_evidence.into(),
        ])
    }
}

/// A part of a region that each of its tables spans wholly or not at all.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start: Address,
    pub(super) len: u64,
    /// The key of `start`.
    pub(super) key: u64,
    pub(super) class: Class,
}

impl Span {
    const EMPTY: Self = Self {
        start: Address(0),
        len: 0,
        key: 0,
        class: Class {
            method: Method::EhFrame,
            has_keys: false,
            has_second_table: false,
            seeks_evidence: false,
        },
    };

    /// The span around `address`.
    fn new<A: Arch, T: Task>(regions: &mut Regions<'_, A, T>, address: Address) -> Option<Self> {
        let task = regions.task;
        let region = regions.region(address)?;
        let mut before = address.since(region.code.start).min(address.0 % LONGEST);
        let mut after = (region.code.end.since(address)).min(LONGEST.wrapping_sub(before));
        let (mut key, mut class) = (0, Self::EMPTY.class);
        for placed in region.tables.iter().flatten() {
            let (rows, offset) = (placed.table.range(), placed.offset(address));
            let past = |edge: u64| offset.0.wrapping_sub(edge);
            class.seeks_evidence = true;
            if offset < rows.start {
                after = after.min(past(rows.start.0).wrapping_neg());
            } else if offset >= rows.end {
                before = before.min(past(rows.end.0));
            } else {
                before = before.min(past(rows.start.0));
                after = after.min(past(rows.end.0).wrapping_neg());
                class.has_second_table = class.has_keys;
                if !class.has_keys {
                    key = placed.table.key().wrapping_add(past(rows.start.0));
                    (class.has_keys, class.method) = (true, placed.table.main_format().into());
                }
            }
        }
        class.seeks_evidence = class.seeks_evidence || task.is_attached();
        Some(Self {
            start: address.minus(before),
            len: before.wrapping_add(after),
            key: key.wrapping_sub(before),
            class,
        })
    }

    #[inline(always)]
    fn holds(&self, address: Address) -> bool {
        address.since(self.start) < self.len
    }

    #[inline(always)]
    pub(super) fn key_of(&self, address: Address) -> Option<u64> {
        (self.class.has_keys).then(|| self.key.wrapping_add(address.since(self.start)))
    }

    pub(super) fn set_key(&mut self, key: u64) {
        (self.key, self.class.has_keys) = (key, true);
    }
}

pub(super) struct Layout {
    epoch: Epoch,
    /// The spans that have been added in this epoch. A new one replaces the oldest.
    added: usize,
    spans: [Span; SPANS],
}

impl Layout {
    const NO_EPOCH: Epoch = Epoch {
        process: [0; 2],
        changes: 0,
    };

    pub(super) const EMPTY: Self = Self {
        epoch: Self::NO_EPOCH,
        added: 0,
        spans: [Span::EMPTY; SPANS],
    };

    /// Forgets what does not hold in `epoch`.
    #[inline(always)]
    pub(super) fn enter(&mut self, epoch: Option<Epoch>) {
        // Comparing the arrays whole would be a call.
        let is_same = |epoch: Epoch| {
            let ([a, b], [c, d]) = (epoch.process, self.epoch.process);
            a == c && b == d && epoch.changes == self.epoch.changes
        };
        if epoch.is_some_and(is_same) {
            return;
        }
        (self.epoch, self.added) = (epoch.unwrap_or(Self::NO_EPOCH), 0);
    }

    #[inline(always)]
    fn known(&self) -> &[Span] {
        self.spans.get(..self.added).unwrap_or(&self.spans)
    }

    #[inline(always)]
    #[expect(clippy::manual_find, reason = "a stride calls no closure")]
    pub(super) fn find(&self, address: Address) -> Option<&Span> {
        for span in self.known() {
            if span.holds(address) {
                return Some(span);
            }
        }
        None
    }

    pub(super) fn find_mut(&mut self, address: Address) -> Option<&mut Span> {
        let index = self.known().iter().position(|span| span.holds(address))?;
        self.spans.get_mut(index)
    }

    /// The span that holds `address`, if that is code.
    #[inline(always)]
    pub(super) fn span<A: Arch, T: Task>(
        &mut self,
        regions: &mut Regions<'_, A, T>,
        address: Address,
    ) -> Option<&Span> {
        match self.known().iter().position(|span| span.holds(address)) {
            Some(index) => self.spans.get(index),
            None => self.add(regions, address),
        }
    }

    #[inline(never)]
    fn add<A: Arch, T: Task>(
        &mut self,
        regions: &mut Regions<'_, A, T>,
        address: Address,
    ) -> Option<&Span> {
        let span = Span::new(regions, address)?;
        let slot = self.spans.get_mut(self.added % SPANS)?;
        self.added = self.added.wrapping_add(1);
        *slot = span;
        Some(slot)
    }
}
