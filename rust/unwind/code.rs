// SPDX-License-Identifier: GPL-2.0

//! Reading code for its rule.
//!
//! A decoder says where an instruction leads and what it does to the general registers. `search`
//! finds a path by the first alone, `replay` follows the second along that path in a `state`, and
//! `answer` turns the result into a [`Rule`].
//!
//! This runs in NMI, on hostile code. An answer depends on nothing but the [`Text`].

mod abi;
mod answer;
mod arm;
mod arm64;
mod cursor;
pub mod instruction;
mod paths;
mod prologue;
mod replay;
mod search;
mod state;
#[cfg(test)]
mod tests;
mod thumb;
mod trail;
mod window;
mod x86;

use self::{
    cursor::{Cursor, Reader},
    instruction::Instruction,
    paths::Paths,
    search::Search,
    state::State,
};
use super::{
    address::{self, Address},
    arch::{self, Arch},
    machine::{self, Machine},
    reader,
    rule::{self, Rule},
};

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
}

/// Work space. It holds only integers, and what it holds before a search does not matter.
#[repr(C)]
pub struct Scratch {
    paths: Paths,
    state: State,
}

impl Scratch {
    /// All zeroes.
    pub const EMPTY: Self = Self {
        paths: Paths::EMPTY,
        state: State::EMPTY,
    };
}

const _: () = assert!(core::mem::size_of::<Scratch>() <= 4096);

/// Where a frame is in its code.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    /// The next instruction to run, without the Thumb bit.
    pub pc: Address,
    /// Whether it is Thumb code.
    pub thumb: bool,
    /// If not, `pc` is a return address: the link register is dead, and the call may never return.
    pub stopped: bool,
}

/// What a rule rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The calls that the path passed over. 0 is the surest.
    pub calls: u8,
    /// The path ended at a rule from [`Text::rule_at`].
    pub leaned: bool,
    /// The path guessed where an indirect jump leads, or passed a call with a misaligned stack.
    pub assumed: bool,
    /// No return was found, and the path leads from a prologue before the pc instead.
    pub from_prologue: bool,
}

/// Finds the rule at `start`, by following the code from there to a return.
///
/// Each instruction that is read takes 1 from `budget`. Without an answer, `rule` holds anything.
/// As in CFI, the rule says nothing of the registers that a call may change.
pub fn read<A: Arch>(
    text: &mut impl Text,
    start: Start,
    scratch: &mut Scratch,
    budget: &mut u32,
    rule: &mut Rule,
) -> Option<Reading> {
    let thumb = start.thumb && A::MACHINE == Machine::Arm;
    let from = Address(start.pc.0 | u64::from(thumb));
    let goal = search::Goal::Return {
        stopped: start.stopped,
    };
    Search::<A, _>::new(text, from, goal, scratch, *budget).run(budget, rule)
}

/// Finds the rule at `target`, by following a function from its `entry`, which has its Thumb bit.
///
/// This serves where no return is within reach. Otherwise it is like [`read`].
pub fn read_from_entry<A: Arch>(
    text: &mut impl Text,
    entry: Address,
    target: Address,
    scratch: &mut Scratch,
    budget: &mut u32,
    rule: &mut Rule,
) -> Option<Reading> {
    let goal = search::Goal::Reach {
        target: abi::without_thumb_bit::<A>(target),
        is_return: false,
    };
    Search::<A, _>::new(text, entry, goal, scratch, *budget).run(budget, rule)
}

/// The instructions that lie one after the other from `from` on, which has its Thumb bit, up to the
/// first that is unknown.
pub fn instructions<'a, A: Arch + 'a>(
    text: &'a mut impl Text,
    from: Address,
) -> impl Iterator<Item = Instruction> + 'a {
    let (mut reader, mut cursor) = (Reader::<A, _>::new(text, u32::MAX), Cursor::at(from));
    core::iter::from_fn(move || {
        let mut instruction = Instruction::BLANK;
        reader.next(&mut cursor, &mut instruction)?;
        Some(instruction)
    })
}
