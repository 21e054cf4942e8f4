// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The decoder for AArch32 in ARM state, and what Thumb has in common with it.

use super::{
    address::Address,
    instruction::{
        bit, bits, directed, set, signed, Cases, Effect, Flow, Instruction, Transfer, ALWAYS, OTHER,
    },
    machine::Reg,
    window::Window,
    Text,
};

const IP: Reg = Reg(12);
pub(super) const SP: Reg = Reg(13);
pub(super) const LR: Reg = Reg(14);
pub(super) const PC: Reg = Reg(15);

/// The register in the field at `low`.
pub(super) fn reg(code: u32, low: u32) -> Reg {
    Reg(bits(code, low, 4) as u8)
}

/// The address at `distance` from `from`.
pub(super) fn relative(from: Address, distance: i32) -> Address {
    Address((from.0 as u32).wrapping_add_signed(distance).into())
}

/// Where the branch `code` at `pc` leads.
pub(super) fn target(pc: Address, code: u32) -> Address {
    relative(pc.plus(8), signed(code, 0, 24) << 2)
}

/// The offset and the step of an access, which ARM and Thumb say with the same two flags.
pub(super) fn indexing(amount: i32, before: bool, writes_back: bool) -> (i32, i32) {
    let if_so = |flag| if flag { amount } else { 0 };
    (if_so(before), if_so(writes_back))
}

/// Gives up on an access that writes its address back to the pc, which is UNPREDICTABLE.
pub(super) fn refuse_pc_step(base: Reg, writes_back: bool) -> Option<()> {
    (base != PC || !writes_back).then_some(())
}

/// Loads or stores whole words. A load of the pc from the stack is a return.
pub(super) fn words(transfer: Transfer, loads: bool, out: &mut Instruction) {
    out.effect = transfer.effect(loads);
    if loads && (set(transfer.first) | transfer.rest) & PC.bit() != 0 {
        out.flow = match transfer.base {
            base if base == SP || transfer.rest & SP.bit() != 0 => Flow::Return(PC),
            // A PLT entry, or a linker's veneer.
            IP | PC => Flow::Tail,
            _ => Flow::Indirect(OTHER),
        };
    }
}

/// An access of which only the step of its base can be followed.
pub(super) fn stepping(base: Reg, step: i32, loaded: u32, out: &mut Instruction) {
    out.clobbers = loaded;
    if step != 0 {
        out.effect = Effect::Add(base, base, step);
    }
}

/// `ldm` and `stm`. Thumb's long forms have the same fields.
pub(super) fn multiple(code: u32, out: &mut Instruction) -> Option<()> {
    let list = code & 0xffff;
    let size = (list.count_ones() << 2) as i32;
    let (offset, step) = match (bit(code, 24), bit(code, 23)) {
        (false, true) => (0, size),
        (true, true) => (4, size),
        (false, false) => (4i32.wrapping_sub(size), size.wrapping_neg()),
        (true, false) => (size.wrapping_neg(), size.wrapping_neg()),
    };
    let transfer = Transfer {
        first: Reg::each(list).next()?,
        rest: list & list.wrapping_sub(1),
        base: reg(code, 16),
        offset,
        step: if bit(code, 21) { step } else { 0 },
    };
    words(transfer, bit(code, 20), out);
    Some(())
}

/// Coprocessors, and so floating point. Thumb has the same fields.
pub(super) fn coprocessor(code: u32, out: &mut Instruction) -> Option<()> {
    let (first, base, loads) = (reg(code, 12), reg(code, 16), bit(code, 20));
    if bit(code, 25) {
        // With the pc's number, `mrc` writes the flags. In floating point only `vmrs` of FPSCR
        // does.
        let is_float = matches!(bits(code, 8, 4), 9..=11);
        let writes_flags = first == PC && (!is_float || code & 0x00ff_0f00 == 0x00f1_0a00);
        if loads && bit(code, 4) && !writes_flags {
            out.clobbers = first.bit();
        }
    } else if bits(code, 21, 4) == 0b0010 {
        out.clobbers = if loads { first.bit() | base.bit() } else { 0 };
    } else if bit(code, 21) && !is_vector_extension(code) {
        // An empty list of registers is UNPREDICTABLE, and no other step of 0 is of any use.
        let size = Some((code & 0xff) << 2).filter(|&size| size != 0)?;
        stepping(base, directed(size, bit(code, 23)), 0, out);
    }
    Some(())
}

/// ARMv8 has put arithmetic where the second set of coprocessor accesses was.
fn is_vector_extension(code: u32) -> bool {
    code >> 28 == 15 && matches!(bits(code, 8, 4), 8 | 12 | 13)
}

/// Advanced SIMD's loads and stores, which step their base unless the last field is the pc.
pub(super) fn vector_access(code: u32, out: &mut Instruction) {
    if reg(code, 0) != PC {
        out.clobbers = reg(code, 16).bit();
    }
}

/// `bx`, and a move to the pc.
pub(super) fn jump_to(reg: Reg) -> Flow {
    match reg {
        LR => Flow::Return(LR),
        _ => Flow::Indirect(reg),
    }
}

/// Whether what follows a call at `next`, which has its Thumb bit, is rather literals than code.
///
/// Most literals are small numbers or distances. As code, they would test the flags that the call
/// has left undefined, or be moves in a form that compilers avoid.
pub(super) fn is_pool(window: &mut Window<'_, impl Text>, next: Address) -> bool {
    let Some(code) = window.peek(Address(next.0 & !1)) else {
        return true;
    };
    let (first, second) = (code as u32, (code >> 32) as u32);
    let is_small = |word: u32| matches!(word >> 16, ..0x40 | 0xffc0..);
    match next.0 & 3 {
        0 => first >> 28 != ALWAYS.into() && is_small(first),
        1 if first as u16 >= 0xe800 => {
            is_small(first) && is_small(second) && (second as u16) < 0xe800
        }
        1 => is_small(first) || first & 0xf000 == 0xd000,
        // The nop that aligns the pool.
        _ => matches!(first as u16, 0xbf00 | 0x46c0),
    }
}

/// Decodes `code`, the word at `pc`. Unlike the other decoders, it needs none of the code around.
#[inline(always)]
pub(super) fn decode(pc: Address, code: u32, out: &mut Instruction) -> Option<()> {
    (out.length, out.condition) = (4, ((code >> 28) as u8).min(ALWAYS));
    match bits(code, 25, 3) {
        _ if code >> 28 == 15 => unconditional(pc, code, out)?,
        // Not an `andeq` that anyone would write, but a literal.
        _ if code >> 16 == 0 && bits(code, 4, 8) != 0 || code == 0 => return None,
        0b000 if code & 0x90 == 0x90 => multiply_or_narrow(code, out)?,
        0b000 | 0b001 if code & 0x0190_0000 == 0x0100_0000 => miscellaneous(code, out)?,
        0b000 | 0b001 => arithmetic(code, out),
        0b011 if bit(code, 4) => media(code, out),
        0b010 | 0b011 => access(pc, code, out)?,
        0b100 if bit(code, 22) => return None,
        0b100 => multiple(code, out)?,
        0b101 if bit(code, 24) => out.flow = Flow::Call(Some(target(pc, code))),
        0b101 => out.flow = Flow::Jump(target(pc, code)),
        // svc, whose result is in r0
        _ if bits(code, 24, 4) == 15 => out.clobbers = 1,
        _ => coprocessor(code, out)?,
    }
    refuse_stray_jump(out)
}

/// Gives up on an instruction that writes the pc in a way that is not understood.
pub(super) fn refuse_stray_jump(out: &Instruction) -> Option<()> {
    (out.flow != Flow::Next || out.writes(SP, SP) & PC.bit() == 0).then_some(())
}

fn unconditional(pc: Address, code: u32, out: &mut Instruction) -> Option<()> {
    match bits(code, 24, 4) {
        0b0010 | 0b0011 => {}
        0b0100 if !bit(code, 20) => vector_access(code, out),
        // Preloads and barriers.
        0b0100..=0b0111 if bit(code, 20) => {}
        0b1010 | 0b1011 => {
            let thumb = (bits(code, 24, 1) << 1) | 1;
            out.flow = Flow::Call(Some(target(pc, code).plus(thumb.into())));
        }
        0b1100..=0b1110 => coprocessor(code, out)?,
        _ => return None,
    }
    Some(())
}

fn arithmetic(code: u32, out: &mut Instruction) {
    const SUB: u32 = 2;
    const ADD: u32 = 4;
    const MOV: u32 = 13;
    let (to, from, other) = (reg(code, 12), reg(code, 16), reg(code, 0));
    let constant = bit(code, 25).then(|| (code & 0xff).rotate_right(bits(code, 8, 4) << 1));
    let plain = constant.is_none() && code & 0xff0 == 0;
    match (bits(code, 21, 4), constant) {
        (8..=11, _) => {}
        (MOV, _) if to == PC && plain && !bit(code, 20) => out.flow = jump_to(other),
        (ADD, None) if code & 0x001f_fff0 == 0x000f_f100 => out.flow = Flow::Cases(Cases::Branches),
        (ADD, None) if to == PC && !bit(code, 20) => out.flow = Flow::Switch,
        (MOV, _) if plain && to == other && to != PC => out.flow = Flow::Padding,
        (MOV, _) if plain => out.effect = Effect::Add(to, other, 0),
        (MOV, Some(value)) => out.effect = Effect::Constant(to, value as i32),
        (ADD, Some(value)) => out.effect = Effect::Add(to, from, directed(value, true)),
        (SUB, Some(value)) => out.effect = Effect::Add(to, from, directed(value, false)),
        (ADD, _) if plain => out.effect = Effect::Sum(to, from, other),
        (SUB, _) if plain => out.effect = Effect::Difference(to, from, other),
        _ => out.clobbers = to.bit(),
    }
}

/// What has the place of comparisons that set no flags.
fn miscellaneous(code: u32, out: &mut Instruction) -> Option<()> {
    let (to, operation) = (reg(code, 12), bits(code, 21, 2));
    let value = (bits(code, 16, 4) << 12) | (code & 0xfff);
    match (bit(code, 25), bits(code, 4, 4), operation) {
        (true, _, 0) => out.effect = Effect::Constant(to, value as i32),
        (true, _, 2) => out.effect = Effect::Upper(to, value as u16),
        (true, _, 1) if value == 0 => out.flow = Flow::Padding,
        (true, ..) | (_, 0, 1 | 3) => {}
        (_, 1, 1) => out.flow = jump_to(reg(code, 0)),
        (_, 3, 1) => out.flow = Flow::Call(None),
        (_, 7, 1) => out.flow = Flow::Stop,
        (_, 0 | 4 | 5, _) | (_, 1, 3) => out.clobbers = to.bit(),
        // Multiplications of halfwords.
        (_, 8.., 2) => out.clobbers = to.bit() | reg(code, 16).bit(),
        (_, 8.., _) => out.clobbers = reg(code, 16).bit(),
        _ => return None,
    }
    Some(())
}

/// Multiplications, exclusive accesses, and those of halfwords, signed bytes and pairs.
fn multiply_or_narrow(code: u32, out: &mut Instruction) -> Option<()> {
    let (first, base, loads) = (reg(code, 12), reg(code, 16), bit(code, 20));
    let (kind, second) = (bits(code, 5, 2), first.bit() << 1);
    if kind == 0 {
        out.clobbers = match bits(code, 20, 5) {
            0b00100 | 0b01000..=0b01111 => first.bit() | base.bit(),
            ..=0b00111 => base.bit(),
            // A pair that starts at an odd register is UNPREDICTABLE.
            0b11011 if bit(code, 12) => return None,
            0b11011 => first.bit() | second,
            // A store that releases has no status.
            0b11000.. if !loads && !bit(code, 9) => 0,
            _ => first.bit(),
        };
        return Some(());
    }
    let is_pair = !loads && kind != 1;
    let loaded = match (loads, kind) {
        (true, _) => first.bit(),
        (false, 2) => first.bit() | second,
        _ => 0,
    };
    let writes_back = !bit(code, 24) || bit(code, 21);
    refuse_pc_step(base, writes_back)?;
    let amount = directed((bits(code, 8, 4) << 4) | (code & 15), bit(code, 23));
    let (offset, step) = indexing(amount, bit(code, 24), writes_back);
    if !bit(code, 22) {
        out.clobbers = loaded | if writes_back { base.bit() } else { 0 };
    } else if is_pair && first.0 < LR.0 {
        let transfer = Transfer {
            rest: second,
            ..Transfer::one(first, base, offset, step)
        };
        words(transfer, kind == 2, out);
    } else {
        stepping(base, step, loaded, out);
    }
    Some(())
}

fn media(code: u32, out: &mut Instruction) {
    let (low, high) = (reg(code, 12).bit(), reg(code, 16).bit());
    match bits(code, 20, 5) {
        0b11111 if bits(code, 5, 3) == 7 => out.flow = Flow::Stop,
        0b10100 => out.clobbers = low | high,
        0b10000..=0b11000 => out.clobbers = high,
        _ => out.clobbers = low,
    }
}

/// Loads and stores of words and bytes.
fn access(pc: Address, code: u32, out: &mut Instruction) -> Option<()> {
    let (first, base, loads) = (reg(code, 12), reg(code, 16), bit(code, 20));
    let loaded = if loads { first.bit() } else { 0 };
    let writes_back = !bit(code, 24) || bit(code, 21);
    refuse_pc_step(base, writes_back)?;
    let amount = directed(code & 0xfff, bit(code, 23));
    let (offset, step) = indexing(amount, bit(code, 24), writes_back);
    if code == 0xe5be_f008 {
        // The PLT's header has pushed lr, and the resolver takes it off.
        (out.effect, out.flow) = (Effect::Load(Transfer::one(LR, SP, 0, 4)), Flow::Tail);
    } else if bit(code, 25) {
        out.clobbers = loaded | if writes_back { base.bit() } else { 0 };
        if loaded == PC.bit() {
            out.flow = Flow::Switch;
        }
    } else if bit(code, 22) {
        stepping(base, step, loaded, out);
    } else if loads && base == PC && first != PC {
        out.effect = Effect::Fetch(first, Some(relative(pc.plus(8), offset)));
    } else {
        words(Transfer::one(first, base, offset, step), loads, out);
    }
    Some(())
}
