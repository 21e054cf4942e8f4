// SPDX-License-Identifier: GPL-2.0

//! Telling the open files that listen how a walk has ended, and what their recipes have found.

use super::recipe::{self, Mappings};
use crate::{
    process::{attachment::Right, listeners::Listener, recipes::Recipes},
    state::ModuleState,
    sys::{
        percpu::RecipeMemory,
        sample::Sample,
        uapi::{self, framewalk_frames_note, framewalk_note, framewalk_walk_note},
    },
    unwind::{
        recipe::{Frame, Outcome, NO_NATIVE},
        walk::Place,
        End,
    },
};

/// A walk that has ended.
pub(super) struct Walked<'a> {
    pub(super) callers: &'a [u64],
    pub(super) places: &'a [Place],
    pub(super) end: End,
}

/// The files that have attached the sampled process, each with its recipes if they may run.
fn audience<'a>(
    state: &'a ModuleState,
    sample: &'a Sample<'_>,
) -> impl Iterator<Item = (&'a Listener, Option<&'a Recipes>)> {
    let process = state.processes.get(sample.mm(), sample.rcu());
    state
        .listeners
        .iter(sample.rcu())
        .filter_map(move |listener| {
            let own = process.and_then(|process| process.attachment.right_of(&listener.lease));
            let right = own.max(listener.lease.right_to_machine())?;
            let may_run = |_: &_| {
                right == Right::Memory && !sample.is_compat() && listener.reader.may_read(sample)
            };
            Some((
                listener,
                state
                    .listeners
                    .recipes_of(listener, sample.rcu())
                    .filter(may_run),
            ))
        })
}

/// Whether a recipe will run that needs the places of these frames.
#[cold]
#[inline(never)]
pub(super) fn need_places(
    state: &ModuleState,
    sample: &Sample<'_>,
    callers: &[u64],
    memory: &mut RecipeMemory,
) -> bool {
    let (mappings, hint) = (Mappings::new(sample), memory.process_hint(sample));
    for (_, recipes) in audience(state, sample) {
        let found = recipes
            .filter(|recipes| recipes.iter().any(|it| it.needs_places))
            .and_then(|recipes| recipe::find(state, recipes, &mappings, callers, hint));
        if found.is_some_and(|found| found.recipe.needs_places) {
            return true;
        }
    }
    false
}

/// Leaves a note of a walk for each file that has attached the sampled process.
#[cold]
#[inline(never)]
pub(super) fn write(
    state: &ModuleState,
    sample: &Sample<'_>,
    walked: &Walked<'_>,
    mut memory: Option<&mut RecipeMemory>,
) {
    let mappings = Mappings::new(sample);
    for (listener, recipes) in audience(state, sample) {
        let Some(tid) = listener.reader.tid_of(sample) else {
            continue;
        };
        let walk = framewalk_walk_note {
            note: framewalk_note {
                kind: uapi::FRAMEWALK_NOTE_WALK as u16,
                size: size_of::<framewalk_walk_note>() as u16,
                tid,
                time: listener.reader.now(),
            },
            frames: sample.chain_length(walked.callers.len()) as u32,
            end: walked.end as u32,
        };
        let has_written = (recipes.zip(memory.as_deref_mut()))
            .filter(|_| walked.end != End::KernelEntry)
            .and_then(|(recipes, memory)| {
                let hint = memory.process_hint(sample);
                let found = recipe::find(state, recipes, &mappings, walked.callers, hint)?;
                let (owner, stack) = ((listener, recipes), (walked.callers, walked.places));
                let listed = recipe::run(&found, owner, &mappings, stack, walk.note, memory);
                write_frames(listener, walk, &found, listed)
            });
        if has_written.is_none() {
            listener.ring.push(&walk, 0, [].into_iter());
        }
    }
}

/// Leaves the note of a walk with what a recipe has listed, unless that is nothing.
fn write_frames(
    listener: &Listener,
    mut walk: framewalk_walk_note,
    found: &recipe::Match<'_>,
    (outcome, frames): (Outcome, &[Frame]),
) -> Option<()> {
    (outcome != Outcome::Whole || !frames.is_empty()).then_some(())?;
    walk.note.kind = uapi::FRAMEWALK_NOTE_FRAMES as u16;
    walk.note.size = size_of::<framewalk_frames_note>().wrapping_add(size_of_val(frames)) as u16;
    let header = framewalk_frames_note {
        walk,
        tag: found.recipe.tag,
        outcome: outcome as u32,
        anchor: found.anchor.map_or(NO_NATIVE, |index| index as u32),
        reserved: 0,
    };
    // All architectures that have recipes are little-endian.
    let words = |it: &Frame| {
        [
            it.name,
            u64::from(it.position) | (u64::from(it.native) << 32),
        ]
    };
    let count = frames.len().wrapping_mul(2);
    listener
        .ring
        .push(&header, count, frames.iter().flat_map(words));
    Some(())
}
