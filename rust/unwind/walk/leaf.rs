// SPDX-License-Identifier: GPL-2.0

//! A running function that has pushed little or nothing, on the evidence of a trial: the walk from
//! its supposed caller reaches the outermost frame by rules.

use super::{
    address::Address,
    arch::{Arch, Call},
    frame::{Frame, Lazy},
    machine::Reg,
    regions::Regions,
    slow::{Attempt, Walker},
    table::Found,
    Method, Task,
};

/// The largest function without a rule that a direct call is taken to have led into.
const LEAF_SIZE: u64 = 64 << 10;
/// The same, if the caller has no rule either.
const STUB_SIZE: u64 = 64;

impl<A: Arch, T: Task> Walker<'_, '_, '_, A, T> {
    #[inline(never)]
    pub(super) fn by_leaf(&mut self, frame: &mut Frame) -> Attempt {
        if !frame.stopped || !self.fallbacks.leaf {
            return None;
        }
        let mut sizes = A::LEAF_FRAMES.iter();
        sizes.find_map(|&pushed| self.leave_leaf(frame, pushed))?;
        Some(Ok(Method::Leaf))
    }

    fn leave_leaf(&mut self, frame: &mut Frame, pushed: u64) -> Option<()> {
        let task = self.task();
        let above = frame.sp.plus(pushed);
        let (word, sp) = match A::MACHINE.link() {
            Some(link) => (frame.get::<A>(task, link).ok()?, above),
            None => (A::read_word(task, above)?, above.plus(A::WORD)),
        };
        let ra = self.regions.resolve(word, sp).ok()?;
        let call = A::call_before(task, ra)?;

        let leave = |this: &mut Self, frame: &mut Frame| {
            this.enter(frame, Lazy::Value(word), sp, false).ok()?;
            frame.lose(A::MACHINE.link().map_or(0, Reg::bit));
            Some(())
        };
        let mut start = *frame;
        leave(self, &mut start)?;
        // A stub of the crt files calls another. Only so short a distance makes up for the rule
        // that the caller lacks.
        let is_near = matches!(call, Call::Direct(target) if frame.pc.since(target) < STUB_SIZE);
        if is_near
            && self.fallbacks.frame_pointer
            && self.find(start.rule_address()) == Found::Nothing
        {
            let (fp, record) = self.record(&start)?;
            self.follow(&mut start, fp, record)?.ok()?;
            self.recover_sp(&mut start);
        }
        let callers_cfa = self.trial(&mut start)?;

        // If the frame pointer is below the supposed caller's CFA, it may be this function's own,
        // and the word a leftover of some earlier call. Then the calls must show that it is not.
        if let Some((fp, record)) = self.record(frame) {
            let strip = |word| Regions::<A, T>::strip(task, word);
            let records_ra = A::read_word(task, record.ra).map(strip);
            let is_own = fp < sp && records_ra == Some(strip(word));
            let may_be_own = (frame.sp..callers_cfa).contains(&fp) && A::MACHINE.link().is_none();
            let is_others =
                |this: &mut Self| records_ra.is_some_and(|ra| this.calls_code_with_rule(ra));
            if is_own || (may_be_own && !self.leads_to(call, frame.pc) && !is_others(self)) {
                return None;
            }
        }
        leave(self, frame)
    }

    /// Whether `call` is likely to have led to the code without a rule at `pc`.
    fn leads_to(&mut self, call: Call, pc: Address) -> bool {
        let Call::Direct(target) = call else {
            return false;
        };
        A::is_plt_entry(self.task(), target)
            || (pc.since(target) < LEAF_SIZE && self.find(target) == Found::Nothing)
    }

    /// Whether `ra` follows a direct call to a function that has a rule.
    fn calls_code_with_rule(&mut self, ra: Address) -> bool {
        let Some(Call::Direct(target)) = A::call_before(self.task(), ra) else {
            return false;
        };
        !A::is_plt_entry(self.task(), target) && matches!(self.find(target), Found::Rule(_))
    }
}
