// SPDX-License-Identifier: GPL-2.0

//! Following a path with the registers, and judging where it ends.

use super::{
    answer,
    arch::Arch,
    cursor::Runs,
    instruction::{Effect, Flow, OTHER},
    paths::edge,
    rule::Rule,
    search::{Goal, Place, Search},
    state::Value,
    trail::{Doubt, Trail},
    Reading, Text,
};

/// What a path ends at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// An instruction that may leave the function.
    Instruction,
    /// Code with a rule.
    Rule,
    /// The address that was to be reached.
    Target,
}

#[derive(Clone, Copy)]
pub(super) enum Verdict {
    /// The path gives a rule.
    Sure(Reading),
    /// It does, but any sure path is better.
    Doubtful(Reading),
    /// It is wrong in going on after a call, at this distance from the start.
    NoReturn(i32),
    /// Its last jump is that of a switch.
    Switch,
}

impl<A: Arch, T: Text> Search<'_, A, T> {
    /// Judges the path to `end`, and leaves its rule in `rule`.
    #[inline(never)]
    pub(super) fn replay(
        &mut self,
        end: Place,
        ending: Ending,
        rule: &mut Rule,
    ) -> Option<Verdict> {
        let sp = A::MACHINE.sp();
        let mut trail = Trail::new();
        self.state.reset::<A>();
        if self.goal == (Goal::Return { stopped: false }) {
            self.state.call::<A>();
            trail.returned::<A>(0, self.state.get(sp));
        }
        self.paths.trace(end.run);
        let mut number = 0;
        while let Some(run) = self.paths.get(number) {
            trail.reading.assumed |= run.edge() == edge::GUESS;
            number = run.child();
            let mut cursor = self.cursor(run);
            for _ in 0..self
                .paths
                .get(number)
                .map_or(end.steps, |child| child.steps)
            {
                self.reader.next(&mut cursor, &mut self.instruction)?;
                let (instruction, before) = (&self.instruction, self.state.get(sp));
                match cursor.decide::<A>(instruction) {
                    Runs::Yes if matches!(instruction.flow, Flow::Call(_)) => {
                        self.state.call::<A>();
                        trail.reading.calls = trail.reading.calls.saturating_add(1);
                        trail.returned::<A>(cursor.pc.since(self.start) as i32, before);
                    }
                    Runs::Yes => {
                        if instruction.effect != Effect::None {
                            self.state.apply::<A>(&instruction.effect)?;
                        }
                        self.state.clobber::<A>(instruction.clobbers);
                        trail.step::<A>(instruction.flow, before, self.state.get(sp));
                    }
                    Runs::Perhaps => self.state.clobber::<A>(instruction.writes(sp, sp)),
                    Runs::No | Runs::Elsewhere => {}
                }
            }
        }
        self.conclude(&mut trail, ending, rule)
    }

    #[inline(always)]
    fn conclude(&mut self, trail: &mut Trail, ending: Ending, rule: &mut Rule) -> Option<Verdict> {
        let mut is_sure = true;
        let (cfa, ra) = match (ending, self.instruction.flow) {
            (Ending::Target, _) => (answer::entry_cfa::<A>(), Value::UNKNOWN),
            (Ending::Rule, _) => {
                trail.reading.leaned = true;
                answer::lean::<A>(self.state, rule)?
            }
            (_, Flow::Return(reg)) => (self.state.get(A::MACHINE.sp()), self.state.get(reg)),
            // Only an epilogue before it shows that an indirect jump is a tail call.
            (_, Flow::Indirect(reg)) => {
                let target = self.state.get(reg);
                (is_sure, trail.reading.assumed) = (trail.has_released(), true);
                if !(is_sure
                    || reg == OTHER
                    || target == Value::FETCHED
                    || target.source().is_some())
                {
                    return (!target.is_known()).then_some(Verdict::Switch);
                }
                answer::on_entry::<A>(self.state)
            }
            _ => answer::on_entry::<A>(self.state),
        };
        match trail.doubt::<A>(cfa) {
            Doubt::None => {}
            _ if !is_sure => return None,
            Doubt::Some => (is_sure, trail.reading.assumed) = (false, true),
            Doubt::NoReturn(at) => return Some(Verdict::NoReturn(at)),
        }
        match self.goal {
            Goal::Return { stopped } => answer::at_return::<A>(self.state, cfa, ra, stopped, rule)?,
            Goal::Reach { .. } => answer::from_entry::<A>(self.state, self.start, rule)?,
        }
        Some(if is_sure {
            Verdict::Sure(trail.reading)
        } else {
            Verdict::Doubtful(trail.reading)
        })
    }
}
