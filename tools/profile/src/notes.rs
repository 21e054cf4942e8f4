// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the unwinder says of each walk, beside the callchain, and which sample that belongs to.

use crate::languages::{LanguageStacks, StackId};
use framewalk_unwind::End;
use rustc_hash::FxHashMap;

/// A sample and its note are at most so many nanoseconds apart. A walk takes microseconds, but the
/// host of a virtual machine can stop it for a whole time slice.
const MAX_DISTANCE: u64 = 50_000_000;

/// The end of one walk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Note {
    pub tid: u32,
    /// In nanoseconds, by `CLOCK_MONOTONIC`.
    pub time: u64,
    pub end: End,
    /// The user addresses in the callchain, the sampled one included.
    pub frames: u32,
    /// The frames of a language that go with them.
    pub language: StackId,
}

#[derive(Default)]
pub struct Notes {
    /// The notes of each thread, in the order of time.
    threads: FxHashMap<u32, Vec<Note>>,
    pub languages: LanguageStacks,
    /// Where [`Self::of`] last looked, in the notes of some thread.
    last_found: usize,
}

impl Notes {
    /// Adds a note. They may come in any order, but that of time is the fastest.
    pub fn add(&mut self, note: Note) {
        let notes = self.threads.entry(note.tid).or_default();
        match notes.last() {
            Some(last) if last.time > note.time => {
                notes.insert(notes.partition_point(|it| it.time <= note.time), note)
            }
            _ => notes.push(note),
        }
    }

    /// The note of a sample, which is the one just before or after it that has as many frames.
    /// Other profilers' walks leave notes too, so some are never asked for.
    pub fn of(&mut self, tid: u32, time: u64, frames: u32) -> Option<Note> {
        let notes = self.threads.get(&tid)?;
        // Samples come in the order of time, most often several of one thread.
        let is_first_after = |&index: &usize| {
            let pair = notes.get(index - 1..=index);
            matches!(pair, Some([before, after]) if before.time < time && time <= after.time)
        };
        let likely = Some(self.last_found + 1).filter(is_first_after);
        let after = likely.unwrap_or_else(|| notes.partition_point(|it| it.time < time));
        self.last_found = after;
        let neighbours = notes[after.saturating_sub(1)..].iter().take(3);
        let fitting = neighbours.filter(|it| it.frames == frames);
        // The kernel dates a sample before it walks the stack, except with PEBS, where the walk
        // comes microseconds earlier. So an earlier note must be much nearer to be preferred.
        let distance = |note: &Note| match note.time.checked_sub(time) {
            Some(later) => later,
            None => (time - note.time).saturating_mul(64),
        };
        let nearest = fitting.min_by_key(|it| distance(it))?;
        (distance(nearest) <= MAX_DISTANCE).then_some(*nearest)
    }

    /// Drops the notes that no sample from this time on can have.
    pub fn forget_before(&mut self, time: u64) {
        self.threads.retain(|_, notes| {
            notes.retain(|it| it.time >= time.saturating_sub(MAX_DISTANCE));
            !notes.is_empty()
        });
    }

    /// Drops the stacks of languages that no note has, and gives the others new ids.
    pub(crate) fn sweep(&mut self) {
        let old = std::mem::take(&mut self.languages);
        for note in self.threads.values_mut().flatten() {
            note.language = self.languages.copy(&old, note.language);
        }
    }
}

impl FromIterator<Note> for Notes {
    fn from_iter<T: IntoIterator<Item = Note>>(notes: T) -> Self {
        let (mut sorted, mut all) = (Vec::from_iter(notes), Self::default());
        sorted.sort_by_key(|it| it.time);
        sorted.into_iter().for_each(|note| all.add(note));
        all
    }
}

#[cfg(test)]
#[test]
fn a_sample_gets_its_own_note() {
    let note = |tid, microseconds: u64, end, frames| Note {
        tid,
        time: microseconds * 1000,
        end,
        frames,
        language: StackId::NONE,
    };
    let mut notes = Notes::from_iter([
        // A slow walk, which ends nearer to the next sample than to its own.
        note(1, 1200, End::Uncertain, 5),
        note(1, 1450, End::Complete, 5),
        note(1, 1705, End::NoRule, 2),
        note(2, 1001, End::BadSp, 5),
    ]);
    let mut end =
        |tid, microseconds: u64, frames| Some(notes.of(tid, microseconds * 1000, frames)?.end);
    assert_eq!(end(1, 1000, 5), Some(End::Uncertain));
    assert_eq!(end(1, 1250, 5), Some(End::Complete));
    assert_eq!(end(1, 1706, 2), Some(End::NoRule));
    assert_eq!(end(2, 1000, 5), Some(End::BadSp));
    // The notes of these are lost.
    assert_eq!(
        [end(1, 1500, 9), end(1, 9000, 2), end(3, 1000, 5)],
        [None; 3]
    );
}
