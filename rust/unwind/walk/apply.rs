// SPDX-License-Identifier: GPL-2.0

//! Applying a whole rule, and the checks that every method's result must pass.

use super::{
    address::Address,
    arch::{Arch, Stopped},
    frame::{Frame, Lazy},
    rule::{Base, Expr, Restore},
    slow::Walker,
    End, Task,
};

/// How often one walk may go down to another stack.
const SWITCHES: u8 = 32;

/// Where a rule leads.
#[derive(Clone, Copy)]
pub(super) struct Exit {
    pub(super) cfa: Address,
    pub(super) ra: Lazy,
    pub(super) sp: Address,
}

impl<A: Arch, T: Task> Walker<'_, '_, '_, A, T> {
    /// Whether `self.rule` starts from sp.
    pub(super) fn needs_sp(&self) -> bool {
        self.rule.cfa.base == Base::Reg(A::MACHINE.sp())
    }

    /// Where `self.rule` leads from `frame`.
    #[inline(never)]
    pub(super) fn exit(&self, frame: &Frame) -> Result<Exit, End> {
        let (task, rule) = (self.regions.task, &*self.rule);
        let cfa = frame.evaluate::<A>(task, &rule.cfa, Address(0))?;
        let cfa = Address(cfa.read::<A>(task)?);
        let ra = frame.evaluate::<A>(task, &rule.ra, cfa)?;
        let sp = match rule.get(A::MACHINE.sp()) {
            Restore::By(expr) => Address(frame.evaluate::<A>(task, &expr, cfa)?.read::<A>(task)?),
            // A frame includes its return address. The CFA of glibc's resolver on AArch64 leaves
            // out the pair that the PLT has pushed.
            _ if self.needs_sp()
                && !rule.signal
                && rule.ra == Expr::saved_at(rule.ra.offset.max(0)) =>
            {
                cfa.offset(rule.ra.offset.into()).plus(A::WORD)
            }
            _ if frame.stopped && cfa == frame.sp => {
                let (pc, sp, fp) = (frame.pc, frame.sp, None);
                let get = |reg| frame.get::<A>(task, reg).ok();
                cfa.plus(A::left_by_plt(task, Stopped { pc, sp, fp }, get))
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
        Ok(Exit { cfa, ra, sp })
    }

    /// Turns `frame` into its caller's by `self.rule`. On an error, `frame` stays as it is.
    #[inline(never)]
    pub(super) fn apply(&mut self, frame: &mut Frame) -> Result<(), End> {
        let (task, exit) = (self.regions.task, self.exit(frame)?);
        // Every expression sees the callee's registers.
        let mut caller = *frame;
        caller.lose(self.rule.lost() | A::MACHINE.link().map_or(0, |link| link.bit()));
        for (reg, expr) in self.rule.saves() {
            match frame.evaluate::<A>(task, expr, exit.cfa) {
                Ok(value) => caller.set(reg, value),
                Err(_) => caller.lose(reg.bit()),
            }
        }
        self.enter(&mut caller, exit.ra, exit.sp, self.rule.signal)?;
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
        let pc = self.regions.resolve(ra.read::<A>(self.task())?, sp)?;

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
