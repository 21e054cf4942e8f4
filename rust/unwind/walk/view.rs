// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a source may look at. It changes as it remembers lookups and spends its budget, but nothing
//! that a source does with it moves a frame or decides a later step.

use super::{
    address::Address,
    arch::Arch,
    budget::Meter,
    code,
    readings::{Kept, Question, Readings},
    regions::Regions,
    Task,
};

/// What the walk may do where code has no rule. [`Task::reads_code`] adds
/// [`Method::Code`](super::Method::Code).
#[derive(Clone, Copy, Debug)]
pub struct Fallbacks {
    /// Use [`Method::FramePointer`](super::Method::FramePointer).
    pub frame_pointer: bool,
    /// Use [`Method::Leaf`](super::Method::Leaf).
    pub leaf: bool,
}

impl Fallbacks {
    /// Everything.
    pub const ALL: Self = Self {
        frame_pointer: true,
        leaf: true,
    };
}

pub(super) struct View<'a, A, T: Task> {
    pub(super) regions: Regions<'a, A, T>,
    pub(super) fallbacks: Fallbacks,
    pub(super) meter: Meter<'a>,
    pub(super) reader: &'a mut code::Scratch,
    pub(super) readings: Option<&'a mut Readings>,
    /// An earlier try at this stack has broken after a table's rule led to no call.
    pub(super) checks_table_rules: bool,
    /// An earlier try has ended in memory that is not executable, which may therefore be data.
    pub(super) refuses_writable: bool,
}

impl<'a, A: Arch, T: Task> View<'a, A, T> {
    #[inline(always)]
    pub(super) fn task(&self) -> &'a T {
        self.regions.task
    }

    /// What an earlier walk has read for `question`, if that code is unchanged.
    #[inline(always)]
    pub(super) fn kept(&self, question: &Question) -> Option<&Kept> {
        self.readings.as_ref()?.get(self.task(), question)
    }

    /// Whether the instructions at `pc` may be read.
    pub(super) fn may_read(&mut self, pc: Address) -> bool {
        self.task().reads_code() && self.regions.seeks_evidence(pc)
    }
}
