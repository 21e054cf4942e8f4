// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The processes and their threads, as perf's records tell of their births, names and ends.

use super::ranges::Ranges;
use crate::{
    code::{CodeId, JitProcess},
    profile::{name, Name},
};
use linux_perf_data::linux_perf_event_reader::ForkOrExitRecord;
use rustc_hash::FxHashMap;
use std::{collections::VecDeque, fs, sync::Arc};

/// A task is still sampled after the record of its exit. It is kept for so many nanoseconds.
const GRACE: u64 = 2_000_000_000;
/// The processes whose generated code a process is taken to have, itself included.
const MAX_JIT_LINEAGE: usize = 8;

#[derive(Clone, Copy)]
pub struct Mapping {
    /// The address that offset 0 would have.
    pub origin: u64,
    pub code: CodeId,
}

#[derive(Default)]
struct Thread {
    name: Option<Name>,
    exited_at: Option<u64>,
}

/// A process, as it is since its last `exec`.
#[derive(Default)]
pub struct Program {
    name: Option<Name>,
    threads: FxHashMap<i32, Thread>,
    /// The process, and then its ancestors.
    pub lineage: [i32; 4],
    /// The process, and then those from which it has inherited its memory.
    pub jit_lineage: Vec<JitProcess>,
    /// A child shares them until either maps more.
    pub mappings: Arc<Ranges<Mapping>>,
    /// The number of its anonymous code, once that has had a sample.
    pub jit: Option<CodeId>,
    /// /proc did not have it at the last sweep.
    is_missing: bool,
}

#[derive(Default)]
pub struct Tasks {
    programs: FxHashMap<i32, Program>,
    /// The time, process and thread of each recent exit.
    exits: VecDeque<(u64, i32, i32)>,
}

impl Tasks {
    pub fn program(&mut self, pid: i32) -> &mut Program {
        self.programs.entry(pid).or_insert_with(|| Program {
            lineage: [pid, 0, 0, 0],
            jit_lineage: vec![JitProcess { pid, started_at: 0 }],
            ..Default::default()
        })
    }

    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        self.programs.values()
    }

    pub fn exec(&mut self, pid: i32, started_at: u64) {
        let program = self.program(pid);
        (program.mappings, program.jit, program.threads) = Default::default();
        program.jit_lineage = vec![JitProcess { pid, started_at }];
    }

    /// perf makes up a fork for each task that is running at its start. That inherits no memory.
    pub fn fork(&mut self, task: &ForkOrExitRecord, is_made_up: bool, started_at: u64) {
        let (pid, parent) = (task.pid, self.programs.get(&task.ppid));
        let inherited = parent.and_then(|it| it.threads.get(&task.ptid)?.name.clone());
        let inherited = inherited.or_else(|| parent?.name.clone());
        if pid != task.ppid {
            let [first, second, third, _] = parent.map_or([task.ppid, 0, 0, 0], |it| it.lineage);
            if !is_made_up {
                let ancestors = parent.iter().flat_map(|it| &it.jit_lineage).copied();
                let jit_lineage = [JitProcess { pid, started_at }]
                    .into_iter()
                    .chain(ancestors);
                let child = Program {
                    name: inherited.clone(),
                    jit_lineage: jit_lineage.take(MAX_JIT_LINEAGE).collect(),
                    mappings: parent.map(|it| it.mappings.clone()).unwrap_or_default(),
                    ..Default::default()
                };
                self.programs.insert(pid, child);
            }
            self.program(pid).lineage = [pid, first, second, third];
        }
        let thread = Thread {
            name: inherited,
            exited_at: None,
        };
        self.program(pid).threads.insert(task.tid, thread);
    }

    pub fn exit(&mut self, pid: i32, tid: i32, time: u64) {
        self.program(pid).threads.entry(tid).or_default().exited_at = Some(time);
        self.exits.push_back((time, pid, tid));
        self.bury(time);
    }

    pub fn rename(&mut self, pid: i32, tid: i32, new: &[u8]) {
        let (program, new) = (self.program(pid), Some(name(new)));
        if pid == tid {
            program.name = new.clone();
        }
        program.threads.entry(tid).or_default().name = new;
    }

    /// Takes these for all the threads of a process.
    pub fn set_threads(&mut self, pid: i32, tids: &[i32]) {
        self.program(pid).threads = tids.iter().map(|&tid| (tid, Thread::default())).collect();
    }

    /// Forgets the threads that have long exited, and the processes that have no others.
    fn bury(&mut self, now: u64) {
        let is_old = |exit: &&(u64, i32, i32)| now.saturating_sub(exit.0) > GRACE;
        while let Some(&(time, pid, tid)) = self.exits.front().filter(is_old) {
            self.exits.pop_front();
            let threads = &mut self.program(pid).threads;
            if threads
                .get(&tid)
                .is_some_and(|it| it.exited_at == Some(time))
            {
                threads.remove(&tid);
            }
            if threads.is_empty() {
                self.programs.remove(&pid);
            }
        }
    }

    pub fn has_exited(&self, pid: i32, tid: i32) -> bool {
        let thread = self.programs.get(&pid).and_then(|it| it.threads.get(&tid));
        thread.is_some_and(|it| it.exited_at.is_some())
    }

    /// The names of a process and of one of its threads.
    pub fn names(&self, pid: i32, tid: i32) -> (Name, Name) {
        let program = self.programs.get(&pid);
        let thread = program.and_then(|it| it.threads.get(&tid)?.name.clone());
        let process = program.and_then(|it| it.name.clone()).or(thread.clone());
        let process = process.unwrap_or_else(|| match pid {
            0 => "swapper".into(),
            _ => "[unknown]".into(),
        });
        (process.clone(), thread.unwrap_or(process))
    }

    /// Forgets the processes that were gone at the last call too, whose exits must have been lost.
    pub fn sweep(&mut self, now: u64) {
        self.bury(now);
        self.programs.retain(|pid, program| {
            let is_missing = !fs::exists(format!("/proc/{pid}")).unwrap_or(true);
            !(std::mem::replace(&mut program.is_missing, is_missing) && is_missing)
        });
    }
}
