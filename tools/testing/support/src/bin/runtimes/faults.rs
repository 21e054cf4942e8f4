// SPDX-License-Identifier: GPL-2.0

//! Showing the commonest kinds of stack that are wrong, or not known to be right.

use crate::{
    sampler::Sample,
    space::Space,
    truth::{Fault, Judge},
};
use framewalk::End;
use std::{cmp::Reverse, collections::BTreeMap};

fn place(space: &Space, chain: &[u64], frame: usize) -> String {
    let name = space.frame_name(chain, frame);
    format!("{name} {:#x}", space.offset(chain[frame]))
}

fn hex(bytes: Option<Vec<u8>>) -> String {
    let bytes = bytes.into_iter().flatten();
    bytes
        .map(|byte| format!("{byte:02x}"))
        .collect::<Vec<_>>()
        .join(" ")
}

fn example(space: &Space, judge: &Judge<'_>, sample: &Sample, chain: &[u64], fault: Fault) {
    let at = chain[fault.frame];
    let (before, after) = (at.saturating_sub(12)..at, at..at.saturating_add(24));
    let (before, after) = (hex(space.bytes(before)), hex(space.bytes(after)));
    println!("#     code: {before} | {after}");
    for frame in 0..chain.len() {
        let mark = if frame == fault.frame { "=>" } else { "" };
        let how = sample.walk.as_ref().map_or("", |walk| {
            (walk.methods.get(frame)).map_or(walk.end.name(), |method| method.name())
        });
        println!("#     {mark:2} {how:16} {}", place(space, chain, frame));
    }
    let seen = judge.seen(sample);
    for frame in (fault.frame + 1..seen.len()).take(3) {
        println!("#        {:16} {}", "(true)", place(space, &seen, frame));
    }
}

/// Prints `limit` kinds with an example, and some more without. A frame's method is the one that
/// has left it.
pub fn show(space: &Space, judge: &Judge<'_>, chains: &[(&Sample, &[u64])], limit: usize) {
    let mut kinds = BTreeMap::<String, Vec<_>>::new();
    for &(sample, chain) in chains {
        let is_unsure = sample.end.is_some_and(|end| end != End::Complete);
        let unsure = is_unsure.then_some(Fault {
            frame: 0,
            what: "it is right",
        });
        let Some(fault) = judge.verdict(sample, chain).fault.or(unsure) else {
            continue;
        };
        let name = space.frame_name(chain, fault.frame);
        let file = name.rsplit('@').next().unwrap_or_default();
        let role = if fault.frame == 0 {
            "running"
        } else {
            "calling"
        };
        let mut kind = format!("{file}, {role}: {}", fault.what);
        if let Some(method) = (sample.walk.as_ref()).and_then(|it| it.methods.get(fault.frame)) {
            kind += &format!(", by {}", method.name());
        }
        if let Some(end) = sample.end {
            kind += &format!("; the walk ends as {}", end.name());
        }
        kinds.entry(kind).or_default().push((sample, chain, fault));
    }
    let mut kinds: Vec<_> = kinds.into_iter().collect();
    kinds.sort_by_key(|(_, cases)| Reverse(cases.len()));
    let share = |count: usize| 100.0 * count as f64 / chains.len() as f64;
    for (rank, (kind, cases)) in kinds.iter().enumerate().take(3 * limit) {
        println!("#   {:.1}% {kind}", share(cases.len()));
        let mut functions = BTreeMap::<_, usize>::new();
        for (_, chain, fault) in cases {
            *functions
                .entry(space.frame_name(chain, fault.frame))
                .or_default() += 1;
        }
        let mut functions: Vec<_> = functions.into_iter().collect();
        functions.retain(|(name, _)| !name.starts_with('@'));
        functions.sort_by_key(|&(_, count)| Reverse(count));
        for (name, count) in functions.iter().take(4) {
            println!("#     {:.1}% in {name}", share(*count));
        }
        if rank < limit {
            let (sample, chain, fault) = cases[fastrand::usize(..cases.len())];
            example(space, judge, sample, chain, fault);
        }
    }
}
