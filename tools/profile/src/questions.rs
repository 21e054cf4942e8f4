// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Who calls a function, which of its lines are hot, and how a profile divides among its labels.
//! The names of the fields are those of the command's JSON.

use crate::{
    files,
    filter::Regex,
    profile::{name, Frame, Map, Profile, Set},
};
use serde::Serialize;
use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fs::File,
    hash::Hash,
    io::{BufRead, BufReader, Read},
    path::{Component, Path, PathBuf},
};

/// No more of a source file is read.
const MAX_SOURCE: u64 = 64 << 20;

/// A function, a label's value or a file, with the weight of its samples.
#[derive(Serialize)]
pub struct Share<'a> {
    pub name: &'a str,
    pub weight: u64,
}

fn add<K: Hash + Eq>(weights: &mut Map<K, u64>, key: K, weight: u64) {
    let sum = weights.entry(key).or_default();
    *sum = sum.saturating_add(weight);
}

/// The heaviest first.
fn shares(weights: Map<&str, u64>) -> Vec<Share<'_>> {
    let mut shares: Vec<_> = weights
        .into_iter()
        .map(|(name, weight)| Share { name, weight })
        .collect();
    shares.sort_by_key(|it| (Reverse(it.weight), it.name));
    shares
}

#[derive(Serialize)]
pub struct Line<'a> {
    pub source: &'a str,
    pub line: u32,
    /// The weight of the samples in it, and of those in it or in what it calls.
    pub own: u64,
    pub total: u64,
    /// What the source file has there today.
    pub text: Option<String>,
}

/// One function. It, and each of its calls and lines, counts once in a stack that recurses.
#[derive(Serialize)]
pub struct Detail<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub own: u64,
    pub total: u64,
    pub callers: Vec<Share<'a>>,
    pub callees: Vec<Share<'a>>,
    /// In the order of the source.
    pub lines: Vec<Line<'a>>,
}

/// A way in which a function is in a stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part<'a> {
    Anywhere,
    Innermost,
    CalledBy(&'a str),
    Calling(&'a str),
    AtLine(&'a str, u32),
    InnermostAtLine(&'a str, u32),
}

fn detail<'a>((function, file): (&'a str, &'a str), parts: &Map<Part<'a>, u64>) -> Detail<'a> {
    let weight = |part| parts.get(&part).copied().unwrap_or(0);
    let (mut callers, mut callees, mut lines) = (Map::default(), Map::default(), Vec::new());
    for (&part, &total) in parts {
        match part {
            Part::CalledBy(caller) => add(&mut callers, caller, total),
            Part::Calling(callee) => add(&mut callees, callee, total),
            Part::AtLine(source, line) if line != 0 => {
                let own = weight(Part::InnermostAtLine(source, line));
                lines.push(Line {
                    source,
                    line,
                    own,
                    total,
                    text: None,
                });
            }
            _ => {}
        }
    }
    lines.sort_by_key(|it| (it.source, it.line));
    Detail {
        function,
        file,
        own: weight(Part::Innermost),
        total: weight(Part::Anywhere),
        callers: shares(callers),
        callees: shares(callees),
        lines,
    }
}

/// The functions whose names match, those with the most total time first.
pub fn details<'a>(profile: &'a Profile, pattern: &Regex) -> Vec<Detail<'a>> {
    let matches: Vec<_> = profile
        .frames
        .iter()
        .map(|it| pattern.is_match(&it.function))
        .collect();
    let mut functions = Map::<_, Map<_, _>>::default();
    for (stack, amount) in &profile.stacks {
        let frame = |depth: usize| Some(&profile.frames[*stack.frames.get(depth)? as usize]);
        let mut found = Set::default();
        for (depth, &index) in stack
            .frames
            .iter()
            .enumerate()
            .filter(|it| matches[*it.1 as usize])
        {
            let Frame {
                function,
                file,
                source,
                line,
                ..
            } = &profile.frames[index as usize];
            let (caller, callee) = (depth.checked_sub(1).and_then(frame), frame(depth + 1));
            let parts = [
                Some(Part::Anywhere),
                Some(Part::AtLine(source, *line)),
                caller.map(|it| Part::CalledBy(&it.function)),
                Some(callee.map_or(Part::Innermost, |it| Part::Calling(&it.function))),
                callee
                    .is_none()
                    .then_some(Part::InnermostAtLine(source, *line)),
            ];
            found.extend(
                parts
                    .into_iter()
                    .flatten()
                    .map(|part| ((&**function, &**file), part)),
            );
        }
        for (function, part) in found {
            add(functions.entry(function).or_default(), part, amount.weight);
        }
    }
    let mut details: Vec<_> = functions
        .iter()
        .map(|(&function, parts)| detail(function, parts))
        .collect();
    details.sort_by_key(|it| (Reverse(it.total), it.function));
    details
}

/// Opens a source file in one of `directories`, by the longest end of its path that leads to a file
/// there, or else by that path itself.
fn open_source(path: &Path, directories: &[PathBuf]) -> Option<File> {
    let parts: Vec<_> = path
        .components()
        .filter(|it| matches!(it, Component::Normal(_)))
        .collect();
    let ends = (0..parts.len()).map(|start| PathBuf::from_iter(&parts[start..]));
    let elsewhere = ends.flat_map(|end| directories.iter().map(move |it| it.join(&end)));
    let mut paths = elsewhere.chain([path.into()]);
    paths.find_map(|it| files::open(&it, 0))
}

impl Detail<'_> {
    /// Gives each line its text, if its source file is at its path or in one of `directories`.
    pub fn read_source(&mut self, directories: &[PathBuf]) {
        for lines in self.lines.chunk_by_mut(|a, b| a.source == b.source) {
            let Some(file) = open_source(lines[0].source.as_ref(), directories) else {
                continue;
            };
            let mut texts = (1..).zip(
                BufReader::new(file.take(MAX_SOURCE))
                    .split(b'\n')
                    .map_while(Result::ok),
            );
            for line in lines {
                let text = texts.find(|it| it.0 == line.line);
                line.text = text.map(|it| {
                    name(String::from_utf8_lossy(it.1.trim_ascii()).replace('\t', " ")).to_string()
                });
            }
        }
    }
}

/// The values of each label. `library` has the files of the innermost frames.
pub fn labels(profile: &Profile) -> BTreeMap<&str, Vec<Share<'_>>> {
    let mut all = BTreeMap::<_, Map<_, _>>::new();
    for (stack, amount) in &profile.stacks {
        let library = profile
            .frames_of(stack)
            .next_back()
            .map(|it| ("library", &*it.file));
        for (key, value) in profile
            .labels_of(stack)
            .iter()
            .map(|it| (&*it.0, &*it.1))
            .chain(library)
        {
            add(all.entry(key).or_default(), value, amount.weight);
        }
    }
    all.into_iter()
        .map(|(key, weights)| (key, shares(weights)))
        .collect()
}

/// The files with frames that have no names, and the frames in all, each counted for every sample.
pub fn unnamed_files(profile: &Profile) -> (Vec<Share<'_>>, u64) {
    let is_unnamed: Vec<_> = profile
        .frames
        .iter()
        .map(|it| it.is_unnamed() && it.file.starts_with('/'))
        .collect();
    let (mut files, mut all) = (Map::default(), 0u64);
    for (stack, amount) in &profile.stacks {
        all = all.saturating_add(amount.samples.saturating_mul(stack.frames.len() as u64));
        for &index in stack.frames.iter().filter(|&&it| is_unnamed[it as usize]) {
            add(
                &mut files,
                &*profile.frames[index as usize].file,
                amount.samples,
            );
        }
    }
    (shares(files), all)
}
