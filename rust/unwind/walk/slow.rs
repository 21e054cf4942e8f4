// SPDX-License-Identifier: GPL-2.0

//! The slow path: one frame, by its whole rule.

use super::{
    address::Address,
    arch::Arch,
    frame::{Frame, Lazy},
    regions::Regions,
    rule::{Base, Expr, Restore, Rule},
    table::Found,
    End, Fallbacks, Method, Task,
};

/// How often one walk may go down to another stack.
const SWITCHES: u8 = 32;

pub(super) struct Walker<'w, 'a, A, T: Task> {
    pub(super) regions: &'w mut Regions<'a, A, T>,
    pub(super) fallbacks: Fallbacks,
    /// The rule that was found last.
    pub(super) rule: Rule,
    /// The steps that are left for trying guesses out.
    pub(super) trial_steps: u32,
}

impl<'w, 'a, A: Arch, T: Task> Walker<'w, 'a, A, T> {
    /// Not inlined, so that its copy of a rule is off the stack while the walk goes on.
    #[inline(never)]
    pub(super) fn new(regions: &'w mut Regions<'a, A, T>, fallbacks: Fallbacks) -> Self {
        Self {
            regions,
            fallbacks,
            rule: Rule::default(),
            trial_steps: super::fallback::TRIAL_STEPS,
        }
    }

    pub(super) fn task(&self) -> &'a T {
        self.regions.task
    }

    /// What the tables say about `address`. A rule is left in `self.rule`.
    pub(super) fn find(&mut self, address: Address) -> Found {
        self.regions.find(address, &mut self.rule)
    }

    /// Turns `frame` into its caller's, by any method.
    pub(super) fn step(&mut self, frame: &mut Frame) -> Result<Method, End> {
        if frame.callee_record.is_some() {
            self.recover_sp(frame);
        }
        match self.step_exactly(frame) {
            Err(end @ (End::NoRule | End::UnsupportedRule | End::BadPc)) => {
                self.fall_back(frame, end)
            }
            result => result,
        }
    }

    /// Walks from the top, with all registers, to the caller of the frame at `depth`.
    pub(super) fn replay(&mut self, frame: &mut Frame, depth: usize) -> Result<Method, End> {
        frame.restart::<A>(self.task());
        (0..=depth).try_fold(Method::Leaf, |_, _| self.step(frame))
    }

    /// Turns `frame` into its caller's, by a rule or as a signal frame.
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

    /// Whether `self.rule` starts from sp.
    pub(super) fn needs_sp(&self) -> bool {
        self.rule.cfa.base == Base::Reg(A::MACHINE.sp())
    }

    /// Turns `frame` into its caller's by `self.rule`. On an error, `frame` stays as it is.
    #[inline(never)]
    fn apply(&mut self, frame: &mut Frame) -> Result<(), End> {
        let (task, rule) = (self.regions.task, &self.rule);
        let cfa = frame.evaluate::<A>(task, &rule.cfa, Address(0))?;
        let cfa = Address(cfa.read::<A>(task)?);
        let ra = frame.evaluate::<A>(task, &rule.ra, cfa)?;
        let sp = match rule.get(A::MACHINE.sp()) {
            Restore::By(expr) => Address(frame.evaluate::<A>(task, &expr, cfa)?.read::<A>(task)?),
            // A frame includes its return address. The CFA of glibc's resolver on AArch64 leaves out
            // the pair that the PLT has pushed.
            _ if self.needs_sp()
                && !rule.signal
                && rule.ra == Expr::saved_at(rule.ra.offset.max(0)) =>
            {
                cfa.offset(rule.ra.offset.into()).plus(A::WORD)
            }
            _ => cfa,
        };

        // A frame whose return address is in a register need take no stack. One that is not found
        // from sp alone can be on another stack.
        let plain = self.needs_sp() && rule.cfa.is_simple() && !rule.cfa.load && sp == cfa;
        let in_epilogue = frame.stopped && A::MACHINE.link().is_some();
        let may_stay = matches!(ra, Lazy::Value(_)) || rule.signal || in_epilogue;
        if (sp == frame.sp && !may_stay) || (sp < frame.sp && plain && !rule.signal) {
            return Err(End::BadSp);
        }

        // Every expression sees the callee's registers.
        let mut caller = *frame;
        caller.lose(rule.lost() | A::MACHINE.link().map_or(0, |link| link.bit()));
        for (reg, expr) in rule.saves() {
            match frame.evaluate::<A>(task, expr, cfa) {
                Ok(value) => caller.set(reg, value),
                Err(_) => caller.lose(reg.bit()),
            }
        }
        let signal = rule.signal;
        self.enter(&mut caller, ra, sp, signal)?;
        if (caller.pc, caller.sp) == (frame.pc, frame.sp) {
            return Err(End::BadSp);
        }
        *frame = caller;
        Ok(())
    }

    /// Moves `frame` to its caller's pc and sp, if they pass the checks of every method.
    pub(super) fn enter(
        &mut self,
        frame: &mut Frame,
        ra: Lazy,
        sp: Address,
        signal: bool,
    ) -> Result<(), End> {
        // A signal can interrupt code whose sp is anywhere.
        if sp.0 & A::WORD.wrapping_sub(1) != 0 && !signal {
            return Err(End::BadSp);
        }
        let switch = sp < frame.sp;
        if switch && (frame.switches >= SWITCHES || sp == frame.last_switch) {
            return Err(End::BadSp);
        }
        let pc = match self.regions.resolve(ra.read::<A>(self.task())?, sp) {
            // It was a call through a null pointer.
            Err(End::Complete) if signal => Err(End::BadPc),
            result => result,
        }?;

        if switch {
            (frame.last_switch, frame.switches) = (sp, frame.switches.wrapping_add(1));
        }
        frame.set_pc::<A>(pc);
        if let (true, Lazy::At(slot)) = (signal, ra) {
            frame.thumb = A::interrupted_thumb(self.task(), slot);
        }
        (frame.sp, frame.stopped) = (sp, signal);
        (frame.top, frame.in_chain, frame.callee_record) = (false, false, None);
        Ok(())
    }
}
