// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the module says beside each callchain, for `record` and `collect`: how the walk ended, and
//! the frames of a language.

mod runtimes;

pub use runtimes::{runtimes_in, Runtimes};

use crate::{cpus, output::Output};
use framewalk::{abi::FRAMEWALK_NOTES_MAX_BYTES, Device, Error, Process, Result};
use framewalk_languages::{List, Names};
use framewalk_profile::{
    languages::{LanguageStacks, StackId},
    notes::Note,
};
use framewalk_unwind::recipe::Outcome;
use serde::Serialize;
use std::sync::Arc;

/// Attaches a process, or else the machine, while `device` is open. If the caller may not read its
/// memory, it gets machine frames only.
pub fn attach(device: &Device, process: Option<&Process>, out: &mut Output) -> Result {
    let Err(refusal) = device.attach_with_memory(process) else {
        return Ok(());
    };
    device.attach_while_open(process)?;
    if process.is_none_or(|it| !runtimes_in(it).is_empty()) {
        let cure = match refusal {
            Error::Permission { .. } => "they take the right to attach a debugger, so run as root",
            _ => "the loaded module is older than this program; run `rmmod framewalk` as root",
        };
        out.note(
            "warning",
            &format!("there will be no frames of Python, Java and the like: {cure}"),
        );
    }
    Ok(())
}

/// The samples for which a recipe has run, by what came of it.
#[derive(Clone, Copy, Default, Serialize)]
pub struct LanguageCounts {
    pub listed: u64,
    /// The runtime was changing its list of frames.
    pub inconsistent: u64,
    /// Recipes had used up their share of the CPU.
    pub out_of_budget: u64,
}

pub struct Listener {
    pub runtimes: Arc<Runtimes>,
    pub counts: LanguageCounts,
    names: Names,
}

impl Listener {
    /// Starts the notes of what `device` attaches, with room for so many bytes from each CPU.
    pub fn start(device: &Device, bytes_per_cpu: u32, out: &mut Output) -> Option<Self> {
        let started = cpus::online().and_then(|cpus| {
            let bytes = bytes_per_cpu.saturating_mul(cpus.len() as u32);
            device.start_notes(bytes.min(FRAMEWALK_NOTES_MAX_BYTES).next_power_of_two())?;
            device.try_clone()
        });
        let warn = |error: &_| {
            out.note(
                "warning",
                &format!("stacks will be judged by where they end: {error}"),
            )
        };
        Some(Self {
            runtimes: Runtimes::new(started.inspect_err(warn).ok()?),
            counts: LanguageCounts::default(),
            names: Names::default(),
        })
    }

    fn stack(&mut self, tag: u32, list: &List<'_>, stacks: &mut LanguageStacks) -> Option<StackId> {
        let stack = self.names.stack(&*self.runtimes.by_tag(tag)?, list, stacks);
        match stack {
            Ok(stack) => self.counts.listed += u64::from(stack != StackId::NONE),
            Err(_) if list.outcome == Outcome::OutOfBudget => self.counts.out_of_budget += 1,
            Err(_) => self.counts.inconsistent += 1,
        }
        stack.ok()
    }

    /// Returns the notes that have come. The frames of languages go into `stacks`.
    pub fn drain(&mut self, stacks: &mut LanguageStacks) -> Result<Vec<Note>> {
        let (mut notes, runtimes) = (Vec::new(), self.runtimes.clone());
        // The samples whose notes are lost are judged by where they end, and `report` says so.
        runtimes.device.read_all_notes(|note| match note {
            framewalk::Note::Name {
                tag,
                time,
                hash,
                parts,
            } => {
                if let Some(runtime) = runtimes.by_tag(tag) {
                    self.names.add(&runtime, hash, parts, time);
                }
            }
            framewalk::Note::Walk(walk, listed) => {
                let language = listed.and_then(|it| {
                    let list = List {
                        outcome: it.outcome,
                        frames: &it.frames,
                        natives: walk.frames,
                        end: walk.end,
                        anchor: it.anchor,
                    };
                    self.stack(it.tag, &list, stacks)
                });
                notes.push(Note {
                    tid: walk.tid,
                    time: walk.time,
                    end: walk.end,
                    frames: walk.frames,
                    language: language.unwrap_or_default(),
                });
            }
        })?;
        Ok(notes)
    }

    /// Forgets the names that are out of use. It must be called whenever the stacks that
    /// [`Self::drain`] is given have been swept.
    pub fn sweep(&mut self, now: u64) {
        self.names.sweep(now);
    }
}
