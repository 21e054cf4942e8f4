// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One sample, as the kernel gave it.

use crate::notes::Note;
use linux_perf_data::linux_perf_event_reader::{
    constants::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER},
    CpuMode, RawDataU64, SampleRecord,
};

/// With `--call-graph fp,defer`, a chain ends with this mark and a cookie. Its rest comes later.
const CONTEXT_USER_DEFERRED: u64 = -640i64 as u64;

/// What the samples of an event mean.
#[derive(Clone, Copy)]
pub struct EventKind {
    /// The weight of a sample that does not give its own.
    pub period: u64,
    pub has_user_stacks: bool,
    /// A sample weighs as much as its thread then waits.
    pub is_off_cpu: bool,
    /// The addresses that a callchain may have.
    pub max_depth: usize,
}

impl EventKind {
    /// The default of the sysctl `kernel.perf_event_max_stack`.
    pub const USUAL_DEPTH: usize = 127;
}

pub struct Sample {
    pub event: usize,
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub weight: u64,
    pub cgroup: u64,
    /// The context and the address of the instruction that the event is about.
    pub ip: Option<(u64, u64)>,
    /// From the innermost address on, with a mark before those of each context.
    pub chain: Vec<u64>,
    /// What the unwinder has said of its user stack.
    pub note: Option<Note>,
}

pub fn words(words: RawDataU64<'_>) -> impl Iterator<Item = u64> + '_ {
    (0..words.len()).filter_map(move |index| words.get(index))
}

impl Sample {
    pub fn new(event: usize, kind: &EventKind, record: &SampleRecord<'_>, cgroup: u64) -> Self {
        let mut chain = Vec::with_capacity(record.callchain.map_or(0, |it| it.len()));
        chain.extend(record.callchain.into_iter().flat_map(words));
        let context = match record.cpu_mode {
            CpuMode::User => PERF_CONTEXT_USER,
            CpuMode::Kernel => PERF_CONTEXT_KERNEL,
            _ => PERF_CONTEXT_MAX,
        };
        Self {
            event,
            pid: record.pid.unwrap_or(-1),
            tid: record.tid.unwrap_or(-1),
            time: record.timestamp.unwrap_or(0),
            weight: record.period.unwrap_or(kind.period),
            cgroup,
            ip: record.ip.map(|ip| (context, ip)),
            chain,
            note: None,
        }
    }

    /// The cookie of the record that will bring its user stack, if that has yet to come.
    pub fn cookie(&self) -> Option<u64> {
        match self.chain[..] {
            [.., CONTEXT_USER_DEFERRED, cookie] => Some(cookie),
            _ => None,
        }
    }

    /// Puts a user stack in the place of the cookie.
    pub fn complete(&mut self, user: &[u64]) {
        self.chain.truncate(self.chain.len().saturating_sub(2));
        self.chain.push(PERF_CONTEXT_USER);
        self.chain.extend(user);
    }

    /// Each address of the chain, with its context and whether it is a return address.
    pub fn frames(&self) -> impl Iterator<Item = (u64, u64, bool)> + '_ {
        let (mut context, mut is_return) = (PERF_CONTEXT_USER, false);
        self.chain.iter().filter_map(move |&entry| {
            if entry >= PERF_CONTEXT_MAX {
                (context, is_return) = (entry, false);
                return None;
            }
            Some((context, entry, std::mem::replace(&mut is_return, true)))
        })
    }

    pub fn user_frames(&self) -> u32 {
        self.frames().filter(|it| it.0 == PERF_CONTEXT_USER).count() as u32
    }
}
