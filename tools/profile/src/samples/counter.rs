// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Counting the samples of each distinct stack, before any has names.

use super::{
    memory::{Memory, Space},
    sample::{EventKind, Sample},
};
use crate::{
    code::{Code, CodeId, JitProcess, Site, Sites},
    languages::StackId,
    perf_maps::PerfMaps,
    profile::{Amount, Map, Moment, Name, Set},
    verdict::{Verdict, Walk},
};
use linux_perf_data::linux_perf_event_reader::constants::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_USER};
use std::mem::take;

/// Who was sampled.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub process: Name,
    pub thread: Name,
    /// Its id, or 0.
    pub cgroup: u64,
}

/// A stack of sites, each of which is given by its index.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct SiteStack {
    pub owner: u32,
    /// A guess that it is broken or cut stands unless its last site turns out to be outermost.
    pub walk: Walk,
    /// The instruction that the event is about, unless the chain starts with it.
    pub sampled: Option<u32>,
    /// From the innermost on.
    pub chain: Vec<u32>,
    pub language: StackId,
}

/// The samples of one event.
#[derive(Default)]
pub struct Tally {
    pub stacks: Map<SiteStack, Amount>,
    pub timeline: Vec<Moment>,
    /// The user frames that the kernel has unwound.
    pub unwound: u64,
}

/// The addresses whose sites are remembered. It is a power of two.
const RECENT: usize = 1 << 12;

/// The site of an address, and the index in [`Counter::sites`] of its code.
#[derive(Clone, Copy, Default)]
struct RecentSite {
    /// The address, its context, and the [`Space::version`] of its process.
    key: [u64; 3],
    site: u32,
    code: u32,
}

#[derive(Default)]
pub struct Counter {
    /// By event.
    pub tallies: Vec<Tally>,
    pub sites: Map<CodeId, Sites>,
    site_count: u32,
    pub owners: Set<Owner>,
    /// The index in `sites` of the code that was last used.
    last: usize,
    /// By a hash of the address. It must be emptied with `sites`.
    recent: Vec<RecentSite>,
    /// The stack that is being made. Only a new one is copied.
    stack: SiteStack,
}

/// The time by which a recording's generated code is named. The samples between two looks at a perf
/// map share one, and so their sites. Live samples keep their own, since the next look is to come.
fn jit_time(perf_maps: &PerfMaps, process: JitProcess, time: u64) -> u64 {
    let last_look = perf_maps.with_map(process.pid, process.started_at, |map| {
        map.lengths[..map.lengths.partition_point(|it| it.0 <= time)]
            .last()
            .map(|it| it.0)
    });
    last_look.flatten().unwrap_or(0)
}

impl Counter {
    /// Takes out the sites so far, and their number.
    pub fn take_sites(&mut self) -> (Map<CodeId, Sites>, u32) {
        self.recent.clear();
        (take(&mut self.sites), take(&mut self.site_count))
    }

    #[inline]
    fn site(
        &mut self,
        space: &mut Space<'_>,
        (context, address): (u64, u64),
        time_of: &mut impl FnMut(JitProcess) -> u64,
    ) -> u32 {
        let key = [address, context, space.version];
        let slot = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT.ilog2())) as usize;
        if let Some(known) = self.recent.get(slot).filter(|it| it.key == key) {
            self.last = known.code as usize;
            return known.site;
        }
        let site = self.look_up(space, (context, address), time_of);
        // In generated code, a site depends on the time too.
        if !matches!(self.sites[self.last].code, Code::Jit(_)) {
            let code = self.last as u32;
            self.recent.resize(RECENT, RecentSite::default());
            self.recent[slot] = RecentSite { key, site, code };
        }
        site
    }

    fn look_up(
        &mut self,
        space: &mut Space<'_>,
        (context, address): (u64, u64),
        time_of: &mut impl FnMut(JitProcess) -> u64,
    ) -> u32 {
        let (code, offset) = space.find(context, address);
        if self
            .sites
            .get_index(self.last)
            .is_none_or(|(&known, _)| known != code)
        {
            let entry = self.sites.entry(code);
            self.last = entry.index();
            entry.or_insert_with(|| Sites {
                code: space.code(code).clone(),
                mapped_by: space.mapped_by(address),
                indices: Map::default(),
                has_ends: false,
            });
        }
        let sites = &mut self.sites[self.last];
        let time = match &sites.code {
            Code::Jit(lineage) => time_of(lineage[0]),
            _ => 0,
        };
        *sites
            .indices
            .entry(Site { offset, time })
            .or_insert_with(|| {
                self.site_count += 1;
                self.site_count - 1
            })
    }

    /// Returns the index of the sample's stack in the tally of its event.
    pub fn count(
        &mut self,
        sample: &Sample,
        kind: &EventKind,
        memory: &mut Memory,
        perf_maps: &PerfMaps,
    ) -> u32 {
        let (process, thread) = memory.tasks.names(sample.pid, sample.tid);
        let cgroup = sample.cgroup;
        self.stack.owner = self
            .owners
            .insert_full(Owner {
                process,
                thread,
                cgroup,
            })
            .0 as u32;

        let mut time = memory.is_live().then_some(sample.time);
        let space = &mut memory.space(sample.pid);
        let time_of = &mut |it| *time.get_or_insert_with(|| jit_time(perf_maps, it, sample.time));
        // After a precise sample in user code, the interrupt can land in a system call.
        let is_in_user = sample.ip.is_some_and(|it| it.0 == PERF_CONTEXT_USER);
        let (mut innermost, mut depth, mut user_frames) = (None, 0, 0u64);
        self.stack.chain.clear();
        for (context, address, is_return) in sample.frames() {
            depth += 1;
            if is_in_user && context == PERF_CONTEXT_KERNEL {
                continue;
            }
            innermost.get_or_insert((context, address));
            user_frames += u64::from(context == PERF_CONTEXT_USER);
            // A return address can be the start of the next function, or of the next line.
            let site = self.site(
                space,
                (context, address.saturating_sub(is_return.into())),
                time_of,
            );
            self.stack.chain.push(site);
        }
        self.stack.language = sample.note.map_or(StackId::NONE, |it| it.language);
        self.stack.walk = match sample.note {
            Some(note) => Walk::Ended(note.end),
            None if !kind.has_user_stacks || user_frames == 0 => Walk::Unknown,
            None if depth == kind.max_depth => Walk::Guessed(Verdict::Cut),
            None => Walk::Guessed(Verdict::Broken),
        };
        if let Walk::Guessed(_) = self.stack.walk {
            self.sites[self.last].has_ends = true;
        }
        let sampled = match sample.ip {
            None if innermost.is_none() => Some((0, 0)),
            ip => ip.filter(|_| ip != innermost),
        };
        self.stack.sampled = sampled.map(|it| self.site(space, it, time_of));

        let tally = &mut self.tallies[sample.event];
        let known = tally.stacks.get_index_of(&self.stack);
        let index = known.unwrap_or_else(|| {
            tally
                .stacks
                .insert_full(self.stack.clone(), Amount::default())
                .0
        });
        tally.stacks[index] += Amount {
            samples: 1,
            weight: sample.weight,
        };
        tally.unwound += user_frames.saturating_sub(1);
        index as u32
    }
}
