// SPDX-License-Identifier: GPL-2.0

//! Taking samples of a workload, and where they are its truth, the returns after each.

use crate::{
    hosted::{self, Walk},
    returns::{self, Watch},
    threads::{self, resume, Stop},
    timer::Timer,
    workload::Workload,
};
use anyhow::{bail, Context, Result};
use framewalk::{Device, End, WalkNote};
use std::{
    collections::{hash_map::Entry, HashMap},
    time::Duration,
};

/// The samples that are thrown away while the period grows to fit the work.
const TRIALS: usize = 25;

pub struct Sample {
    pub tid: u32,
    /// The kernel's callchain, from the pc on.
    pub chain: Vec<u64>,
    /// The verdict on framewalk's walk.
    pub end: Option<End>,
    /// The unwinder's walk on the host.
    pub walk: Option<Walk>,
    /// Where it went on to return to, as far as the workload's loop.
    pub returns: Vec<u64>,
}

#[derive(Default)]
pub struct Batch {
    pub samples: Vec<Sample>,
    /// For every tick, its thread, its pc, and the sample that it has become.
    pub ticks: Vec<(u32, u64, Option<usize>)>,
}

/// Who walks, beside the kernel's own walker.
#[derive(Clone, Copy)]
pub enum With<'a> {
    Nobody,
    Module(&'a Device),
    Hosted,
}

pub struct Sampler<'a> {
    pub workload: &'a mut Workload,
    pub period: Duration,
    /// If returns are watched: the end of the part of the stack that the workload's loop reuses.
    floor: Option<u64>,
    /// Those whose samples have not been taken yet.
    notes: Vec<WalkNote>,
}

impl<'a> Sampler<'a> {
    pub fn new(workload: &'a mut Workload, period: Duration) -> Self {
        Self {
            workload,
            period,
            floor: None,
            notes: Vec::new(),
        }
    }

    /// Lets so many ticks of the only thread pass, and leaves it stopped at the last.
    fn pass(&mut self, ticks: usize, mut watch: Option<&mut Watch>) -> Result<()> {
        self.workload.threads.seize()?;
        let (mut timer, mut seen) = (Timer::start(self.workload.pid(), self.period)?, 0);
        loop {
            match self.workload.threads.next_stop()? {
                Stop::Tick(tid) => {
                    seen += timer.take().len();
                    if seen >= ticks {
                        return Ok(());
                    }
                    resume(tid, 0)?;
                }
                Stop::Fault(tid) => {
                    let (space, watch) = (&self.workload.space, watch.as_deref_mut());
                    resume(tid, returns::on_fault(space, tid, watch)?)?;
                }
                Stop::Exit => bail!("the workload has ended"),
            }
        }
    }

    fn watch_whole_stack(&mut self) -> Result<Watch> {
        self.pass(1, None)?;
        let sp = threads::registers(self.workload.pid())?.sp().0;
        Watch::begin(&self.workload.space, sp, self.workload.end_of_stack(sp)?)
    }

    /// Has the returns after each sample watched. The loop is the highest frame that is returned
    /// to.
    pub fn watch_returns(&mut self) -> Result<()> {
        let pid = self.workload.pid();
        for _ in 0..3 {
            let mut watch = self.watch_whole_stack()?;
            resume(pid, 0)?;
            self.pass(50, Some(&mut watch))?;
            let returns = watch.end(&self.workload.space)?;
            self.floor = self.floor.max(returns.last().map(|last| last.slot + 8));
            resume(pid, 0)?;
        }
        self.floor.context("the workload never returns")?;
        self.take(TRIALS, With::Nobody, 1.2).map(drop)
    }

    /// Ends the workload, and returns where its loop and that loop's callers have returned to.
    pub fn outer_returns(&mut self) -> Result<Vec<u64>> {
        let (floor, watch) = (self.floor.unwrap_or(0), self.watch_whole_stack()?);
        let Workload { space, threads, .. } = self.workload;
        space.keep_anonymous_code();
        let returns = returns::to_the_end(space, threads, watch)?;
        let outer = returns.into_iter().filter(|seen| seen.slot >= floor);
        Ok(outer.map(|seen| seen.address).collect())
    }

    pub fn sample(&mut self, count: usize, with: With<'_>) -> Result<Batch> {
        self.take(count, with, 1.0)
    }

    fn time_new_threads(&mut self, timers: &mut HashMap<u32, Timer>) -> Result<()> {
        let pid = self.workload.pid();
        for &tid in self.workload.threads.seize()? {
            if let Entry::Vacant(place) = timers.entry(tid) {
                match Timer::start(tid, self.period) {
                    Ok(timer) => _ = place.insert(timer),
                    // Any other may have just ended.
                    Err(error) if tid == pid => return Err(error),
                    Err(_) => {}
                }
            }
        }
        Ok(())
    }

    fn read_notes(&mut self, with: With<'_>) -> Result<()> {
        if let With::Module(device) = with {
            device.read_notes(|note| self.notes.push(note))?;
        }
        Ok(())
    }

    /// The verdict on the thread's first callchain that has not had one.
    fn take_note(&mut self, tid: u32, chain: &[u64]) -> Option<End> {
        let is_its = |note: &WalkNote| note.tid == tid && note.frames as usize == chain.len();
        Some(self.notes.remove(self.notes.iter().position(is_its)?).end)
    }

    /// Each tick that comes too early makes the period longer by the factor `growth`.
    fn take(&mut self, count: usize, with: With<'_>, growth: f64) -> Result<Batch> {
        // Those of earlier ticks.
        self.read_notes(with)?;
        self.notes.clear();
        let mut batch = Batch::default();
        let (mut timers, mut watch) = (HashMap::new(), None::<Watch>);
        self.time_new_threads(&mut timers)?;

        while batch.samples.len() < count || watch.is_some() {
            let (tid, signal) = match self.workload.threads.next_stop()? {
                Stop::Exit => bail!("the workload has ended"),
                Stop::Fault(tid) => {
                    let space = &self.workload.space;
                    (tid, returns::on_fault(space, tid, watch.as_mut())?)
                }
                Stop::Tick(tid) => {
                    self.read_notes(with)?;
                    let chains = timers.get_mut(&tid).map(Timer::take).unwrap_or_default();
                    if watch.is_some() {
                        (batch.ticks).extend(chains.iter().map(|chain| (tid, chain[0], None)));
                        self.period = self.period.mul_f64(growth);
                    } else {
                        watch = self.record(&mut batch, tid, chains, with)?;
                    }
                    self.notes.retain(|note| note.tid != tid);
                    if batch.ticks.len() % 32 == 0 {
                        self.time_new_threads(&mut timers)?;
                    }
                    if let Some(timer) = timers.get(&tid) {
                        timer.restart(self.period)?;
                    }
                    (tid, 0)
                }
            };
            let space = &self.workload.space;
            if let Some(over) = watch.take_if(|watch| watch.is_over(space)) {
                let returns = over.end(space)?.into_iter();
                let sample = batch.samples.last_mut().context("a watch has a sample")?;
                sample.returns = returns.map(|seen| seen.address).collect();
            }
            resume(tid, signal)?;
        }
        Ok(batch)
    }

    /// Makes samples of the callchains of a stopped thread.
    fn record(
        &mut self,
        batch: &mut Batch,
        tid: u32,
        chains: Vec<Vec<u64>>,
        with: With<'_>,
    ) -> Result<Option<Watch>> {
        let registers = threads::registers(tid)?;
        let (is_hosted, mut watch) = (matches!(with, With::Hosted), None);
        for chain in chains {
            let noted = self.take_note(tid, &chain);
            // A thread that blocks signals has gone on since. Only the kernel has seen its stack.
            let is_fresh = chain[0] == registers.pc.0 && watch.is_none();
            if !is_fresh && (is_hosted || self.floor.is_some()) {
                batch.ticks.push((tid, chain[0], None));
                continue;
            }
            batch.ticks.push((tid, chain[0], Some(batch.samples.len())));
            let walk = is_hosted
                .then(|| hosted::walk(self.workload, &registers))
                .transpose()?;
            batch.samples.push(Sample {
                tid,
                chain,
                end: noted.or(walk.as_ref().map(|walk| walk.end)),
                walk,
                returns: Vec::new(),
            });
            if let Some(floor) = self.floor {
                watch = Some(Watch::begin(&self.workload.space, registers.sp().0, floor)?);
            }
        }
        Ok(watch)
    }
}
