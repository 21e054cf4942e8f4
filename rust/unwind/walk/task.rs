// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a walk asks of the task whose stack it unwinds.

use super::{
    address::{Address, FileOffset},
    arch::Memory,
    env::Env,
    machine::Reg,
    table::Table,
};
use core::ops::Range;

/// A table, and the address at which its file offset 0 would be.
pub struct Placed<'a, E: Env> {
    /// The table.
    pub table: &'a Table<E>,
    /// The address of offset 0. It can have wrapped.
    pub origin: Address,
}

impl<E: Env> Placed<'_, E> {
    #[inline]
    pub(super) fn offset(&self, address: Address) -> FileOffset {
        FileOffset(address.since(self.origin))
    }
}

impl<E: Env> Clone for Placed<'_, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E: Env> Copy for Placed<'_, E> {}

/// A range of executable memory throughout which the same tables apply.
pub struct Region<'a, E: Env> {
    /// The range.
    pub code: Range<Address>,
    /// Its tables. The second serves where the first has no rule.
    pub tables: [Option<Placed<'a, E>>; 2],
}

/// A time in the life of an address space during which its regions stay as they are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Epoch {
    /// Names the address space, and never another. It is not all zeros.
    pub process: [u64; 2],
    /// Differs once [`Task::mapping`] or [`Task::is_attached`] may answer otherwise.
    pub changes: u64,
}

/// The task whose stack is walked.
pub trait Task: Memory {
    /// Where its tables live.
    type Env: Env;

    /// Its pc, with the lowest bit set in Thumb state.
    fn pc(&self) -> Address;

    /// One of its general registers, or [`Reg::VG`].
    fn register(&self, reg: Reg) -> Option<u64>;

    /// The region of the executable mapping that holds `address`.
    fn mapping(&self, address: Address) -> Option<Region<'_, Self::Env>>;

    /// The mapping that holds `address`, if it is not executable now but could be a JIT's code that
    /// has been made writable.
    fn writable_mapping(&self, _address: Address) -> Option<Range<Address>> {
        None
    }

    /// Nanoseconds on the CPU's clock. Without a clock, each walk starts with a full budget.
    fn now(&self) -> Option<u64> {
        None
    }

    /// With an epoch, a walk can use what earlier ones have looked up and read.
    fn epoch(&self) -> Option<Epoch> {
        None
    }

    /// Whether the code of the region at `address` stays as it is throughout the epoch.
    fn is_constant(&self, _address: Address) -> bool {
        false
    }

    /// Whether somebody has asked for its stacks. If not, code that has no table is crossed as
    /// cheaply as by the kernel's own walker, and the stack is uncertain.
    fn is_attached(&self) -> bool {
        true
    }

    /// Whether rules may be read from its instructions.
    fn reads_code(&self) -> bool {
        true
    }

    /// The bits of a code address that pointer authentication leaves alone.
    fn code_mask(&self) -> u64 {
        u64::MAX
    }

    /// The return address that a return probe has replaced with `ra`, or else `ra`. `slot` is one
    /// word below the caller's sp.
    fn unprobed(&self, ra: Address, _slot: Address) -> Address {
        ra
    }

    /// Whether [`Self::unprobed`] can change anything.
    fn has_return_probes(&self) -> bool {
        true
    }

    /// The sp with which the program started.
    fn initial_sp(&self) -> Option<Address> {
        None
    }

    /// Whether the pc is known to be at the first instruction of a function.
    fn at_function_start(&self) -> bool {
        false
    }

    /// Whether the walker's own stack has the 3 KiB or so that the less common frames take. If not,
    /// the walk ends at the first of them with [`End::DepthLimit`](super::End::DepthLimit).
    fn has_room(&self) -> bool {
        true
    }
}
