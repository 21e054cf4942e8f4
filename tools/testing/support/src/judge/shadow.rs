// SPDX-License-Identifier: GPL-2.0

//! The true stack, from the calls, returns and signals that are seen to happen.

use crate::tracee::{Registers, Tracee};
use framewalk::{Address, Machine};
use std::collections::BTreeMap;

struct Entry {
    /// Where it will go on, and with which sp.
    pc: Address,
    sp: Address,
    /// It was interrupted by a signal, so the entries above it can be on any stack.
    interrupted: bool,
}

/// What one step did to the stack.
pub enum Transfer {
    None,
    CallOrReturn,
    /// It left frames without returning from them, as `longjmp` and exceptions do.
    NonLocal,
}

#[derive(Default)]
pub struct Shadow {
    entries: Vec<Entry>,
    /// The depth at which each pc and sp was last returned to, for `longjmp` to come back to.
    returns: BTreeMap<(Address, Address), usize>,
}

/// The return address and the sp after the return, at a function's first instruction.
fn entry_state(tracee: &Tracee, at: &Registers) -> Option<Entry> {
    let (pc, sp) = match (at.machine.link(), at.machine.word()) {
        (Some(link), _) => (at.general[usize::from(link.0)] & !1, at.sp()),
        (None, 8) => (u64::from_le_bytes(tracee.read(at.sp())?), at.sp().plus(8)),
        (None, _) => (
            u32::from_le_bytes(tracee.read(at.sp())?).into(),
            at.sp().plus(4),
        ),
    };
    Some(Entry {
        pc: Address(pc),
        sp,
        interrupted: false,
    })
}

/// Whether the instruction `code`, which has led from `before` to `after`, was a call.
fn was_call(before: &Registers, after: &Registers, code: [u8; 8]) -> bool {
    let Some(link) = before.machine.link() else {
        let is_prefix = |byte: u8| {
            matches!(byte, 0x2e | 0x3e | 0x64..=0x67 | 0xf2)
                || (before.machine == Machine::X86_64 && byte >> 4 == 4)
        };
        let opcode = &code[code.iter().take_while(|&&byte| is_prefix(byte)).count()..];
        let calls = matches!(opcode, [0xe8, ..])
            || matches!(opcode, [0xff, modrm, ..] if (modrm >> 3) & 7 == 2);
        return calls && after.sp() < before.sp();
    };
    let length = if before.thumb && code[1] < 0xe8 { 2 } else { 4 };
    after.general[usize::from(link.0)] & !1 == before.pc.plus(length).0 && after.pc != before.pc
}

impl Shadow {
    pub fn depth(&self) -> usize {
        self.entries.len()
    }

    /// The addresses to return to, innermost first.
    pub fn frames(&self) -> impl Iterator<Item = Address> + '_ {
        self.entries.iter().rev().map(|entry| entry.pc)
    }

    /// Takes account of one step, in which either `code` ran or a signal was `delivered`.
    pub fn follow(
        &mut self,
        tracee: &Tracee,
        before: &Registers,
        after: &Registers,
        code: [u8; 8],
        delivered: bool,
    ) -> Transfer {
        if delivered {
            self.entries.push(Entry {
                pc: before.pc,
                sp: before.sp(),
                interrupted: true,
            });
        }
        if delivered || was_call(before, after, code) {
            // A call to the next instruction only reads the pc.
            if let Some(entry) = entry_state(tracee, after).filter(|entry| entry.pc != after.pc) {
                self.entries.push(entry);
                return Transfer::CallOrReturn;
            }
        }

        let is_back = |top: &Entry| {
            top.pc == after.pc
                && (top.sp == after.sp() || (top.sp < after.sp() && !top.interrupted))
        };
        if self.entries.last().is_some_and(is_back) {
            self.entries.pop();
            self.returns
                .insert((after.pc, after.sp()), self.entries.len());
            return Transfer::CallOrReturn;
        }
        let jumped = after.pc.since(before.pc) > 15;
        let is_left = |top: &Entry| top.sp <= after.sp();
        if jumped
            && self
                .entries
                .last()
                .is_some_and(|top| !top.interrupted && top.sp < after.sp())
        {
            while self.entries.last().is_some_and(is_left) {
                self.entries.pop();
            }
            // With setjmp's argument still pushed, sp is below that of the function's later calls.
            if let Some(&depth) = self.returns.get(&(after.pc, after.sp())) {
                self.entries.truncate(depth);
            }
            return Transfer::NonLocal;
        }
        Transfer::None
    }
}
