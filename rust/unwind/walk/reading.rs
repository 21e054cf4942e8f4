// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading a task's code for a rule, within the budget, and only once while the code stays.

use super::{
    address::Address,
    arch::Arch,
    budget::cost,
    code::{self, PackedRule, Reading, Skipped, Start, MAX_INSTRUCTIONS},
    frame::Frame,
    readings::{Answer, Kept, Question, Readings},
    regions::Regions,
    rule::{Format, Rule},
    table::Found,
    view::View,
    Task,
};
use core::ops::Range;

/// The words of code that one search may fetch. It bounds the cost of long instructions.
const WORDS: u32 = 6144;

/// The task's code, for the reader.
pub(super) struct Text<'t, 'a, A, T: Task> {
    regions: &'t mut Regions<'a, A, T>,
    /// The region in which the search has started.
    home: Range<Address>,
    is_generated: bool,
    stays_in_region: bool,
    /// Some code was not in memory, so another search may find more.
    has_missed: bool,
    words: u32,
    /// Where a table's rule was asked for last.
    asked: Address,
    readings: Option<&'t Readings>,
    /// The rule that was given last, if it is a kept one and not a table's.
    given: Option<&'t Kept>,
}

impl<'t, 'a, A: Arch, T: Task> Text<'t, 'a, A, T> {
    #[inline(always)]
    pub(super) fn new(regions: &'t mut Regions<'a, A, T>, start: Address) -> Option<Self> {
        let home = regions.code_around(start)?;
        Some(Self {
            home,
            is_generated: regions.is_generated(start),
            regions,
            stays_in_region: true,
            has_missed: false,
            words: 0,
            asked: start,
            readings: None,
            given: None,
        })
    }

    /// What it has cost to decode so many of its instructions.
    fn cost(&self, instructions: u32) -> u32 {
        instructions
            .wrapping_mul(cost::INSTRUCTION)
            .wrapping_add(self.words.wrapping_mul(cost::CODE_WORD))
    }
}

impl<A: Arch, T: Task> code::Text for Text<'_, '_, A, T> {
    #[inline]
    fn read(&mut self, address: Address) -> Option<u64> {
        self.words = Some(self.words.wrapping_add(1)).filter(|&words| words <= WORDS)?;
        if !self.home.contains(&address) {
            self.words = self.words.wrapping_add(1);
            self.regions.code_around(address)?;
            self.stays_in_region = false;
        }
        let code = self.regions.task.read_u64(address);
        self.has_missed |= code.is_none();
        code
    }

    fn is_generated(&self) -> bool {
        self.is_generated
    }

    #[inline(never)]
    fn kept_rule_at(&mut self, pc: Address, pc_is_exact: bool, rule: &mut Rule) -> bool {
        let question = Question::forward(pc, pc_is_exact);
        let kept = self
            .readings
            .and_then(|it| it.get(self.regions.task, &question));
        // It stands for a path to a return, with no guess on the way.
        let is_plain = |kept: &&Kept| {
            let (reading, calls) = (kept.answer.reading, 0);
            kept.has_rule && Reading { calls, ..reading } == Reading::PLAIN
        };
        // Each check of code is paid for as the words that it reads at most.
        self.words = self.words.wrapping_add(if kept.is_some() { 16 } else { 1 });
        self.given = kept
            .filter(is_plain)
            .inspect(|kept| kept.rule.unpack(A::MACHINE, rule));
        self.given.is_some()
    }

    fn rule_at(&mut self, address: Address, rule: &mut Rule) -> bool {
        (self.asked, self.given) = (address, None);
        let found = self.regions.find(address, rule);
        matches!(found, Found::Rule(format) if format != Format::Ehabi) && !rule.signal
    }
}

/// A search that has been made.
pub(super) struct Searched {
    pub(super) answer: Option<Answer>,
    /// Its result depends on nothing but the code.
    pub(super) is_final: bool,
}

/// Reads the rule at `start`, forward or from `entry` to there. `None` without budget.
#[inline(never)]
pub(super) fn search<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    start: Start,
    entry: Option<Address>,
    rule: &mut Rule,
) -> Option<Searched> {
    view.meter.allows_search(view.task())?;
    let (mut text, mut left) = (Text::new(&mut view.regions, start.pc)?, MAX_INSTRUCTIONS);
    text.readings = view.readings.as_deref();
    let mut reading = match entry {
        None => code::read::<A>(&mut text, start, view.reader, &mut left, rule),
        Some(entry) => {
            code::read_from_entry::<A>(&mut text, entry, start.pc, view.reader, &mut left, rule)
        }
    };
    view.meter
        .pay(text.cost(MAX_INSTRUCTIONS.wrapping_sub(left)));
    let ended_at_rule = reading.as_mut().filter(|it| it.ended_at_table_rule);
    if let Some((reading, rest)) = ended_at_rule.zip(text.given) {
        reading.ended_at_table_rule = false;
        reading.calls = reading.calls.saturating_add(rest.answer.reading.calls);
        text.stays_in_region &= rest.answer.stays_in_region;
        view.reader.footprint().append(&rest.footprint);
    }
    let answer = reading.map(|reading| Answer {
        reading,
        stays_in_region: text.stays_in_region && !text.has_missed,
        is_of_this_pc: true,
        to_other_end: entry.unwrap_or(text.asked).since(start.pc) as i32,
    });
    Some(Searched {
        is_final: answer.is_some() || !text.has_missed,
        answer,
    })
}

/// The rule of `frame`, as the code from its pc to a return gives it.
#[inline(never)]
pub(super) fn forward<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Answer> {
    remembered(view, frame, false, rule, |view, start, rule| {
        search(view, start, None, rule)
    })
}

/// The answer that has been kept for `frame`. Failing that, runs `find`, and keeps what its last
/// search has found. A running frame is asked about at the next line of its code.
#[inline(always)]
pub(super) fn remembered<'a, A: Arch, T: Task>(
    view: &mut View<'a, A, T>,
    frame: &Frame,
    from_entry: bool,
    rule: &mut Rule,
    mut find: impl FnMut(&mut View<'a, A, T>, Start, &mut Rule) -> Option<Searched>,
) -> Option<Answer> {
    view.may_read(frame.pc).then_some(())?;
    let (thumb, pc_is_exact) = (frame.thumb, frame.pc_is_exact);
    let mut skipped = skip(view, frame);
    loop {
        let pc = skipped.map_or(frame.pc, |it| it.end);
        let question = Question {
            pc: pc.plus(thumb.into()),
            pc_is_exact,
            from_entry,
        };
        let mut answer = match view.kept(&question) {
            Some(kept) => {
                kept.rule.unpack(A::MACHINE, rule);
                kept.has_rule.then_some(kept.answer)?
            }
            None => {
                let start = Start {
                    pc,
                    thumb,
                    pc_is_exact,
                };
                let searched = find(view, start, rule)?;
                if searched.is_final {
                    keep(view, &question, searched.answer, rule);
                }
                searched.answer?
            }
        };
        answer.is_of_this_pc = skipped.is_none();
        answer.to_other_end = answer.to_other_end.wrapping_add(pc.since(frame.pc) as i32);
        if skipped
            .take()
            .is_none_or(|it| it.carry_back(A::MACHINE, rule).is_some())
        {
            return Some(answer);
        }
    }
}

#[inline(never)]
fn skip<A: Arch, T: Task>(view: &mut View<'_, A, T>, frame: &Frame) -> Option<Skipped> {
    (frame.pc_is_exact && view.meter.afford(view.task(), 0).is_some()).then_some(())?;
    let mut text = Text::new(&mut view.regions, frame.pc)?;
    let skipped = Skipped::from::<A>(&mut text, frame.pc);
    // Decoding without following is about half of the work.
    view.meter.pay(text.cost(skipped.count) / 2);
    (skipped.count != 0).then_some(skipped)
}

#[inline(never)]
fn keep<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    question: &Question,
    answer: Option<Answer>,
    rule: &Rule,
) -> Option<()> {
    // A failure that has gone stale costs only a rule, so the code at the pc will do for it.
    let mut footprint = answer.map_or(code::Footprint::EMPTY, |_| *view.reader.footprint());
    footprint.add(question.pc, question.pc.plus(1));
    let packed = match answer {
        Some(answer) => Some((answer, PackedRule::new(rule, A::MACHINE)?)),
        None => None,
    };
    let kept = view
        .readings
        .as_mut()?
        .add(view.regions.task, question, &footprint)?;
    (kept.answer, kept.rule) = packed?;
    kept.has_rule = true;
    Some(())
}
