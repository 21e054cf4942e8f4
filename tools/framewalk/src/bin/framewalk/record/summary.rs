// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The lines with which `record` ends.

use crate::{
    notes::LanguageCounts,
    output::Output,
    report,
    stats::{headline, WithShare},
};
use framewalk::{End, Result, Stats, Text};
use framewalk_profile::{
    profile::Profile,
    verdict::{Verdict, Walk},
};
use serde::Serialize;

/// In JSON, how a walk ended or a frame was unwound, where the recording does not tell.
const UNKNOWN: &str = "unknown";

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub stats: Stats,
    languages: LanguageCounts,
    files: Vec<Text>,
}

/// The name in JSON of how a walk has ended.
fn ending(walk: Walk) -> Option<&'static str> {
    match walk {
        Walk::Ended(end) => Some(end.name()),
        Walk::Guessed(Verdict::Whole) => Some(End::Complete.name()),
        Walk::Guessed(Verdict::Cut) => Some(End::DepthLimit.name()),
        Walk::Guessed(_) => Some(UNKNOWN),
        Walk::Unknown => None,
    }
}

impl Summary {
    /// `machine` has the module's counts for the time of the recording. They are the recording's
    /// too, unless another profiler was at work.
    pub fn new(
        machine: Stats,
        languages: LanguageCounts,
        profiles: &[Profile],
        files: Vec<Text>,
    ) -> Self {
        let mut own = machine.clone();
        let counts = own.walks.values_mut().chain(own.frames.values_mut());
        counts.for_each(|count| *count = 0);
        for profile in profiles {
            *own.frames.entry(UNKNOWN).or_default() += profile.unwound;
            for (stack, amount) in &profile.stacks {
                if let Some(name) = ending(stack.walk) {
                    *own.walks.entry(name).or_default() += amount.samples;
                }
            }
        }
        let stats = if own.all_walks() == machine.all_walks() {
            machine
        } else {
            own
        };
        Self {
            stats,
            languages,
            files,
        }
    }

    pub fn show(&self, out: &mut Output) -> Result {
        let stats = &self.stats;
        out.item(&WithShare::new(self, &stats.walks), || {
            let mut text = report::wrote(&self.files) + &headline(&stats.walks);
            let explained = stats.ended(End::Complete) + stats.ended(End::DepthLimit);
            if explained * 100 < stats.all_walks() * 99 {
                text += "; `framewalk stats -- COMMAND` shows where the others broke";
            }
            let LanguageCounts {
                listed,
                inconsistent,
                out_of_budget,
            } = self.languages;
            let lacking = inconsistent + out_of_budget;
            if lacking * 100 > listed {
                text += &format!(
                    "\n{lacking} of {} stacks lack the frames of their language",
                    lacking + listed
                );
                if out_of_budget > inconsistent {
                    text += "; those may take an eighth of a CPU, so give -F a lower rate";
                }
            }
            text
        })
    }
}
