// SPDX-License-Identifier: GPL-2.0

//! Following a path with the registers, and judging whether the code can really take it.

use super::{
    abi, answer,
    arch::Arch,
    cursor::Runs,
    instruction::{Effect, Flow, OTHER},
    paths::edge,
    rule::Rule,
    search::{Goal, Place, Search},
    state::Value,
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
    /// It does if its last jump is a tail call, for which there is little evidence.
    Doubtful(Reading),
    /// It is wrong in going on at this distance from the start.
    NoReturn(i32),
}

/// What a path has met.
struct Trail {
    reading: Reading,
    /// Where the last call or guess led.
    gap: Option<i32>,
    /// Whether sp has last gone up, as in an epilogue.
    released: bool,
    /// Where the first call returned, and sp there.
    first: Option<(i32, Value)>,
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
        let mut trail = Trail {
            reading: Reading::default(),
            gap: None,
            released: false,
            first: None,
        };
        let sp = A::MACHINE.sp();
        self.state.reset::<A>();
        self.paths.trace(end.run);
        let mut number = 0;
        while let Some(&run) = self.paths.get(number) {
            if run.edge() >= edge::CALL {
                (trail.gap, trail.released) = (Some(run.at), false);
            }
            if run.edge() == edge::CALL {
                self.state.call::<A>();
                trail.reading.calls = trail.reading.calls.saturating_add((number != 0).into());
                let here = self.state.get(sp);
                if let Some((at, first)) = trail.first {
                    if Self::is_misaligned(here, first) {
                        return Some(Verdict::NoReturn(at));
                    }
                }
                trail.first = Some((run.at, here));
            }
            trail.reading.assumed |= run.edge() == edge::GUESS;

            number = run.child();
            let mut cursor = self.cursor(&run);
            for _ in 0..self
                .paths
                .get(number)
                .map_or(end.steps, |child| child.steps)
            {
                self.reader.next(&mut cursor, &mut self.instruction)?;
                let before = self.state.get(sp);
                match cursor.decide::<A>(&self.instruction) {
                    Runs::Yes => {
                        if self.instruction.effect != Effect::None {
                            self.state.apply::<A>(&self.instruction.effect)?;
                        }
                        self.state.clobber::<A>(self.instruction.clobbers);
                    }
                    Runs::Perhaps => {
                        self.state.clobber::<A>(self.instruction.writes(sp, sp));
                    }
                    Runs::No | Runs::Elsewhere => {}
                }
                let after = self.state.get(sp);
                if after != before {
                    trail.released = after
                        .above(before)
                        .map_or(after.register().is_some(), |by| by > 0);
                }
            }
        }
        self.conclude(&mut trail, ending, rule)
            .or(trail.gap.filter(|_| false).map(Verdict::NoReturn))
    }

    fn is_misaligned(one: Value, other: Value) -> bool {
        let mask = abi::alignment(A::MACHINE).wrapping_sub(1);
        one.above(other)
            .is_some_and(|distance| distance & mask != 0)
    }

    #[inline(always)]
    fn conclude(&mut self, trail: &mut Trail, ending: Ending, rule: &mut Rule) -> Option<Verdict> {
        let mut reading = trail.reading;
        let mut is_sure = true;
        let (cfa, ra) = match (ending, self.instruction.flow) {
            (Ending::Target, _) => {
                answer::from_entry::<A>(self.state, self.start, rule)?;
                return Some(Verdict::Sure(reading));
            }
            (Ending::Rule, _) => {
                reading.leaned = true;
                answer::lean::<A>(self.state, rule)?
            }
            (_, Flow::Return(reg)) => (self.state.get(A::MACHINE.sp()), self.state.get(reg)),
            (_, Flow::Indirect(reg)) => {
                let target = self.state.get(reg);
                let is_pointer =
                    reg == OTHER || target == Value::FETCHED || target.source().is_some();
                if !trail.released && !is_pointer {
                    return None;
                }
                (is_sure, reading.assumed) = (trail.released, true);
                answer::on_entry::<A>(self.state)
            }
            _ => answer::on_entry::<A>(self.state),
        };
        if let Some((at, sp)) = trail.first {
            if Self::is_misaligned(cfa, sp) {
                return is_sure.then_some(Verdict::NoReturn(at));
            }
        }
        let stopped = self.goal == Goal::Return { stopped: true };
        answer::at_return::<A>(self.state, cfa, ra, stopped, rule)?;
        Some(if is_sure {
            Verdict::Sure(reading)
        } else {
            Verdict::Doubtful(reading)
        })
    }
}
