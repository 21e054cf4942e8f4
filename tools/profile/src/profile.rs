// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The named stacks of one event, from which every format is written.

use crate::verdict::{Verdict, Walk};
use framewalk_unwind::End;
use rustc_hash::FxBuildHasher;
use std::{
    ops::{AddAssign, Range},
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

pub type Set<T> = indexmap::IndexSet<T, FxBuildHasher>;
pub type Map<K, V> = indexmap::IndexMap<K, V, FxBuildHasher>;

/// Text with no character that a terminal or XML would take for something else.
pub type Name = Arc<str>;

/// Escapes control characters, and bytes that are not UTF-8.
pub fn name(bytes: impl AsRef<[u8]>) -> Name {
    let mut text = String::with_capacity(bytes.as_ref().len());
    for chunk in bytes.as_ref().utf8_chunks() {
        chunk.valid().chars().for_each(|it| match it {
            '\u{fffe}' | '\u{ffff}' => text.push(char::REPLACEMENT_CHARACTER),
            _ if it.is_control() => text.extend(it.escape_default()),
            _ => text.push(it),
        });
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text.into()
}

/// The file of the kernel's frames. That of a module's is below it, as in `[kernel]/[ext4]`.
pub const KERNEL: &str = "[kernel]";
/// The event whose samples weigh as much as their threads then wait.
pub const OFF_CPU: &str = "off-cpu";
/// The time on the CPU and off it, in one profile.
pub const WALL: &str = "wall";
/// The event of processor time in pprof files, and so that of `collect`.
pub const CPU: &str = "cpu";
pub const NANOSECONDS: &str = "nanoseconds";
/// In nanoseconds.
pub const MILLISECOND: u64 = 1_000_000;

/// A time as a profile has it, in nanoseconds.
pub fn since_epoch(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |it| it.as_nanos().try_into().unwrap_or(u64::MAX))
}

/// The time by `CLOCK_MONOTONIC`, in nanoseconds.
pub fn monotonic_now() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// Where an instruction is in its file. That is enough to name it later, and tells nothing of the
/// layout of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub offset: u64,
    /// The offsets at which the pages of its segment start and end.
    pub segment: (u64, u64),
}

impl Position {
    /// An offset that is not in `segment` gets its own page for one.
    pub fn new(offset: u64, segment: Range<u64>) -> Self {
        const IN_PAGE: u64 = 0xfff;
        let (first, last) = match segment.contains(&offset) {
            true => (segment.start, segment.end - 1),
            false => (offset, offset),
        };
        let segment = (first & !IN_PAGE, (last | IN_PAGE).saturating_add(1));
        Self { offset, segment }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: Name,
    /// The path of the program or library.
    pub file: Name,
    /// That file's, in hexadecimal, or nothing.
    pub build_id: Name,
    /// The source file and the line, or nothing and 0.
    pub source: Name,
    pub line: u32,
    /// The line at which the function starts, or 0.
    pub start_line: u32,
    pub is_inlined: bool,
    /// Only code in a file has one, and only if it was asked for, since it makes more stacks
    /// distinct.
    pub position: Option<Position>,
}

impl Frame {
    /// What stands for a function that has no name.
    pub fn stand_in(&self) -> Name {
        format!("[{}]", file_name(&self.file).trim_matches(['[', ']'])).into()
    }

    /// What stands for a function that has no name, but is known to start at an offset in its file.
    pub fn stand_in_at(&self, offset: u64) -> Name {
        format!("{}+{offset:#x}]", self.stand_in().trim_end_matches(']')).into()
    }

    pub fn is_unnamed(&self) -> bool {
        let rest = self
            .function
            .strip_prefix(self.stand_in().trim_end_matches(']'));
        rest.is_some_and(|it| it == "]" || it.starts_with("+0x"))
    }

    pub fn is_kernel(&self) -> bool {
        self.file.starts_with(KERNEL)
    }
}

/// Keys and values, in the order of the keys.
pub type Labels = Arc<[(Name, Name)]>;

pub fn label<'a>(labels: &'a Labels, key: &str) -> Option<&'a Name> {
    labels.iter().find(|it| *it.0 == *key).map(|it| &it.1)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Its index in [`Profile::labels`].
    pub labels: u32,
    pub walk: Walk,
    /// Indices in [`Profile::frames`], from the outermost on.
    pub frames: Box<[u32]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    pub samples: u64,
    /// The sum of their periods.
    pub weight: u64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.weight = self.weight.saturating_add(other.weight);
    }
}

/// One sample, for a timeline.
#[derive(Clone, Copy)]
pub struct Moment {
    /// In nanoseconds: since the epoch in a profile, and by the recording's clock before that.
    pub time: u64,
    pub weight: u64,
    pub pid: u32,
    pub tid: u32,
    pub stack: u32,
}

#[derive(Clone, Default)]
pub struct Profile {
    pub event: Name,
    /// That of the weights: `nanoseconds`, `count`, or what a pprof file says.
    pub unit: Name,
    /// In nanoseconds since the epoch.
    pub start: u64,
    pub end: u64,
    pub frames: Set<Frame>,
    pub labels: Set<Labels>,
    pub stacks: Map<Stack, Amount>,
    /// Empty unless it was asked for, since it grows with the samples.
    pub timeline: Vec<Moment>,
    /// The user frames that the kernel has unwound.
    pub unwound: u64,
}

impl Profile {
    /// One of the same event and time, without stacks.
    pub fn emptied(&self) -> Self {
        Self {
            event: self.event.clone(),
            unit: self.unit.clone(),
            start: self.start,
            end: self.end,
            ..Default::default()
        }
    }

    /// Returns the index of the stack.
    pub fn add(&mut self, stack: Stack, amount: Amount) -> u32 {
        let entry = self.stacks.entry(stack);
        let index = entry.index() as u32;
        *entry.or_default() += amount;
        index
    }

    /// Adds those stacks of `other` whose labels are wanted.
    pub fn merge(&mut self, other: &Self, is_wanted: impl Fn(&Labels) -> bool) {
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        self.unwound += other.unwound;
        let mut own_frames = vec![None; other.frames.len()];
        let indices = other.stacks.iter().map(|(stack, &amount)| {
            let labels = Some(other.labels_of(stack)).filter(|it| is_wanted(it))?;
            let own_frame = |&index: &u32| {
                let add = || intern(&mut self.frames, &other.frames[index as usize]);
                *own_frames[index as usize].get_or_insert_with(add)
            };
            let stack = Stack {
                frames: stack.frames.iter().map(own_frame).collect(),
                labels: intern(&mut self.labels, labels),
                walk: stack.walk,
            };
            Some(self.add(stack, amount))
        });
        let indices: Vec<_> = indices.collect();
        self.timeline
            .extend(other.timeline.iter().filter_map(|&moment| {
                let stack = indices[moment.stack as usize]?;
                Some(Moment { stack, ..moment })
            }));
    }

    /// Puts some frames in the place of each of its own, and adds up the stacks that become equal.
    pub(crate) fn replace_frames(&mut self, replacements: Vec<Vec<Frame>>) {
        self.frames.clear();
        let mut add = |frames: Vec<Frame>| {
            Vec::from_iter(frames.iter().map(|it| intern(&mut self.frames, it)))
        };
        let indices: Vec<_> = replacements.into_iter().map(&mut add).collect();
        let stacks = std::mem::take(&mut self.stacks)
            .into_iter()
            .map(|(stack, amount)| {
                let frames = stack.frames.iter().flat_map(|&it| &indices[it as usize]);
                let frames = frames.copied().collect();
                self.add(Stack { frames, ..stack }, amount)
            });
        let stacks: Vec<_> = stacks.collect();
        for moment in &mut self.timeline {
            moment.stack = stacks[moment.stack as usize];
        }
    }

    /// Keeps the samples of the timeline that are within a span, and of a wait the part that is.
    pub fn narrow_to(&mut self, span: &Range<u64>) {
        let has_waits = self.has_waits();
        self.timeline.retain_mut(|it| {
            if has_waits {
                let end = it.time.saturating_add(it.weight).min(span.end);
                if it.time < span.start && end > span.start {
                    it.time = span.start;
                }
                it.weight = end.saturating_sub(it.time);
            }
            span.contains(&it.time)
        });
        let all = std::mem::take(&mut self.stacks);
        for index in 0..self.timeline.len() {
            let Moment { stack, weight, .. } = self.timeline[index];
            if let Some((stack, _)) = all.get_index(stack as usize) {
                self.timeline[index].stack = self.add(stack.clone(), Amount { samples: 1, weight });
            }
        }
        (self.start, self.end) = (self.start.max(span.start), self.end.min(span.end));
    }

    pub fn frames_of<'a>(&'a self, stack: &'a Stack) -> impl DoubleEndedIterator<Item = &'a Frame> {
        stack
            .frames
            .iter()
            .map(|&frame| &self.frames[frame as usize])
    }

    pub fn labels_of(&self, stack: &Stack) -> &Labels {
        &self.labels[stack.labels as usize]
    }

    /// The name under which a stack is shown: its thread's, but in the profile of a whole host its
    /// process's.
    pub fn owner(&self, stack: &Stack) -> Option<&str> {
        let labels = self.labels_of(stack);
        label(labels, "thread")
            .filter(|_| label(labels, "host").is_none())
            .or(label(labels, "process"))
            .map(|it| &**it)
    }

    /// What a flame graph has below the frames of a stack, from the bottom up.
    pub fn roots(&self, stack: &Stack, with_owner: bool) -> impl Iterator<Item = &str> {
        let owner = self.owner(stack).filter(|_| with_owner);
        [stack.walk.root(), owner, stack.walk.reason()]
            .into_iter()
            .flatten()
    }

    pub fn total(&self) -> Amount {
        let mut total = Amount::default();
        self.stacks.values().for_each(|&amount| total += amount);
        total
    }

    /// The samples whose walks pass a test.
    pub fn samples_where(&self, test: impl Fn(Walk) -> bool) -> u64 {
        let stacks = self.stacks.iter().filter(|(stack, _)| test(stack.walk));
        stacks.fold(0, |sum, (_, amount)| sum.saturating_add(amount.samples))
    }

    /// The samples with a verdict, be it the unwinder's or a guess.
    pub fn samples_that(&self, verdict: Verdict) -> u64 {
        self.samples_where(|walk| walk.verdict() == Some(verdict))
    }

    /// The samples of which the unwinder has said that they ended so.
    pub fn samples_ended(&self, end: End) -> u64 {
        self.samples_where(|walk| walk == Walk::Ended(end))
    }

    /// Whether some of its samples weigh as much as a wait, so that counting them says nothing.
    pub fn has_waits(&self) -> bool {
        [OFF_CPU, WALL].contains(&&*self.event)
    }

    pub fn is_time(&self) -> bool {
        *self.unit == *NANOSECONDS
    }
}

/// Adds each of `more` to the profile of its event.
pub fn merge(profiles: &mut Vec<Profile>, more: Vec<Profile>) {
    for new in more {
        let is_same = |it: &&mut Profile| (&it.event, &it.unit) == (&new.event, &new.unit);
        match profiles.iter_mut().find(is_same) {
            Some(profile) => profile.merge(&new, |_| true),
            None => profiles.push(new),
        }
    }
}

/// The sum of the time on the CPU and the time off it, if there is a profile of each.
pub fn wall_time(profiles: &[Profile]) -> Option<Profile> {
    let mut wall = profiles
        .iter()
        .find(|it| it.is_time() && !it.has_waits())?
        .clone();
    wall.merge(profiles.iter().find(|it| *it.event == *OFF_CPU)?, |_| true);
    wall.event = WALL.into();
    Some(wall)
}

/// The index of a value in a set, which gets a copy if it has none.
pub fn intern<T: Clone + Eq + std::hash::Hash>(set: &mut Set<T>, value: &T) -> u32 {
    let known = set.get_index_of(value);
    known.unwrap_or_else(|| set.insert_full(value.clone()).0) as u32
}

#[cfg(test)]
#[test]
fn a_distant_time_does_not_wrap() {
    let after =
        |years: u64| since_epoch(UNIX_EPOCH + std::time::Duration::from_secs(years * 365 * 86400));
    assert!(after(630) > after(530));
}
