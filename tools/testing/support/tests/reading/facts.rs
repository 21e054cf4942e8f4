// SPDX-License-Identifier: GPL-2.0

//! Comparing two rules that are spelled differently.
//!
//! CFI gives one way to each value, and there can be others: the CFA is at a fixed distance from
//! both sp and fp, or a register is saved and still unchanged. So what the CFI says at each
//! instruction is carried forward through the function, and kept where all paths agree. This shares
//! only the decoders with the reader.

use super::image::Line;
use framewalk_unwind::{
    code::instruction::{Effect, Flow, Transfer, ALWAYS},
    rule::{Base, Expr, Index, Restore, Rule},
    Machine, Reg,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// On the CFA, the return address and fp.
    Agree,
    /// On the first two, and the reader has no fp.
    FpLost,
    /// The rules start from registers whose distance is not known.
    Apart,
    Differ,
    NoAnswer,
}

/// What is known before an instruction.
#[derive(Clone, PartialEq)]
pub struct Facts {
    /// For each register, how far the CFA is above it.
    depths: [Option<i32>; Reg::COUNT],
    /// For the return address and fp: the set of registers that hold it, and its slot.
    values: [(u32, Option<i32>); 2],
}

/// The machine, and the frame pointer of the function.
#[derive(Clone, Copy)]
pub struct Frame(pub Machine, pub Reg);

impl Frame {
    fn values(self, rule: &Rule) -> [Option<Expr>; 2] {
        let fp = match rule.get(self.1) {
            Restore::Same => Some(Expr::reg(self.1, 0)),
            Restore::Lost => None,
            Restore::By(expr) => Some(expr),
        };
        [Some(rule.ra), fp]
    }
}

/// Whether a function's CFI cannot be true: a return does not leave sp at the CFA, or the
/// CFA moves during a step of sp, or on x86 during a jump.
pub fn contradicts_itself(machine: Machine, lines: &[Line]) -> bool {
    let depth = |line: &Line| {
        let (reg, depth) = simple(&line.cfi.as_ref()?.cfa, false)?;
        (reg == machine.sp()).then_some(depth)
    };
    lines.iter().any(|line| {
        let expected = match line.instruction.flow {
            Flow::Return(_) if machine != Machine::Arm && line.cfi.is_some() => {
                let pushed = if machine.link().is_some() {
                    0
                } else {
                    machine.word()
                };
                return depth(line) != Some(pushed.into());
            }
            Flow::Jump(to) | Flow::Branch(to) if machine.link().is_none() => {
                let found = lines.binary_search_by_key(&to.0, |line| line.pc);
                found.ok().and_then(|index| depth(&lines[index]))
            }
            Flow::Next if line.instruction.condition == ALWAYS => {
                let sp = machine.sp();
                let step = match line.instruction.effect {
                    Effect::Add(to, from, step) if (to, from) == (sp, sp) => Some(step),
                    Effect::Load(transfer) | Effect::Store(transfer) if transfer.base == sp => {
                        Some(transfer.step)
                    }
                    _ => None,
                };
                let found = lines.binary_search_by_key(&line.end(), |line| line.pc);
                step.and_then(|step| Some(depth(&lines[found.ok()?])? + step))
            }
            _ => None,
        };
        expected.zip(depth(line)).is_some_and(|(a, b)| a != b)
    })
}

/// The register and the offset of an expression that is just their sum, or the word there.
fn simple(expr: &Expr, load: bool) -> Option<(Reg, i32)> {
    match expr.base {
        Base::Reg(reg) if expr.is_simple() && expr.load == load => Some((reg, expr.offset)),
        _ => None,
    }
}

impl Facts {
    pub const NONE: Self = Self {
        depths: [None; Reg::COUNT],
        values: [(0, None); 2],
    };

    fn depth(&self, reg: Reg) -> Option<i32> {
        *self.depths.get(usize::from(reg.0))?
    }

    /// The distance from the CFA to the word that `expr` loads.
    fn slot(&self, expr: &Expr) -> Option<i32> {
        match simple(expr, true) {
            Some((reg, offset)) => Some(offset - self.depth(reg)?),
            None => (*expr == Expr::saved_at(expr.offset)).then_some(expr.offset),
        }
    }

    fn learn(&mut self, frame: Frame, cfi: &Rule) {
        if let Some((reg, depth)) = simple(&cfi.cfa, false) {
            self.depths[usize::from(reg.0)] = Some(depth);
        }
        for (index, expr) in frame.values(cfi).iter().enumerate() {
            match expr.map(|expr| (simple(&expr, false), self.slot(&expr))) {
                Some((Some((reg, 0)), _)) => self.values[index].0 |= reg.bit(),
                Some((_, Some(slot))) => self.values[index].1 = Some(slot),
                _ => {}
            }
        }
    }

    fn meet(&mut self, other: &Self) {
        for (ours, theirs) in self.depths.iter_mut().zip(other.depths) {
            *ours = ours.filter(|_| *ours == theirs);
        }
        for (ours, theirs) in self.values.iter_mut().zip(other.values) {
            *ours = (ours.0 & theirs.0, ours.1.filter(|_| ours.1 == theirs.1));
        }
    }

    fn after(&self, Frame(machine, fp): Frame, line: &Line) -> Self {
        let (sp, word, mut next) = (machine.sp(), i32::from(machine.word()), self.clone());
        let mut written = line.instruction.writes(sp, fp);
        if matches!(line.instruction.flow, Flow::Call(_)) {
            written = !(sp.bit() | fp.bit());
        }
        Reg::each(written).for_each(|reg| next.depths[usize::from(reg.0)] = None);
        next.values.iter_mut().for_each(|value| value.0 &= !written);

        let mut add = |to: Reg, from: Reg, amount: i32| {
            if let Some(depth) = next.depths.get_mut(usize::from(to.0)) {
                *depth = self.depth(from).map(|depth| depth.wrapping_sub(amount));
            }
        };
        let (transfer, loads) = match line.instruction.effect {
            Effect::Add(to, from, amount) => {
                add(to, from, amount);
                for (new, old) in next.values.iter_mut().zip(self.values) {
                    if amount == 0 && to.0 < 32 && from.0 < 32 && old.0 & from.bit() != 0 {
                        new.0 |= to.bit();
                    }
                }
                return next;
            }
            Effect::Leave => {
                add(sp, fp, word);
                (
                    Transfer {
                        first: fp,
                        rest: 0,
                        base: fp,
                        offset: 0,
                        step: 0,
                    },
                    true,
                )
            }
            Effect::Load(transfer) => (transfer, true),
            Effect::Store(transfer) => (transfer, false),
            _ => return next,
        };
        if transfer.step != 0 {
            add(transfer.base, transfer.base, transfer.step);
        }
        let Some(depth) = self.depth(transfer.base) else {
            return next;
        };
        for (index, reg) in (0..)
            .zip(transfer.registers())
            .filter(|(_, reg)| reg.0 < 32)
        {
            let slot = Some(
                transfer
                    .offset
                    .wrapping_sub(depth)
                    .wrapping_add(index * word),
            );
            for (new, old) in next.values.iter_mut().zip(self.values) {
                match (loads, old.0 & reg.bit() != 0) {
                    (true, _) if old.1 == slot => new.0 |= reg.bit(),
                    (false, true) => new.1 = new.1.or(slot),
                    (false, false) if old.1 == slot => new.1 = None,
                    _ => {}
                }
            }
        }
        next
    }

    /// The facts before each instruction of a function.
    pub fn of(frame: Frame, lines: &[Line]) -> Vec<Self> {
        let mut all: Vec<Option<Self>> = vec![None; lines.len()];
        // What the cases of a switch start with.
        let mut at_switch: Option<Self> = None;
        // And a landing pad.
        let mut at_call: Option<Self> = None;
        let learned = |mut facts: Self, index: usize| {
            if let Some(cfi) = &lines[index].cfi {
                facts.learn(frame, cfi);
            }
            facts
        };
        for root in (0..lines.len()).filter(|&root| !lines[root].is_padding) {
            if all[root].is_some() {
                continue;
            }
            all[root] = Some(learned(
                at_switch.clone().or(at_call.clone()).unwrap_or(Self::NONE),
                root,
            ));
            let mut changed = std::collections::BTreeSet::from([root]);
            while let Some(index) = changed.pop_first() {
                let (line, before) = (&lines[index], all[index].clone().unwrap());
                let after = before.after(frame, line);
                let (mut edges, mut onward) = (Vec::new(), Some(after.clone()));
                match line.instruction.flow {
                    Flow::Jump(to) | Flow::Branch(to) => {
                        let to = to.0 - u64::from(line.thumb && to.0 & 1 != 0);
                        let found = lines.binary_search_by_key(&to, |line| line.pc);
                        edges.extend(found.ok().map(|index| (index, after)));
                    }
                    Flow::Switch | Flow::Cases(_) => {
                        at_switch.get_or_insert(before.clone()).meet(&after)
                    }
                    Flow::Call(_) => at_call.get_or_insert(after.clone()).meet(&after),
                    Flow::Return(_) | Flow::Tail | Flow::Indirect(_) => {
                        onward = Some(before.clone())
                    }
                    _ => {}
                }
                if line.instruction.condition != ALWAYS {
                    onward.iter_mut().for_each(|facts| facts.meet(&before));
                }
                let next = lines.get(index + 1).filter(|next| next.pc == line.end());
                if next.is_some() && line.falls_through() {
                    edges.extend(onward.map(|facts| (index + 1, facts)));
                }
                for (to, mut facts) in edges {
                    all[to].iter().for_each(|old| facts.meet(old));
                    let facts = Some(learned(facts, to));
                    if all[to] != facts {
                        all[to] = facts;
                        changed.insert(to);
                    }
                }
            }
        }
        all.into_iter()
            .map(|facts| facts.unwrap_or(Self::NONE))
            .collect()
    }

    /// Compares `ours` with the `cfi` at `pc`.
    pub fn compare(&self, frame: Frame, pc: u64, ours: &Rule, cfi: &Rule) -> Outcome {
        let mut cfi = *cfi;
        if let Index::PcAtLeast(byte) = cfi.cfa.index {
            cfi.cfa.offset += i32::from(pc % 16 >= byte.into()) * i32::from(cfi.cfa.scale);
            (cfi.cfa.index, cfi.cfa.scale) = (Index::None, 0);
        }
        let mut facts = self.clone();
        facts.learn(frame, &cfi);
        let verdict = |same: Option<bool>| match same {
            Some(true) => Outcome::Agree,
            Some(false) => Outcome::Differ,
            None => Outcome::Apart,
        };

        let cfa = verdict(match simple(&ours.cfa, false) {
            _ if ours.cfa == cfi.cfa => Some(true),
            Some((reg, depth)) => facts.depth(reg).map(|known| known == depth),
            None => {
                (ours.cfa.load && cfi.cfa.load && ours.cfa.base == cfi.cfa.base).then_some(false)
            }
        });
        if cfa != Outcome::Agree {
            return cfa;
        }
        let pairs = frame.values(ours).into_iter().zip(frame.values(&cfi));
        let outcomes = pairs
            .zip(facts.values)
            .map(|(pair, (registers, slot))| match pair {
                (ours, theirs) if ours == theirs => Outcome::Agree,
                (None, _) => Outcome::FpLost,
                (Some(ours), _) => verdict(match simple(&ours, false) {
                    Some((reg, offset)) => Some(offset == 0 && registers & reg.bit() != 0),
                    None => facts.slot(&ours).map(|ours| Some(ours) == slot),
                }),
            });
        outcomes.max().unwrap()
    }
}
