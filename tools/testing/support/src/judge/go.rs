// SPDX-License-Identifier: GPL-2.0

//! Go's main goroutine, whose stack starts with a planted return address, and moves as it grows.
//!
//! `morestack` and `mcall` never return: they go on in the scheduler, on a stack whose old frames
//! are neither live nor gone. No one chain is the true one there, so it is left out, as are other
//! goroutines, which may have run on other threads. `systemstack` returns, and is a call like any.

use super::shadow::Shadow;
use crate::{
    code::Code,
    tracee::{Registers, Tracee},
};
use framewalk::{Address, Machine};
use std::ops::Range;

pub struct Go {
    main: Address,
    /// The functions by which a goroutine leaves the thread.
    exits: [Address; 2],
    /// The function by which one comes to it.
    gogo: Range<Address>,
    /// The goroutine that has left, and its stack.
    parked: Option<(Address, Shadow)>,
}

/// The running goroutine's descriptor, for which Go's ABI reserves a register.
fn goroutine(at: &Registers) -> Address {
    Address(at.general[if at.machine == Machine::Arm64 { 28 } else { 14 }])
}

impl Go {
    /// Nothing, unless `program` has Go's runtime.
    pub fn find(program: &Code) -> Option<Self> {
        let start = |name| Some(program.symbol(name)?.start);
        Some(Self {
            main: start("runtime.main")?,
            exits: [start("runtime.morestack.abi0")?, start("runtime.mcall")?],
            gogo: program.symbol("gogo")?,
            parked: None,
        })
    }

    /// The main goroutine's first instruction.
    pub fn main(&self) -> Address {
        self.main
    }

    /// Where the scheduler hands the thread back, if a goroutine has just left it `at` this point.
    pub fn way_back(&self, at: &Registers) -> Option<Address> {
        self.exits.contains(&at.pc).then_some(self.gogo.start)
    }

    /// A descriptor starts with the bounds of its stack.
    pub fn stack_top(tracee: &Tracee, at: &Registers) -> Option<Address> {
        let top = tracee.read_word(goroutine(at).plus(8), at.machine);
        top.map(Address)
    }

    /// Takes account of one step, after `shadow` has.
    pub fn follow(
        &mut self,
        tracee: &Tracee,
        before: &Registers,
        after: &Registers,
        shadow: &mut Shadow,
    ) {
        let is_call = after.link() == Some(before.pc.plus(4)) && after.link() != before.link();
        if is_call && shadow.depth() == 2 {
            shadow.drop_overwritten(tracee, after);
        }
        if after.pc == self.main {
            shadow.plant(tracee, after);
        } else if self.exits.contains(&after.pc) && shadow.is_known() {
            self.parked = Some((goroutine(after), shadow.lose()));
        } else if after.pc == self.gogo.start {
            shadow.lose();
        } else if self.gogo.contains(&before.pc) {
            if let Some(resumed) = self.resumed(tracee, after) {
                *shadow = resumed;
            }
        }
    }

    /// The parked goroutine's stack, if that is what goes on `at` this point.
    fn resumed(&mut self, tracee: &Tracee, at: &Registers) -> Option<Shadow> {
        let (_, mut shadow) = self.parked.take_if(|(parked, shadow)| {
            *parked == goroutine(at) && shadow.top().is_some_and(|(pc, _)| pc == at.pc)
        })?;
        let (_, sp) = shadow.pop()?;
        shadow.relocate(at.sp().since(sp));
        // Unless it is locked to this thread, it may have run on another meanwhile.
        let stack = at.sp()..Self::stack_top(tracee, at)?;
        let stack = tracee.read_stack(stack, at.machine).ok()?;
        let mut words = at.link().into_iter().chain(stack);
        let is_intact = shadow.frames().all(|pc| words.any(|word| word == pc));
        is_intact.then_some(shadow)
    }
}
