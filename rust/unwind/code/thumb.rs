// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The decoder for AArch32 in Thumb state.

use super::{
    address::Address,
    arm::{self, indexing, reg, relative, stepping, words, PC, SP},
    instruction::{
        bit, bits, directed, signed, Cases, Effect, Flow, Instruction, Transfer, ALWAYS,
    },
    machine::Reg,
    window::Window,
    Text,
};

/// `pc` has its Thumb bit, and `it` is the state of the IT block.
#[inline(always)]
pub(super) fn decode(
    window: &mut Window<'_, impl Text>,
    pc: Address,
    it: &mut u8,
    out: &mut Instruction,
) -> Option<()> {
    let mut halfword = |at: Address| Some(window.aligned(at.minus(1))? & 0xffff);
    let first = halfword(pc)?;
    if *it != 0 {
        out.condition = (*it >> 4).min(ALWAYS);
        *it = if *it & 7 == 0 {
            0
        } else {
            (*it & 0xe0) | ((*it << 1) & 0x1f)
        };
    }
    if first >= 0xe800 {
        out.length = 4;
        long(pc, (first << 16) | halfword(pc.plus(2))?, out)?;
    } else {
        out.length = 2;
        short(pc, first, it, out)?;
        // GCC's table for a long switch follows: add rN, rM; bx rN
        if let Flow::Indirect(Reg(number)) = out.flow {
            let add = 0x4400 | u32::from(((number & 8) << 4) | (number & 7));
            if halfword(pc.minus(2)).is_some_and(|last| last & 0xff87 == add && reg(last, 3) != PC)
            {
                out.flow = Flow::Cases(Cases::Words);
            }
        }
    }
    arm::refuse_stray_jump(out)
}

/// The word from which literals and calls to ARM code are counted.
fn pool(pc: Address) -> Address {
    Address(pc.plus(4).0 & !3)
}

fn short(pc: Address, code: u32, it: &mut u8, out: &mut Instruction) -> Option<()> {
    let low = |at| Reg(bits(code, at, 3) as u8);
    let (byte, loads) = (code & 0xff, bit(code, 11));
    let target = |halfwords: i32| relative(pc.plus(4), halfwords << 1);
    let word = |first, base, index: u32| Transfer::one(first, base, (index << 2) as i32, 0);
    match code >> 8 {
        // Not a `movs r0, r0` that anyone would write, but half of a literal.
        0x00 if code == 0 => return None,
        0x00 if code < 0x40 => out.effect = Effect::Add(low(0), low(3), 0),
        0x1c..=0x1f => {
            out.effect = Effect::Add(low(0), low(3), directed(bits(code, 6, 3), !bit(code, 9)));
        }
        0x20..=0x27 => out.effect = Effect::Constant(low(8), byte as i32),
        0x30..=0x3f => out.effect = Effect::Add(low(8), low(8), directed(byte, !bit(code, 11))),
        0x42 if bits(code, 6, 2) == 1 => out.clobbers = low(0).bit(),
        // Comparisons, and stores that are not followed.
        0x28..=0x2f | 0x42 | 0x45 | 0x50..=0x55 | 0x70..=0x77 | 0x80..=0x87 => {}
        0x44 | 0x46 => {
            let (to, from) = (Reg((bits(code, 7, 1) << 3) as u8 | low(0).0), reg(code, 3));
            match (bit(code, 9), to) {
                (false, PC) => out.flow = Flow::Switch,
                (false, _) => out.effect = Effect::Sum(to, to, from),
                (true, PC) => out.flow = arm::jump_to(from),
                (true, _) if to == from => out.flow = Flow::Padding,
                (true, _) => out.effect = Effect::Add(to, from, 0),
            }
        }
        0x47 if code & 7 != 0 => return None,
        0x47 if bit(code, 7) => out.flow = Flow::Call(None),
        0x47 if reg(code, 3) == PC => out.flow = Flow::Jump(pool(pc)),
        0x47 => out.flow = arm::jump_to(reg(code, 3)),
        0x48..=0x4f => {
            out.effect = Effect::Fetch(low(8), Some(relative(pool(pc), (byte << 2) as i32)));
        }
        0x60..=0x6f => words(word(low(0), low(3), bits(code, 6, 5)), loads, out),
        0x90..=0x9f => words(word(low(8), SP, byte), loads, out),
        0xa0..=0xa7 => out.clobbers = low(8).bit(),
        0xa8..=0xaf => out.effect = Effect::Add(low(8), SP, (byte << 2) as i32),
        0xb0 => out.effect = Effect::Add(SP, SP, directed((byte & 0x7f) << 2, !bit(code, 7))),
        0xb1 | 0xb3 | 0xb9 | 0xbb => {
            out.flow = Flow::Branch(target(((bits(code, 9, 1) << 5) | bits(code, 3, 5)) as i32));
        }
        // push, pop, stm and ldm, by way of their long forms
        0xb4 | 0xb5 => arm::multiple(0xe92d_0000 | (bits(code, 8, 1) << 14) | byte, out)?,
        0xbc | 0xbd => arm::multiple(0xe8bd_0000 | (bits(code, 8, 1) << 15) | byte, out)?,
        0xc0..=0xcf => {
            let steps = !loads || byte & low(8).bit() == 0;
            let flags = (u32::from(steps) << 21) | (u32::from(loads) << 20);
            arm::multiple(0xe880_0000 | flags | (bits(code, 8, 3) << 16) | byte, out)?;
        }
        0xb6..=0xb8 => return None,
        0xba if bits(code, 6, 2) == 2 => return None,
        0xbe | 0xde => out.flow = Flow::Stop,
        0xbf if byte == 0 => out.flow = Flow::Padding,
        0xbf if byte & 15 == 0 => {}
        0xbf => *it = byte as u8,
        // svc, whose result is in r0
        0xdf => out.clobbers = 1,
        0xd0..=0xdd => out.flow = Flow::Branch(target(signed(code, 0, 8))),
        0xe0.. => out.flow = Flow::Jump(target(signed(code, 0, 11))),
        _ => out.clobbers = low(0).bit(),
    }
    Some(())
}

/// `code` has its first halfword on top.
fn long(pc: Address, code: u32, out: &mut Instruction) -> Option<()> {
    let (first, to) = (reg(code, 12), reg(code, 8));
    match code >> 24 {
        0xe8 | 0xe9 if bit(code, 22) => pair(code, out)?,
        0xe8 | 0xe9 if bit(code, 24) == bit(code, 23) => return None,
        0xe8 | 0xe9 => arm::multiple(code, out)?,
        0xea | 0xeb => with_registers(code, out),
        0xef | 0xff => {}
        0xec..=0xee | 0xfc..=0xfe => arm::coprocessor(code, out)?,
        0xf0..=0xf7 if bit(code, 15) => control(pc, code, out)?,
        0xf0..=0xf7 => with_immediate(code, out),
        0xf9 if !bit(code, 20) => arm::vector_access(code, out),
        0xf8 | 0xf9 => access(pc, code, out)?,
        // Multiplications with two results, but not divisions.
        0xfb if bit(code, 23) && bits(code, 4, 4) != 15 => out.clobbers = first.bit() | to.bit(),
        0xfa if first != PC => return None,
        _ => out.clobbers = to.bit(),
    }
    Some(())
}

/// Pairs, exclusive accesses and table branches.
fn pair(code: u32, out: &mut Instruction) -> Option<()> {
    let (first, second, base, loads) = (reg(code, 12), reg(code, 8), reg(code, 16), bit(code, 20));
    if bit(code, 24) || bit(code, 21) {
        arm::refuse_pc_step(base, bit(code, 21))?;
        let amount = directed((code & 0xff) << 2, bit(code, 23));
        let (offset, step) = indexing(amount, bit(code, 24), bit(code, 21));
        let transfer = Transfer {
            rest: second.bit(),
            ..Transfer::one(first, base, offset, step)
        };
        out.effect = transfer.effect(loads);
        return Some(());
    }
    match (bit(code, 23), loads, bits(code, 4, 4)) {
        (false, false, _) => out.clobbers = second.bit(),
        (true, false, 8..=11) => {}
        (true, false, _) => out.clobbers = reg(code, 0).bit(),
        (true, true, 0 | 1) if base != PC => out.flow = Flow::Switch,
        (true, true, 0) => out.flow = Flow::Cases(Cases::Bytes),
        (true, true, 1) => out.flow = Flow::Cases(Cases::Halfwords),
        (true, true, 7 | 15) => out.clobbers = first.bit() | second.bit(),
        _ => out.clobbers = first.bit(),
    }
    Some(())
}

// Operations with a register or an immediate.
const ORR: u32 = 2;
const ADD: u32 = 8;
const SUB: u32 = 13;

/// Comparisons are operations that set the flags and have the pc for their result.
fn is_comparison(code: u32) -> bool {
    bit(code, 20) && reg(code, 8) == PC && matches!(bits(code, 21, 4), 0 | 4 | ADD | SUB)
}

fn with_registers(code: u32, out: &mut Instruction) {
    let (to, from, other) = (reg(code, 8), reg(code, 16), reg(code, 0));
    match (bits(code, 21, 4), code & 0x70f0) {
        _ if is_comparison(code) => {}
        (ORR, 0) if from == PC => out.effect = Effect::Add(to, other, 0),
        (ADD, 0) => out.effect = Effect::Sum(to, from, other),
        (SUB, 0) => out.effect = Effect::Difference(to, from, other),
        _ => out.clobbers = to.bit(),
    }
}

fn with_immediate(code: u32, out: &mut Instruction) {
    let (to, from, byte) = (reg(code, 8), reg(code, 16), code & 0xff);
    let plain = (bits(code, 26, 1) << 11) | (bits(code, 12, 3) << 8) | byte;
    let halfword = (bits(code, 16, 4) << 12) | plain;
    let expanded = match plain >> 8 {
        0 => byte,
        1 => byte.wrapping_mul(0x0001_0001),
        2 => byte.wrapping_mul(0x0100_0100),
        3 => byte.wrapping_mul(0x0101_0101),
        _ => (byte | 0x80).rotate_right(plain >> 7),
    };
    out.effect = match (bit(code, 25), bits(code, 21, 4)) {
        (false, _) if is_comparison(code) => return,
        (false, ORR) if from == PC => Effect::Constant(to, expanded as i32),
        (false, ADD) => Effect::Add(to, from, directed(expanded, true)),
        (false, SUB) => Effect::Add(to, from, directed(expanded, false)),
        (true, 0) => Effect::Add(to, from, directed(plain, true)),
        (true, 5) => Effect::Add(to, from, directed(plain, false)),
        (true, 2) => Effect::Constant(to, halfword as i32),
        (true, 6) => Effect::Upper(to, halfword as u16),
        _ => {
            out.clobbers = to.bit();
            return;
        }
    };
}

fn control(pc: Address, code: u32, out: &mut Instruction) -> Option<()> {
    let (sign, j1, j2) = (bits(code, 26, 1), bits(code, 13, 1), bits(code, 11, 1));
    let low = (code & 0x7ff) << 1;
    let top = (sign << 2) | ((j1 ^ sign ^ 1) << 1) | (j2 ^ sign ^ 1);
    let far = signed((top << 22) | (bits(code, 16, 10) << 12) | low, 0, 25);
    match (bit(code, 14), bit(code, 12)) {
        (true, true) => out.flow = Flow::Call(Some(relative(pc.plus(4), far))),
        (true, false) if bit(code, 0) => return None,
        (true, false) => out.flow = Flow::Call(Some(relative(pool(pc), far))),
        (false, true) => out.flow = Flow::Jump(relative(pc.plus(4), far)),
        _ if bits(code, 23, 3) != 7 => {
            let near = (sign << 20) | (j2 << 19) | (j1 << 18) | (bits(code, 16, 6) << 12) | low;
            out.flow = Flow::Branch(relative(pc.plus(4), signed(near, 0, 21)));
        }
        _ => match bits(code, 20, 7) {
            _ if code == 0xf3af_8000 => out.flow = Flow::Padding,
            // msr, hints and barriers
            0x38 | 0x3a | 0x3b => {}
            0x3e => out.clobbers = reg(code, 8).bit(),
            0x7f if j1 == 1 => out.flow = Flow::Stop,
            _ => return None,
        },
    }
    Some(())
}

/// Loads and stores of one register.
fn access(pc: Address, code: u32, out: &mut Instruction) -> Option<()> {
    let (first, base, loads) = (reg(code, 12), reg(code, 16), bit(code, 20));
    let is_word = match bits(code, 21, 2) {
        0 | 1 => false,
        2 if !bit(code, 24) => true,
        _ => return None,
    };
    // A narrow load of the pc is a preload.
    let loaded = if loads && first != PC { first.bit() } else { 0 };
    let (offset, step) = if base == PC || bit(code, 23) {
        (directed(code & 0xfff, bit(code, 23)), 0)
    } else if bit(code, 11) {
        // Here a preload has a negative offset and no step. The other forms are UNPREDICTABLE.
        if loads && !is_word && first == PC && bits(code, 8, 3) != 0b100 {
            return None;
        }
        indexing(
            directed(code & 0xff, bit(code, 9)),
            bit(code, 10),
            bit(code, 8),
        )
    } else {
        out.clobbers = loaded;
        if loads && is_word && first == PC {
            out.flow = Flow::Switch;
        }
        return (bits(code, 6, 5) == 0).then_some(());
    };
    if !is_word {
        stepping(base, step, loaded, out);
    } else if base == PC && loaded != 0 {
        out.effect = Effect::Fetch(first, Some(relative(pool(pc), offset)));
    } else {
        words(Transfer::one(first, base, offset, step), loads, out);
    }
    Some(())
}
