// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a search reads, where it starts, and what it says of its answer.

use super::{address::Address, rule::Rule};

/// The most that one search takes from its budget.
pub const MAX_INSTRUCTIONS: u32 = 16384;

/// A task's code.
pub trait Text {
    /// The eight bytes at `address`, if they are executable and in memory. The address is a
    /// multiple of eight, so they are all in one page.
    fn read(&mut self, address: Address) -> Option<u64>;

    /// If a table has a plain rule for an instruction about to run at `address`, stores it in
    /// `rule` and says so. This is asked only a few times in a search, at the targets of far jumps.
    /// The address has no Thumb bit.
    fn rule_at(&mut self, address: Address, rule: &mut Rule) -> bool;

    /// As [`Self::rule_at`], for a rule that an earlier search of generated code has found.
    fn kept_rule_at(&mut self, _pc: Address, _pc_is_exact: bool, _rule: &mut Rule) -> bool {
        false
    }

    /// Whether a JIT has made it. Such a function is one long hot path with many side exits.
    fn is_generated(&self) -> bool {
        false
    }
}

/// Where a frame is in its code.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    /// The next instruction to run, without the Thumb bit.
    pub pc: Address,
    /// Whether it is Thumb code.
    pub thumb: bool,
    /// If not, `pc` is a return address: the link register is dead, and the call may never return.
    pub pc_is_exact: bool,
}

/// What a rule rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// The calls that the path passed over. 0 is the surest.
    pub calls: u8,
    /// The path ended at a rule from [`Text::rule_at`].
    pub ended_at_table_rule: bool,
    /// The path guessed where an indirect jump leads, or passed a call with a misaligned stack.
    pub assumed: bool,
    /// No return was found, and the path leads from a prologue before the pc instead.
    pub from_prologue: bool,
}

impl Reading {
    /// A path straight to a return.
    pub const PLAIN: Self = Self {
        calls: 0,
        ended_at_table_rule: false,
        assumed: false,
        from_prologue: false,
    };
}
