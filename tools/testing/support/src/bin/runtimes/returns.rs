// SPDX-License-Identifier: GPL-2.0

//! The true stack of a stopped thread, from the returns that it goes on to make.
//!
//! Every word of the stack that could be a return address is marked, so that a return to it faults.
//! The thread runs at full speed in between, and stale words are never returned to. This does not
//! suit a runtime that reads its own return addresses.

use crate::{
    links::call_before,
    space::Space,
    threads::{self, resume},
};
use anyhow::{Context, Result};
use std::{collections::HashSet, ops::Range};

/// Moves an address into the kernel's half, where it is still canonical. So the fault comes after
/// the return, and not in it.
const MARK: u64 = 0xffff_8000_0000_0000;

pub struct Return {
    /// Where on the stack its address was.
    pub slot: u64,
    pub address: u64,
}

/// A part of a stack, while it is marked.
pub struct Watch {
    stack: Range<u64>,
    marked: HashSet<u64>,
    returns: Vec<Return>,
}

fn rewrite(space: &Space, stack: &Range<u64>, mut change: impl FnMut(u64) -> u64) -> Result<()> {
    let mut bytes = space.bytes(stack.clone()).context("reading the stack")?;
    for word in bytes.chunks_exact_mut(8) {
        let changed = change(u64::from_le_bytes((&*word).try_into()?));
        word.copy_from_slice(&changed.to_le_bytes());
    }
    space.write(stack.start, &bytes)
}

impl Watch {
    pub fn begin(space: &Space, sp: u64, end: u64) -> Result<Self> {
        let (stack, mut marked) = (sp.next_multiple_of(8).min(end)..end, HashSet::new());
        rewrite(space, &stack, |word| match call_before(space, word) {
            Some(_) => {
                marked.insert(word | MARK);
                word | MARK
            }
            None => word,
        })?;
        Ok(Self {
            stack,
            marked,
            returns: Vec::new(),
        })
    }

    /// Whether no more returns are to come, since the last slot is used up or holds none.
    pub fn is_over(&self, space: &Space) -> bool {
        let last = self.stack.end - 8;
        self.returns.last().is_some_and(|seen| seen.slot == last)
            || !(space.word(last)).is_some_and(|word| self.marked.contains(&word))
    }

    /// Takes the marks off. Stale addresses must be there again to mislead the next walk.
    pub fn end(self, space: &Space) -> Result<Vec<Return>> {
        let restore = |word| match self.marked.contains(&word) {
            true => word & !MARK,
            false => word,
        };
        rewrite(space, &self.stack, restore)?;
        Ok(self.returns)
    }
}

/// Deals with a thread's fault, and returns the signal with which to resume it.
pub fn on_fault(space: &Space, tid: u32, watch: Option<&mut Watch>) -> Result<i32> {
    let registers = threads::registers(tid)?;
    let (pc, slot) = (registers.pc.0, registers.sp().0 - 8);
    if pc & MARK != MARK {
        return Ok(libc::SIGSEGV);
    }
    let address = pc & !MARK;
    // A function that starts right after a call looks the same, but is called or jumped to.
    if let Some(watch) = watch.filter(|_| space.word(slot) == Some(pc)) {
        watch.returns.push(Return { slot, address });
    }
    threads::set_pc(tid, address)?;
    Ok(0)
}

/// Asks a workload to end, and returns the returns that it makes on its way out.
pub fn to_the_end(
    space: &Space,
    all: &mut threads::Threads,
    mut watch: Watch,
) -> Result<Vec<Return>> {
    let pid = space.process.pid();
    threads::signal(pid, libc::SIGUSR1);
    resume(pid, 0)?;
    loop {
        match all.next_stop()? {
            threads::Stop::Tick(tid) => resume(tid, 0)?,
            threads::Stop::Fault(tid) => resume(tid, on_fault(space, tid, Some(&mut watch))?)?,
            threads::Stop::Exit => return Ok(watch.returns),
        }
    }
}
