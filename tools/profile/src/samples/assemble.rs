// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Making profiles of the counted stacks, once their sites have names.

use super::counter::{Counter, Owner, SiteStack, Tally};
use crate::{
    code::{Code, Place},
    languages::{merge, LanguageStacks, Native},
    profile::{intern, Frame, Labels, Profile, Set, Stack},
    verdict::{Verdict, Walk},
};
use std::mem::take;

/// Between a precise sample and its interrupt, a thread is taken to make at most so many calls.
const MAX_SKID_CALLS: usize = 3;

#[derive(Clone, Default)]
struct NamedSite {
    /// The indices of its function and of those that are inlined there.
    frames: Vec<u32>,
    is_outermost: bool,
    /// The number of its program or library, if it is in one.
    file: Option<u64>,
}

struct NamedSites {
    frames: Set<Frame>,
    sites: Vec<NamedSite>,
}

impl NamedSites {
    fn function(&self, site: u32) -> Option<(&str, &str)> {
        let frame = &self.frames[*self.sites[site as usize].frames.first()? as usize];
        Some((&frame.function, &frame.file))
    }

    fn walk(&self, stack: &SiteStack) -> Walk {
        let is_whole = match stack.chain[..] {
            [.., last] if self.sites[last as usize].is_outermost => true,
            // Only a program's entry calls this, which tells even when the program's file is gone.
            [.., site, _] => self
                .function(site)
                .is_some_and(|it| it.0 == "__libc_start_main"),
            _ => false,
        };
        match stack.walk {
            Walk::Guessed(_) if is_whole => Walk::Guessed(Verdict::Whole),
            walk => walk,
        }
    }

    /// From the outermost on. A precise sample's chain is that of its interrupt, which comes a few
    /// instructions later. By then the sampled function may have made a call, or returned.
    fn natives(&self, stack: &SiteStack) -> Vec<Native<'_>> {
        let replaced = stack.sampled.and_then(|sampled| {
            let mut innermost = stack.chain.iter().take(1 + MAX_SKID_CALLS);
            innermost.position(|&site| self.function(site) == self.function(sampled))
        });
        let callers = &stack.chain[replaced.map_or(0, |it| it + 1)..];
        let sites = callers.iter().rev().chain(&stack.sampled);
        let native = |&site: &u32| {
            let NamedSite { frames, file, .. } = &self.sites[site as usize];
            Native {
                frames,
                file: *file,
            }
        };
        sites.map(native).collect()
    }
}

/// Empties `counter` into a profile for each event. `places` has those of its sites, in their
/// order. The frames of the languages keep their indices.
pub fn profiles(
    counter: &mut Counter,
    places: Vec<Vec<Place>>,
    (languages, shows_interpreters): (&LanguageStacks, bool),
    label: impl Fn(&Owner) -> Labels,
) -> Vec<Profile> {
    let (sites, count) = counter.take_sites();
    let mut named = NamedSites {
        frames: languages.frames.clone(),
        sites: vec![NamedSite::default(); count as usize],
    };
    for ((&code, sites), places) in sites.iter().zip(places) {
        for (&site, place) in sites.indices.values().zip(places) {
            named.sites[site as usize] = NamedSite {
                frames: place
                    .frames
                    .iter()
                    .map(|it| intern(&mut named.frames, it))
                    .collect(),
                is_outermost: place.is_outermost,
                file: matches!(sites.code, Code::File(_)).then_some(code),
            };
        }
    }
    let mut labels = Set::default();
    let owners = take(&mut counter.owners);
    let owners: Vec<_> = owners
        .iter()
        .map(|it| intern(&mut labels, &label(it)))
        .collect();

    let profile = |tally: Tally| {
        let mut profile = Profile {
            frames: named.frames.clone(),
            labels: labels.clone(),
            unwound: tally.unwound,
            timeline: tally.timeline,
            ..Default::default()
        };
        let indices = tally.stacks.into_iter().map(|(stack, amount)| {
            let stack = Stack {
                labels: owners[stack.owner as usize],
                walk: named.walk(&stack),
                frames: merge(
                    &named.natives(&stack),
                    &languages.steps_of(stack.language),
                    shows_interpreters,
                ),
            };
            profile.add(stack, amount)
        });
        let indices: Vec<_> = indices.collect();
        for moment in &mut profile.timeline {
            moment.stack = indices[moment.stack as usize];
        }
        profile
    };
    counter.tallies.iter_mut().map(take).map(profile).collect()
}
