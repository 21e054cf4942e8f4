// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The callchain that a walk builds.

use super::{address::Address, proposal::Evidence, End, Method};

/// Where a frame is on the stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Its sp, or on arm64 a lower bound.
    pub sp: u64,
    /// What it has in the frame pointer's register, or 0 if that is not known.
    pub fp: u64,
}

/// Hears how the frames of a walk were unwound.
pub trait Observer {
    /// The next `count` return addresses were found by `method`.
    fn frames(&mut self, method: Method, count: usize);

    /// The walk starts again from the top, so what it has told so far does not count.
    fn restart(&mut self) {}

    /// Whether to call [`Self::place`]. The walk then takes one frame at a time, which is slower.
    fn wants_places(&self) -> bool {
        false
    }

    /// The place of a frame. The sampled one has the index 0.
    fn place(&mut self, _index: usize, _place: Place) {}
}

impl Observer for () {
    fn frames(&mut self, _method: Method, _count: usize) {}
}

pub(super) struct Chain<'a, O> {
    entries: &'a mut [u64],
    pub(super) len: usize,
    observer: &'a mut O,
    /// The weakest evidence of any step. The fast path repeats only steps that were not assumed.
    pub(super) weakest: Evidence,
}

impl<'a, O: Observer> Chain<'a, O> {
    #[inline]
    pub(super) fn new(entries: &'a mut [u64], observer: &'a mut O) -> Self {
        Self {
            entries,
            len: 0,
            observer,
            weakest: Evidence::Table,
        }
    }

    #[inline]
    pub(super) fn push(&mut self, ra: Address, method: Method) -> Result<(), End> {
        *self.entries.get_mut(self.len).ok_or(End::DepthLimit)? = ra.0;
        self.grow(1, method);
        Ok(())
    }

    /// Tells the observer where the newest frame is, and returns whether it wants to know.
    #[inline(always)]
    pub(super) fn place(&mut self, sp: Address, fp: impl FnOnce() -> Option<u64>) -> bool {
        let is_wanted = self.observer.wants_places();
        if is_wanted {
            let (sp, fp) = (sp.0, fp().unwrap_or(0));
            self.observer.place(self.len, Place { sp, fp });
        }
        is_wanted
    }

    /// The entries that are not used yet.
    #[inline]
    pub(super) fn free(&mut self) -> &mut [u64] {
        self.entries.get_mut(self.len..).unwrap_or_default()
    }

    /// Takes in the first `count` of [`Self::free`].
    #[inline]
    pub(super) fn grow(&mut self, count: usize, method: Method) {
        self.len = self.len.wrapping_add(count);
        self.observer.frames(method, count);
    }

    #[inline]
    pub(super) fn so_far(&self) -> &[u64] {
        self.entries.get(..self.len).unwrap_or_default()
    }

    /// The verdict on a walk that has stopped for this reason. The weakest evidence decides.
    #[inline]
    pub(super) fn verdict(&self, end: End) -> End {
        match (end, self.weakest) {
            (End::Complete, Evidence::Assumed) => End::Uncertain,
            _ => end,
        }
    }

    pub(super) fn restart(&mut self) {
        (self.len, self.weakest) = (0, Evidence::Table);
        self.observer.restart();
    }
}
