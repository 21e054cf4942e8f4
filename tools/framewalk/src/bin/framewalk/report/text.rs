// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The hottest functions and paths, for a person or in JSON.

use super::unnamed;
use crate::output::{share, Output, BOLD};
use framewalk::{End, Result};
use framewalk_profile::{
    profile::{file_name, Profile},
    summary::{Comparison, Hottest, Totals},
};
use std::cmp::Reverse;

/// The frames of a path that are shown to a person.
const DEPTH: usize = 12;

/// The event, its samples, and how many of their stacks are whole.
pub fn headline(totals: &Totals<'_>) -> String {
    let weight = match (totals.unit, totals.weight) {
        ("nanoseconds", weight @ 1_000_000_000..) => format!("{:.2} s", weight as f64 / 1e9),
        ("nanoseconds", weight) => format!("{:.1} ms", weight as f64 / 1e6),
        ("count", weight) => format!("{weight} events"),
        (unit, weight) => format!("{weight} {unit}"),
    };
    let line = format!(
        "{BOLD}{}{BOLD:#}: {} samples, {weight}",
        totals.event, totals.samples
    );
    match totals.whole_samples.saturating_add(totals.broken_samples) {
        0 => line,
        all => format!(
            "{line}; {} of stacks are whole",
            share(totals.whole_samples, all)
        ),
    }
}

/// Lines that say why the other stacks are not whole, and which verdicts are guesses.
fn reasons(totals: &Totals<'_>) -> String {
    let all = totals.whole_samples.saturating_add(totals.broken_samples);
    let is_listed = |name: &str| {
        ![End::Complete, End::DepthLimit]
            .iter()
            .any(|it| it.name() == name)
    };
    let mut ends: Vec<_> = totals.walks.iter().filter(|it| is_listed(it.0)).collect();
    ends.sort_by_key(|it| Reverse(it.1));
    let ends: Vec<_> = ends
        .iter()
        .map(|(name, &count)| format!("{} {name}", share(count, all)))
        .collect();
    let mut text = match totals.guessed_samples {
        0 => String::new(),
        guessed if guessed == all => "\n  that is a guess from where they end; \
            this profile has no verdicts from the module"
            .into(),
        guessed => format!(
            "\n  for {guessed} samples that is a guess from where they end; \
            they have no verdict from the module"
        ),
    };
    if !ends.is_empty() {
        text += &format!("\n  not whole: {}", ends.join(", "));
    }
    if totals.cut_samples != 0 {
        text += &format!(
            "\n  {} stacks are cut at the depth limit; raise the sysctl \
            kernel.perf_event_max_stack, which `framewalk record` as root sets to 1024",
            totals.cut_samples
        );
    }
    text
}

/// What follows a function to name its file, unless its own name does that.
pub fn in_file(function: &str, file: &str) -> String {
    let file = file_name(file);
    match function.contains(&format!(" ({file}")) {
        true => String::new(),
        false => format!("  ({file})"),
    }
}

/// Prints the totals, and the first `top` of each list.
pub fn show(profile: &Profile, top: usize, out: &mut Output) -> Result {
    let hottest = Hottest::of(profile, top);
    out.item(&hottest, || {
        let mut text = headline(&hottest.totals) + &reasons(&hottest.totals);
        text += &unnamed::lines(&hottest.unnamed, hottest.frames);
        if top == 0 {
            return text;
        }
        let of_all = |weight| share(weight, hottest.totals.weight);
        let what = if profile.is_time() { "time" } else { "events" };
        for (kind, list) in [("own", &hottest.by_own), ("total", &hottest.by_total)] {
            text += &format!("\n\n{BOLD}    own   total  functions by {kind} {what}{BOLD:#}");
            for it in list {
                text += &format!(
                    "\n{:>7} {:>7}  {}{}",
                    of_all(it.own),
                    of_all(it.total),
                    it.function,
                    in_file(it.function, it.file)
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
            shown.extend(path.marks.iter().rev());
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

/// Prints the functions whose shares have changed the most.
pub fn compare(old: &Profile, new: &Profile, top: usize, out: &mut Output) -> Result {
    let all = Comparison::of(old, new, top);
    out.item(&all, || {
        let growth = 100.0 * (all.new.weight as f64 / all.old.weight.max(1) as f64 - 1.0);
        let mut text = format!(
            "old  {}\nnew  {}\nthe total has changed by {growth:+.1}%",
            headline(&all.old) + &reasons(&all.old),
            headline(&all.new) + &reasons(&all.new)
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
                    "\n{then:>7} {now:>7} {change:>+7.1}  {}{}",
                    it.function,
                    in_file(it.function, it.file)
                );
            }
        }
        text
    })
}
