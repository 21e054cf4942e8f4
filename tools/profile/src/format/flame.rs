// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Folded stacks, and the flame graph of them.

use crate::profile::{name, Amount, Map, Profile, Set};
use inferno::flamegraph::{
    self,
    color::{Color, PaletteMap},
};
use std::{fmt::Write, io};

/// A name as a folded line can have it.
fn escaped(function: &str) -> String {
    let mut text = function.trim().replace(';', ":");
    // A last word of digits would be taken for a count, and a first one of `#` for a comment.
    let (head, last) = text.rsplit_once(' ').unwrap_or(("", "name"));
    if last.chars().all(|c| c.is_ascii_digit() || c == '.') {
        text = format!("{head}_{last}");
    }
    match text.strip_prefix("# ") {
        Some(rest) => format!("#_{rest}"),
        None if text.is_empty() || text == "#" => format!("[{text}]"),
        None => text,
    }
}

/// The distinct paths in the order of their names, with their old and new amounts.
fn rows(new: &Profile, old: Option<&Profile>) -> Vec<(String, [Amount; 2])> {
    // Two builds of a program may have different names.
    let owners: Set<_> = new.stacks.keys().map(|it| new.owner(it)).collect();
    let with_owner =
        old.is_none_or(|old| old.stacks.keys().any(|it| owners.contains(&old.owner(it))));
    let (mut names, mut paths) = (Set::default(), Map::<Vec<usize>, [Amount; 2]>::default());
    for (side, profile) in old.map(|it| (0, it)).into_iter().chain([(1, new)]) {
        let mut index_of = |name| names.insert_full(name).0;
        let functions: Vec<_> = profile
            .frames
            .iter()
            .map(|it| index_of(&*it.function))
            .collect();
        for (stack, &amount) in &profile.stacks {
            let roots = profile.roots(stack, with_owner).map(&mut index_of);
            let path = roots.chain(stack.frames.iter().map(|&it| functions[it as usize]));
            paths.entry(path.collect()).or_default()[side] += amount;
        }
    }
    let names: Vec<_> = names.into_iter().map(escaped).collect();
    paths.sort_unstable_by(|a, _, b, _| {
        a.iter()
            .map(|&it| &names[it])
            .cmp(b.iter().map(|&it| &names[it]))
    });
    let line = |path: Vec<usize>| {
        path.iter()
            .map(|&it| &*names[it])
            .collect::<Vec<_>>()
            .join(";")
    };
    paths
        .into_iter()
        .map(|(path, amounts)| (line(path), amounts))
        .collect()
}

/// A line for each stack, with its weight. With `old`, that weight comes first.
pub fn fold(new: &Profile, old: Option<&Profile>) -> String {
    rows(new, old)
        .iter()
        .fold(String::new(), |mut text, (path, [then, now])| {
            let _ = match old {
                Some(_) => writeln!(text, "{path} {} {}", then.weight, now.weight),
                None => writeln!(text, "{path} {}", now.weight),
            };
            text
        })
}

/// Whether the start of a file has folded stacks, and nothing else.
pub fn is_folded(start: &[u8]) -> bool {
    let end = start.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
    let is_stack = |line: &str| {
        line.rsplit_once(' ')
            .is_some_and(|it| it.1.parse::<u64>().is_ok())
    };
    std::str::from_utf8(&start[..end]).is_ok_and(|it| it.contains(';') && it.lines().all(is_stack))
}

pub fn draw(new: &Profile, old: Option<&Profile>, title: &str) -> io::Result<Vec<u8>> {
    let total = new.total();
    let is_even = |it: &Amount| {
        u128::from(it.weight) * u128::from(total.samples)
            == u128::from(total.weight) * u128::from(it.samples)
    };
    let counts_samples = old.is_none() && new.stacks.values().all(is_even) && !new.has_waits();
    // The drawing counts in `isize`.
    let mut scale = 1;
    while total.weight / scale > isize::MAX as u64 {
        scale *= 1000;
    }
    let unit = match &*new.unit {
        _ if counts_samples => "samples".into(),
        unit if scale != 1 => format!("× {scale} {unit}"),
        "count" => "events".into(),
        unit => unit.into(),
    };
    let count = |it: &Amount| match counts_samples {
        true => it.samples,
        false => it.weight / scale,
    };
    let old_total = old.map(|old| u128::from(old.total().weight.max(1)));
    let line = |(path, [then, now]): (String, [Amount; 2])| match old_total {
        // The old weights are scaled to the new total, so that the colours show shares.
        Some(old_total) => format!(
            "{path} {} {}",
            u128::from(then.weight) * u128::from(count(&total)) / old_total,
            count(&now)
        ),
        None => format!("{path} {}", count(&now)),
    };
    let lines: Vec<_> = rows(new, old).into_iter().map(line).collect();

    let mut palette = PaletteMap::default();
    for frame in new.frames.iter().filter(|it| it.is_kernel()) {
        let shade = (crc32fast::hash(frame.function.as_bytes()) % 40) as u8;
        palette.insert(
            escaped(&frame.function),
            Color::new(110 + shade, 165 + shade, 240),
        );
    }
    for mark in new
        .stacks
        .keys()
        .flat_map(|it| [it.walk.root(), it.walk.reason()])
        .flatten()
    {
        palette.insert(mark, Color::new(170, 170, 170));
    }
    let mut options = flamegraph::Options::default();
    options.title = match &*name(title.as_bytes()) {
        "" => new.event.to_string(),
        title => format!("{}: {title}", new.event),
    };
    options.subtitle =
        old.map(|_| "red has a larger share than before, and blue a smaller one".into());
    (options.count_name, options.deterministic) = (unit, true);
    options.palette_map = Some(&mut palette);
    // That keeps the order, backwards. Sorted as text, `f.cold` would come between `f` and `f;g`.
    options.flame_chart = true;
    let mut picture = Vec::new();
    flamegraph::from_lines(
        &mut options,
        lines.iter().rev().map(String::as_str),
        &mut picture,
    )?;
    Ok(picture)
}

#[cfg(test)]
#[test]
fn names_are_not_taken_for_syntax() {
    let found = ["a;b", "Thread 12", "v 1.5", "# x", " ", "f(int, int)", "7"].map(escaped);
    assert_eq!(
        found,
        ["a:b", "Thread_12", "v_1.5", "#_x", "[]", "f(int, int)", "7"]
    );
}
