// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Following a path with the registers, and judging where it ends.

use super::{
    abi,
    address::Address,
    answer,
    arch::Arch,
    cursor::{Cursor, Executes, Reader},
    footprint::Footprint,
    instruction::{set, Effect, Flow, Instruction, OTHER},
    machine::Machine,
    paths::{edge, Goal, Paths, Place, Run},
    rule::Rule,
    state::{State, Value},
    trail::{Doubt, Trail},
    x86, Reading, Text,
};

/// How far into a callee its first return is looked for.
const CALLEE: u32 = 1024;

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

/// What a search shares with the replays of its paths.
pub(super) struct Replayer<'a, A, T> {
    pub(super) reader: Reader<'a, A, T>,
    pub(super) paths: &'a mut Paths,
    pub(super) state: &'a mut State,
    /// The code of the path that was replayed last.
    pub(super) footprint: &'a mut Footprint,
    /// Where all paths begin, with its Thumb bit.
    pub(super) start: Address,
    pub(super) goal: Goal,
    /// The instruction that was read last.
    pub(super) instruction: Instruction,
    /// Whether `start` is only what looks like a prologue.
    pub(super) from_prologue: bool,
}

impl<A: Arch, T: Text> Replayer<'_, A, T> {
    pub(super) fn cursor(&self, run: &Run) -> Cursor {
        Cursor {
            pc: self.start.offset(run.at.into()),
            it: run.it,
            holds: run.holds(),
        }
    }

    /// Judges the path to `end`, and leaves its rule in `rule`.
    #[inline(never)]
    pub(super) fn replay(
        &mut self,
        end: Place,
        ending: Ending,
        rule: &mut Rule,
    ) -> Option<Verdict> {
        let (mut trail, mut pops) = (Trail::new(), None);
        loop {
            self.retrace(end, pops, &mut trail)?;
            let flow = self.instruction.flow;
            let (cfa, ra) = match (ending, flow) {
                (Ending::Target, _) => (answer::entry_cfa::<A>(), Value::UNKNOWN),
                (Ending::Rule, _) => answer::lean::<A>(self.state, rule)?,
                (_, Flow::Return(reg)) => (self.state.get(A::MACHINE.sp()), self.state.get(reg)),
                _ => answer::on_entry::<A>(self.state),
            };
            // The epilogue after a call that pops has loaded from the wrong places.
            if pops.is_none() {
                pops = match ending {
                    Ending::Target if matches!(flow, Flow::Call(_)) => None,
                    Ending::Target => self.has_popped(&trail, None),
                    _ => self.has_popped(&trail, Some(cfa)),
                };
                if pops.is_some() {
                    trail = Trail::new();
                    continue;
                }
            }
            return self.conclude(&mut trail, (ending, flow), (cfa, ra), rule);
        }
    }

    /// Where the last call returns, if it has popped a word. `next` is the next aligned place.
    #[inline(always)]
    fn has_popped(&mut self, trail: &Trail, next: Option<Value>) -> Option<i32> {
        let (at, callee) = trail.may_have_popped::<A>(next)?;
        callee
            .and_then(|callee| self.pops(callee))
            .unwrap_or(next.is_some() && !trail.has_suspect())
            .then_some(at)
    }

    /// Whether the first return after `entry` has an operand. `None` for a PLT entry.
    #[inline(never)]
    fn pops(&mut self, entry: Address) -> Option<bool> {
        let mut cursor = Cursor::at(entry);
        for count in 0..CALLEE {
            if self
                .reader
                .next(&mut cursor, &mut self.instruction)
                .is_none()
            {
                break;
            }
            match self.instruction.flow {
                Flow::Return(_) => return Some(self.instruction.length == 3),
                Flow::Tail if count < 2 => return None,
                _ => {}
            }
        }
        Some(false)
    }

    /// Notes a call that returns at `at`.
    fn call(&mut self, trail: &mut Trail, at: i32, callee: Option<Address>, pops: Option<i32>) {
        let sp = A::MACHINE.sp();
        let ra = self.start.offset(at.into());
        if A::MACHINE == Machine::X86 && x86::is_system_call(&mut self.reader.window, ra) {
            return self.state.call::<A>();
        }
        let mut here = self.state.get(sp);
        if self.has_popped(trail, Some(here)).is_some() {
            here = here.plus(4);
            trail.popped();
        }
        self.state.call::<A>();
        trail.returned::<A>(at, here, callee);
        if pops == Some(at) {
            here = here.plus(4);
            trail.popped();
        }
        self.state.set::<A>(sp, here);
    }

    /// Follows the path to `end`. The call that returns at `pops` takes a word off the stack.
    #[inline(always)]
    fn retrace(&mut self, end: Place, pops: Option<i32>, trail: &mut Trail) -> Option<()> {
        let sp = A::MACHINE.sp();
        self.state.reset::<A>();
        *self.footprint = Footprint::EMPTY;
        if self.goal == (Goal::Return { pc_is_exact: false }) {
            let callee = match A::MACHINE {
                Machine::X86 => x86::callee(&mut self.reader.window, self.start),
                _ => None,
            };
            self.call(trail, 0, callee, pops);
        }
        self.paths.trace(end.run);
        let mut number = 0;
        while let Some(run) = self.paths.get(number) {
            if run.edge() == edge::GUESS {
                if trail.has_restored() {
                    return None;
                }
                trail.reading.assumed = true;
            }
            number = run.child();
            let mut cursor = self.cursor(run);
            let first = cursor.pc;
            for _ in 0..self
                .paths
                .get(number)
                .map_or(end.steps, |child| child.steps)
            {
                self.reader.next(&mut cursor, &mut self.instruction)?;
                let (instruction, before) = (&self.instruction, self.state.get(sp));
                match (cursor.decide::<A>(instruction), instruction.flow) {
                    (Executes::Yes, Flow::Call(callee)) => {
                        trail.reading.calls = trail.reading.calls.saturating_add(1);
                        self.call(trail, cursor.pc.since(self.start) as i32, callee, pops);
                        // Looking into a callee reads over it.
                        self.instruction.flow = Flow::Call(callee);
                    }
                    (Executes::Yes, _) => {
                        if instruction.effect != Effect::None {
                            self.state.apply::<A>(&instruction.effect)?;
                        }
                        self.state.clobber::<A>(instruction.clobbers);
                        trail.step::<A>(instruction, before, self.state.get(sp));
                        if self.state.get(sp) != before {
                            // Following a push or a pop is twice the work of any other instruction.
                            self.reader.budget = self.reader.budget.saturating_sub(1);
                            self.footprint.add_decisive(
                                cursor.pc.minus(instruction.length.into()),
                                cursor.pc,
                            );
                        }
                    }
                    (Executes::Perhaps, _) => self.state.clobber::<A>(instruction.writes(sp, sp)),
                    _ => {}
                }
            }
            // A run that ends at once, at a table's rule, still rests on the code being there.
            let end = cursor.pc.max(first.plus(1));
            self.footprint.add(first, end);
            if self.paths.get(number).is_none() {
                self.footprint.add_decisive(end.minus(1), end);
            }
        }
        Some(())
    }

    #[inline(always)]
    fn conclude(
        &mut self,
        trail: &mut Trail,
        (ending, flow): (Ending, Flow),
        (cfa, ra): (Value, Value),
        rule: &mut Rule,
    ) -> Option<Verdict> {
        let mut is_sure = true;
        // Only an epilogue before it shows that an indirect jump is a tail call.
        if let (Ending::Instruction, Flow::Indirect(reg)) = (ending, flow) {
            let target = self.state.get(reg);
            let is_pointer = reg == OTHER
                || set(reg) & abi::for_tail_calls(A::MACHINE) != 0
                || target == Value::FETCHED
                || target.source().is_some();
            (is_sure, trail.reading.assumed) = (trail.has_released(), true);
            if !is_sure && !is_pointer {
                return (!target.is_known()).then_some(Verdict::Switch);
            }
        }
        trail.reading.ended_at_table_rule = ending == Ending::Rule;
        trail.reading.from_prologue = self.from_prologue;
        let may_have_left = trail.has_arguments() && !matches!(flow, Flow::Call(_));
        if self.from_prologue && (trail.has_left || may_have_left) {
            return None;
        }
        match trail.doubt::<A>(cfa) {
            Doubt::None | Doubt::Some if trail.has_restarted => return None,
            Doubt::None => {}
            _ if !is_sure || self.from_prologue => return None,
            Doubt::Some => (is_sure, trail.reading.assumed) = (false, true),
            Doubt::NoReturn(at) => return Some(Verdict::NoReturn(at)),
        }
        match self.goal {
            Goal::Return { pc_is_exact } => {
                answer::at_return::<A>(self.state, cfa, ra, pc_is_exact, rule)?
            }
            Goal::Reach { .. } => answer::from_entry::<A>(self.state, self.start, rule)?,
        }
        Some(if is_sure {
            Verdict::Sure(trail.reading)
        } else {
            Verdict::Doubtful(trail.reading)
        })
    }
}
