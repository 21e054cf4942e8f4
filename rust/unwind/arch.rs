// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the walk must know of an instruction set to get past code that has no rule.

mod arm;
mod arm64;
mod isa;
mod memory;
pub(super) mod signal;
mod x86;
mod x86_64;

pub(crate) use self::memory::Checked;
pub use self::{
    arm::Arm,
    arm64::Arm64,
    isa::{Arch, Call, Pattern, Record, SignalContext, Stopped, Trampoline},
    memory::{Memory, Peek, Peeker, PREFETCH_DISTANCE},
    x86::X86,
    x86_64::X86_64,
};
use super::{address, machine, reader};
