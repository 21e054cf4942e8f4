// SPDX-License-Identifier: GPL-2.0

//! Gathering perf's records, from a file or from the kernel, into distinct stacks.
//!
//! An address becomes a *site*, an offset in some code, while the mappings of that time are known.
//! Each site is named once, later.

mod framing;
mod perf_file;
mod script;
mod tasks;

pub use perf_file::{is_perf, read_file, read_stream, Recording};
pub use tasks::{Code, CodeId, Identity, Tasks, Witness};

use crate::{
    names::Place,
    profile::{intern, Amount, Labels, Map, Moment, Name, Profile, Set, Stack, Walk},
};
use byteorder::{BigEndian, LittleEndian};
use framewalk::perf_event::{self, CONTEXT_USER_DEFERRED};
use linux_perf_data::linux_perf_event_reader::{
    constants::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER},
    ContextSwitchRecord, CpuMode, Endianness, EventRecord, RawDataU64, RawEventRecord, RecordType,
    SampleRecord,
};
use rustc_hash::FxHashMap;
use std::io;

const RECORD_CALLCHAIN_DEFERRED: RecordType = RecordType(perf_event::RECORD_CALLCHAIN_DEFERRED);

/// Who was sampled.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub process: Name,
    pub thread: Name,
    /// Its id, or 0.
    pub cgroup: u64,
}

#[derive(Default)]
struct Sample {
    event: usize,
    pid: i32,
    tid: i32,
    time: u64,
    weight: u64,
    cgroup: u64,
    /// As the kernel gives it: from the innermost on, with marks between the contexts.
    chain: Vec<u64>,
    /// Its event has user stacks.
    is_walked: bool,
}

/// The samples of one event.
#[derive(Default)]
pub struct Tally {
    /// The weight of a sample that does not give its own.
    pub period: u64,
    pub has_user_stacks: bool,
    pub is_off_cpu: bool,
    /// A key has the owner, whether the first site is the end of a user stack, and then the sites
    /// from the outermost on.
    stacks: Map<Box<[u32]>, Amount>,
    timeline: Vec<Moment>,
    unwound: u64,
}

impl Tally {
    pub fn new(period: u64, has_user_stacks: bool, is_off_cpu: bool) -> Self {
        Self {
            period,
            has_user_stacks,
            is_off_cpu,
            ..Default::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty()
    }
}

/// What the samples have in one piece of code.
pub struct Sites {
    pub code: Code,
    pub witness: Witness,
    /// Each offset, and its index among all sites.
    pub offsets: Map<u64, u32>,
    /// A user stack ends here.
    pub has_ends: bool,
}

#[derive(Default)]
pub struct Samples {
    pub tasks: Tasks,
    /// By event.
    pub tallies: Vec<Tally>,
    pub sites: Map<CodeId, Sites>,
    /// The records that the kernel had no room for.
    pub lost: u64,
    pub wants_timeline: bool,
    /// The times of the first and the last record.
    pub span: Option<(u64, u64)>,
    site_count: u32,
    owners: Set<Owner>,
    /// By thread, the samples that wait for their user stack, and the one with which it left the
    /// CPU.
    deferred: FxHashMap<i32, Vec<Sample>>,
    waiting: FxHashMap<i32, Sample>,
    key: Vec<u32>,
}

fn words(words: RawDataU64<'_>) -> impl Iterator<Item = u64> + '_ {
    (0..words.len()).filter_map(move |index| words.get(index))
}

impl Samples {
    /// Takes the next record. A sample may be in a cgroup, which the parser leaves out.
    pub fn take(&mut self, event: usize, raw: &RawEventRecord<'_>, cgroup: u64) -> io::Result<()> {
        // What perf has made up itself has no time.
        let time = raw.timestamp().unwrap_or(0);
        if time != 0 {
            let (first, last) = self.span.unwrap_or((time, time));
            self.span = Some((first.min(time), last.max(time)));
        }
        match raw.parse()? {
            EventRecord::Sample(sample) => self.sampled(event, &sample, cgroup),
            EventRecord::ContextSwitch(ContextSwitchRecord::In { .. }) => {
                if let Some(sample) = raw
                    .common_data()?
                    .tid
                    .and_then(|it| self.waiting.remove(&it))
                {
                    self.woken(sample, time);
                }
            }
            EventRecord::Lost(lost) => {
                self.lost = self.lost.saturating_add(lost.count);
                // Among them may be the end of any wait.
                self.end_waits(time);
            }
            EventRecord::Raw(_) if raw.record_type == RECORD_CALLCHAIN_DEFERRED => {
                let body = match raw.parse_info.endian {
                    Endianness::LittleEndian => RawDataU64::from_raw_data::<LittleEndian>(raw.data),
                    Endianness::BigEndian => RawDataU64::from_raw_data::<BigEndian>(raw.data),
                };
                let (cookie, count) = (body.get(0), body.get(1).unwrap_or(0) as usize);
                let user: Vec<_> = words(body).skip(2).take(count).collect();
                self.complete(raw.common_data()?.tid.unwrap_or(-1), cookie, &user);
            }
            record => {
                if let EventRecord::Exit(task) = &record {
                    self.complete(task.tid, None, &[]);
                }
                self.tasks.take(&record, raw.misc, time);
            }
        }
        Ok(())
    }

    fn sampled(&mut self, event: usize, record: &SampleRecord<'_>, cgroup: u64) {
        let tally = &self.tallies[event];
        let mut chain = Vec::with_capacity(record.callchain.map_or(2, |it| it.len()));
        chain.extend(record.callchain.into_iter().flat_map(words));
        let is_walked = tally.has_user_stacks && chain.iter().any(|&it| it < PERF_CONTEXT_MAX);
        if chain.iter().all(|&entry| entry >= PERF_CONTEXT_MAX) {
            let context = match record.cpu_mode {
                CpuMode::User => PERF_CONTEXT_USER,
                CpuMode::Kernel => PERF_CONTEXT_KERNEL,
                _ => PERF_CONTEXT_MAX,
            };
            chain = vec![context, record.ip.unwrap_or(0)];
        }
        let sample = Sample {
            event,
            pid: record.pid.unwrap_or(-1),
            tid: record.tid.unwrap_or(-1),
            time: record.timestamp.unwrap_or(0),
            weight: record.period.unwrap_or(tally.period),
            cgroup,
            chain,
            is_walked,
        };
        if !tally.is_off_cpu {
            self.add(sample);
        } else if sample.tid > 0 && !self.tasks.has_exited(sample.pid, sample.tid) {
            self.waiting.insert(sample.tid, sample);
        }
    }

    fn woken(&mut self, sample: Sample, time: u64) {
        let weight = time.saturating_sub(sample.time);
        self.add(Sample { weight, ..sample });
    }

    fn end_waits(&mut self, time: u64) {
        for sample in std::mem::take(&mut self.waiting).into_values() {
            self.woken(sample, time);
        }
    }

    /// Gives a user stack to the samples of a thread that have its cookie. The others get none.
    fn complete(&mut self, tid: i32, cookie: Option<u64>, user: &[u64]) {
        for mut sample in self.deferred.remove(&tid).unwrap_or_default() {
            let is_theirs = sample.chain.pop() == cookie;
            sample.chain.pop();
            if is_theirs {
                sample.chain.push(PERF_CONTEXT_USER);
                sample.chain.extend(user);
            }
            self.count(&sample);
        }
    }

    fn add(&mut self, sample: Sample) {
        match sample.chain[..] {
            // With `--call-graph fp,defer`, a chain ends with a cookie, and its rest comes later.
            [.., CONTEXT_USER_DEFERRED, _] => {
                self.deferred.entry(sample.tid).or_default().push(sample)
            }
            _ => self.count(&sample),
        }
    }

    fn count(&mut self, sample: &Sample) {
        let (process, thread) = self.tasks.names(sample.pid, sample.tid);
        let cgroup = sample.cgroup;
        let owner = self
            .owners
            .insert_full(Owner {
                process,
                thread,
                cgroup,
            })
            .0;

        let mut space = self.tasks.space(sample.pid);
        let (mut context, mut is_first, mut user_frames) = (PERF_CONTEXT_USER, true, 0);
        let mut last = 0;
        self.key.clear();
        for &entry in &sample.chain {
            if entry >= PERF_CONTEXT_MAX {
                (context, is_first) = (entry, true);
                continue;
            }
            // A return address can be the start of the next function, or of the next line.
            let address = entry.saturating_sub((!std::mem::take(&mut is_first)).into());
            let (code, offset) = match context {
                PERF_CONTEXT_USER => space.find(address),
                PERF_CONTEXT_KERNEL => (Tasks::KERNEL, address),
                _ => (Tasks::UNKNOWN, 0),
            };
            user_frames += u64::from(context == PERF_CONTEXT_USER);
            if self
                .sites
                .get_index(last)
                .is_none_or(|(&known, _)| known != code)
            {
                let entry = self.sites.entry(code);
                last = entry.index();
                entry.or_insert_with(|| Sites {
                    code: space.code(code).clone(),
                    witness: space.witness(address),
                    offsets: Map::default(),
                    has_ends: false,
                });
            }
            self.key
                .push(*self.sites[last].offsets.entry(offset).or_insert_with(|| {
                    self.site_count += 1;
                    self.site_count - 1
                }));
        }
        let is_walked = sample.is_walked && user_frames != 0;
        if is_walked {
            self.sites[last].has_ends = true;
        }
        self.key.extend([is_walked.into(), owner as u32]);
        self.key.reverse();

        let tally = &mut self.tallies[sample.event];
        let known = tally.stacks.get_index_of(&self.key[..]);
        let insert = || {
            tally
                .stacks
                .insert_full(self.key[..].into(), Amount::default())
                .0
        };
        let (stack, weight) = (known.unwrap_or_else(insert), sample.weight);
        tally.stacks[stack] += Amount { samples: 1, weight };
        tally.unwound += user_frames.saturating_sub(1);
        if self.wants_timeline {
            tally.timeline.push(Moment {
                time: sample.time,
                weight,
                pid: sample.pid as u32,
                tid: sample.tid as u32,
                stack: stack as u32,
            });
        }
    }

    /// Counts the samples that still wait for something.
    pub fn finish(&mut self) {
        self.end_waits(self.span.map_or(0, |span| span.1));
        for tid in self.deferred.keys().copied().collect::<Vec<_>>() {
            self.complete(tid, None, &[]);
        }
    }

    /// Takes out the stacks of each event. `places` has those of [`Self::sites`], in their order.
    pub fn name(
        &mut self,
        places: Vec<Vec<Place>>,
        label: impl Fn(&Owner) -> Labels,
    ) -> Vec<Profile> {
        let (mut frames, mut labels) = (Set::default(), Set::default());
        let mut named = vec![(Vec::new(), false); std::mem::take(&mut self.site_count) as usize];
        for (sites, places) in std::mem::take(&mut self.sites).values().zip(places) {
            for (&site, place) in sites.offsets.values().zip(places) {
                let own = place.frames.iter().map(|it| intern(&mut frames, it));
                named[site as usize] = (own.collect(), place.is_outermost);
            }
        }
        let owners = std::mem::take(&mut self.owners);
        let owners: Vec<_> = owners
            .iter()
            .map(|it| intern(&mut labels, &label(it)))
            .collect();

        // Only a program's entry calls this, which tells even when the program's file is gone.
        let starts_main = |(own, _): &(Vec<u32>, bool)| {
            let function = own.first().map(|&it| &*frames[it as usize].function);
            function == Some("__libc_start_main")
        };
        let name = |tally: &mut Tally| {
            let mut profile = Profile {
                frames: frames.clone(),
                labels: labels.clone(),
                unwound: std::mem::take(&mut tally.unwound),
                timeline: std::mem::take(&mut tally.timeline),
                ..Default::default()
            };
            let mut indices = Vec::new();
            for (key, amount) in std::mem::take(&mut tally.stacks) {
                let sites = key[2..].iter().map(|&site| &named[site as usize]);
                let walk = match sites.clone().next().filter(|_| key[1] != 0) {
                    Some((_, true)) => Walk::Whole,
                    Some(_) if sites.clone().nth(1).is_some_and(starts_main) => Walk::Whole,
                    Some(_) => Walk::Broken,
                    None => Walk::None,
                };
                let frames = sites.flat_map(|site| &site.0).copied().collect();
                let labels = owners[key[0] as usize];
                indices.push(profile.add(
                    Stack {
                        labels,
                        walk,
                        frames,
                    },
                    amount,
                ));
            }
            for moment in &mut profile.timeline {
                moment.stack = indices[moment.stack as usize];
            }
            profile
        };
        self.tallies.iter_mut().map(name).collect()
    }
}
