// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the calling conventions promise.

use super::{
    address::Address,
    arch::Arch,
    machine::{Machine, Reg},
};

/// The registers that a function gives back as it got them, other than sp.
pub(super) const fn preserved(machine: Machine) -> u32 {
    match machine {
        // rbx, rbp and r12 to r15
        Machine::X86_64 => 0xf048,
        // ebx, ebp, esi and edi
        Machine::X86 => 0xe8,
        // x19 to x29
        Machine::Arm64 => 0x3ff8_0000,
        // r4 to r11
        Machine::Arm => 0x0ff0,
    }
}

/// The link register as a set, which is empty on x86.
pub(super) fn link(machine: Machine) -> u32 {
    machine.link().map_or(0, Reg::bit)
}

/// The registers through which a jump may enter a function that checks its callers.
pub(super) const fn for_tail_calls(machine: Machine) -> u32 {
    match machine {
        // x16 and x17
        Machine::Arm64 => 0x3_0000,
        _ => 0,
    }
}

/// What the CFA and the sp at a call are both multiples of.
pub(super) const fn alignment(machine: Machine) -> i32 {
    match machine {
        Machine::Arm => 8,
        _ => 16,
    }
}

pub(super) fn without_thumb_bit<A: Arch>(address: Address) -> Address {
    Address(address.0 & !u64::from(A::MACHINE == Machine::Arm))
}
