// SPDX-License-Identifier: GPL-2.0

//! The judge: single-steps a program, and compares the unwinder's stack at each instruction with a
//! shadow stack that is whole, and owes nothing to any table.

mod approach;
mod blank;
mod go;
mod recent;
mod run;
mod shadow;
mod source;
mod step;
mod stock;
mod verdict;
pub mod workloads;

pub use self::verdict::{Counts, Verdict};
use self::{
    approach::{approach, Arrival},
    recent::Recent,
    run::Run,
    shadow::Transfer,
    source::Source,
    step::Step,
};
use anyhow::Result;
use framewalk::Device;
use std::process::Command;

/// Whose stacks are judged.
#[derive(Clone, Copy, PartialEq)]
pub enum Unwinder {
    /// The module's. Each stop is a context switch, at which perf takes the callchain.
    Kernel,
    /// Those of rust/unwind, run here.
    Hosted,
    /// The same, if no file had any unwind section.
    HostedWithoutTables,
}

/// Where the window starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Exec,
    /// Where the program stops itself, or else when it first comes to where a trial run was after
    /// this many hundredths of a second of processor time.
    MidRun(u64),
}

#[derive(Clone, Copy)]
pub struct Judge {
    pub unwinder: Unwinder,
    /// The length of a window, in instructions.
    pub steps: u64,
    /// How many of a window's misses are described in full.
    pub examples: usize,
}

impl Judge {
    pub fn new(unwinder: Unwinder, steps: u64) -> Self {
        Self {
            unwinder,
            steps,
            examples: 0,
        }
    }

    /// Judges one window of `command`, or as much of it as there is.
    pub fn window(&self, command: &mut Command, start: Start) -> Result<Verdict> {
        let attach = |run: &Run| match self.unwinder {
            Unwinder::Kernel => Ok(Device::open()?.attach(&run.tracee.process)?),
            _ => Ok(()),
        };
        let Start::MidRun(ticks) = start else {
            let run = Run::start(command)?;
            attach(&run)?;
            return self.follow(run);
        };
        let patience = (self.steps / 4).max(1000);
        let Arrival { mut run, early } = approach(command, ticks, patience, attach)?;
        if run.go.is_some() && run.stopped_itself {
            // Go's monitor would preempt so slow a goroutine every few instructions.
            run.tracee.hold_other_threads()?;
        }
        run.codes.refresh(&run.tracee.process)?;
        Ok(Verdict {
            early: early.into(),
            ..self.follow(run)?
        })
    }

    fn follow(&self, mut run: Run) -> Result<Verdict> {
        let mut source = Source::open(self.unwinder, &run)?;
        let (mut verdict, mut recent) = (Verdict::default(), Recent::default());
        for count in 0..self.steps + Recent::KEPT as u64 {
            // More steps show whether the window has closed in the middle of a non-local jump.
            if count >= self.steps + Recent::LONGJMP as u64 && !recent.ends_in_miss() {
                break;
            }
            let depth = run.shadow.depth();
            match run.step()? {
                None => break,
                Some(Transfer::None) => {}
                Some(Transfer::NonLocal) => verdict.left_out += recent.leave_out(depth),
                Some(Transfer::Call | Transfer::Signal | Transfer::Return) => {
                    for step in recent.settle() {
                        verdict.count(step, &run.codes, self.examples);
                    }
                }
            }
            if count >= self.steps {
                continue;
            }
            verdict.skipped += u64::from(run.skip_scheduler()?);
            let pc = run.registers.pc;
            if run.codes.at(pc).is_none() {
                run.codes.refresh(&run.tracee.process)?;
            }
            let walk = source.walk(&run)?;
            let Some(truth) = run.truth() else {
                verdict.unknown += 1;
                continue;
            };
            let covered = self.unwinder != Unwinder::HostedWithoutTables
                && run.codes.at(pc).is_some_and(|code| code.has_rule(pc));
            recent.push(run.shadow.depth(), Step::new(&run, truth, walk, covered));
        }
        for step in recent.finish() {
            verdict.count(step, &run.codes, self.examples);
        }
        Ok(verdict)
    }
}

/// Judges `steps` instructions of `command`, or all that there are.
pub fn judge(
    command: &mut Command,
    unwinder: Unwinder,
    start: Start,
    steps: u64,
) -> Result<Verdict> {
    Judge::new(unwinder, steps).window(command, start)
}
