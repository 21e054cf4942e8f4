// SPDX-License-Identifier: GPL-2.0

//! Telling the open files that listen how a walk has ended.

use crate::{
    state::ModuleState,
    sys::{
        sample::Sample,
        uapi::{self, framewalk_note, framewalk_walk_note},
    },
    unwind::End,
};

/// Leaves a note of a walk that has found so many `callers`, for each file that has attached the
/// sampled process.
#[cold]
#[inline(never)]
pub(super) fn write(state: &ModuleState, sample: &Sample<'_>, callers: usize, end: End) {
    let process = state.processes.get(sample.mm(), sample.rcu());
    for listener in state.listeners.iter(sample.rcu()) {
        let has_attached = listener.lease.has_machine()
            || process.is_some_and(|process| process.attachment.has(&listener.lease));
        let Some(tid) = listener.reader.tid_of(sample).filter(|_| has_attached) else {
            continue;
        };
        listener.ring.push(&framewalk_walk_note {
            note: framewalk_note {
                kind: uapi::FRAMEWALK_NOTE_WALK as u16,
                size: size_of::<framewalk_walk_note>() as u16,
                tid,
                time: listener.reader.now(),
            },
            frames: sample.chain_length(callers) as u32,
            end: end as u32,
        });
    }
}
