// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The code that one walk has met, with its tables.

use super::{
    address::Address,
    arch::{signal, Arch, Call},
    rule::Rule,
    table::{Found, Step, Table},
    End, Placed, Region, Task,
};
use core::{marker::PhantomData, ops::Range};

/// No function is taken to be larger.
pub(super) const LARGEST_FUNCTION: u64 = 64 << 10;
/// A stack goes back and forth between a few files.
const REMEMBERED: usize = 4;

pub(super) struct Regions<'a, A, T: Task> {
    pub(super) task: &'a T,
    /// Those that are in use come first.
    regions: [Option<Region<'a, T::Env>>; REMEMBERED],
    oldest: usize,
    /// A mapping that is not executable, and that this walk has found to be a JIT's code.
    writable: Range<Address>,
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
            writable: Range::default(),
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

    /// The range of the code around `address`.
    pub(super) fn code_around(&mut self, address: Address) -> Option<Range<Address>> {
        match self.is_writable(address) {
            true => Some(self.writable.clone()),
            false => Some(self.region(address)?.code.clone()),
        }
    }

    pub(super) fn is_writable(&self, address: Address) -> bool {
        self.writable.contains(&address)
    }

    /// Whether the code at `address` is no ELF file's, all of which have a table.
    pub(super) fn is_generated(&mut self, address: Address) -> bool {
        self.tables(address).next().is_none()
    }

    pub(super) fn forget_writable(&mut self) {
        self.writable = Range::default();
    }

    /// Whether evidence is sought for a frame at `pc` that has no rule.
    pub(super) fn seeks_evidence(&mut self, pc: Address) -> bool {
        !self.is_generated(pc) || self.task.is_attached()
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

    /// The short form of that table's rule.
    pub(super) fn step_at(&mut self, address: Address) -> Step {
        self.table_at(address)
            .map_or(Step::NOTHING, |(table, key)| table.step(key))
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
        let is_code = match self.is_writable(ra) {
            true => A::call_before(self.task, ra).is_some(),
            false => ra.0 != 0 && self.region(ra).is_some(),
        };
        is_code.then_some(ra).ok_or(End::BadPc)
    }

    /// As [`Self::resolve`], for code that its JIT has made writable and not executable. Only a
    /// call before `word` tells that from data.
    #[inline(never)]
    pub(super) fn resolve_writable(&mut self, word: u64, sp: Address) -> Option<Address> {
        let ra = Self::strip(self.task, word);
        let mapping = self
            .task
            .writable_mapping(ra)
            .filter(|it| !it.contains(&sp))?;
        if let Call::Direct(to) = A::call_before(self.task, ra)? {
            let is_code = mapping.contains(&to)
                || self.region(to).is_some()
                || self.task.writable_mapping(to).is_some();
            (is_code && to != ra).then_some(())?;
        }
        self.writable = mapping;
        Some(ra)
    }

    /// The call before `word`, which need not be code. Other memory may be a device's, and is not
    /// read.
    pub(super) fn call_before(&mut self, word: Address) -> Option<Call> {
        self.code_around(word)?;
        A::call_before(self.task, word)
    }

    /// Whether a call's `target`, which need not be code, is a PLT entry.
    pub(super) fn is_plt_entry(&mut self, target: Address) -> bool {
        self.region(target).is_some() && A::is_plt_entry(self.task, target)
    }

    /// Whether `ra` follows a call, or is the trampoline of a signal frame at `sp`.
    pub(super) fn follows_call(&self, ra: Address, sp: Address) -> bool {
        let pc = Address(ra.0 & !u64::from(A::THUMB_FP.is_some()));
        A::call_before(self.task, ra).is_some()
            || signal::context::<A>(self.task, pc, sp, false).is_some()
    }
}
