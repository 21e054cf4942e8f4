// SPDX-License-Identifier: GPL-2.0

//! The named stacks of one event, from which every format is written.

use framewalk::Text;
use rustc_hash::FxBuildHasher;
use std::{
    ops::AddAssign,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

pub type Set<T> = indexmap::IndexSet<T, FxBuildHasher>;
pub type Map<K, V> = indexmap::IndexMap<K, V, FxBuildHasher>;

/// Text with no character that a terminal or XML would take for something else.
pub type Name = Arc<str>;

pub fn name(bytes: impl AsRef<[u8]>) -> Name {
    let escaped = Text::from(bytes.as_ref()).to_string();
    escaped.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}").into()
}

/// The root of the stacks that do not reach their outermost frame.
pub const BROKEN: &str = "[broken stacks]";
/// The file of the kernel's frames.
pub const KERNEL: &str = "[kernel]";
/// The event whose samples weigh as much as their threads then wait.
pub const OFF_CPU: &str = "off-cpu";
pub const NANOSECONDS: &str = "nanoseconds";
/// In nanoseconds.
pub const MILLISECOND: u64 = 1_000_000;

/// A time as a profile has it, in nanoseconds.
pub fn since_epoch(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |it| it.as_nanos().try_into().unwrap_or(u64::MAX))
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: Name,
    /// The path of the program or library.
    pub file: Name,
    /// The source file and the line, or nothing and 0.
    pub source: Name,
    pub line: u32,
    pub is_inlined: bool,
}

impl Frame {
    /// What stands for a function that has no name.
    pub fn stand_in(&self) -> Name {
        format!("[{}]", file_name(&self.file).trim_matches(['[', ']'])).into()
    }

    pub fn is_kernel(&self) -> bool {
        *self.file == *KERNEL
    }
}

/// What became of the user part of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Walk {
    Whole,
    Broken,
    /// It is a kernel thread's, or none was asked for.
    None,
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

    /// Adds a stack that is `other`'s.
    pub fn add_from(&mut self, other: &Self, stack: &Stack, amount: Amount) -> u32 {
        let frames = other.frames_of(stack);
        let frames = frames
            .map(|frame| intern(&mut self.frames, frame))
            .collect();
        let labels = intern(&mut self.labels, other.labels_of(stack));
        let walk = stack.walk;
        self.add(
            Stack {
                labels,
                walk,
                frames,
            },
            amount,
        )
    }

    /// Adds those stacks of `other` whose labels are wanted.
    pub fn merge(&mut self, other: &Self, is_wanted: impl Fn(&Labels) -> bool) {
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        self.unwound += other.unwound;
        let indices = other.stacks.iter().map(|(stack, &amount)| {
            is_wanted(other.labels_of(stack)).then(|| self.add_from(other, stack, amount))
        });
        let indices: Vec<_> = indices.collect();
        self.timeline
            .extend(other.timeline.iter().filter_map(|&moment| {
                let stack = indices[moment.stack as usize]?;
                Some(Moment { stack, ..moment })
            }));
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

    /// The name of a stack's thread, or else of its process.
    pub fn owner(&self, stack: &Stack) -> Option<&str> {
        let labels = self.labels_of(stack);
        label(labels, "thread")
            .or(label(labels, "process"))
            .map(|it| &**it)
    }

    /// What a flame graph has for a stack, from the bottom up.
    pub fn path<'a>(&'a self, stack: &'a Stack, with_owner: bool) -> Vec<&'a str> {
        let broken = (stack.walk == Walk::Broken).then_some(BROKEN);
        let roots = broken
            .into_iter()
            .chain(self.owner(stack).filter(|_| with_owner));
        roots
            .chain(self.frames_of(stack).map(|frame| &*frame.function))
            .collect()
    }

    pub fn total(&self) -> Amount {
        let mut total = Amount::default();
        self.stacks.values().for_each(|&amount| total += amount);
        total
    }

    pub fn samples_that(&self, walk: Walk) -> u64 {
        let stacks = self.stacks.iter().filter(|(stack, _)| stack.walk == walk);
        stacks.fold(0, |sum, (_, amount)| sum.saturating_add(amount.samples))
    }

    pub fn is_time(&self) -> bool {
        *self.unit == *NANOSECONDS
    }
}

/// The index of a value in a set, which gets a copy if it has none.
pub fn intern<T: Clone + Eq + std::hash::Hash>(set: &mut Set<T>, value: &T) -> u32 {
    let known = set.get_index_of(value);
    known.unwrap_or_else(|| set.insert_full(value.clone()).0) as u32
}

#[cfg(test)]
#[test]
fn a_distant_time_does_not_wrap() {
    let time = |text| since_epoch(humantime::parse_rfc3339(text).unwrap());
    assert!(time("2600-01-01T00:00:00Z") > time("2500-01-01T00:00:00Z"));
}
