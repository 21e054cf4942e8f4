// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Taking, dropping and shortening stacks by patterns, as pprof's options of these names do.

use crate::profile::{intern, Frame, Moment, Profile, Stack};
pub use regex_lite::Regex;

/// Each pattern is looked for in a frame's function, its program or library, and its source file.
#[derive(Default)]
pub struct Filter {
    /// Only the stacks with such a frame are kept.
    pub focus: Option<Regex>,
    /// The stacks with such a frame are dropped.
    pub ignore: Option<Regex>,
    /// Such frames are taken out, so that their time is their callers'.
    pub hide: Option<Regex>,
}

/// For each frame of a profile, whether it matches.
fn matching(pattern: &Option<Regex>, profile: &Profile) -> Vec<bool> {
    let matches = |frame: &Frame| {
        let texts = [&frame.function, &frame.file, &frame.source];
        texts
            .iter()
            .any(|text| !text.is_empty() && pattern.as_ref().is_some_and(|it| it.is_match(text)))
    };
    profile.frames.iter().map(matches).collect()
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.focus.is_none() && self.ignore.is_none() && self.hide.is_none()
    }

    pub fn apply(&self, all: &Profile) -> Profile {
        let [focused, ignored, hidden] =
            [&self.focus, &self.ignore, &self.hide].map(|it| matching(it, all));
        let mut profile = Profile {
            labels: all.labels.clone(),
            ..all.emptied()
        };
        let indices = all.stacks.iter().map(|(stack, &amount)| {
            let has = |matches: &[bool]| stack.frames.iter().any(|&it| matches[it as usize]);
            if has(&ignored) || (self.focus.is_some() && !has(&focused)) {
                return None;
            }
            let (mut frames, mut has_host) = (Vec::new(), false);
            for (&index, frame) in stack.frames.iter().zip(all.frames_of(stack)) {
                // A frame that was inlined in hidden ones alone takes their place.
                let is_inlined = frame.is_inlined && has_host;
                has_host = is_inlined || !hidden[index as usize];
                if !hidden[index as usize] {
                    frames.push(intern(
                        &mut profile.frames,
                        &Frame {
                            is_inlined,
                            ..frame.clone()
                        },
                    ));
                }
            }
            let stack = Stack {
                frames: frames.into(),
                ..*stack
            };
            (!stack.frames.is_empty()).then(|| profile.add(stack, amount))
        });
        let indices: Vec<_> = indices.collect();
        let moment = |&moment: &Moment| {
            Some(Moment {
                stack: indices[moment.stack as usize]?,
                ..moment
            })
        };
        profile.timeline = all.timeline.iter().filter_map(moment).collect();
        profile
    }
}
