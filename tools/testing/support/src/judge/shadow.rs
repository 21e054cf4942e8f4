// SPDX-License-Identifier: GPL-2.0

//! The true stack, from the calls, returns and signals that are seen to happen.

use crate::tracee::{Registers, Tracee};
use framewalk::{Address, Machine};
use std::collections::BTreeMap;

#[derive(Clone)]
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
    Call,
    /// It entered a signal handler.
    Signal,
    Return,
    /// It left frames without returning from them, as `longjmp` and exceptions do.
    NonLocal,
}

#[derive(Clone, Default)]
pub struct Shadow {
    entries: Vec<Entry>,
    /// The program has gone on in frames that were not seen to be entered.
    lost: bool,
    /// The depth at which each pc and sp was last returned to, for `longjmp` to come back to.
    returns: BTreeMap<(Address, Address), usize>,
}

/// The return address and the sp after the return, at a function's first instruction.
fn entry_state(tracee: &Tracee, at: &Registers) -> Option<Entry> {
    let (pc, sp) = match at.link() {
        Some(link) => (link, at.sp()),
        None => (
            Address(tracee.read_word(at.sp(), at.machine)?),
            at.sp().plus(at.machine.word().into()),
        ),
    };
    Some(Entry {
        pc,
        sp,
        interrupted: false,
    })
}

/// Whether `code` is the return instruction of a 64-bit machine. The others also jump with theirs.
fn is_return(machine: Machine, code: [u8; 8]) -> bool {
    let insn = u64::from_le_bytes(code) as u32;
    match machine {
        Machine::X86_64 => matches!(code, [0xc2 | 0xc3, ..] | [0xf2 | 0xf3, 0xc3, ..]),
        Machine::Arm64 => matches!(insn, 0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff),
        Machine::X86 | Machine::Arm => false,
    }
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

    pub fn is_known(&self) -> bool {
        !self.lost
    }

    /// Takes what is known, and leaves a stack that is not.
    pub fn lose(&mut self) -> Self {
        let lost = Self {
            lost: true,
            ..Self::default()
        };
        std::mem::replace(self, lost)
    }

    /// Starts anew, at the first instruction of a function whose return address has been planted.
    pub fn plant(&mut self, tracee: &Tracee, at: &Registers) {
        self.lose();
        self.entries.extend(entry_state(tracee, at));
        self.lost = self.entries.is_empty();
    }

    /// The pc and sp with which the running function will return.
    pub fn top(&self) -> Option<(Address, Address)> {
        self.entries.last().map(|top| (top.pc, top.sp))
    }

    /// The running function has returned, unseen.
    pub fn pop(&mut self) -> Option<(Address, Address)> {
        let top = self.entries.pop()?;
        self.returns.insert((top.pc, top.sp), self.entries.len());
        Some((top.pc, top.sp))
    }

    /// The stack has been copied to `distance` bytes further on.
    pub fn relocate(&mut self, distance: u64) {
        if distance != 0 {
            self.returns.clear();
            for entry in &mut self.entries {
                entry.sp = entry.sp.plus(distance);
            }
        }
    }

    /// After a call: forgets the caller's own caller, if the call has overwritten the only copy of
    /// that return address. Go's entry code does so, for calls that are jumps in all but name.
    pub fn drop_overwritten(&mut self, tracee: &Tracee, at: &Registers) {
        let [.., outer, _] = &self.entries[..] else {
            return;
        };
        let stack = tracee.read_stack(at.sp()..outer.sp.max(at.sp()), at.machine);
        let is_saved = stack.is_ok_and(|stack| stack.contains(&outer.pc));
        if !is_saved && !at.general.contains(&outer.pc.0) {
            self.entries.remove(self.entries.len() - 2);
        }
    }

    /// Whether the running function still has its return address at hand though sp is above its
    /// frame, as when V8's builtins drop arguments before a tail call.
    fn has_moved_up(&mut self, tracee: &Tracee, at: &Registers) -> bool {
        let Some(top) = self.entries.last_mut() else {
            return false;
        };
        match entry_state(tracee, at).filter(|entry| entry.pc == top.pc) {
            Some(moved) => top.sp = moved.sp,
            None => return at.link().is_none() && at.general.contains(&top.pc.0),
        }
        true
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
        if self.lost {
            return Transfer::None;
        }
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
                return if delivered {
                    Transfer::Signal
                } else {
                    Transfer::Call
                };
            }
        }

        // An instruction that has faulted, or was stopped before by a signal, has not run.
        let returned = after.pc != before.pc && is_return(before.machine, code);
        let is_back = |top: &Entry| {
            top.pc == after.pc
                && (top.sp == after.sp() || ((top.sp < after.sp() || returned) && !top.interrupted))
        };
        if self.entries.last().is_some_and(is_back) {
            self.entries.pop();
            self.returns
                .insert((after.pc, after.sp()), self.entries.len());
            return Transfer::Return;
        }
        let jumped = after.pc.since(before.pc) > 15;
        let is_left = |top: &Entry| top.sp <= after.sp();
        if jumped
            && self
                .entries
                .last()
                .is_some_and(|top| !top.interrupted && top.sp < after.sp())
            && !self.has_moved_up(tracee, after)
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
        if returned {
            // A return address was rewritten or made up, as by a JIT that replaces running code.
            self.lose();
            return Transfer::NonLocal;
        }
        Transfer::None
    }
}
