// SPDX-License-Identifier: GPL-2.0

//! Walking a stopped thread with the unwinder, outside the kernel.

use crate::workload::Workload;
use anyhow::Result;
use framewalk::{Address, End, Method};
use framewalk_testing::{snapshot::Snapshot, tracee::Registers};
use framewalk_unwind::walk::{Cache, Observer};
use std::cell::RefCell;

/// The default of the sysctl `kernel.perf_event_max_stack`.
const DEPTH: usize = 127;

thread_local! {
    static CACHE: RefCell<Box<Cache>> = Box::new(Cache::EMPTY).into();
}

pub struct Walk {
    /// From the pc on.
    pub chain: Vec<u64>,
    /// How each frame was left.
    pub methods: Vec<Method>,
    pub end: End,
}

struct Methods(Vec<Method>);

impl Observer for Methods {
    fn frames(&mut self, method: Method, count: usize) {
        self.0.extend(std::iter::repeat_n(method, count));
    }

    fn restart(&mut self) {
        self.0.clear();
    }
}

pub fn walk(workload: &mut Workload, registers: &Registers) -> Result<Walk> {
    workload.space.read_mappings()?;
    let snapshot = Snapshot {
        registers,
        memory: &workload.space,
        regions: &workload.space.codes.regions(),
        initial_sp: Some(Address(workload.initial_sp)),
        epoch: Some(workload.space.codes.epoch()),
    };
    let (mut chain, mut methods) = (vec![registers.pc.0; DEPTH], Methods(Vec::new()));
    let (count, end) =
        CACHE.with_borrow_mut(|cache| snapshot.walk(Some(cache), &mut chain[1..], &mut methods));
    chain.truncate(1 + count);
    Ok(Walk {
        chain,
        methods: methods.0,
        end,
    })
}
