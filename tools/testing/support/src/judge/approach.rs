// SPDX-License-Identifier: GPL-2.0

//! Getting from exec to mid-run with the shadow stack whole, in few steps.
//!
//! A trial run is stopped in mid-run, and its stack is copied. The real run, at the same addresses,
//! steps into the calls whose return addresses are in the copy, and runs over all others at full
//! speed. So every live frame has been seen to be entered. The copy only tells the way: a wrong
//! hint costs steps or a restart, and never the truth.

use super::{run::Run, shadow::Transfer};
use crate::tracee::{Outcome, Registers};
use anyhow::{bail, ensure, Context, Result};
use framewalk::Address;
use std::{collections::HashSet, os::unix::process::CommandExt, process::Command};

/// Each attempt finds one call that does not return, and an exception passes through several.
const ATTEMPTS: usize = 12;
/// The steps that one function on the way may take before the program's real work.
const START_UP: u64 = 20_000;

/// Where the trial run has got to.
struct Hint {
    registers: Registers,
    /// From sp up.
    stack: Vec<Address>,
    /// The bytes of stack in use.
    depth: u64,
    stopped_itself: bool,
    /// The time after which a call is taken never to return.
    timeout: u64,
    /// The return addresses of those that did not.
    endless: Vec<Address>,
}

impl Hint {
    fn take(command: &mut Command, ticks: u64) -> Result<Self> {
        let mut run = Run::start(command)?;
        let mut signal = 0;
        let stopped_itself = loop {
            let left = ticks.saturating_sub(run.tracee.ticks()?);
            match run.tracee.run(signal, left)? {
                Outcome::Signal(libc::SIGSTOP) => break true,
                Outcome::Signal(other) => signal = other,
                Outcome::Late => break false,
                Outcome::Ended => bail!("it has ended too soon"),
            }
        };
        run.registers = run.tracee.registers()?;
        let (registers, top) = (run.registers, run.stack_top());
        Ok(Self {
            stack: (run.tracee).read_stack(registers.sp()..top, registers.machine)?,
            depth: top.since(registers.sp()),
            registers,
            stopped_itself,
            timeout: 2 * run.tracee.ticks()? + 10,
            endless: Vec::new(),
        })
    }

    /// Whether a call seems to be on the way, which returns to `pc` with `depth` bytes in use.
    fn has_call(&self, pc: Address, depth: u64) -> bool {
        let word = u64::from(self.registers.machine.word());
        let below = self.depth.checked_sub(depth).map(|bytes| bytes / word);
        let below = below.and_then(|words| self.stack.get(..words as usize));
        below.is_some_and(|below| match self.registers.link() {
            // The callee saves it where it likes, or not at all.
            Some(link) => link == pc || below.contains(&pc),
            // V8's builtins put arguments in its place, and push it again.
            None => below.iter().rev().take(16).any(|&word| word == pc),
        })
    }

    fn is_reached(&self, run: &Run) -> bool {
        if self.stopped_itself {
            return run.stopped_itself;
        }
        run.stack_top().since(run.registers.sp()) == self.depth
            && run.registers.pc.0.abs_diff(self.registers.pc.0) < 256
    }
}

/// A run that has got to its window.
pub struct Arrival {
    pub run: Run,
    /// The trial's point came too seldom to wait for, so it is in one of its callers.
    pub early: bool,
}

/// Runs `command` to where it stops itself, or else to the first time that it is where a trial is
/// after `ticks`. For that it waits in a loop for `patience` steps without getting deeper.
/// `prepare` is given each new run.
pub fn approach(
    command: &mut Command,
    ticks: u64,
    patience: u64,
    prepare: impl Fn(&Run) -> Result<()>,
) -> Result<Arrival> {
    // SAFETY: The closure makes one system call, which takes no pointers.
    unsafe {
        command.pre_exec(|| match libc::personality(libc::ADDR_NO_RANDOMIZE as _) {
            -1 => Err(std::io::Error::last_os_error()),
            _ => Ok(()),
        })
    };
    let mut hint = Hint::take(command, ticks)?;
    for _ in 0..ATTEMPTS {
        let mut run = Run::start(command)?;
        prepare(&run)?;
        if !run.skip_start(hint.timeout)? {
            hint.timeout *= 2;
        } else if let Some(early) = descend(&mut run, &mut hint, patience)? {
            return Ok(Arrival { run, early });
        }
    }
    bail!("too many calls did not return: {:x?}", hint.endless)
}

/// Returns whether it has arrived early, or nothing if it must start again.
fn descend(run: &mut Run, hint: &mut Hint, patience: u64) -> Result<Option<bool>> {
    let (mut deepest, mut waited) = (0, 0);
    // Until a call on the way is made again, a long wait may be the program's start-up.
    let (mut entered, mut is_looping) = (HashSet::new(), false);
    while !hint.is_reached(run) {
        waited += 1;
        if !hint.stopped_itself && waited > patience + if is_looping { 0 } else { START_UP } {
            return Ok(Some(true));
        }
        ensure!(waited < patience + 1_000_000, "it did not stop again");
        let thumb = run.registers.thumb;
        let Transfer::Call = run.step()?.context("it has ended too soon")? else {
            continue;
        };
        let Some((pc, sp)) = run.shadow.top() else {
            continue;
        };
        let depth = run.stack_top().since(sp);
        if hint.has_call(pc, depth) || hint.endless.contains(&pc) {
            is_looping |= !entered.insert((pc, depth));
            if depth > deepest {
                (deepest, waited) = (depth, 0);
            }
        } else if !run.run_over(thumb, hint.timeout)? {
            hint.endless.push(pc);
            return Ok(None);
        }
    }
    Ok(Some(false))
}
