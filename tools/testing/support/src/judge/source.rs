// SPDX-License-Identifier: GPL-2.0

//! Getting the chain that is to be judged.

use super::{run::Run, Unwinder};
use crate::{
    perf::{Event, Mode, Scope, Trigger},
    snapshot::{Region, Snapshot},
};
use anyhow::{Context, Result};
use framewalk::{Device, End, Method, Stats};
use framewalk_unwind::walk::{Cache, Observer};

pub struct Walk {
    /// The pc and the return addresses.
    pub chain: Vec<u64>,
    pub end: End,
    /// The leaf method had a part in it.
    pub by_leaf: bool,
}

pub enum Source {
    Kernel {
        event: Event,
        device: Device,
        stats: Stats,
        last_end: Option<End>,
    },
    Hosted {
        cache: Box<Cache>,
        with_tables: bool,
    },
}

struct UsedLeaf(bool);

impl Observer for UsedLeaf {
    fn frames(&mut self, method: Method, _count: usize) {
        self.0 |= method == Method::Leaf;
    }

    fn restart(&mut self) {
        self.0 = false;
    }
}

impl Source {
    pub fn open(unwinder: Unwinder, run: &Run) -> Result<Self> {
        if unwinder != Unwinder::Kernel {
            return Ok(Self::Hosted {
                cache: Box::new(Cache::EMPTY),
                with_tables: unwinder == Unwinder::Hosted,
            });
        }
        let (device, thread) = (Device::open()?, Scope::Thread(run.tracee.process.pid()));
        Ok(Self::Kernel {
            event: Event::open(Trigger::ContextSwitch, thread, Mode::Immediate)?,
            stats: device.stats()?,
            device,
            last_end: None,
        })
    }

    /// The walk at this stop. It must be asked for at every one.
    pub fn walk(&mut self, run: &Run) -> Result<Walk> {
        match self {
            Self::Kernel {
                event,
                device,
                stats,
                last_end,
            } => {
                let chain = event.take().pop().context("a stop without a sample")?.user;
                let before = std::mem::replace(stats, device.stats()?);
                // A task that is preempted before its step has been walked at the last pc again.
                let end = (stats.walks.iter().zip(before.walks.values()))
                    .filter(|((_, now), then)| now != then)
                    .filter_map(|((&name, _), _)| End::ALL.into_iter().find(|e| e.name() == name))
                    .min_by_key(|&end| Some(end) == *last_end)
                    .context("a sample without a walk")?;
                *last_end = Some(end);
                Ok(Walk {
                    chain,
                    end,
                    by_leaf: stats.unwound(Method::Leaf) != before.unwound(Method::Leaf),
                })
            }
            Self::Hosted { cache, with_tables } => {
                let bare = run.codes.0.iter().map(|code| Region {
                    code: code.mapping.addresses.clone(),
                    origin: code.mapping.origin(),
                    table: None,
                });
                let regions = match with_tables {
                    true => run.codes.regions(),
                    false => bare.collect(),
                };
                let task = Snapshot {
                    registers: &run.registers,
                    memory: &run.tracee,
                    regions: &regions,
                    initial_sp: Some(run.initial_sp),
                    epoch: Some(run.codes.epoch()),
                };
                let (mut entries, mut leaf) = ([run.registers.pc.0; 1024], UsedLeaf(false));
                let (count, end) = task.walk(Some(cache), &mut entries[1..], &mut leaf);
                Ok(Walk {
                    chain: entries[..=count].to_vec(),
                    end,
                    by_leaf: leaf.0,
                })
            }
        }
    }
}
