// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names of the code that is being sampled.
//!
//! A file is read at its first sample, while it is still there, and closed again. Any user can have
//! mapped a file that never answers, so that is done in threads that can be left behind.

use crate::names;
use framewalk::DebugFiles;
use framewalk_profile::{
    code::{Code, CodeId, Place, Sites},
    names::{Finder, Names},
    origin::Origin,
    profile::Map,
};
use std::{
    fs,
    sync::{
        mpsc::{self, Receiver, RecvTimeoutError},
        Arc,
    },
    thread,
    time::{Duration, Instant},
};

/// The threads that there may be.
const THREADS: usize = 32;
/// How long the end of an interval waits for them.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long names are kept after their last sample.
const IDLE: Duration = Duration::from_secs(600);
/// The files whose names are kept although they had no sample in the last interval.
const MAX_IDLE: usize = 256;

enum State {
    /// With the time until which it is waited for.
    Loading(Receiver<Names>, Instant),
    Loaded(Arc<Names>),
}

pub struct Namer {
    /// Each thread has a reference.
    finder: Arc<Finder>,
    origin: Origin,
    /// The least recently used first, with the time of that.
    known: Map<Code, (State, Instant)>,
    /// How many of this interval's pieces of code have been seen to.
    prepared: usize,
    /// The kernel's modules when its names were read.
    modules: Vec<String>,
}

fn modules() -> Vec<String> {
    let list = fs::read_to_string("/proc/modules").unwrap_or_default();
    // The count of users between the name and the address keeps changing.
    let is_lasting = |(index, word): &(usize, &str)| *index == 0 || word.starts_with("0x");
    let words = list.lines().flat_map(|line| line.split(' ').enumerate());
    words
        .filter(is_lasting)
        .map(|(_, word)| word.into())
        .collect()
}

impl Namer {
    pub fn new(origin: Origin) -> Self {
        let mut finder = names::finder(DebugFiles::default());
        (finder.wants_inlined, finder.may_fetch) = (false, false);
        finder.wants_positions = true;
        Self {
            finder: finder.into(),
            origin,
            known: Map::default(),
            prepared: 0,
            modules: modules(),
        }
    }

    /// Runs `work` in a thread, unless there are too many.
    fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Finder) -> T + Send + 'static,
    ) -> Option<Receiver<T>> {
        let (finder, (sender, result)) = (self.finder.clone(), mpsc::channel());
        let run = move || {
            let done = work(&finder);
            drop(finder);
            drop(sender.send(done));
        };
        let has_room = Arc::strong_count(&self.finder) <= THREADS;
        has_room
            .then(|| thread::Builder::new().spawn(run).ok())?
            .map(|_| result)
    }

    /// Starts to read the code that has had its first sample.
    pub fn prepare(&mut self, all: &Map<CodeId, Sites>) {
        while let Some((_, sites)) = all.get_index(self.prepared) {
            if !self.known.contains_key(&sites.code) {
                let (code, mapped_by) = (sites.code.clone(), sites.mapped_by.clone());
                let origin = self.origin.clone();
                let load =
                    move |finder: &Finder| Names::load(&code, &mapped_by, finder, &origin, true);
                let Some(result) = self.aside(load) else {
                    return;
                };
                let now = Instant::now();
                self.known.insert(
                    sites.code.clone(),
                    (State::Loading(result, now + PATIENCE), now),
                );
            }
            self.prepared += 1;
        }
    }

    fn names(&mut self, code: &Code, deadline: Instant) -> Option<Arc<Names>> {
        let (index, _, (state, used)) = self.known.get_full_mut(code)?;
        *used = Instant::now();
        if let State::Loading(result, until) = state {
            match result.recv_timeout(
                deadline
                    .min(*until)
                    .saturating_duration_since(Instant::now()),
            ) {
                Ok(names) => *state = State::Loaded(names.into()),
                Err(RecvTimeoutError::Timeout) => return None,
                Err(RecvTimeoutError::Disconnected) => {
                    *state = State::Loaded(Names::Missing(None).into())
                }
            }
        }
        match &self.known[index].0 {
            State::Loaded(names) => Some(names.clone()),
            State::Loading(..) => None,
        }
    }

    /// The places of an interval's sites.
    pub fn name(&mut self, all: &Map<CodeId, Sites>) -> Vec<Vec<Place>> {
        let modules = modules();
        if modules != self.modules {
            self.known.shift_remove(&Code::Kernel);
            (self.modules, self.prepared) = (modules, 0);
        }
        let (start, mut places) = (Instant::now(), Vec::new());
        let deadline = start + PATIENCE;
        for sites in all.values() {
            self.prepare(all);
            let named = self
                .names(&sites.code, deadline)
                .and_then(|names| match *names {
                    // A perf map is read only now, since it grows.
                    Names::Jit(_) => {
                        let sites = sites.clone();
                        let result = self.aside(move |finder| names.places(&sites, finder))?;
                        result
                            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                            .ok()
                    }
                    _ => Some(names.places(sites, &self.finder)),
                });
            places.push(named.unwrap_or_else(|| Names::Missing(None).places(sites, &self.finder)));
        }
        self.forget(start);
        places
    }

    /// Drops the names that have long been idle, and those that may be better next time.
    fn forget(&mut self, this_time: Instant) {
        self.prepared = 0;
        self.known.retain(|_, (state, used)| match state {
            State::Loaded(names) if matches!(**names, Names::Jit(_) | Names::Missing(_)) => false,
            _ => used.elapsed() < IDLE,
        });
        self.known.sort_by(|_, a, _, b| a.1.cmp(&b.1));
        let idle = self.known.partition_point(|_, it| it.1 < this_time);
        self.known.drain(..idle.saturating_sub(MAX_IDLE));
    }
}
