// SPDX-License-Identifier: GPL-2.0

//! A program that is moved on, by steps or at full speed, with its shadow stack kept true.

use super::{
    go::Go,
    shadow::{Shadow, Transfer},
};
use crate::{
    code::Codes,
    tracee::{Outcome, Registers, Tracee},
};
use anyhow::{ensure, Context, Result};
use framewalk::{Address, Machine};
use std::{collections::HashMap, process::Command};

pub struct Run {
    pub tracee: Tracee,
    pub registers: Registers,
    pub initial_sp: Address,
    pub shadow: Shadow,
    pub codes: Codes,
    pub go: Option<Go>,
    /// The last step ended in the program's own `SIGSTOP`, which is not delivered.
    pub stopped_itself: bool,
    /// What the next step delivers.
    signal: i32,
    instructions: HashMap<Address, [u8; 8]>,
}

impl Run {
    pub fn start(command: &mut Command) -> Result<Self> {
        let tracee = Tracee::spawn(command)?;
        let (registers, mut codes) = (tracee.registers()?, Codes::default());
        codes.refresh(&tracee.process)?;
        // Only a static program starts in its own code, and Go's are static unless they use C.
        let entry = tracee.entry(registers.machine)?;
        let program = codes.at(entry).filter(|_| entry == registers.pc);
        Ok(Self {
            go: program.and_then(Go::find),
            initial_sp: registers.sp(),
            tracee,
            registers,
            shadow: Shadow::default(),
            codes,
            stopped_itself: false,
            signal: 0,
            instructions: HashMap::new(),
        })
    }

    /// The pc and the return addresses, innermost first, unless they cannot be known.
    pub fn truth(&self) -> Option<Vec<u64>> {
        let all = [self.registers.pc].into_iter().chain(self.shadow.frames());
        (self.shadow.is_known()).then(|| all.map(|address| address.0).collect())
    }

    /// Where the stack starts. A goroutine's moves, so places in it are counted from here.
    pub fn stack_top(&self) -> Address {
        match self.go {
            Some(_) => Go::stack_top(&self.tracee, &self.registers).unwrap_or_default(),
            None => self.initial_sp,
        }
    }

    fn instruction(&mut self) -> [u8; 8] {
        let pc = self.registers.pc;
        if let Some(&code) = self.instructions.get(&pc) {
            return code;
        }
        let at_end =
            || std::array::from_fn(|i| self.tracee.read(pc.plus(i as u64)).map_or(0, |[b]| b));
        let code = self.tracee.read(pc).unwrap_or_else(at_end);
        // A JIT rewrites its code.
        if self.codes.at(pc).is_some_and(|code| code.binary.is_some()) {
            self.instructions.insert(pc, code);
        }
        code
    }

    /// Runs one instruction, or delivers a signal. Returns nothing once the program has ended.
    pub fn step(&mut self) -> Result<Option<Transfer>> {
        let mut code = self.instruction();
        while complete_store_exclusive(&self.tracee, &self.registers, code)? {
            self.registers = self.tracee.registers()?;
            code = self.instruction();
        }
        let delivered = self.signal != 0 && self.tracee.catches(self.signal)?;
        let Some(stop) = self.tracee.step(self.signal)? else {
            return Ok(None);
        };
        self.stopped_itself = stop == libc::SIGSTOP;
        self.signal = match stop {
            libc::SIGTRAP | libc::SIGSTOP => 0,
            other => other,
        };
        let (before, after) = (self.registers, self.tracee.registers()?);
        self.registers = after;
        let transfer = (self.shadow).follow(&self.tracee, &before, &after, code, delivered);
        if let Some(go) = &mut self.go {
            go.follow(&self.tracee, &before, &after, &mut self.shadow);
        }
        Ok(Some(transfer))
    }

    /// Runs the function that has just been called, from Thumb code or not, to its return. Returns
    /// whether that came within `ticks`. If not, the run is of no further use.
    pub fn run_over(&mut self, thumb: bool, ticks: u64) -> Result<bool> {
        let (pc, sp) = self.shadow.pop().context("there has been no call")?;
        let top = self.stack_top();
        // A recursive call comes back to the same pc with more of the stack in use. A callee that
        // drops its arguments does with less.
        let is_back = |run: &Self| run.stack_top().since(run.registers.sp()) <= top.since(sp);
        let returned = self.run_to(pc, thumb, ticks, is_back)?;
        self.shadow.relocate(self.stack_top().since(top));
        Ok(returned)
    }

    /// Runs at full speed to where the stack has no history: the program's entry, or the start of
    /// Go's main goroutine.
    pub fn skip_start(&mut self, ticks: u64) -> Result<bool> {
        let entry = match &self.go {
            Some(go) => go.main(),
            None => self.tracee.entry(self.registers.machine)?,
        };
        let thumb = self.registers.machine == Machine::Arm && entry.0 & 1 != 0;
        let entry = entry.minus(thumb.into());
        if entry != self.registers.pc && !self.run_to(entry, thumb, ticks, |_| true)? {
            return Ok(false);
        }
        if self.go.is_some() {
            self.shadow.plant(&self.tracee, &self.registers);
        }
        Ok(true)
    }

    /// Runs through Go's scheduler at full speed, if that has just been entered, and no other
    /// thread can come upon the breakpoint. To grow a stack there takes longer than a short window.
    pub fn skip_scheduler(&mut self) -> Result<bool> {
        let go = self.go.as_ref().filter(|_| self.tracee.holds_threads());
        let Some(back) = go.and_then(|go| go.way_back(&self.registers)) else {
            return Ok(false);
        };
        let is_back = self.run_to(back, false, 100, |_| true)?;
        ensure!(is_back, "Go's scheduler needs one of the other threads");
        Ok(true)
    }

    fn run_to(
        &mut self,
        pc: Address,
        thumb: bool,
        ticks: u64,
        is_there: impl Fn(&Self) -> bool,
    ) -> Result<bool> {
        let machine = self.registers.machine;
        let breakpoint: &[u8] = match machine {
            Machine::X86 | Machine::X86_64 => &[0xcc],
            Machine::Arm64 => &[0x00, 0x00, 0x20, 0xd4],
            Machine::Arm if thumb => &[0x01, 0xde],
            Machine::Arm => &[0xf0, 0x01, 0xf0, 0xe7],
        };
        let saved = self.tracee.process.read(pc, breakpoint.len())?;
        // A call that has been left by a jump can be made again and again, deeper down.
        for _ in 0..100_000 {
            self.tracee.write(pc, breakpoint)?;
            match self.tracee.run(std::mem::take(&mut self.signal), ticks)? {
                Outcome::Signal(libc::SIGTRAP) => {}
                Outcome::Signal(libc::SIGSTOP) | Outcome::Late | Outcome::Ended => break,
                Outcome::Signal(other) => {
                    self.signal = other;
                    continue;
                }
            }
            if machine.link().is_none() {
                self.tracee.rewind_breakpoint(machine)?;
            }
            self.tracee.write(pc, &saved)?;
            self.registers = self.tracee.registers()?;
            if self.registers.pc != pc {
                break;
            }
            if is_there(self) {
                return Ok(true);
            }
            match self.tracee.step(0)? {
                Some(libc::SIGTRAP) => {}
                Some(libc::SIGSTOP) | None => break,
                Some(other) => self.signal = other,
            }
        }
        Ok(false)
    }
}

/// Does an AArch64 store-exclusive for the task, since one that is stepped never succeeds. The
/// programs' other threads, if any, are idle. Returns whether `code` was one.
fn complete_store_exclusive(tracee: &Tracee, registers: &Registers, code: [u8; 8]) -> Result<bool> {
    let insn = u64::from_le_bytes(code) as u32;
    if registers.machine != Machine::Arm64 || insn & 0x3fe0_7c00 != 0x0800_7c00 {
        return Ok(false);
    }
    let field = |shift: u32| (insn >> shift) as usize & 31;
    let value = if field(0) == 31 {
        0
    } else {
        registers.general[field(0)]
    };
    tracee.write(
        Address(registers.general[field(5)]),
        &value.to_le_bytes()[..1 << (insn >> 30)],
    )?;
    tracee.skip_instruction(field(16))?;
    Ok(true)
}
