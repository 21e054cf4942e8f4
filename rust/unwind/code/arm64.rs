// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The decoder for AArch64.

use super::{
    address::Address,
    instruction::{bit, bits, directed, set, signed, Effect, Flow, Instruction, Transfer, OTHER},
    machine::Reg,
    window::Window,
    Text,
};

const SP: Reg = Reg(31);
const LR: Reg = Reg(30);

/// The register in the field at `low`, where 31 is sp.
fn or_sp(code: u32, low: u32) -> Reg {
    Reg(bits(code, low, 5) as u8)
}

/// The same, where 31 is zero.
fn or_zero(code: u32, low: u32) -> Reg {
    match or_sp(code, low) {
        SP => OTHER,
        reg => reg,
    }
}

#[inline(always)]
pub(super) fn decode(
    window: &mut Window<'_, impl Text>,
    pc: Address,
    out: &mut Instruction,
) -> Option<()> {
    let code = window.aligned(pc)?;
    out.length = 4;
    match bits(code, 25, 4) {
        0b1000 | 0b1001 => with_immediate(code, out),
        0b1010 | 0b1011 => control(window, pc, code, out)?,
        0b0101 | 0b1101 => {
            with_registers(code, out);
            // A loop that probes the stack ends when sp has come down to another register:
            // cmp sp, xN; b.ne back, with the probe between them or not
            let mut loops =
                |ahead| window.aligned(pc.plus(ahead)).unwrap_or(0) & 0xff80_001f == 0x5480_0001;
            if code & 0xffe0_ffff == 0xeb20_63ff && (loops(4) || loops(8)) {
                out.effect = Effect::Add(SP, or_zero(code, 16), 0);
            }
        }
        0b0100 | 0b0110 | 0b1100 | 0b1110 => memory(code, out)?,
        0b0111 | 0b1111 => vector(code, out),
        0b0010 => scalable(code, out),
        // SME works on its own registers, and has no other way to them.
        0b0000 if bit(code, 31) => {}
        0b0000 if code >> 16 == 0 => out.flow = Flow::Stop,
        _ => return None,
    }
    Some(())
}

fn with_immediate(code: u32, out: &mut Instruction) {
    let (wide, sets_flags) = (bit(code, 31), bit(code, 29));
    let to = or_zero(code, 0);
    match bits(code, 23, 3) {
        0b010 => {
            let to = if sets_flags { to } else { or_sp(code, 0) };
            let amount = bits(code, 10, 12).wrapping_shl(if bit(code, 22) { 12 } else { 0 });
            match wide {
                true => {
                    out.effect = Effect::Add(to, or_sp(code, 5), directed(amount, !bit(code, 30)))
                }
                false => out.clobbers = set(to),
            }
        }
        // Tags, and logic that sets no flags.
        0b011 if !bit(code, 22) => out.clobbers = set(or_sp(code, 0)),
        0b100 if bits(code, 29, 2) != 3 => out.clobbers = set(or_sp(code, 0)),
        0b101 => match (bits(code, 29, 2), bits(code, 21, 2), bits(code, 5, 16)) {
            (2, 0, value) => out.effect = Effect::Constant(to, value as i32),
            (2, 1, value @ ..0x8000) => out.effect = Effect::Constant(to, (value << 16) as i32),
            (3, 1, value) => out.effect = Effect::Upper(to, value as u16),
            _ => out.clobbers = set(to),
        },
        _ => out.clobbers = set(to),
    }
}

fn with_registers(code: u32, out: &mut Instruction) {
    let other = or_zero(code, 16);
    let combine = |to, from| match bit(code, 30) {
        false => Effect::Sum(to, from, other),
        true => Effect::Difference(to, from, other),
    };
    if code & 0xffe0_ffe0 == 0xaa00_03e0 {
        out.effect = Effect::Add(or_zero(code, 0), other, 0);
    } else if code & 0xbfe0_fc00 == 0x8b20_6000 {
        out.effect = combine(or_sp(code, 0), or_sp(code, 5));
    } else if code & 0xbfe0_fc00 == 0x8b00_0000 {
        out.effect = combine(or_zero(code, 0), or_zero(code, 5));
    } else if code & 0x3f20_0000 == 0x0b20_0000 || code & 0xffe0_fc00 == 0x9ac0_1000 {
        // Other extended operands, and irg.
        out.clobbers = set(or_sp(code, 0));
    } else if code & 0xffff_c000 == 0xdac1_0000 && or_sp(code, 0) == LR {
        // A signature leaves the return address what it is.
    } else if bits(code, 21, 8) != 0xd2 && (bits(code, 21, 8) != 0xd0 || bits(code, 10, 2) == 0) {
        // The others write only flags.
        out.clobbers = set(or_zero(code, 0));
    }
}

#[inline(always)]
fn control(
    window: &mut Window<'_, impl Text>,
    pc: Address,
    code: u32,
    out: &mut Instruction,
) -> Option<()> {
    let target = |low, count| pc.offset(i64::from(signed(code, low, count)) << 2);
    out.flow = match code >> 24 {
        0x14..=0x17 => Flow::Jump(target(0, 26)),
        0x94..=0x97 => Flow::Call(Some(target(0, 26))),
        0x54 if code & 14 == 14 => Flow::Jump(target(5, 19)),
        0x34 | 0x35 | 0xb4 | 0xb5 | 0x54 => Flow::Branch(target(5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(target(5, 14)),
        // svc, whose result is in x0
        0xd4 if code & 0x00e0_001f == 1 => {
            out.clobbers = 1;
            Flow::Next
        }
        0xd4 => Flow::Stop,
        0xd5 => match code {
            0xd503_201f => Flow::Padding,
            // bti c, paciasp and pacibsp
            0xd503_245f | 0xd503_233f | 0xd503_237f => Flow::Entry,
            _ if bit(code, 22) => return None,
            _ => {
                out.clobbers = if bit(code, 21) {
                    set(or_zero(code, 0))
                } else {
                    0
                };
                Flow::Next
            }
        },
        0xd6 | 0xd7 if bits(code, 12, 9) == 0x1f0 => match (bits(code, 21, 3), or_zero(code, 5)) {
            (0, LR) => Flow::Return(LR),
            (0, reg) => jump(window, pc, reg, out),
            (1, _) => Flow::Call(None),
            (2, _) if bit(code, 11) => Flow::Return(LR),
            (2, reg) => Flow::Return(reg),
            _ => return None,
        },
        _ => return None,
    };
    Some(())
}

/// An indirect jump. The instructions before it often tell what kind it is.
fn jump(window: &mut Window<'_, impl Text>, pc: Address, reg: Reg, out: &mut Instruction) -> Flow {
    let mut back = |bytes| window.aligned(pc.minus(bytes)).unwrap_or(0);
    let last = back(4);
    // add x16, x16, #n, or autia1716 after it
    if reg == Reg(17) && (last & 0xffc0_03ff == 0x9100_0210 || last == 0xd503_219f) {
        // The PLT's header pushes x16 and lr, and the resolver takes them off.
        if back(16) == 0xa9bf_7bf0 {
            out.effect = Effect::Load(Transfer::one(LR, SP, 8, 16));
        }
        Flow::Tail
    } else if last >> 24 == 0x8b && or_zero(last, 0) == reg {
        Flow::Switch
    } else if matches!(last, 0xd503_23bf | 0xd503_23ff) || last & 0xffc0_7fff == 0xa8c0_7bfd {
        // The end of an epilogue: autiasp, autibsp, or ldp x29, x30, [sp], #n
        Flow::Indirect(OTHER)
    } else {
        Flow::Indirect(reg)
    }
}

fn memory(code: u32, out: &mut Instruction) -> Option<()> {
    let (first, base, is_vector) = (or_zero(code, 0), or_sp(code, 5), bit(code, 26));
    match bits(code, 28, 2) {
        // Structures of vectors, which can step their base.
        0b00 if is_vector => out.clobbers = if bit(code, 23) { set(base) } else { 0 },
        // Exclusive and ordered accesses, and compare-and-swap.
        0b00 => {
            let (status, second) = (or_zero(code, 16), or_zero(code, 10));
            out.clobbers = match (bit(code, 23), bit(code, 22), bit(code, 21)) {
                (false, _, true) if !bit(code, 31) => {
                    set(status) | ((set(status) << 1) & !SP.bit())
                }
                (true, _, true) | (false, false, _) => set(status),
                (false, true, true) => set(first) | set(second),
                (_, true, false) => set(first),
                (true, false, false) => 0,
            }
        }
        // Literals, of which one is a prefetch.
        0b01 if !bit(code, 24) => match (is_vector, code >> 30) {
            (true, _) | (_, 3) => {}
            _ => out.effect = Effect::Fetch(first, None),
        },
        // Ordered accesses with an offset.
        0b01 if !is_vector && !bit(code, 21) && bits(code, 10, 2) == 0 => {
            out.clobbers = if bits(code, 22, 2) == 0 {
                0
            } else {
                set(first)
            };
        }
        // Copying and setting memory.
        0b01 if !bit(code, 21) && bits(code, 10, 2) == 1 => {
            out.clobbers = set(first) | set(or_zero(code, 5)) | set(or_zero(code, 16));
        }
        // Tags.
        0b01 if code >> 24 == 0xd9 && bit(code, 21) => match bits(code, 10, 2) {
            0 => out.clobbers = set(first),
            2 => {}
            _ => out.effect = Effect::Add(base, base, signed(code, 12, 9) << 4),
        },
        0b01 => return None,
        0b10 => pair(code, out),
        _ => single(code, out)?,
    }
    Some(())
}

fn pair(code: u32, out: &mut Instruction) {
    let (first, second, base) = (or_zero(code, 0), or_zero(code, 10), or_sp(code, 5));
    let (size, is_vector, loads) = (code >> 30, bit(code, 26), bit(code, 22));
    let scale = match (is_vector, size) {
        (true, _) => size.wrapping_add(2),
        (false, 1) if !loads => 4,
        (false, _) => (size >> 1) | 2,
    };
    let amount = signed(code, 15, 7).wrapping_shl(scale);
    let (offset, step) = match bits(code, 23, 2) {
        1 => (0, amount),
        3 => (amount, amount),
        _ => (amount, 0),
    };
    if !is_vector && size == 2 {
        let transfer = Transfer {
            rest: set(second),
            ..Transfer::one(first, base, offset, step)
        };
        out.effect = transfer.effect(loads);
        return;
    }
    if step != 0 {
        out.effect = Effect::Add(base, base, step);
    }
    if loads && !is_vector {
        out.clobbers = set(first) | set(second);
    }
}

fn single(code: u32, out: &mut Instruction) -> Option<()> {
    let (first, base, is_vector) = (or_zero(code, 0), or_sp(code, 5), bit(code, 26));
    let (size, operation) = (code >> 30, bits(code, 22, 2));
    let loads = !is_vector && operation != 0 && (size, operation) != (3, 2);
    let loaded = if loads { set(first) } else { 0 };
    let amount = signed(code, 12, 9);
    let (offset, step) = match (bit(code, 24), bit(code, 21), bits(code, 10, 2)) {
        (true, ..) => (bits(code, 10, 12).wrapping_shl(size) as i32, 0),
        (_, false, 1) => (0, amount),
        (_, false, 3) => (amount, amount),
        (_, false, _) => (amount, 0),
        (_, true, kind) => {
            out.clobbers = match kind {
                2 => loaded,
                // Those of 64 bytes, which take eight registers.
                0 if bit(code, 15) && !matches!(bits(code, 12, 3), 0 | 4) => return None,
                // Atomic operations, and loads that authenticate.
                0 | 1 => set(first),
                _ => set(first) | set(base),
            };
            return Some(());
        }
    };
    let transfer = Transfer::one(first, base, offset, step);
    match (is_vector, size, operation) {
        (false, 3, 0) => out.effect = Effect::Store(transfer),
        (false, 3, 1) => out.effect = Effect::Load(transfer),
        _ if step != 0 => (out.effect, out.clobbers) = (Effect::Add(base, base, step), loaded),
        _ => out.clobbers = loaded,
    }
    Some(())
}

/// Floating point and Advanced SIMD, where only moves and conversions write general registers.
fn vector(code: u32, out: &mut Instruction) {
    let converts = code & 0x5f00_0000 == 0x1e00_0000 && (!bit(code, 21) || bits(code, 10, 6) == 0);
    let moves = code & 0xbfe0_ec00 == 0x0e00_2c00;
    if moves || (converts && !matches!(bits(code, 16, 3), 2 | 3 | 7)) {
        out.clobbers = set(or_zero(code, 0));
    }
}

/// SVE, where only counts and extractions do.
fn scalable(code: u32, out: &mut Instruction) {
    let is = |mask: u32, value: u32| code & mask == value;
    if is(0xffa0_f000, 0x0420_5000) {
        // addvl and addpl, by an amount that is not in the code.
        out.clobbers = set(or_sp(code, 0));
    } else if is(0xffa0_f000, 0x04a0_5000)
        || is(0xff20_e000, 0x0420_e000)
        || is(0xff2e_e000, 0x0520_a000)
        || is(0xff38_c000, 0x2520_8000)
        || is(0xff38_f800, 0x2528_8800)
    {
        out.clobbers = set(or_zero(code, 0));
    }
}
