// SPDX-License-Identifier: GPL-2.0

//! The slow path: one frame, by the first method that can unwind it.
//!
//! A short true stack beats an invented one, so a guess needs evidence. Where there is none, the
//! frame pointer is still followed, as by the kernel's own walker, and the walk says so.

use super::{
    address::Address,
    arch::Arch,
    cache::{Memo, Scratch},
    code,
    frame::Frame,
    reading,
    record::Evidence,
    regions::Regions,
    rule::Rule,
    table::Found,
    End, Fallbacks, Method, Task,
};

/// The steps that all trials of one walk may take.
const TRIAL_STEPS: u32 = 2048;

/// The state of the slow path. Each method adds its `by_` function in a file of its own.
pub(super) struct Walker<'w, 'a, 'm, A, T: Task> {
    pub(super) regions: &'w mut Regions<'a, A, T>,
    pub(super) memo: Option<&'w mut Memo<'m>>,
    pub(super) fallbacks: Fallbacks,
    /// The rule that was found last.
    pub(super) rule: &'w mut Rule,
    pub(super) reader: &'w mut code::Scratch,
    /// The instructions that may still be read, and words of stack or code searched.
    pub(super) budget: u32,
    trial_steps: u32,
    /// A rule from a table is checked to lead to a call.
    pub(super) checks_calls: bool,
    /// The last step may have skipped frames.
    pub(super) has_guessed: bool,
}

/// `None` if the method does not apply, and the next has its turn.
pub(super) type Attempt = Option<Result<Method, End>>;

impl<'w, 'a, 'm, A: Arch, T: Task> Walker<'w, 'a, 'm, A, T> {
    #[inline]
    pub(super) fn new(
        regions: &'w mut Regions<'a, A, T>,
        memo: Option<&'w mut Memo<'m>>,
        scratch: &'w mut Scratch,
        fallbacks: Fallbacks,
    ) -> Self {
        Self {
            regions,
            memo,
            fallbacks,
            rule: &mut scratch.rule,
            reader: &mut scratch.reader,
            budget: reading::BUDGET,
            trial_steps: TRIAL_STEPS,
            checks_calls: false,
            has_guessed: false,
        }
    }

    pub(super) fn task(&self) -> &'a T {
        self.regions.task
    }

    /// What the tables say about `address`. A rule is left in `self.rule`.
    pub(super) fn find(&mut self, address: Address) -> Found {
        self.regions.find(address, self.rule)
    }

    /// Turns `frame` into its caller's. This is the order of the methods.
    pub(super) fn step(&mut self, frame: &mut Frame) -> Result<Method, End> {
        if let Some(mended) = self.overrule(frame) {
            return mended;
        }
        if frame.callee_record.is_some() {
            self.recover_sp(frame);
        }
        let missing = match self.step_exactly(frame) {
            Err(end @ (End::NoRule | End::UnsupportedRule | End::BadPc | End::BadSp)) => end,
            result => return result,
        };
        // Otherwise the frame has a rule, which is wrong.
        let has_no_rule = matches!(missing, End::NoRule | End::UnsupportedRule);

        // Each of these is not inlined, so that its locals are off the stack under the others.
        None.or_else(|| self.by_trusted_record(frame, has_no_rule))
            .or_else(|| self.by_earlier_reading(frame))
            .or_else(|| self.by_reading(frame))
            .or_else(|| self.by_growth(frame))
            .or_else(|| self.by_prologue(frame, has_no_rule))
            .or_else(|| self.by_entry(frame))
            .or_else(|| self.by_leaf(frame))
            .or_else(|| self.by_record(frame, Evidence::NothingBetween))
            .or_else(|| has_no_rule.then(|| self.by_record(frame, Evidence::None))?)
            .unwrap_or_else(|| Err(self.end_at(frame, missing)))
    }

    /// Turns `frame` into its caller's without a guess: by its table, or as a signal frame.
    pub(super) fn step_exactly(&mut self, frame: &mut Frame) -> Result<Method, End> {
        let missing = match self.find(frame.rule_address()) {
            Found::Outermost(_) => return Err(End::Complete),
            Found::Rule(_) if frame.callee_record.is_some() && self.needs_sp() => End::NoRule,
            Found::Rule(format) => return self.apply(frame).map(|()| format.into()),
            Found::Unsupported => End::UnsupportedRule,
            Found::Nothing => End::NoRule,
        };
        match self.signal_context(frame) {
            Some(context) => self.leave_signal(frame, context).map(|()| Method::Signal),
            None if self.is_outermost(frame) => Err(End::Complete),
            None => Err(missing),
        }
    }

    /// Moves `frame` on without a guess. If that reaches the outermost frame, which is strong
    /// evidence, returns the CFA of the frame that it was.
    #[inline(never)]
    pub(super) fn trial(&mut self, frame: &mut Frame) -> Option<Address> {
        let (first_sp, mut cfa) = (frame.sp, None);
        loop {
            self.trial_steps = self.trial_steps.checked_sub(1)?;
            match self.step_exactly(frame) {
                Ok(_) => cfa = cfa.or(Some(frame.sp)),
                Err(End::Complete) => return cfa.or(Some(first_sp)),
                Err(_) => return None,
            }
        }
    }

    /// Moves `frame` on without a guess, and says whether it has then come to a call.
    pub(super) fn steps_to_call(&mut self, frame: &mut Frame) -> bool {
        self.step_exactly(frame).is_ok() && A::call_before(self.task(), frame.address()).is_some()
    }
}
