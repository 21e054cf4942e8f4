// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Boost.Context. `make_fcontext` gives a fiber's first function a return address at which the
//! process exits, in code that has no rule.

use super::{
    address::Address,
    arch::{Arch, Memory},
    machine::Machine,
};

/// Whether `pc`, which follows no call, is that address: the code there calls `_exit(0)`.
pub(in super::super) fn is_planted<A: Arch>(memory: &impl Memory, pc: Address) -> bool {
    let code = |at: Address| memory.read_u64(at).unwrap_or(0);
    match A::MACHINE {
        // endbr64 or not; xor %rdi, %rdi; call; hlt
        Machine::X86_64 => {
            let at = pc.plus(if code(pc) as u32 == 0xfa1e_0ff3 { 4 } else { 0 });
            code(at) as u32 == 0xe8ff_3148 && code(at.plus(8)) as u8 == 0xf4
        }
        // ret, by any register; mov x0, #0; bl
        Machine::Arm64 => {
            code(pc.minus(4)) & !0x3e0 == 0xd280_0000_d65f_0000 && code(pc) >> 58 == 0b10_0101
        }
        _ => false,
    }
}
