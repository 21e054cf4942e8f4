// SPDX-License-Identifier: GPL-2.0

//! The hottest functions and paths, for a person or in JSON.

use crate::{
    output::{share, Output, BOLD},
    profile::{file_name, Amount, Map, Profile, Walk, BROKEN},
};
use framewalk::Result;
use serde::Serialize;
use std::cmp::Reverse;

/// The frames of a path that are shown to a person.
const DEPTH: usize = 12;

#[derive(Serialize)]
struct Totals<'a> {
    event: &'a str,
    unit: &'a str,
    samples: u64,
    weight: u64,
    whole_samples: u64,
    broken_samples: u64,
}

impl<'a> Totals<'a> {
    fn of(profile: &'a Profile) -> Self {
        let Amount { samples, weight } = profile.total();
        Self {
            event: &profile.event,
            unit: &profile.unit,
            samples,
            weight,
            whole_samples: profile.samples_that(Walk::Whole),
            broken_samples: profile.samples_that(Walk::Broken),
        }
    }

    fn line(&self) -> String {
        let weight = match (self.unit, self.weight) {
            ("nanoseconds", 1_000_000_000..) => format!("{:.2} s", self.weight as f64 / 1e9),
            ("nanoseconds", _) => format!("{:.1} ms", self.weight as f64 / 1e6),
            ("count", weight) => format!("{weight} events"),
            (unit, weight) => format!("{weight} {unit}"),
        };
        let line = format!(
            "{BOLD}{}{BOLD:#}: {} samples, {weight}",
            self.event, self.samples
        );
        match self.whole_samples.saturating_add(self.broken_samples) {
            0 => line,
            all => format!(
                "{line}; {} of stacks are whole",
                share(self.whole_samples, all)
            ),
        }
    }
}

#[derive(Clone, Copy, Default, Serialize)]
struct Function<'a> {
    function: &'a str,
    file: &'a str,
    /// The weight of the samples in it, and of those with it anywhere on the stack.
    own: u64,
    total: u64,
    own_samples: u64,
    total_samples: u64,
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
struct Path<'a> {
    thread: Option<&'a str>,
    is_broken: bool,
    /// From the outermost on.
    functions: Vec<&'a str>,
    weight: u64,
    samples: u64,
}

fn paths(profile: &Profile, top: usize) -> Vec<Path<'_>> {
    let mut paths = Map::<_, Amount>::default();
    for (stack, &amount) in profile.stacks.iter().filter(|_| top != 0) {
        let functions: Vec<_> = profile.frames_of(stack).map(|it| &*it.function).collect();
        *paths
            .entry((profile.owner(stack), stack.walk == Walk::Broken, functions))
            .or_default() += amount;
    }
    paths.sort_by(|_, a, _, b| b.weight.cmp(&a.weight));
    let path = |((thread, is_broken, functions), Amount { samples, weight })| Path {
        thread,
        is_broken,
        functions,
        weight,
        samples,
    };
    paths.into_iter().take(top).map(path).collect()
}

#[derive(Serialize)]
struct Hottest<'a> {
    #[serde(flatten)]
    totals: Totals<'a>,
    by_own: Vec<Function<'a>>,
    by_total: Vec<Function<'a>>,
    paths: Vec<Path<'a>>,
}

/// Prints the totals, and the first `top` of each list.
pub fn show(profile: &Profile, top: usize, out: &mut Output) -> Result {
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
    let (totals, paths) = (Totals::of(profile), paths(profile, top));
    let hottest = Hottest {
        totals,
        by_own,
        by_total,
        paths,
    };
    out.item(&hottest, || {
        let mut text = hottest.totals.line();
        if top == 0 {
            return text;
        }
        let of_all = |weight| share(weight, hottest.totals.weight);
        let what = if profile.is_time() { "time" } else { "events" };
        for (kind, list) in [("own", &hottest.by_own), ("total", &hottest.by_total)] {
            text += &format!("\n\n{BOLD}    own   total  functions by {kind} {what}{BOLD:#}");
            for it in list {
                text += &format!(
                    "\n{:>7} {:>7}  {}  ({})",
                    of_all(it.own),
                    of_all(it.total),
                    it.function,
                    file_name(it.file)
                );
            }
        }
        text += &format!("\n\n{BOLD}    own  paths, from the innermost function on{BOLD:#}");
        for path in &hottest.paths {
            let mut shown: Vec<_> = path.functions.iter().rev().copied().collect();
            // The ends say the most: what is being done, and for whom.
            if shown.len() > 2 * DEPTH {
                shown.splice(DEPTH..shown.len() - DEPTH, ["…"]);
            }
            shown.extend(path.is_broken.then_some(BROKEN));
            let thread = path.thread.map_or(String::new(), |it| format!("{it}: "));
            text += &format!(
                "\n{:>7}  {thread}{}",
                of_all(path.weight),
                shown.join(" < ")
            );
        }
        text + "\n"
    })
}

#[derive(Serialize)]
struct Change<'a> {
    function: &'a str,
    file: &'a str,
    old_own: u64,
    own: u64,
    old_total: u64,
    total: u64,
    /// In percentage points of the whole.
    own_change: f64,
    total_change: f64,
}

#[derive(Serialize)]
struct Comparison<'a> {
    old: Totals<'a>,
    new: Totals<'a>,
    by_own: Vec<&'a Change<'a>>,
    by_total: Vec<&'a Change<'a>>,
}

/// Prints the functions whose shares have changed the most.
pub fn compare(old: &Profile, new: &Profile, top: usize, out: &mut Output) -> Result {
    let (before, after) = (functions(old, true), functions(new, true));
    let (old, new) = (Totals::of(old), Totals::of(new));
    let points = |then: u64, now: u64| {
        100.0 * (now as f64 / new.weight.max(1) as f64 - then as f64 / old.weight.max(1) as f64)
    };
    let gone = before.iter().filter(|(key, _)| !after.contains_key(*key));
    let changes = after.iter().chain(gone).map(|(key, it)| {
        let [then, now] = [&before, &after].map(|side| side.get(key).copied().unwrap_or_default());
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
        let mut sorted: Vec<_> = changes.iter().filter(|it| change(it) != 0.0).collect();
        sorted.sort_by(|a, b| change(b).abs().total_cmp(&change(a).abs()));
        sorted.truncate(top);
        sorted
    };
    let (by_own, by_total) = (largest(|it| it.own_change), largest(|it| it.total_change));
    let all = Comparison {
        old,
        new,
        by_own,
        by_total,
    };
    out.item(&all, || {
        let growth = 100.0 * (all.new.weight as f64 / all.old.weight.max(1) as f64 - 1.0);
        let mut text = format!(
            "old  {}\nnew  {}\nthe total has changed by {growth:+.1}%",
            all.old.line(),
            all.new.line()
        );
        for (kind, list) in [("own", &all.by_own), ("total", &all.by_total)]
            .into_iter()
            .filter(|it| !it.1.is_empty())
        {
            text += &format!(
                "\n\n{BOLD}    old     new  change  functions by their {kind} share{BOLD:#}"
            );
            for it in list {
                let (then, now, change) = match kind {
                    "own" => (it.old_own, it.own, it.own_change),
                    _ => (it.old_total, it.total, it.total_change),
                };
                let (then, now) = (share(then, all.old.weight), share(now, all.new.weight));
                text += &format!(
                    "\n{then:>7} {now:>7} {change:>+7.1}  {}  ({})",
                    it.function,
                    file_name(it.file)
                );
            }
        }
        text
    })
}
