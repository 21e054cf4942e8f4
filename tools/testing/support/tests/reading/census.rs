// SPDX-License-Identifier: GPL-2.0

//! Reading at the instructions of files, and counting the outcomes.

use super::{
    facts::{contradicts_itself, Facts, Frame, Outcome},
    image::{Image, Line},
};
use anyhow::{Context, Result};
use framewalk_unwind::{
    arch::{Arch, Arm, Arm64, X86, X86_64},
    code::{instruction::Flow, read, read_from_entry, Scratch, Start, MAX_INSTRUCTIONS},
    rule::{Expr, Rule},
    Address, Machine, Reg,
};
use std::{cell::OnceCell, collections::BTreeMap, fmt, ops::Range};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    /// `read` at any instruction.
    Stopped,
    /// `read` after any call, whether that can return or not.
    Returning,
    /// `read_from_entry` to any instruction of an FDE that starts a function.
    FromEntry,
}

#[derive(Default)]
pub struct Tally {
    outcomes: [u64; Outcome::NoAnswer as usize + 1],
    instructions_read: u64,
    /// The instructions of functions whose CFI contradicts itself, and those at which it differs.
    left_out: [u64; 2],
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.outcomes.iter().sum()
    }

    pub fn percent(&self, outcome: Outcome) -> f64 {
        100.0 * self.outcomes[outcome as usize] as f64 / self.total() as f64
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Outcome::*;
        write!(f, "{:9}:", self.total())?;
        for outcome in [Agree, Differ, Apart, FpLost, NoAnswer] {
            write!(f, " {outcome:?} {:.3}%,", self.percent(outcome))?;
        }
        let (read, [all, differ]) = (self.instructions_read / self.total().max(1), self.left_out);
        write!(f, " {read} read; {all} left out, {differ} of them differ")
    }
}

/// A function, and what has been worked out about it.
struct Function<'a> {
    frame: Frame,
    lines: &'a [Line],
    facts: OnceCell<Vec<Facts>>,
}

impl Function<'_> {
    fn judge(&self, index: usize, rule: &Rule, cfi: &Rule) -> Outcome {
        let (frame, lines) = (self.frame, self.lines);
        let compare = |facts: &Facts| facts.compare(frame, lines[index].pc, rule, cfi);
        if compare(&Facts::NONE) == Outcome::Agree {
            return Outcome::Agree;
        }
        compare(&self.facts.get_or_init(|| Facts::of(frame, lines))[index])
    }
}

pub struct Census {
    /// By instruction set.
    pub tallies: BTreeMap<(&'static str, Way), Tally>,
    rng: fastrand::Rng,
    scratch: Scratch,
    logs: bool,
}

impl Census {
    pub fn new() -> Self {
        Self {
            tallies: BTreeMap::new(),
            rng: fastrand::Rng::with_seed(1),
            scratch: Scratch::EMPTY,
            logs: std::env::var_os("READING_LOG").is_some(),
        }
    }

    /// Compares one in `step` of the instructions of a file. For short functions, a part of the
    /// step is in their choice, which saves decoding them all.
    pub fn add(&mut self, path: &str, step: impl Fn(Machine) -> u64) -> Result<()> {
        let Some(image) = Image::open(path).with_context(|| path.to_owned())? else {
            return Ok(());
        };
        let machine = image.binary.machine();
        let compare = match machine {
            Machine::X86_64 => Self::compare::<X86_64>,
            Machine::X86 => Self::compare::<X86>,
            Machine::Arm64 => Self::compare::<Arm64>,
            Machine::Arm => Self::compare::<Arm>,
        };
        let step = step(machine);
        assert!(step.is_power_of_two());
        for code in &image.functions {
            let coarse = (step * 64 / (code.end - code.start).max(1))
                .next_power_of_two()
                .min(step);
            if self.rng.u64(..coarse) == 0 {
                compare(self, &image, code, step / coarse);
            }
        }
        Ok(())
    }

    fn compare<A: Arch>(&mut self, image: &Image, code: &Range<u64>, step: u64) {
        let (machine, path) = (A::MACHINE, image.binary.path());
        let (lines, unknown) = image.lines::<A>(code);
        let thumb = lines.first().is_some_and(|line| line.thumb);
        let set = if thumb { "thumb" } else { machine.name() };
        // What follows an unknown instruction has no boundaries, and no answer.
        let tally = self.tallies.entry((set, Way::Stopped)).or_default();
        tally.outcomes[Outcome::NoAnswer as usize] +=
            (unknown.div_ceil(4) + self.rng.u64(..step)) / step;
        if self.logs && unknown != 0 {
            println!("{path} {:#x} {set} Unknown {unknown}", code.end - unknown);
        }

        // The cold part of a function starts with its frame in place.
        let pushed = if machine.link().is_some() {
            0
        } else {
            machine.word()
        };
        let has_no_frame = |cfi: Box<Rule>| cfi.cfa == Expr::reg(machine.sp(), pushed.into());
        let has_entry =
            !image.plt.contains(&code.start) && image.cfi(code.start).is_some_and(has_no_frame);
        let function = Function {
            frame: Frame(machine, if thumb { Reg(7) } else { machine.fp() }),
            lines: &lines,
            facts: OnceCell::new(),
        };
        let has_no_truth = contradicts_itself(machine, &lines);
        let mut rule = Rule::default();
        for (index, line) in lines.iter().enumerate() {
            let is_chosen = !line.is_padding && self.rng.u64(..step) == 0;
            let Some(cfi) = line.cfi.as_ref().filter(|_| is_chosen) else {
                continue;
            };
            let is_call = matches!(line.instruction.flow, Flow::Call(_));
            let ways = [
                (Way::Stopped, true),
                (Way::Returning, is_call),
                (Way::FromEntry, has_entry),
            ];
            for (way, _) in ways.into_iter().filter(|way| way.1) {
                let (text, scratch, mut budget) =
                    (&mut &*image, &mut self.scratch, MAX_INSTRUCTIONS);
                let pc_is_exact = way != Way::Returning;
                let pc = Address(if pc_is_exact { line.pc } else { line.end() });
                let reading = if way == Way::FromEntry {
                    let entry = Address(code.start | u64::from(thumb));
                    read_from_entry::<A>(text, entry, pc, scratch, &mut budget, &mut rule)
                } else {
                    read::<A>(
                        text,
                        Start {
                            pc,
                            thumb,
                            pc_is_exact,
                        },
                        scratch,
                        &mut budget,
                        &mut rule,
                    )
                };
                let outcome =
                    reading.map_or(Outcome::NoAnswer, |_| function.judge(index, &rule, cfi));
                let (tally, spent) = (
                    self.tallies.entry((set, way)).or_default(),
                    MAX_INSTRUCTIONS - budget,
                );
                if has_no_truth {
                    tally.left_out[0] += 1;
                    tally.left_out[1] += u64::from(outcome == Outcome::Differ);
                    continue;
                }
                tally.outcomes[outcome as usize] += 1;
                tally.instructions_read += u64::from(spent);
                if self.logs && outcome != Outcome::Agree {
                    print!(
                        "{path} {:#x} {set} {way:?} {outcome:?} {:#x} ",
                        pc.0, code.start
                    );
                    let brief = |expr: Expr| format!("{:?}{:+}", expr.base, expr.offset);
                    let brief = |rule: &Rule| format!("{},{}", brief(rule.cfa), brief(rule.ra));
                    match reading {
                        Some(reading) => {
                            println!("{} for {} {reading:?}", brief(&rule), brief(cfi))
                        }
                        None => println!("after {spent}"),
                    }
                }
            }
        }
    }

    pub fn print(&self) {
        for ((set, way), tally) in &self.tallies {
            println!("{set:6} {:9} {tally}", format!("{way:?}"));
        }
    }
}
