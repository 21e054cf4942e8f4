// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What walks keep for the next.

use super::{
    budget::Budget,
    code,
    frame::Frame,
    layout::Layout,
    readings::Readings,
    rule::Rule,
    steps::{Memo, Steps},
    Task,
};

/// The processes whose layouts are kept.
const LAYOUTS: usize = 16;

/// What every walk needs and a kernel's stack has no room for. Its bytes may all be zero.
pub struct Scratch {
    pub(super) frame: Frame,
    pub(super) rule: Rule,
    pub(super) reader: code::Scratch,
    pub(super) budget: Budget,
}

impl Scratch {
    /// A new one.
    pub const EMPTY: Self = Self {
        frame: Frame::BLANK,
        rule: Rule::BLANK,
        reader: code::Scratch::EMPTY,
        budget: Budget::FULL,
    };
}

/// The rules that were used last, and where some processes have code. Its bytes may all be zero.
#[repr(C, align(128))]
pub struct Recent {
    steps: Steps,
    layouts: [Layout; LAYOUTS],
    scratch: Scratch,
}

/// What walks remember. It holds no reference, so nothing has to be flushed when a table or a
/// process goes.
pub struct Cache {
    pub(super) recent: Recent,
    pub(super) readings: Readings,
}

impl Cache {
    /// An empty cache.
    pub const EMPTY: Self = Self {
        recent: Recent {
            steps: Steps::EMPTY,
            layouts: [Layout::EMPTY; LAYOUTS],
            scratch: Scratch::EMPTY,
        },
        readings: Readings::EMPTY,
    };
}

impl Recent {
    /// The parts that are for a walk of `task`.
    #[inline(always)]
    pub(super) fn open(&mut self, task: &impl Task) -> (Option<Memo<'_>>, &mut Scratch) {
        let epoch = task.epoch();
        let name = epoch.map_or(0, |epoch| epoch.process[0]);
        let index = name.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> const { 64 - LAYOUTS.ilog2() };
        let steps = &mut self.steps;
        let memo = self.layouts.get_mut(index as usize).map(|layout| {
            layout.enter(epoch);
            Memo { steps, layout }
        });
        (memo, &mut self.scratch)
    }
}
