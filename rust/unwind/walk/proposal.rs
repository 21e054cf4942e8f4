// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a source says of a frame. The rule itself is too large to pass around, so the source leaves
//! it in a buffer.

use super::{
    address::Address,
    arch::{Arch, Record},
    frame::Frame,
    machine::Reg,
    rule::{Expr, Restore, Rule},
    Method,
};

/// What a rule rests on, the weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    /// Nothing shows that the rule is this frame's. Frames may be skipped, so the walk can no
    /// longer end as complete.
    Assumed,
    /// The source has recognised the frame, by its code or by the words on the stack.
    Recognised,
    /// It was worked out from instructions, and counts only if it finds a return address.
    Instructions,
    /// A table has it, or it is the layout of the kernel's signal frame.
    Table,
}

/// For how long the fast path may repeat a rule that has been verified.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// Not at all: it depends on this stack, or the fast path gets it from the table.
    Once,
    /// Until the epoch ends, if the code cannot change before.
    Epoch,
    /// The same, or else while the code from which it was read is unchanged.
    EpochOrCode,
    /// Only while that code is unchanged.
    Code,
    /// Until the epoch ends if the code cannot change, or else while the code at the pc is
    /// unchanged and the frame record is as far from sp.
    EpochOrShape,
}

#[derive(Clone, Copy)]
pub(super) struct Proposal {
    pub(super) method: Method,
    pub(super) evidence: Evidence,
    pub(super) lifetime: Lifetime,
    /// What the rule means by sp. It is the frame's own, unless the source knows better.
    pub(super) sp: Address,
    /// The frame record that the rule was made from, if that is all that is known of the frame.
    pub(super) record: Option<Address>,
    /// It was read on a path that passes no call, so the function surely returns that way.
    pub(super) passes_no_call: bool,
}

impl Proposal {
    #[inline]
    pub(super) fn new(method: Method, evidence: Evidence, sp: Address) -> Self {
        Self {
            method,
            evidence,
            lifetime: Lifetime::Once,
            sp,
            record: None,
            passes_no_call: false,
        }
    }

    /// For a frame that has saved nothing but what is in `slots`.
    #[inline(never)]
    pub(super) fn of_slots<A: Arch>(
        frame: &Frame,
        slots: Record,
        evidence: Evidence,
        rule: &mut Rule,
    ) -> Self {
        let saved = |slot: Address| Expr::saved_at(slot.since(slots.cfa) as i32);
        rule.begin(Expr::reg(A::MACHINE.sp(), 0), saved(slots.ra));
        if let Some(slot) = slots.fp {
            rule.set(frame.fp::<A>(), Restore::By(saved(slot)));
        }
        Self::new(Method::FramePointer, evidence, slots.cfa)
    }

    /// For a frame of which only the record at `fp` is known. It may have changed any register.
    #[inline(never)]
    pub(super) fn of_record<A: Arch>(
        frame: &Frame,
        (fp, record): (Address, Record),
        evidence: Evidence,
        rule: &mut Rule,
    ) -> Self {
        let proposal = Self::of_slots::<A>(frame, record, evidence, rule);
        // ARM and Thumb code each leave the other's frame pointer alone, as a rule.
        rule.lose(
            !(A::MACHINE.sp().bit() | A::MACHINE.fp().bit() | A::THUMB_FP.map_or(0, Reg::bit)),
        );
        Self {
            record: Some(fp),
            ..proposal
        }
    }

    /// For a frame whose return address is still in the link register, and which has pushed so
    /// much.
    #[inline]
    pub(super) fn of_link<A: Arch>(
        frame: &Frame,
        pushed: u64,
        method: Method,
        rule: &mut Rule,
    ) -> Option<Self> {
        rule.begin(
            Expr::reg(A::MACHINE.sp(), pushed as i32),
            Expr::reg(A::MACHINE.link()?, 0),
        );
        Some(Self::new(method, Evidence::Recognised, frame.sp))
    }
}
