// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The frames of interpreted and generated code, and their places among a stack's native frames.

use crate::profile::{intern, Frame, Set};

/// A recording can claim any depth. No module gives this many frames.
const MAX_STEPS: usize = 1 << 16;

/// A stack in some [`LanguageStacks`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StackId(pub(crate) u32);

impl StackId {
    /// The stack without frames.
    pub const NONE: Self = Self(0);
}

/// The innermost entry of a stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Step {
    /// The entries outside it, which were added earlier.
    pub outer: StackId,
    /// How many native frames are outside it, with the one in which it runs.
    pub depth: u32,
    /// Without a frame, it only says that its native frame is the runtime's.
    pub frame: Option<u32>,
}

/// Stacks as a tree, since most share their outer frames.
#[derive(Clone, Default)]
pub struct LanguageStacks {
    pub(crate) frames: Set<Frame>,
    /// That of a stack is at its id less one.
    pub(crate) steps: Set<Step>,
}

impl LanguageStacks {
    /// The index of a frame.
    pub fn frame(&mut self, frame: &Frame) -> u32 {
        intern(&mut self.frames, frame)
    }

    fn step(&mut self, outer: StackId, depth: u32, frame: Option<u32>) -> StackId {
        StackId(
            intern(
                &mut self.steps,
                &Step {
                    outer,
                    depth,
                    frame,
                },
            ) + 1,
        )
    }

    /// `stack` with `frames` inside it, which run in the native frame at `depth`. With none, that
    /// is only marked as the runtime's.
    pub fn push(&mut self, stack: StackId, depth: u32, frames: &[u32]) -> StackId {
        match frames {
            [] => self.step(stack, depth, None),
            _ => (frames.iter()).fold(stack, |stack, &it| self.step(stack, depth, Some(it))),
        }
    }

    /// The entries of a stack, from the outermost on.
    pub(crate) fn steps_of(&self, stack: StackId) -> Vec<Step> {
        let at = |id: StackId| self.steps.get_index(id.0.checked_sub(1)? as usize).copied();
        let steps = std::iter::successors(at(stack), |step| at(step.outer));
        let mut steps: Vec<_> = steps.take(MAX_STEPS).collect();
        steps.reverse();
        steps
    }

    /// The frames of a stack, from the outermost on.
    pub fn frames_of(&self, stack: StackId) -> Vec<&Frame> {
        let indices = self.steps_of(stack).into_iter().filter_map(|it| it.frame);
        indices.map(|it| &self.frames[it as usize]).collect()
    }

    /// Adds one of the stacks of `other`.
    pub(crate) fn copy(&mut self, other: &Self, stack: StackId) -> StackId {
        other
            .steps_of(stack)
            .iter()
            .fold(StackId::NONE, |stack, step| {
                let frame = step.frame.map(|it| self.frame(&other.frames[it as usize]));
                self.step(stack, step.depth, frame)
            })
    }
}

/// A native frame, with the functions that are inlined in it.
pub(crate) struct Native<'a> {
    pub frames: &'a [u32],
    /// Its program or library, if it has one.
    pub file: Option<u64>,
}

/// The frames of a whole stack, from the outermost on.
///
/// Unless `shows_all`, it leaves out the native frames in which the language's run, and those of
/// the runtime's file that only lead to them. What the innermost one has called stays, as does all
/// code of extensions.
pub(crate) fn merge(natives: &[Native<'_>], steps: &[Step], shows_all: bool) -> Box<[u32]> {
    let native_of = |step: &Step| natives.get((step.depth as usize).checked_sub(1)?);
    let mut files: Vec<_> = steps.iter().filter_map(|it| native_of(it)?.file).collect();
    files.dedup();
    let innermost = steps
        .iter()
        .rfind(|it| it.frame.is_some())
        .map_or(0, |it| it.depth);
    let (mut frames, mut rest) = (Vec::new(), steps);
    for (native, depth) in [None].into_iter().chain(natives.iter().map(Some)).zip(0..) {
        let own;
        (own, rest) = rest.split_at(rest.iter().take_while(|it| it.depth <= depth).count());
        let leads_there =
            |it: &Native<'_>| depth <= innermost && it.file.is_some_and(|it| files.contains(&it));
        let is_shown = |it: &&Native<'_>| shows_all || (own.is_empty() && !leads_there(it));
        frames.extend(native.filter(is_shown).iter().flat_map(|it| it.frames));
        frames.extend(own.iter().filter_map(|it| it.frame));
    }
    frames.extend(rest.iter().filter_map(|it| it.frame));
    frames.into()
}

#[cfg(test)]
#[test]
fn the_interpreter_is_folded_and_extensions_stay() {
    // libc, main, the loop, a call, an extension, the loop, a built-in function.
    let files = [1, 2, 2, 2, 3, 2, 2];
    let indices = [0, 1, 2, 3, 4, 5, 6].map(|it| [it]);
    let natives = files.iter().zip(&indices).map(|(&file, frames)| Native {
        frames,
        file: Some(file),
    });
    let (natives, mut stacks) = (Vec::from_iter(natives), LanguageStacks::default());
    let outer = stacks.push(StackId::NONE, 3, &[10, 11]);
    let stack = stacks.push(outer, 6, &[12]);
    let merged = |shows_all| merge(&natives, &stacks.steps_of(stack), shows_all);
    assert_eq!(*merged(false), [0, 10, 11, 4, 12, 6]);
    assert_eq!(*merged(true), [0, 1, 2, 10, 11, 3, 4, 5, 12, 6]);
}
