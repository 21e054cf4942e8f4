// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Cutting a profile into the parts that Pyroscope takes.
//!
//! The stacks with the same labels form a *series*. One that is too large is halved, and its halves
//! again. The pieces are numbered as in a binary heap: 1 is the whole, and the halves of n are 2n
//! and 2n + 1. So a number stands for the same stacks, whatever the limit is at a later try.

use framewalk::End;
use framewalk_profile::{
    cgroup::service,
    format::pprof,
    profile::{intern, label, Amount, Frame, Map, Profile, Stack, MILLISECOND},
    verdict::Walk,
};
use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    io,
};

/// By default, a server takes no profile with more stacks than 4,000 or 16,000, by its version.
const MAX_STACKS: usize = 4000;
/// A server drops the innermost frames beyond 1,000. Up to two of those name the verdict.
const MAX_FRAMES: usize = 998;
const MAX_LABEL: usize = 1024;

/// The names and values of a series.
pub type SeriesLabels = Vec<(String, String)>;
/// The index of a series in its profile, and the number of a piece of it.
pub type PartId = (u32, u32);

pub struct Part {
    pub id: PartId,
    pub labels: SeriesLabels,
    /// How many it has.
    pub stacks: usize,
    /// Gzipped.
    pub pprof: Vec<u8>,
}

impl Part {
    /// Its size unpacked, which is what the server's limits go by. gzip ends with that.
    pub fn size(&self) -> usize {
        self.pprof
            .last_chunk()
            .map_or(0, |it| u32::from_le_bytes(*it) as usize)
    }

    /// A UUID that is the same each time that this part is sent.
    pub fn uuid(&self) -> String {
        let [high, low] = [0, 1].map(|half| {
            let mut hasher = DefaultHasher::new();
            (half, &self.labels, &self.pprof).hash(&mut hasher);
            hasher.finish()
        });
        uuid::Uuid::from_u64_pair(high, low).to_string()
    }
}

/// The labels of the series for a stack.
fn series_labels(profile: &Profile, stack: &Stack) -> SeriesLabels {
    let labels = profile.labels_of(stack);
    let mut process = label(labels, "process").map_or("", |it| it);
    // Each CPU has its own kworker/0:1 and ksoftirqd/0, which would use up the tenant's series.
    if profile.frames_of(stack).all(|frame| frame.is_kernel()) {
        process = process.split('/').next().unwrap_or_default();
    }
    let cgroup = label(labels, "cgroup").filter(|_| label(labels, "container").is_none());
    let service = cgroup.and_then(|it| service(it)).unwrap_or(process);
    let own = [
        ("__name__", "process_cpu"),
        (
            "service_name",
            if service.is_empty() {
                "unknown"
            } else {
                service
            },
        ),
        ("process", process),
    ];
    let others = labels.iter().map(|it| (&*it.0, &*it.1));
    // A series for each thread would use up the tenant's too.
    let all = own
        .into_iter()
        .chain(others.filter(|it| !["process", "thread"].contains(&it.0)));
    let shortened = |(name, value): (&str, &str)| {
        let end = (0..=value.len().min(MAX_LABEL)).rfind(|&it| value.is_char_boundary(it));
        (name.into(), value[..end.unwrap_or(0)].into())
    };
    all.filter(|it| !it.1.is_empty()).map(shortened).collect()
}

/// The pprof file for the stacks of the piece with a number.
fn encode(profile: &Profile, stacks: &[(&Stack, Amount)], number: u32) -> io::Result<Vec<u8>> {
    let mut part = profile.emptied();
    // Of the profiles with the same labels and millisecond, a query keeps only one.
    part.start += u64::from(number - 1) * MILLISECOND;
    part.labels.insert([].into());
    for &(stack, amount) in stacks {
        let excess = stack.frames.len().saturating_sub(MAX_FRAMES);
        // The server shows functions, so the stacks that differ only in addresses are sent as one.
        let frames = profile.frames_of(stack).skip(excess).map(|it| Frame {
            position: None,
            ..it.clone()
        });
        let stack = Stack {
            labels: 0,
            walk: if excess == 0 {
                stack.walk
            } else {
                Walk::Ended(End::DepthLimit)
            },
            frames: frames.map(|it| intern(&mut part.frames, &it)).collect(),
        };
        part.add(stack, amount);
    }
    pprof::write(&part, None)
}

/// Whether the piece `inner` lies in the piece `outer`.
fn is_within(inner: u32, outer: u32) -> bool {
    inner >= outer && inner >> (inner.ilog2() - outer.ilog2()) == outer
}

/// The parts that hold what `sent` does not. Only a single stack can be larger than `max_size`.
pub fn unsent(
    profile: &Profile,
    sent: &BTreeSet<PartId>,
    max_size: usize,
) -> io::Result<Vec<Part>> {
    let mut all_series = Map::<_, Vec<_>>::default();
    for (stack, &amount) in &profile.stacks {
        let series = all_series.entry(series_labels(profile, stack));
        series.or_default().push((stack, amount));
    }
    let mut parts = Vec::new();
    for (series, (labels, stacks)) in (0..).zip(all_series) {
        let mut pieces = vec![(1, &stacks[..])];
        while let Some((number, stacks)) = pieces.pop() {
            let id = (series, number);
            if stacks.is_empty() || sent.contains(&id) {
                continue;
            }
            let is_begun = (sent.range(id..(series + 1, 0))).any(|it| is_within(it.1, number));
            if !is_begun && stacks.len() <= MAX_STACKS {
                let (labels, pprof) = (labels.clone(), encode(profile, stacks, number)?);
                let part = Part {
                    id,
                    labels,
                    stacks: stacks.len(),
                    pprof,
                };
                if part.size() <= max_size || stacks.len() == 1 {
                    parts.push(part);
                    continue;
                }
            }
            let (first, second) = stacks.split_at(stacks.len() / 2);
            pieces.extend([(2 * number + 1, second), (2 * number, first)]);
        }
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use framewalk_profile::profile::KERNEL;

    /// A profile with a stack for each process, file and range of functions.
    fn profile(
        stacks: impl IntoIterator<Item = (&'static str, &'static str, std::ops::Range<u32>)>,
    ) -> Profile {
        let mut profile = Profile::default();
        for (process, file, functions) in stacks {
            let frames = functions.map(|number| Frame {
                function: format!("function_{number}").into(),
                file: file.into(),
                ..Default::default()
            });
            let stack = Stack {
                labels: intern(
                    &mut profile.labels,
                    &[("process".into(), process.into())].into(),
                ),
                walk: Walk::Unknown,
                frames: frames.map(|it| intern(&mut profile.frames, &it)).collect(),
            };
            profile.add(
                stack,
                Amount {
                    samples: 1,
                    weight: 1,
                },
            );
        }
        profile
    }

    fn read(part: &Part) -> Profile {
        pprof::read(&part.pprof[..]).unwrap()
    }

    #[test]
    fn each_stack_is_sent_once_while_the_limit_changes() {
        let all = profile((0..300).map(|it| (["a", "b"][it as usize % 2], "/app", it..it + 1)));
        let (mut sent, mut keys, mut got) = (BTreeSet::new(), BTreeSet::new(), all.emptied());
        for max_size in [2000, 300, 100_000].into_iter().cycle() {
            let Some(part) = unsent(&all, &sent, max_size).unwrap().into_iter().next() else {
                break;
            };
            assert!(part.size() <= max_size && sent.insert(part.id));
            assert!(keys.insert((part.labels.clone(), read(&part).start / MILLISECOND)));
            got.merge(&read(&part), |_| true);
        }
        assert!(sent.len() > 4);
        assert_eq!((got.stacks.len(), got.total()), (300, all.total()));
    }

    #[test]
    fn a_stack_that_is_too_deep_keeps_its_innermost_frames() {
        let parts = unsent(&profile([("a", "/app", 0..1024)]), &BTreeSet::new(), 100).unwrap();
        let got = read(&parts[0]);
        let stack = got.stacks.first().unwrap().0;
        let functions = got.frames_of(stack).map(|it| &*it.function);
        let path = Vec::from_iter(got.roots(stack, false).chain(functions));
        assert!(path.len() <= 1000);
        assert_eq!(
            (path[0], path[path.len() - 1]),
            ("[cut stacks]", "function_1023")
        );
    }

    #[test]
    fn the_kernel_threads_of_all_cpus_share_a_series() {
        let all = profile([
            ("kworker/0:1", KERNEL, 0..1),
            ("kworker/1:2", KERNEL, 0..1),
            ("a/b", "/app", 0..1),
        ]);
        let parts = unsent(&all, &BTreeSet::new(), 1000).unwrap();
        assert_eq!(
            Vec::from_iter(parts.iter().map(|it| &it.labels[1].1)),
            ["kworker", "a/b"]
        );
    }
}
