// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the decoders say of an instruction. Registers have their DWARF numbers, and code addresses
//! their Thumb bit.

use super::{address::Address, machine::Reg};

/// In place of a register: a value that is not followed, such as an immediate or a vector.
pub const OTHER: Reg = Reg(0xff);

/// ARM's condition code for an instruction that has none.
pub const ALWAYS: u8 = 14;

/// A table of cases that is among the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cases {
    /// Bytes that count halfwords from its start.
    Bytes,
    /// Halfwords that do so.
    Halfwords,
    /// Words that count bytes from its start.
    Words,
    /// ARM's branch instructions.
    Branches,
}

/// Where an instruction leads, after its [`Effect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next.
    Next,
    /// To the next, and it is of a kind that fills gaps.
    Padding,
    /// To the next, and it is of a kind that starts functions.
    Entry,
    /// To an address.
    Jump(Address),
    /// To an address or to the next.
    Branch(Address),
    /// To a function, and perhaps back.
    Call(Option<Address>),
    /// To the caller, whose address is in a register. That can be the pc.
    Return(Reg),
    /// To another function, as a PLT entry does.
    Tail,
    /// To the address in a register, or with [`OTHER`] to what is probably a function.
    Indirect(Reg),
    /// To one of the cases in a table that is out of sight.
    Switch,
    /// To one of the cases in the table that follows.
    Cases(Cases),
    /// Nowhere.
    Stop,
}

/// Words between registers and memory: `first` at `base + offset`, and then the set `rest` in
/// ascending order. Afterwards `base` grows by `step`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the sentence says it all")]
pub struct Transfer {
    pub first: Reg,
    pub rest: u32,
    pub base: Reg,
    pub offset: i32,
    pub step: i32,
}

impl Transfer {
    pub(super) const fn one(first: Reg, base: Reg, offset: i32, step: i32) -> Self {
        Self {
            first,
            rest: 0,
            base,
            offset,
            step,
        }
    }

    /// As a load, or else as a store.
    #[inline(always)]
    pub(super) const fn effect(self, loads: bool) -> Effect {
        match loads {
            true => Effect::Load(self),
            false => Effect::Store(self),
        }
    }

    /// The registers, in the order of their words.
    pub fn registers(&self) -> impl Iterator<Item = Reg> {
        core::iter::once(self.first).chain(Reg::each(self.rest))
    }
}

/// What an instruction does that can be followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing.
    None,
    /// The first register becomes the second plus a constant.
    Add(Reg, Reg, i32),
    /// The first becomes the second plus the third.
    Sum(Reg, Reg, Reg),
    /// The first becomes the second minus the third.
    Difference(Reg, Reg, Reg),
    /// The register becomes a constant.
    Constant(Reg, i32),
    /// Bits 16 to 31 of the register become a constant.
    Upper(Reg, u16),
    /// The register becomes a word from a fixed address, which is given where that is in the code.
    Fetch(Reg, Option<Address>),
    /// A load.
    Load(Transfer),
    /// A store.
    Store(Transfer),
    /// x86's `leave`.
    Leave,
}

/// An instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Its bytes.
    pub length: u8,
    /// The condition code without which ARM skips it.
    pub condition: u8,
    /// Where it leads.
    pub flow: Flow,
    /// What it does that can be followed.
    pub effect: Effect,
    /// The set of registers that it may change in other ways.
    pub clobbers: u32,
}

impl Instruction {
    pub(super) const BLANK: Self = Self {
        length: 0,
        condition: ALWAYS,
        flow: Flow::Next,
        effect: Effect::None,
        clobbers: 0,
    };

    /// The set of registers that it may change in any way, given the machine's sp and fp.
    pub fn writes(&self, sp: Reg, fp: Reg) -> u32 {
        let stepped = |transfer: Transfer| {
            if transfer.step == 0 {
                0
            } else {
                set(transfer.base)
            }
        };
        self.clobbers
            | match self.effect {
                Effect::None => 0,
                Effect::Add(to, ..)
                | Effect::Sum(to, ..)
                | Effect::Difference(to, ..)
                | Effect::Constant(to, _)
                | Effect::Upper(to, _)
                | Effect::Fetch(to, _) => set(to),
                Effect::Load(transfer) => set(transfer.first) | transfer.rest | stepped(transfer),
                Effect::Store(transfer) => stepped(transfer),
                Effect::Leave => sp.bit() | fp.bit(),
            }
    }
}

/// The set of just `reg`, which is empty for [`OTHER`].
pub(super) fn set(reg: Reg) -> u32 {
    1u32.checked_shl(reg.0.into()).unwrap_or(0)
}

/// The `count` bits of `code` from bit `low` up.
#[inline(always)]
pub(super) const fn bits(code: u32, low: u32, count: u32) -> u32 {
    code.wrapping_shr(low) & 1u32.wrapping_shl(count).wrapping_sub(1)
}

/// The same, as a signed number.
#[inline(always)]
pub(super) fn signed(code: u32, low: u32, count: u32) -> i32 {
    super::reader::extend_sign(code.wrapping_shr(low).into(), count) as i32
}

/// Whether `code` has bit `at` set.
#[inline(always)]
pub(super) const fn bit(code: u32, at: u32) -> bool {
    bits(code, at, 1) != 0
}

/// `amount`, or its opposite.
pub(super) const fn directed(amount: u32, up: bool) -> i32 {
    if up {
        amount as i32
    } else {
        (amount as i32).wrapping_neg()
    }
}
