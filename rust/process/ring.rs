// SPDX-License-Identifier: GPL-2.0

//! A ring of notes that walks on all CPUs write, in any context, and that one task reads.
//!
//! A writer claims its words by advancing `head`, and stores the first of them last. That one holds
//! the note's size and so is never 0, and the reader stops at a 0. The reader clears the words that
//! it has taken before it advances `tail`. Nobody ever waits.

use crate::sys::{array::Zeroed, task, uapi::framewalk_note, user::Plain};
use core::{
    mem::offset_of,
    ops::Range,
    sync::atomic::{
        AtomicBool, AtomicU64, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release},
    },
};
use kernel::prelude::*;

const WORD: usize = size_of::<u64>();

pub(crate) struct Ring {
    /// Their number is a power of two.
    words: Zeroed<AtomicU64>,
    /// How many words have been claimed, and how many taken. Both wrap.
    head: AtomicUsize,
    tail: AtomicUsize,
    lost: AtomicU64,
    is_being_read: AtomicBool,
}

/// The words of the note that starts with `first`.
fn length_of_note(first: u64) -> usize {
    const AT: usize = offset_of!(framewalk_note, size);
    let bytes = first.to_ne_bytes();
    usize::from(u16::from_ne_bytes([bytes[AT], bytes[AT + 1]])) / WORD
}

impl Ring {
    /// `bytes` is a power of two.
    pub(crate) fn new(bytes: usize) -> Result<Self> {
        Ok(Self {
            words: Zeroed::words(bytes / WORD)?,
            head: AtomicUsize::new(0),
            tail: AtomicUsize::new(0),
            lost: AtomicU64::new(0),
            is_being_read: AtomicBool::new(false),
        })
    }

    /// The words at these `offsets` from the position `start`.
    #[inline]
    fn span(
        &self,
        start: usize,
        offsets: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = &AtomicU64> {
        let mask = self.words.len().wrapping_sub(1);
        offsets.filter_map(move |offset| self.words.get(start.wrapping_add(offset) & mask))
    }

    /// Adds a note, which starts with a `framewalk_note` and ends with `count` words of `tail`. If
    /// there is no room, it counts the note as lost and returns false. Any context.
    #[inline]
    pub(crate) fn push(
        &self,
        note: &impl Plain,
        count: usize,
        tail: impl Iterator<Item = u64>,
    ) -> bool {
        let values = note.as_bytes().chunks_exact(WORD);
        let (fixed, length) = (values.len(), values.len().wrapping_add(count));
        // If `tail` has overtaken `head` since that was loaded, the exchange fails anyway.
        let claim = |head: usize| {
            let end = head.wrapping_add(length);
            let used = end.wrapping_sub(self.tail.load(Acquire)) as isize;
            (used <= self.words.len() as isize).then_some(end)
        };
        let Ok(start) = self.head.fetch_update(Relaxed, Relaxed, claim) else {
            self.lost.fetch_add(1, Relaxed);
            return false;
        };
        for (word, value) in self.span(start, fixed..length).zip(tail) {
            word.store(value, Relaxed);
        }
        for (word, value) in self.span(start, 0..fixed).rev().zip(values.rev()) {
            word.store(value.try_into().map_or(0, u64::from_ne_bytes), Release);
        }
        true
    }

    /// How many notes have found the ring full.
    pub(crate) fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }

    /// Passes the oldest notes that fit in `room` bytes to `write`, and returns their bytes. If
    /// that fails, they stay in the ring.
    pub(crate) fn take(&self, room: usize, write: impl FnMut(&[u8]) -> Result) -> Result<usize> {
        if self.is_being_read.swap(true, Acquire) {
            return Err(EBUSY);
        }
        let taken = self.take_alone(room / WORD, write);
        self.is_being_read.store(false, Release);
        Ok(taken?.wrapping_mul(WORD))
    }

    /// The words of the finished notes from `tail` on that fit in `room` words.
    fn finished(&self, tail: usize, room: usize) -> Result<usize> {
        let mut words = 0;
        while let Some(first) = self.span(tail, words..self.words.len()).next() {
            match words.saturating_add(length_of_note(first.load(Acquire))) {
                end if end > room && words == 0 => return Err(EOVERFLOW),
                end if end > room || end == words => break,
                end => words = end,
            }
        }
        Ok(words)
    }

    fn take_alone(&self, room: usize, mut write: impl FnMut(&[u8]) -> Result) -> Result<usize> {
        const BATCH: usize = 32;
        let tail = self.tail.load(Relaxed);
        let words = self.finished(tail, room)?;
        for done in (0..words).step_by(BATCH) {
            let mut batch = [[0; WORD]; BATCH];
            let span = self.span(tail, done..words);
            let count = batch
                .iter_mut()
                .zip(span)
                .map(|(to, word)| *to = word.load(Relaxed).to_ne_bytes())
                .count();
            write(batch.get(..count).unwrap_or_default().as_flattened())?;
            task::pause()?;
        }
        self.span(tail, 0..words)
            .for_each(|word| word.store(0, Relaxed));
        self.tail.store(tail.wrapping_add(words), Release);
        Ok(words)
    }
}
