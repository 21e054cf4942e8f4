// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Telling from the stack that a path has run on after a call that never returns.
//!
//! What follows such a call has another frame, or on x86 has not pushed the call's arguments. With
//! a link register the mistake mostly shows by itself, since the return address is lost.

use super::{
    abi,
    address::Address,
    arch::Arch,
    instruction::{set, Effect, Flow, Instruction},
    machine::Machine,
    state::Value,
    Reading,
};

pub(super) enum Doubt {
    None,
    /// A call has a misaligned stack, which only hand-written code and a few local calls allow.
    Some,
    /// The call that would return at this distance from the start does not.
    NoReturn(i32),
}

/// A call on the path.
#[derive(Clone, Copy)]
struct Call {
    /// The distance from the start at which it returns.
    at: i32,
    sp: Value,
    /// What follows it looks like the start of a function.
    is_last: bool,
    has_returned: bool,
    callee: Option<Address>,
}

/// What sp has done last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Motion {
    None,
    Down,
    /// Down by the push of what may be an argument.
    Pushed,
    Up,
    /// Up, by the pop of a preserved register.
    Restored,
    /// Nothing since a call, which may have had arguments on the stack if this is true.
    Called(bool),
}

/// What a path has met.
pub(super) struct Trail {
    pub(super) reading: Reading,
    motion: Motion,
    /// Whether an instruction has run since the last call.
    has_run: bool,
    call: Option<Call>,
    /// The first call that is out of step with the next, and has the worst signs.
    suspect: Option<Call>,
    /// Whether any call looks like the last of its function.
    pub(super) has_left: bool,
    /// Whether a callee has been taken to pop a word.
    has_popped: bool,
    is_first_call: bool,
    /// The last instruction was the first push after several calls.
    may_start_frame: bool,
    /// A frame record has been made then. Go's calls that panic stand in a row before the one that
    /// grows the stack, which starts the function again.
    pub(super) has_restarted: bool,
}

fn is_misaligned<A: Arch>(one: Value, other: Value) -> bool {
    let mask = abi::alignment(A::MACHINE).wrapping_sub(1);
    one.above(other)
        .is_some_and(|distance| distance & mask != 0)
}

/// x86-64's prologues push the preserved registers, and rax to align the stack.
fn pushes_argument<A: Arch>(instruction: &Instruction) -> bool {
    let Effect::Store(transfer) = instruction.effect else {
        return false;
    };
    match A::MACHINE {
        Machine::X86 => true,
        Machine::X86_64 => set(transfer.first) & (abi::preserved(A::MACHINE) | 1) == 0,
        _ => false,
    }
}

impl Trail {
    pub(super) fn new() -> Self {
        Self {
            reading: Reading::PLAIN,
            motion: Motion::None,
            has_run: false,
            call: None,
            suspect: None,
            has_left: false,
            has_popped: false,
            is_first_call: true,
            may_start_frame: false,
            has_restarted: false,
        }
    }

    /// Whether sp has last gone up, as in an epilogue.
    pub(super) fn has_released(&self) -> bool {
        matches!(self.motion, Motion::Up | Motion::Restored)
    }

    /// Whether an epilogue has begun, after which the code next door has another frame.
    pub(super) fn has_restored(&self) -> bool {
        self.motion == Motion::Restored
    }

    /// Whether the arguments of the last call are still on the stack.
    pub(super) fn has_arguments(&self) -> bool {
        self.motion == Motion::Called(true)
    }

    fn accuse(&mut self) {
        if self.suspect.is_none_or(|suspect| !suspect.is_last) {
            self.suspect = self.call;
        }
    }

    /// On i386, a function that returns a structure pops its address, and leaves the stack one word
    /// short of its alignment at `next`. If the last call may be such, gives where it returns, and
    /// the callee if that must show it: a first call can be misaligned by itself.
    pub(super) fn may_have_popped<A: Arch>(
        &self,
        next: Option<Value>,
    ) -> Option<(i32, Option<Address>)> {
        let call = self.call.filter(|call| {
            A::MACHINE == Machine::X86 && self.suspect.is_none_or(|it| it.at == call.at)
        })?;
        let needs_proof = self.is_first_call || self.has_suspect();
        match next {
            Some(next) => (next.above(call.sp)? & 15 == 12)
                .then_some((call.at, call.callee.filter(|_| needs_proof))),
            None => Some((call.at, Some(call.callee?))),
        }
    }

    pub(super) fn has_suspect(&self) -> bool {
        self.suspect.is_some()
    }

    /// The last call has popped a word, and so has returned.
    pub(super) fn popped(&mut self) {
        self.has_popped = true;
        if let Some(call) = &mut self.call {
            call.has_returned = true;
            self.suspect.take_if(|suspect| suspect.at == call.at);
        }
    }

    /// A call returns at `at`, with `sp`.
    #[inline(never)]
    pub(super) fn returned<A: Arch>(&mut self, at: i32, sp: Value, callee: Option<Address>) {
        if self
            .call
            .is_some_and(|call| is_misaligned::<A>(sp, call.sp))
        {
            self.accuse();
        }
        self.is_first_call = self.call.is_none();
        self.call = Some(Call {
            at,
            sp,
            is_last: false,
            has_returned: false,
            callee,
        });
        self.motion = Motion::Called(matches!(self.motion, Motion::Pushed | Motion::Called(true)));
        self.has_run = false;
    }

    /// Another instruction takes sp from `before` to `after`.
    #[inline]
    pub(super) fn step<A: Arch>(&mut self, instruction: &Instruction, before: Value, after: Value) {
        let flow = instruction.flow;
        let motion = match after.above(before) {
            _ if after == before => Motion::None,
            Some(0..) => match instruction.effect {
                Effect::Load(it) if set(it.first) & abi::preserved(A::MACHINE) != 0 => {
                    Motion::Restored
                }
                _ => Motion::Up,
            },
            Some(_) if pushes_argument::<A>(instruction) => Motion::Pushed,
            None if after.register().is_some() => Motion::Up,
            _ => Motion::Down,
        };
        if A::MACHINE == Machine::X86_64 {
            let sets_fp = instruction.effect == Effect::Add(A::MACHINE.fp(), A::MACHINE.sp(), 0);
            self.has_restarted |= self.may_start_frame && sets_fp;
            self.may_start_frame = matches!(self.motion, Motion::Called(_))
                && !self.is_first_call
                && matches!(instruction.effect, Effect::Store(it)
                    if it.first == A::MACHINE.fp() && it.step < 0);
        }
        if let (Motion::Called(pushed), Some(call)) = (self.motion, &mut self.call) {
            let is_padded = flow == Flow::Padding && !self.has_run;
            // Compilers pop arguments before the end of the block.
            let ends_block = matches!(flow, Flow::Jump(_) | Flow::Branch(_));
            let is_unpopped = (A::MACHINE == Machine::X86 && is_padded) || (pushed && ends_block);
            call.is_last |=
                is_padded || is_unpopped || matches!(motion, Motion::Down | Motion::Pushed);
            self.has_run = true;
            self.has_left |= call.is_last && A::MACHINE == Machine::X86_64;
            if is_unpopped && !call.has_returned {
                self.accuse();
            }
        }
        if motion != Motion::None {
            self.motion = motion;
        }
    }

    /// What speaks against the path, if its frame ends at `cfa`.
    pub(super) fn doubt<A: Arch>(&mut self, cfa: Value) -> Doubt {
        if self
            .call
            .is_some_and(|call| is_misaligned::<A>(cfa, call.sp))
        {
            self.accuse();
        }
        // A CFA that comes from fp does not depend on what a call did to sp.
        match self.suspect.filter(|call| cfa.above(call.sp).is_some()) {
            None => Doubt::None,
            Some(call) if call.is_last || self.has_popped => Doubt::NoReturn(call.at),
            Some(_) => Doubt::Some,
        }
    }
}
