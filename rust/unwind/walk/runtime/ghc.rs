// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! GHC, whose Haskell functions all run in one frame of the machine's stack, that of `StgRun`.
//! Their callers are on a stack of their own, so a walk that leaves that frame has skipped them.

use super::{
    arch::Arch,
    machine::Machine,
    rule::{Expr, Rule},
};

/// `RESERVED_C_STACK_BYTES`, six saved registers and the return address.
const FRAME: i32 = 16384 + 48 + 8;

pub(in super::super) fn is_frame_of_all_haskell<A: Arch>(rule: &Rule) -> bool {
    A::MACHINE == Machine::X86_64 && rule.cfa == Expr::reg(A::MACHINE.sp(), FRAME)
}
