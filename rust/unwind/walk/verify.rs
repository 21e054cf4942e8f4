// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checking a proposal. Every rule of the slow path comes through [`verify`], whatever its source.

use super::{
    address::Address,
    arch::{signal, Arch, Stopped},
    frame::{Frame, Lazy},
    proposal::{Evidence, Proposal},
    record,
    rule::{Expr, Restore, Rule},
    runtime::hotspot,
    view::View,
    End, Method, Task,
};

/// How often one walk may go down to another stack.
const SWITCHES: u8 = 32;

/// Where a rule leads.
#[derive(Clone, Copy)]
pub(super) struct Exit {
    pub(super) cfa: Address,
    pub(super) ra: Lazy,
    /// The caller's.
    pub(super) sp: Address,
}

impl Exit {
    /// Where `rule` leads from `frame`, with `own_sp` for that frame's sp.
    #[inline(never)]
    pub(super) fn of<A: Arch>(
        task: &impl Task,
        frame: &Frame,
        own_sp: Address,
        rule: &Rule,
    ) -> Result<Self, End> {
        let cfa = Address(
            frame
                .evaluate::<A>(task, &rule.cfa, own_sp, Address(0))?
                .read::<A>(task)?,
        );
        let ra = frame.evaluate::<A>(task, &rule.ra, own_sp, cfa)?;
        let from_sp = rule.needs_sp(A::MACHINE);
        let sp = match rule.get(A::MACHINE.sp()) {
            Restore::By(expr) => Address(
                frame
                    .evaluate::<A>(task, &expr, own_sp, cfa)?
                    .read::<A>(task)?,
            ),
            // A frame includes its return address. The CFA of glibc's resolver on AArch64 leaves
            // out the pair that the PLT has pushed.
            _ if from_sp && !rule.signal && rule.ra == Expr::saved_at(rule.ra.offset.max(0)) => {
                cfa.offset(rule.ra.offset.into()).plus(A::WORD)
            }
            _ if frame.pc_is_exact && cfa == frame.sp => {
                let (pc, sp, fp) = (frame.pc, frame.sp, None);
                let get = |reg| frame.get::<A>(task, reg).ok();
                cfa.plus(A::left_by_plt(task, Stopped { pc, sp, fp }, get))
            }
            _ => cfa,
        };

        // A frame whose return address is in a register need take no stack. One that is not found
        // from sp alone can be on another stack. A signal can interrupt code whose sp is anywhere.
        let is_plain =
            from_sp && own_sp == frame.sp && rule.cfa.is_simple() && !rule.cfa.load && sp == cfa;
        let may_stay =
            matches!(ra, Lazy::Value(_)) || (frame.pc_is_exact && A::MACHINE.link().is_some());
        let is_sound = (sp != frame.sp || may_stay)
            && (sp >= frame.sp || !is_plain)
            && sp.0 & A::WORD.wrapping_sub(1) == 0;
        let loops = sp < frame.sp && (frame.switches >= SWITCHES || sp == frame.last_switch);
        ((is_sound || rule.signal) && !loops)
            .then_some(Self { cfa, ra, sp })
            .ok_or(End::BadSp)
    }

    /// Where `rule` has the caller's frame pointer.
    pub(super) fn callers_fp<A: Arch>(
        &self,
        task: &impl Task,
        frame: &Frame,
        own_sp: Address,
        rule: &Rule,
    ) -> Option<Lazy> {
        match rule.get(frame.fp::<A>()) {
            Restore::By(expr) => frame.evaluate::<A>(task, &expr, own_sp, self.cfa).ok(),
            Restore::Same => frame.fp_value::<A>(task).ok().map(Lazy::Value),
            Restore::Lost => None,
        }
    }
}

/// A proposal that has passed.
#[derive(Clone, Copy)]
pub(super) struct Verified {
    pub(super) proposal: Proposal,
    pub(super) exit: Exit,
    /// The caller's pc, with its Thumb bit.
    pub(super) pc: Address,
    /// The rule leads through the record to which the frame pointer points.
    pub(super) is_record: bool,
}

/// Any rule must move up the stack, or to another, and lead to code. Weaker evidence needs more.
#[inline(never)]
pub(super) fn verify<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    mut proposal: Proposal,
    rule: &Rule,
) -> Result<Verified, End> {
    let task = view.task();
    let exit = Exit::of::<A>(task, frame, proposal.sp, rule)?;
    let word = exit.ra.read::<A>(task)?;
    let pc = view.regions.resolve(word, exit.sp).or_else(|end| {
        let pc = (!view.refuses_writable && !rule.signal)
            .then(|| view.regions.resolve_writable(word, exit.sp));
        pc.flatten().ok_or(end)
    })?;
    if (pc, exit.sp) == (frame.address(), frame.sp) {
        return Err(End::BadSp);
    }

    let mut is_record = proposal.record.is_some();
    let is_borne_out = match proposal.evidence {
        // Most ARM code has other things in its frame pointers, such as an array of functions.
        _ if is_record && A::THUMB_FP.is_some() => {
            A::call_before(task, pc).is_some()
                || signal::starts_trampoline::<A>(task, Address(pc.0 & !1))
        }
        Evidence::Table => true,
        Evidence::Instructions => {
            let callers_fp = exit.callers_fp::<A>(task, frame, proposal.sp, rule);
            let own = record::of(&mut view.regions, frame).filter(|_| view.fallbacks.frame_pointer);
            let is_own = own.is_some_and(|(_, record)| {
                exit.ra == Lazy::At(record.ra) && callers_fp == record.fp.map(Lazy::At)
            });
            if is_own && proposal.method == Method::Code {
                (is_record, proposal.method) = (true, Method::FramePointer);
            }
            is_own
                || is_return_address(view, pc, &exit)
                || is_planted(view, &proposal, &exit, callers_fp)
        }
        // Nothing but its return address tells a frame record from any other pair of words, unless
        // it is the next in a chain, or the stack up to it has been searched.
        Evidence::Recognised if !is_record || exit.sp > frame.sp => true,
        _ => {
            frame.reached_by_record
                || !view.regions.seeks_evidence(frame.pc)
                || is_return_address(view, pc, &exit)
        }
    };
    is_borne_out
        .then_some(Verified {
            proposal,
            exit,
            pc,
            is_record,
        })
        .ok_or(End::BadPc)
}

fn is_return_address<A: Arch, T: Task>(view: &View<'_, A, T>, pc: Address, exit: &Exit) -> bool {
    view.regions.follows_call(pc, exit.sp) || hotspot::is_return_entry::<A>(view.task(), pc)
}

/// An interpreter, or the start of a fiber, pushes an address and jumps. Its chain of frame
/// pointers goes on from there, or ends.
fn is_planted<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    proposal: &Proposal,
    exit: &Exit,
    callers_fp: Option<Lazy>,
) -> bool {
    let task = view.task();
    match (callers_fp.map(|fp| fp.read::<A>(task)), exit.ra) {
        (Some(Ok(0)), _) => proposal.passes_no_call,
        (Some(Ok(fp)), Lazy::At(slot))
            if fp >= exit.sp.0 && callers_fp == Some(Lazy::At(slot.minus(A::WORD))) =>
        {
            let next = A::read_word(task, Address(fp).plus(A::WORD));
            next.is_some_and(|next| view.regions.resolve(next, Address(fp)).is_ok())
        }
        _ => false,
    }
}
