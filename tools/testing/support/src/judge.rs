// SPDX-License-Identifier: GPL-2.0

//! The judge: single-steps a program, and compares the unwinder's stack at each instruction with a
//! shadow stack that owes nothing to any table.

mod shadow;
mod verdict;
pub mod workloads;

pub use self::verdict::{Counts, Verdict};
use self::{
    shadow::{Shadow, Transfer},
    verdict::Step,
};
use crate::{
    code::Codes,
    perf::{Event, Mode, Scope, Trigger},
    snapshot::Snapshot,
    tracee::{Registers, Tracee},
};
use anyhow::{Context, Result};
use framewalk::{Address, Device, Machine, Method};
use framewalk_unwind::walk::{Cache, Observer};
use std::{collections::HashMap, process::Command};

/// Whose stacks are judged.
#[derive(Clone, Copy, PartialEq)]
pub enum Unwinder {
    /// The module's. Each stop is a context switch, at which perf takes the callchain.
    Kernel,
    /// Those of rust/unwind, run here.
    Hosted,
}

/// Where the window starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Exec,
    /// When the program has stopped itself, or has had this many hundredths of a second of
    /// processor time. Only the frames entered since then are judged.
    MidRun(u64),
}

enum Source {
    Kernel {
        event: Event,
        device: Device,
        leaves: u64,
    },
    Hosted {
        cache: Box<Cache>,
        initial_sp: Address,
    },
}

/// The last steps, which do not count if they turn out to be a part of a non-local jump.
#[derive(Default)]
struct Recent {
    /// Each with the depth of the stack.
    steps: Vec<(usize, Step)>,
    /// Where the last call or return was.
    run: usize,
}

impl Recent {
    /// No `longjmp` takes more steps.
    const LONGJMP: usize = 100;
    /// Nor does the exception unwinder, once it has overwritten its own return address.
    const KEPT: usize = 3000;

    /// There has been a call or a return.
    fn settle(&mut self, verdict: &mut Verdict) {
        let old = self.steps.len().saturating_sub(Self::KEPT);
        self.steps
            .drain(..old)
            .for_each(|(_, step)| verdict.count(step));
        self.run = self.steps.len();
    }

    /// Drops the function that has jumped from `depth`. Of the exception unwinder, which runs for
    /// long, that is what follows its last call, and the unbroken run of misses before it, in
    /// which it has copied the destination's registers over its own. Returns the number of steps.
    fn leave_out(&mut self, depth: usize) -> u64 {
        let entry = self.steps.iter().rposition(|(at, _)| *at < depth);
        let entry = entry.filter(|before| self.steps.len() - before <= Self::LONGJMP);
        self.run = entry.map_or(self.run, |before| before + 1);
        if entry.is_none() {
            let before = self.steps[..self.run].iter().rev();
            self.run -= before.take_while(|(_, step)| step.is_miss()).count();
        }
        self.steps.drain(self.run..).count() as u64
    }
}

struct UsedLeaf(bool);

impl Observer for UsedLeaf {
    fn frames(&mut self, method: Method, _count: usize) {
        self.0 |= method == Method::Leaf;
    }
}

impl Source {
    /// The callchain at this stop, and whether the leaf method had a part in it.
    fn chain(
        &mut self,
        tracee: &Tracee,
        registers: &Registers,
        codes: &Codes,
        covered: bool,
    ) -> Result<(Vec<u64>, bool)> {
        match self {
            Self::Kernel {
                event,
                device,
                leaves,
            } => {
                let chain = event.take().pop().context("a stop without a sample")?.user;
                let now = if covered {
                    *leaves
                } else {
                    device.stats()?.unwound(Method::Leaf)
                };
                Ok((chain, std::mem::replace(leaves, now) != now))
            }
            Self::Hosted { cache, initial_sp } => {
                let (regions, initial_sp) = (&codes.regions(), Some(*initial_sp));
                let (mut chain, mut leaf) = (vec![registers.pc.0; 1024], UsedLeaf(false));
                let task = Snapshot {
                    registers,
                    memory: tracee,
                    regions,
                    initial_sp,
                    epoch: None,
                };
                let (count, _) = task.walk(Some(cache), &mut chain[1..], &mut leaf);
                chain.truncate(count + 1);
                Ok((chain, leaf.0))
            }
        }
    }
}

/// Does an AArch64 store-exclusive for the task, since one that is stepped never succeeds. The
/// programs have one thread. Returns whether `code` was one.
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

/// Judges `steps` instructions of `command`, or all that there are.
pub fn judge(
    command: &mut Command,
    unwinder: Unwinder,
    start: Start,
    steps: u64,
) -> Result<Verdict> {
    let tracee = Tracee::spawn(command)?;
    let mut source = match unwinder {
        Unwinder::Hosted => Source::Hosted {
            cache: Box::new(Cache::EMPTY),
            initial_sp: tracee.registers()?.sp(),
        },
        Unwinder::Kernel => {
            let device = Device::open()?;
            device.attach(&tracee.process)?;
            let event = Event::open(
                Trigger::ContextSwitch,
                Scope::Thread(tracee.process.pid()),
                Mode::Immediate,
            )?;
            Source::Kernel {
                event,
                leaves: device.stats()?.unwound(Method::Leaf),
                device,
            }
        }
    };
    if let Start::MidRun(ticks) = start {
        tracee.run_until(|| {
            Ok(tracee.stat(14)?.parse::<u64>()? + tracee.stat(15)?.parse::<u64>()? >= ticks)
        })?;
        if let Source::Kernel {
            event,
            device,
            leaves,
        } = &mut source
        {
            event.take();
            *leaves = device.stats()?.unwound(Method::Leaf);
        }
    }

    let (mut verdict, mut shadow, mut codes) =
        (Verdict::default(), Shadow::default(), Codes::default());
    let mut instructions = HashMap::new();
    let mut recent = Recent::default();
    let (mut before, mut signal) = (tracee.registers()?, 0);
    for count in 0..steps + Recent::KEPT as u64 {
        // More steps show whether the window has closed in the middle of a non-local jump.
        let ends_well = !recent.steps.last().is_some_and(|(_, step)| step.is_miss());
        if count >= steps + Recent::LONGJMP as u64 && ends_well {
            break;
        }
        let read = || {
            tracee.read(before.pc).or(tracee
                .read::<4>(before.pc)
                .map(|b| u64::from(u32::from_le_bytes(b)).to_le_bytes()))
        };
        let code = *instructions
            .entry(before.pc)
            .or_insert_with(|| read().unwrap_or_default());
        if complete_store_exclusive(&tracee, &before, code)? {
            before = tracee.registers()?;
            continue;
        }
        let delivered = signal != 0 && tracee.catches(signal)?;
        let Some(stop) = tracee.step(signal)? else {
            break;
        };
        let after = tracee.registers()?;
        signal = if stop == libc::SIGTRAP { 0 } else { stop };

        let depth = shadow.depth();
        match shadow.follow(&tracee, &before, &after, code, delivered) {
            Transfer::None => {}
            Transfer::CallOrReturn => recent.settle(&mut verdict),
            Transfer::NonLocal => verdict.left_out += recent.leave_out(depth),
        }
        before = after;
        if count >= steps {
            continue;
        }
        if codes.at(after.pc).is_none() {
            codes.refresh(&tracee.process)?;
        }
        let covered = codes
            .at(after.pc)
            .is_some_and(|code| code.has_rule(after.pc));
        let (chain, by_leaf) = source.chain(&tracee, &after, &codes, covered)?;
        let truth: Vec<u64> = [after.pc]
            .into_iter()
            .chain(shadow.frames())
            .map(|address| address.0)
            .collect();
        recent.steps.push((
            shadow.depth(),
            Step::new(
                &truth,
                &chain,
                start == Start::Exec,
                covered,
                by_leaf,
                &codes,
            ),
        ));
    }
    recent
        .steps
        .into_iter()
        .for_each(|(_, step)| verdict.count(step));
    Ok(verdict)
}
