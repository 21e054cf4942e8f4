// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Looking back for the prologue of a function.
//!
//! The result is only a candidate: it counts if a path leads from there to the pc.

use super::{
    address::Address,
    arch::Arch,
    cursor::{Cursor, Reader},
    instruction::{set, Effect, Flow, Instruction},
    machine::Machine,
    Text,
};

/// The bytes in which a prologue is looked for.
const REACH: u32 = 8192;
/// The instructions by which the first change of sp can come before the save of the link register.
const LEAD: u8 = 16;

/// Whether `code`, with its first halfword at the bottom, saves the link register in a prologue.
fn saves_link(machine: Machine, thumb: bool, code: u32) -> bool {
    match (machine, thumb) {
        // stp x29, x30, [sp, ...]; then stp x30, xN and str x30, that step sp down
        (Machine::Arm64, _) => {
            code & 0xff40_7fff == 0xa900_7bfd
                || code & 0xffe0_03ff == 0xa9a0_03fe
                || code & 0xfff0_0fff == 0xf810_0ffe
        }
        // The forms of `push`.
        (_, true) => {
            code & 0xff00 == 0xb500 || code & 0xe000_ffff == 0x4000_e92d || code == 0xed04_f84d
        }
        (_, false) => code & 0xffff_4000 == 0xe92d_4000 || code == 0xe52d_e004,
    }
}

/// The start of the nearest prologue before `pc`. Both have their Thumb bit.
#[inline(never)]
pub(super) fn before<A: Arch>(
    reader: &mut Reader<'_, A, impl Text>,
    pc: Address,
    instruction: &mut Instruction,
) -> Option<Address> {
    match A::MACHINE.link() {
        Some(_) => by_link(reader, pc, instruction),
        None => by_gap(reader, pc, instruction),
    }
}

/// Whether x86 code starts with what only a prologue does.
fn is_prologue(machine: Machine, code: u64) -> bool {
    match (machine, code.to_le_bytes()) {
        // A push of rbx, rbp or r12 to r15, or a subtraction from rsp.
        (
            Machine::X86_64,
            [0x53 | 0x55, ..] | [0x41, 0x54..=0x57, ..] | [0x48, 0x81 | 0x83, 0xec, ..],
        ) => true,
        // These could be arguments, but seldom in this order, or before a call to a thunk.
        (
            Machine::X86,
            [0x55, 0x89, 0xe5, ..]
            | [0x55, 0x57, 0x56, ..]
            | [0x57, 0x56, 0x53 | 0xe8, ..]
            | [0x56, 0x53, 0xe8, ..],
        ) => true,
        _ => false,
    }
}

/// x86's functions are mostly aligned, and follow padding or a return.
#[inline(always)]
fn by_gap<A: Arch>(
    reader: &mut Reader<'_, A, impl Text>,
    pc: Address,
    instruction: &mut Instruction,
) -> Option<Address> {
    let mut at = Address(pc.0 & !15);
    for _ in 0..REACH / 16 {
        reader.budget = reader.budget.checked_sub(1)?;
        let mut code = reader.window.word(at)?;
        // endbr
        if code as u32 & 0xfeff_ffff == 0xfa1e_0ff3 {
            code >>= 32;
        }
        let is_last = |length: u8| {
            let known = reader
                .next(&mut Cursor::at(at.minus(length.into())), instruction)
                .is_some();
            known
                && instruction.length == length
                && match instruction.flow {
                    Flow::Padding | Flow::Return(_) => true,
                    // int3, and not the zeroes at the end of an immediate.
                    flow => flow == Flow::Stop && length == 1,
                }
        };
        if is_prologue(A::MACHINE, code) && (1..=8).any(is_last) {
            return Some(at);
        }
        at = at.minus(16);
    }
    None
}

/// Elsewhere, a function that calls saves the link register.
#[inline(always)]
fn by_link<A: Arch>(
    reader: &mut Reader<'_, A, impl Text>,
    pc: Address,
    instruction: &mut Instruction,
) -> Option<Address> {
    let (sp, thumb) = (A::MACHINE.sp(), pc.0 & 1 != 0);
    let width = if thumb { 2 } else { 4 };
    let mut at = pc;
    loop {
        at = at.minus(width);
        if at.0 & 6 == 0 {
            reader.budget = reader.budget.checked_sub(1)?;
        }
        if pc.since(at) > REACH.into() {
            return None;
        }
        let code = reader.window.peek(Address(at.0 & !1))?;
        // A short Thumb instruction may be the second half of a long one, or of a literal.
        let mut is_half = || {
            let mut is_first = |back: u64| {
                let halfword = reader.window.aligned(at.minus(back)).unwrap_or(0) as u16;
                halfword >= 0xe800
            };
            is_first(3) && !is_first(5)
        };
        if saves_link(A::MACHINE, thumb, code as u32)
            && !(thumb && code as u16 >> 8 == 0xb5 && is_half())
        {
            break;
        }
    }

    let mut entry = at;
    for _ in 0..LEAD {
        at = at.minus(width);
        if reader.next(&mut Cursor::at(at), instruction).is_none() {
            break;
        }
        if !matches!(instruction.flow, Flow::Next | Flow::Branch(_)) {
            break;
        }
        if instruction.writes(sp, sp) & sp.bit() == 0 {
            continue;
        }
        // On 32-bit ARM, only the room for r0 to r3 is made before the push.
        let is_for_arguments = match instruction.effect {
            Effect::Add(_, from, -16..0) => from == sp,
            Effect::Store(transfer) => (set(transfer.first) | transfer.rest) >> 3 == 1,
            _ => false,
        };
        if A::MACHINE == Machine::Arm && !is_for_arguments {
            break;
        }
        entry = at;
    }
    Some(entry)
}
