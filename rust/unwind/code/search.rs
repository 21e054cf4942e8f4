// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding a path to a return, or to an address.
//!
//! The search looks only at where instructions lead, so a fork costs a few bytes and no copy of the
//! registers. When a path gets somewhere, `replay` follows it again to see what it does.

use super::{
    abi,
    address::Address,
    arch::Arch,
    arm,
    cursor::{Cursor, Executes, Reader},
    footprint::Footprint,
    instruction::{set, Cases, Effect, Flow, Instruction, ALWAYS},
    machine::Machine,
    paths::{edge, Goal, Paths, Place, Run, NONE},
    prologue,
    replay::{Ending, Replayer, Verdict},
    rule::Rule,
    skip::LINE,
    state::State,
    x86, Reading, Text, MAX_INSTRUCTIONS,
};

/// A jump by more than this has probably left its function.
const FAR: u64 = 4096;
/// A branch by more than this, in generated code, probably leaves the hot path.
const SIDE_EXIT: u64 = 256;
/// The largest function whose switch is taken to lead to any place in it.
const LARGEST: u64 = 64 << 10;
/// How often a search asks for a table's rule.
const QUESTIONS: u8 = 4;
/// How many paths it follows again.
const REPLAYS: u8 = 16;
/// The runs that branches leave to jumps and calls, without which no path would get on.
const RESERVE: u8 = 48;
/// With less room than this, calls in a row share a run.
const CROWDED: u8 = 160;
/// The cases of a switch among which a return is looked for. All of an interpreter's would leave no
/// room for their branches, which are its way out.
const CASES: u32 = 32;

/// What a fork adds to the cost of its path. Jumps and branches add nothing.
mod cost {
    /// The call may never return.
    pub(super) const CALL: u8 = 1;
    /// The branch may lead to a stub that never returns.
    pub(super) const SIDE_EXIT: u8 = 4;
    /// The code after a switch may be none of its cases.
    pub(super) const NEXT_CASE: u8 = 8;
    /// The branch may have led out of its function.
    pub(super) const PAST_END: u8 = 32;
    /// Nothing shows that the switch leads to the target.
    pub(super) const ANY_CASE: u8 = 192;
}

/// Work space. It holds only integers, and what it holds before a search does not matter.
#[repr(C)]
pub struct Scratch {
    paths: Paths,
    state: State,
    footprint: Footprint,
}

impl Scratch {
    /// All zeroes.
    pub const EMPTY: Self = Self {
        paths: Paths::EMPTY,
        state: State::EMPTY,
        footprint: Footprint::EMPTY,
    };

    /// The code on which the last search's answer rests.
    #[inline]
    pub(crate) fn footprint(&mut self) -> &mut Footprint {
        &mut self.footprint
    }
}

const _: () = assert!(core::mem::size_of::<Scratch>() <= 4096);

pub(super) struct Search<'a, A, T> {
    /// The code, and the paths through it that are known.
    code: Replayer<'a, A, T>,
    /// Where calls would return to that have turned out not to.
    barred: [i32; 4],
    bars: u8,
    /// The nearest literal ahead, which is no code.
    literal: Address,
    /// The end of a path that will do if nothing better turns up.
    doubtful: Option<Place>,
    /// The distance to the end of a save of the link register that the first run has met.
    prologue_ahead: u8,
    /// It keeps to the hot path: on through calls, and into no far branch while there is another
    /// way.
    goes_straight: bool,
    questions: u8,
    replays: u8,
}

impl<'a, A: Arch, T: Text> Search<'a, A, T> {
    #[inline(always)]
    pub(super) fn new(
        text: &'a mut T,
        start: Address,
        goal: Goal,
        scratch: &'a mut Scratch,
        budget: u32,
    ) -> Self {
        Self {
            code: Replayer {
                reader: Reader::new(text, budget.min(MAX_INSTRUCTIONS)),
                paths: &mut scratch.paths,
                state: &mut scratch.state,
                footprint: &mut scratch.footprint,
                start,
                goal,
                instruction: Instruction::BLANK,
                from_prologue: false,
            },
            barred: [0; 4],
            bars: 0,
            literal: Address(0),
            doubtful: None,
            prologue_ahead: 0,
            goes_straight: false,
            questions: QUESTIONS,
            replays: REPLAYS,
        }
    }

    #[inline(always)]
    pub(super) fn run(&mut self, budget: &mut u32, rule: &mut Rule) -> Option<Reading> {
        let granted = self.code.reader.budget;
        let mut reading = None;
        if self.code.reader.window.text.is_generated() {
            self.goes_straight = true;
            reading = self.explore(rule);
            (self.goes_straight, self.bars, self.replays) = (false, 0, REPLAYS);
        }
        if reading.is_none() {
            reading = self.explore(rule);
        }
        if reading.is_none() && self.turn_back().is_some() {
            reading = self.explore(rule);
        }
        *budget = budget.saturating_sub(granted.wrapping_sub(self.code.reader.budget));
        reading
    }

    /// Code that never returns still has a prologue. Makes the search go from there to the pc.
    #[inline(never)]
    fn turn_back(&mut self) -> Option<()> {
        let Goal::Return { pc_is_exact } = self.code.goal else {
            return None;
        };
        // The start can be before its own prologue, or within it.
        let from = self.code.start.plus(self.prologue_ahead.into());
        let entry = prologue::before(&mut self.code.reader, from, &mut self.code.instruction)?
            .min(self.code.start);
        self.code.from_prologue = true;
        let target = abi::without_thumb_bit::<A>(self.code.start);
        self.code.goal = Goal::Reach {
            target,
            is_return: !pc_is_exact,
        };
        (self.code.start, self.bars, self.replays) = (entry, 0, REPLAYS);
        Some(())
    }

    fn restart(&mut self) {
        let edge = match self.code.goal {
            Goal::Return { pc_is_exact: false } => edge::CALL,
            _ => edge::JUMP,
        };
        let mut run = Run::new(0, edge, ALWAYS);
        run.parent = NONE;
        self.doubtful = None;
        self.code.paths.reset();
        self.code.paths.add(run);
    }

    #[inline(never)]
    fn explore(&mut self, rule: &mut Rule) -> Option<Reading> {
        if self.code.goal == (Goal::Return { pc_is_exact: false })
            && self.ends_code(self.code.start)
        {
            return None;
        }
        self.restart();
        while let Some(number) = self.choose() {
            match self.follow(number, rule) {
                Some(Verdict::Sure(reading)) => return Some(reading),
                // The start itself follows that call.
                Some(Verdict::NoReturn(0)) => return None,
                // Runs beyond that call may have taken the place of good ones.
                Some(Verdict::NoReturn(at)) => {
                    *self.barred.get_mut(usize::from(self.bars))? = at;
                    self.bars = self.bars.wrapping_add(1);
                    self.restart();
                }
                _ => {}
            }
        }
        match self
            .code
            .replay(self.doubtful?, Ending::Instruction, rule)?
        {
            Verdict::Doubtful(reading) => Some(reading),
            _ => None,
        }
    }

    fn choose(&mut self) -> Option<u8> {
        if self.code.reader.budget == 0 || self.replays == 0 {
            return None;
        }
        let Goal::Reach { target, .. } = self.code.goal else {
            return self.code.paths.take(|run| run.cost.into());
        };
        // Most code runs forward, so the best start is shortly before the target.
        let target = target.since(self.code.start) as i32;
        self.code.paths.take(|run| {
            let distance = match target.wrapping_sub(run.at).wrapping_add(1) {
                ahead @ 0.. => ahead.unsigned_abs(),
                behind => behind.unsigned_abs().saturating_mul(2).saturating_add(256),
            };
            distance.saturating_add(u32::from(run.cost) << 6)
        })
    }

    /// Reads a run to its end, or to a verdict on which the search must act.
    #[inline(always)]
    fn follow(&mut self, number: u8, rule: &mut Rule) -> Option<Verdict> {
        let run = *self.code.paths.get(number)?;
        let mut cursor = self.code.cursor(&run);
        let mut place = Place {
            run: number,
            steps: 0,
        };
        let returns = matches!(self.code.goal, Goal::Return { .. });
        if run.edge() & edge::FAR != 0 && returns && self.questions != 0 {
            self.questions = self.questions.wrapping_sub(1);
            let target = abi::without_thumb_bit::<A>(cursor.pc);
            if self.code.reader.window.text.rule_at(target, rule) {
                return self.judge(place, Ending::Rule, rule);
            }
        }

        let mut previous = (cursor.pc, false);
        loop {
            let before = cursor;
            let address = abi::without_thumb_bit::<A>(before.pc);
            let here = Goal::Reach {
                target: address,
                is_return: false,
            };
            if self.code.goal == here {
                return self.judge(place, Ending::Target, rule);
            }
            let at = before.pc.since(self.code.start) as i32;
            if place.steps != 0 && !self.code.paths.enter(at, before.holds) {
                return None;
            }
            self.code
                .reader
                .next(&mut cursor, &mut self.code.instruction)?;
            if self.goes_straight && self.has_kept_rule(&before, &mut previous, rule) {
                return self.judge(place, Ending::Rule, rule);
            }
            if A::MACHINE == Machine::Arm && self.is_literal(address) {
                return None;
            }
            if run.edge() >= edge::CALL && self.starts_function(run.edge()) {
                return None;
            }

            if number == 0
                && A::MACHINE.link().is_some()
                && self.code.instruction.effect != Effect::None
                && self.starts_function(edge::JUMP)
            {
                self.prologue_ahead = cursor.pc.since(self.code.start).try_into().unwrap_or(0);
            }

            let executes = cursor.decide::<A>(&self.code.instruction);
            if executes == Executes::Elsewhere {
                let holds = self.code.instruction.condition;
                if let (Flow::Jump(target), Effect::None) =
                    (self.code.instruction.flow, self.code.instruction.effect)
                {
                    self.branch(place, before.pc, target);
                } else {
                    self.fork(place, Cursor { holds, ..before }, edge::JUMP, 0);
                }
            }
            place.steps = place.steps.checked_add(1)?;
            if executes != Executes::Yes {
                continue;
            }
            match self.code.instruction.flow {
                // For what cannot happen, clang branches to the end of the function.
                Flow::Next | Flow::Padding | Flow::Entry
                    if place.steps <= 2
                        && run.edge() & !edge::FAR == edge::BRANCH
                        && self.may_follow_function() =>
                {
                    self.fork(place, cursor, edge::JUMP, cost::PAST_END);
                }
                Flow::Next | Flow::Padding | Flow::Entry => continue,
                Flow::Branch(target) => {
                    // A loop within this run leads to nothing new.
                    let first = self.code.start.offset(run.at.into());
                    if !(first..=before.pc).contains(&target) {
                        self.branch(place, before.pc, target);
                    }
                    continue;
                }
                Flow::Jump(target) => self.jump(place, before.pc, target, edge::JUMP),
                Flow::Call(_) => {
                    let target = abi::without_thumb_bit::<A>(cursor.pc);
                    if self.code.goal
                        == (Goal::Reach {
                            target,
                            is_return: true,
                        })
                    {
                        return self.judge(place, Ending::Target, rule);
                    }
                    if self.pass_call(place, cursor, run.edge() == edge::CALL)? {
                        continue;
                    }
                }
                Flow::Cases(cases) => self.cases(place, cases, cursor.pc),
                Flow::Switch => self.guess(place, cursor),
                Flow::Indirect(_) if !returns => self.guess(place, cursor),
                Flow::Return(_) | Flow::Tail | Flow::Indirect(_) if returns => {
                    match self.judge(place, Ending::Instruction, rule)? {
                        Verdict::Switch => self.guess(place, cursor),
                        verdict => return Some(verdict),
                    }
                }
                _ => {}
            }
            return None;
        }
    }

    #[inline(always)]
    fn judge(&mut self, place: Place, ending: Ending, rule: &mut Rule) -> Option<Verdict> {
        self.replays = self.replays.checked_sub(1)?;
        let verdict = self.code.replay(place, ending, rule)?;
        if let Verdict::Doubtful(reading) = verdict {
            // A table's rule is gone by then, and a target is reached only once.
            if ending != Ending::Instruction {
                return Some(Verdict::Sure(reading));
            }
            self.doubtful.get_or_insert(place);
        }
        Some(verdict)
    }

    /// Whether an earlier search has found the rule `at` the instruction that has just been read.
    /// Only the places where searches tend to start are asked about. `previous` is the address of
    /// the instruction before, and whether that is a call.
    #[inline(always)]
    fn has_kept_rule(
        &mut self,
        at: &Cursor,
        previous: &mut (Address, bool),
        rule: &mut Rule,
    ) -> bool {
        let flow = self.code.instruction.flow;
        let (last, follows_call) =
            core::mem::replace(previous, (at.pc, matches!(flow, Flow::Call(_))));
        let ends_skip =
            matches!(flow, Flow::Call(_) | Flow::Jump(_)) || at.pc.0 / LINE != last.0 / LINE;
        let text = &mut *self.code.reader.window.text;
        matches!(self.code.goal, Goal::Return { .. })
            && at.pc != self.code.start
            && ((follows_call && text.kept_rule_at(at.pc, false, rule))
                || (ends_skip && text.kept_rule_at(at.pc, true, rule)))
    }

    /// Whether the instruction at `address` is known to be data. Notes what it loads.
    fn is_literal(&mut self, address: Address) -> bool {
        if self.literal.since(address) < self.code.instruction.length.into() {
            return true;
        }
        if let Effect::Fetch(_, Some(literal)) = self.code.instruction.effect {
            if literal.since(address) < self.literal.since(address) {
                self.literal = literal;
            }
        }
        false
    }

    /// Whether the instruction is one of those that come first after the end of a function.
    fn may_follow_function(&self) -> bool {
        let is_padding = self.code.instruction.flow == Flow::Padding && A::MACHINE.link().is_none();
        is_padding || self.starts_function(edge::GUESS)
    }

    /// Whether the instruction is one that no function runs after a call, or in a case of a switch.
    fn starts_function(&self, edge: u8) -> bool {
        match self.code.instruction.effect {
            Effect::Store(transfer) if transfer.step < 0 && transfer.base == A::MACHINE.sp() => {
                let is_guess = edge == edge::GUESS && A::MACHINE == Machine::X86_64;
                let saves = if is_guess {
                    abi::preserved(A::MACHINE)
                } else {
                    abi::link(A::MACHINE)
                };
                (set(transfer.first) | transfer.rest) & saves != 0
            }
            _ => self.code.instruction.flow == Flow::Entry,
        }
    }

    #[inline(never)]
    fn fork(&mut self, from: Place, to: Cursor, edge: u8, cost: u8) -> Option<()> {
        let at = i32::try_from(to.pc.since(self.code.start) as i64).ok()?;

        let mut run = Run::new(at, edge, to.holds);
        (run.parent, run.steps, run.it) = (from.run, from.steps, to.it);
        run.cost = self.code.paths.get(from.run)?.cost.saturating_add(cost);
        self.code.paths.add(run)
    }

    fn jump(&mut self, from: Place, pc: Address, target: Address, edge: u8) {
        let is_far = target.0.abs_diff(pc.0) > FAR;
        let edge = if is_far { edge | edge::FAR } else { edge };
        self.fork(from, Cursor::at(target), edge, 0);
    }

    fn branch(&mut self, from: Place, pc: Address, target: Address) {
        let room = self.code.paths.room();
        if self.goes_straight && target.0.abs_diff(pc.0) > SIDE_EXIT {
            if room > CROWDED {
                self.fork(
                    from,
                    Cursor::at(target),
                    edge::BRANCH | edge::FAR,
                    cost::SIDE_EXIT,
                );
            }
        } else if room > RESERVE {
            self.jump(from, pc, target, edge::BRANCH);
        }
    }

    /// Says whether the run goes on by itself, as one of a long row of calls does to save room.
    #[inline(never)]
    fn pass_call(&mut self, from: Place, next: Cursor, follows_call: bool) -> Option<bool> {
        let at = next.pc.since(self.code.start) as i32;
        if self.barred.get(..self.bars.into())?.contains(&at) || self.ends_code(next.pc) {
            return None;
        }
        let goes_on = self.goes_straight || (follows_call && self.code.paths.room() < CROWDED);
        if !goes_on {
            self.fork(from, next, edge::CALL, cost::CALL);
        }
        Some(goes_on)
    }

    /// Whether a pool of literals follows the call that would return to `next`.
    fn ends_code(&mut self, next: Address) -> bool {
        A::MACHINE == Machine::Arm && arm::is_pool(&mut self.code.reader.window, next)
    }

    /// The table of a switch is not executable, but a compiler tends to put one of its cases next.
    fn guess(&mut self, from: Place, mut next: Cursor) {
        // All cases have one frame. So failing all else, a function's switch leads to the target.
        if let (Goal::Reach { target, .. }, false) = (self.code.goal, self.code.from_prologue) {
            if target.since(self.code.start) < LARGEST {
                let target = Cursor::at(target);
                self.fork(from, target, edge::GUESS, cost::ANY_CASE);
            }
        }
        let is_likely = match A::MACHINE {
            // Literals can come next, unless `add pc, pc, reg` leads into unrolled code.
            Machine::Arm => {
                let jump = self.code.reader.window.aligned(next.pc.minus(4));
                next.pc = next.pc.plus(4);
                next.pc.0 & 3 == 0 && jump.is_some_and(|code| code & 0x0fff_fff0 == 0x008f_f000)
            }
            Machine::X86 => !x86::is_manual_switch(&mut self.code.reader.window, next.pc),
            _ => true,
        };
        if is_likely {
            self.fork(from, next, edge::GUESS, cost::NEXT_CASE);
        }
    }

    /// The count may be wrong, but a table ends before the first code that it leads to.
    #[inline(never)]
    fn cases(&mut self, from: Place, cases: Cases, next: Address) {
        if A::MACHINE != Machine::Arm {
            return;
        }
        let mut limit = Address(u64::MAX);
        let mut count = self.code.reader.count_cases(next).unwrap_or(2);
        if matches!(self.code.goal, Goal::Return { .. }) {
            count = count.min(CASES);
        }
        for index in 0..count {
            let Some((target, end)) = self.code.reader.case(cases, next, index) else {
                return;
            };
            // The byte that pads a table leads into it.
            if end > limit || (next..end).contains(&target) {
                return;
            }
            if target > next {
                limit = limit.min(abi::without_thumb_bit::<A>(target));
            }
            self.branch(from, next, target);
        }
    }
}
