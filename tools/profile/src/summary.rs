// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The totals of a profile, its hottest functions and paths, and what has changed since another.
//! The names of the fields are those of the command's JSON.

use crate::{
    profile::{Amount, Map, Profile},
    questions::{unnamed_files, Share},
    verdict::{Verdict, Walk},
};
use framewalk_unwind::End;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

#[derive(Serialize)]
pub struct Totals<'a> {
    pub event: &'a str,
    pub unit: &'a str,
    pub samples: u64,
    pub weight: u64,
    pub whole_samples: u64,
    /// All that are not known to be whole, with the cut and the uncertain ones.
    pub broken_samples: u64,
    pub cut_samples: u64,
    pub uncertain_samples: u64,
    /// Those that are judged by where they end.
    pub guessed_samples: u64,
    /// The others, by how the unwinder says that their walks ended.
    pub walks: BTreeMap<&'static str, u64>,
}

impl<'a> Totals<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let Amount { samples, weight } = profile.total();
        let walks = End::ALL.map(|end| (end.name(), profile.samples_ended(end)));
        Self {
            event: &profile.event,
            unit: &profile.unit,
            samples,
            weight,
            whole_samples: profile.samples_that(Verdict::Whole),
            broken_samples: profile.samples_where(|walk| walk.root().is_some()),
            cut_samples: profile.samples_that(Verdict::Cut),
            uncertain_samples: profile.samples_that(Verdict::Uncertain),
            guessed_samples: profile.samples_where(|walk| matches!(walk, Walk::Guessed(_))),
            walks: walks.into_iter().filter(|it| it.1 != 0).collect(),
        }
    }
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Function<'a> {
    pub function: &'a str,
    pub file: &'a str,
    /// The weight of the samples in it, and of those with it anywhere on the stack.
    pub own: u64,
    pub total: u64,
    pub own_samples: u64,
    pub total_samples: u64,
}

/// By name, and unless `across_files` by file.
fn functions(profile: &Profile, across_files: bool) -> Map<(&str, &str), Function<'_>> {
    let mut functions = Map::<_, Function<'_>>::default();
    let places = profile.frames.iter().map(|frame| {
        let (function, file) = (&*frame.function, &*frame.file);
        let entry = functions.entry((function, if across_files { "" } else { file }));
        let place = entry.index();
        entry.or_insert(Function {
            function,
            file,
            ..Default::default()
        });
        place
    });
    let places: Vec<_> = places.collect();
    // A function that calls itself counts once for each stack.
    let mut counted = vec![usize::MAX; functions.len()];
    for (index, (stack, amount)) in profile.stacks.iter().enumerate() {
        for (depth, &frame) in stack.frames.iter().rev().enumerate() {
            let place = places[frame as usize];
            let it = &mut functions[place];
            if depth == 0 {
                it.own = it.own.saturating_add(amount.weight);
                it.own_samples = it.own_samples.saturating_add(amount.samples);
            }
            if std::mem::replace(&mut counted[place], index) != index {
                it.total = it.total.saturating_add(amount.weight);
                it.total_samples = it.total_samples.saturating_add(amount.samples);
            }
        }
    }
    functions.retain(|_, it| it.total_samples != 0 || it.total != 0);
    functions
}

#[derive(Serialize)]
pub struct Path<'a> {
    pub thread: Option<&'a str>,
    /// It is not known to be whole.
    pub is_broken: bool,
    /// The frames that say why, such as `[broken stacks]` and `[no_rule]`.
    pub marks: Vec<&'static str>,
    /// From the outermost on.
    pub functions: Vec<&'a str>,
    pub weight: u64,
    pub samples: u64,
}

fn paths(profile: &Profile, top: usize) -> Vec<Path<'_>> {
    let mut paths = Map::<_, Amount>::default();
    for (stack, &amount) in profile.stacks.iter().filter(|_| top != 0) {
        let functions: Vec<_> = profile.frames_of(stack).map(|it| &*it.function).collect();
        *paths
            .entry((
                profile.owner(stack),
                stack.walk.root().zip(Some(stack.walk.reason())),
                functions,
            ))
            .or_default() += amount;
    }
    paths.sort_by(|_, a, _, b| b.weight.cmp(&a.weight));
    let path = |((thread, marks, functions), Amount { samples, weight }): (
        (_, Option<(_, Option<_>)>, _),
        _,
    )| Path {
        thread,
        is_broken: marks.is_some(),
        marks: marks
            .into_iter()
            .flat_map(|(root, reason)| [Some(root), reason])
            .flatten()
            .collect(),
        functions,
        weight,
        samples,
    };
    paths.into_iter().take(top).map(path).collect()
}

#[derive(Serialize)]
pub struct Hottest<'a> {
    #[serde(flatten)]
    pub totals: Totals<'a>,
    pub by_own: Vec<Function<'a>>,
    pub by_total: Vec<Function<'a>>,
    pub paths: Vec<Path<'a>>,
    /// The files whose frames have no names, with the number of those, and the frames in all.
    pub unnamed: Vec<Share<'a>>,
    pub frames: u64,
}

impl<'a> Hottest<'a> {
    /// With the first `top` of each list.
    pub fn of(profile: &'a Profile, top: usize) -> Self {
        let mut by_total: Vec<_> = functions(profile, false).into_values().collect();
        by_total.sort_by_key(|it| (Reverse(it.total), Reverse(it.own), it.function));
        let mut by_own: Vec<_> = by_total
            .iter()
            .copied()
            .filter(|it| it.own_samples != 0)
            .collect();
        by_own.sort_by_key(|it| Reverse(it.own));
        by_own.truncate(top);
        by_total.truncate(top);
        let (unnamed, frames) = unnamed_files(profile);
        let (totals, paths) = (Totals::of(profile), paths(profile, top));
        Self {
            totals,
            by_own,
            by_total,
            paths,
            unnamed,
            frames,
        }
    }
}

#[derive(Clone, Serialize)]
pub struct Change<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub old_own: u64,
    pub own: u64,
    pub old_total: u64,
    pub total: u64,
    /// In percentage points of the whole.
    pub own_change: f64,
    pub total_change: f64,
}

#[derive(Serialize)]
pub struct Comparison<'a> {
    pub old: Totals<'a>,
    pub new: Totals<'a>,
    pub by_own: Vec<Change<'a>>,
    pub by_total: Vec<Change<'a>>,
}

impl<'a> Comparison<'a> {
    /// With the `top` functions whose shares have changed the most.
    pub fn of(old: &'a Profile, new: &'a Profile, top: usize) -> Self {
        let (before, after) = (functions(old, true), functions(new, true));
        let (old, new) = (Totals::of(old), Totals::of(new));
        let points = |then: u64, now: u64| {
            100.0 * (now as f64 / new.weight.max(1) as f64 - then as f64 / old.weight.max(1) as f64)
        };
        let gone = before.iter().filter(|(key, _)| !after.contains_key(*key));
        let changes = after.iter().chain(gone).map(|(key, it)| {
            let [then, now] =
                [&before, &after].map(|side| side.get(key).copied().unwrap_or_default());
            Change {
                function: it.function,
                file: it.file,
                old_own: then.own,
                own: now.own,
                old_total: then.total,
                total: now.total,
                own_change: points(then.own, now.own),
                total_change: points(then.total, now.total),
            }
        });
        let changes: Vec<_> = changes.collect();
        let largest = |change: fn(&Change<'_>) -> f64| {
            let mut sorted: Vec<_> = changes
                .iter()
                .filter(|it| change(it) != 0.0)
                .cloned()
                .collect();
            sorted.sort_by(|a, b| change(b).abs().total_cmp(&change(a).abs()));
            sorted.truncate(top);
            sorted
        };
        let (by_own, by_total) = (largest(|it| it.own_change), largest(|it| it.total_change));
        Self {
            old,
            new,
            by_own,
            by_total,
        }
    }
}
