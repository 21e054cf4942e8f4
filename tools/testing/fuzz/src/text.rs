// SPDX-License-Identifier: GPL-2.0

//! Code for the reader, and what is asked of its decoders.

use framewalk_unwind::{
    code::{
        instruction::{Effect, Flow, Instruction},
        Text,
    },
    rule::{Expr, Restore, Rule},
    Address, Machine, Reg,
};

/// Bytes at an address that is a multiple of eight. Zeroes complete their last word.
pub struct Bytes<'a>(pub u64, pub &'a [u8]);

impl Text for Bytes<'_> {
    fn read(&mut self, address: Address) -> Option<u64> {
        assert_eq!(address.0 % 8, 0);
        let rest = self.1.get(address.since(Address(self.0)) as usize..)?;
        let (mut word, count) = ([0; 8], rest.len().min(8));
        word[..count].copy_from_slice(&rest[..count]);
        (count != 0).then_some(u64::from_le_bytes(word))
    }

    /// Half of all addresses have a rule, which is made of their bits.
    fn rule_at(&mut self, address: Address, rule: &mut Rule) -> bool {
        let bits = address.0 as i32;
        let reg = |shift: u32| Reg((bits >> shift) as u8 & 31);
        *rule = Rule::new(Expr::reg(reg(3), bits >> 8), Expr::saved_at(-8));
        rule.set(reg(8), Restore::By(Expr::saved_at(bits)));
        bits & 4 != 0
    }
}

/// Where an instruction leads, as far as any disassembler says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lead {
    Next,
    Jump(u64),
    Call(Option<u64>),
    Elsewhere,
}

impl Lead {
    /// `None` if the path ends there, which is always safe.
    pub fn of(instruction: &Instruction) -> Option<Self> {
        Some(match instruction.flow {
            Flow::Next | Flow::Padding | Flow::Entry => Self::Next,
            Flow::Jump(to) | Flow::Branch(to) => Self::Jump(to.0),
            Flow::Call(to) => Self::Call(to.map(|to| to.0)),
            Flow::Stop => return None,
            _ => Self::Elsewhere,
        })
    }
}

/// The constant that an instruction adds to sp, if that is all it does to it.
pub fn sp_step(machine: Machine, instruction: &Instruction) -> Option<i32> {
    let sp = machine.sp();
    match instruction.effect {
        _ if instruction.writes(sp, machine.fp()) & sp.bit() == 0 => Some(0),
        Effect::Add(to, from, step) if to == sp && from == sp => Some(step),
        Effect::Load(transfer) if transfer.registers().any(|reg| reg == sp) => None,
        Effect::Load(transfer) | Effect::Store(transfer) => Some(transfer.step),
        _ => None,
    }
}
