// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The decoder for x86-64 and i386.

mod encoding;
mod tables;

use self::{encoding::Encoding, tables::WRITES};
use super::{
    address::Address,
    arch::Arch,
    instruction::{Effect, Flow, Instruction, Transfer, OTHER},
    machine::Reg,
    window::Window,
    Text,
};
use core::marker::PhantomData;

// Registers, by the numbers of the encoding.
const AX: u8 = 0;
const CX: u8 = 1;
const DX: u8 = 2;
const BX: u8 = 3;
const SP: u8 = 4;
const SI: u8 = 6;
const DI: u8 = 7;

#[inline(always)]
pub(super) fn decode<A: Arch>(
    window: &mut Window<'_, impl Text>,
    pc: Address,
    out: &mut Instruction,
) -> Option<()> {
    let code = Encoding::parse(window, pc, A::WORD == 8)?;
    out.length = code.length;
    Decoder::<A> {
        code,
        pc,
        out,
        arch: PhantomData,
    }
    .run(window)
}

/// On i386, the target of a direct call that returns to `ra`.
pub(super) fn callee(window: &mut Window<'_, impl Text>, ra: Address) -> Option<Address> {
    let call = window
        .peek(ra.minus(5))
        .filter(|&code| code as u8 == 0xe8)?;
    Some(Address(
        (ra.0 as u32).wrapping_add((call >> 8) as u32).into(),
    ))
}

/// On i386, whether `call *%gs:0x10` returns to `ra`. It enters the kernel, at any alignment.
pub(super) fn is_system_call(window: &mut Window<'_, impl Text>, ra: Address) -> bool {
    (window.peek(ra.minus(8))).is_some_and(|code| code >> 8 == 0x10_15_ff_65)
}

/// On i386, whether `add (%reg,%index,4), %reg; jmp *%reg` ends at `next`. No compiler writes that.
pub(super) fn is_manual_switch(window: &mut Window<'_, impl Text>, next: Address) -> bool {
    (window.peek(next.minus(5))).is_some_and(|code| code & 0xf8_ff_c0_c7_ff == 0xe0_ff_80_04_03)
}

struct Decoder<'a, A> {
    code: Encoding,
    pc: Address,
    out: &'a mut Instruction,
    arch: PhantomData<A>,
}

impl<A: Arch> Decoder<'_, A> {
    const LONG: bool = A::WORD == 8;
    const WORD: i32 = A::WORD as i32;
    const SP: Reg = A::MACHINE.sp();

    /// DWARF has an order of its own for the first eight registers of x86-64.
    fn dwarf(number: u8) -> Reg {
        const ORDER: u64 = 0xfedc_ba98_5467_3120;
        Reg(match Self::LONG {
            true => ORDER.wrapping_shr(u32::from(number) << 2) as u8 & 15,
            false => number,
        })
    }

    #[inline(always)]
    fn clobber(&mut self, numbers: impl IntoIterator<Item = u8>) {
        for number in numbers {
            self.out.clobbers |= Self::dwarf(number).bit();
        }
    }

    /// Without REX, 4 to 7 are the second bytes of 0 to 3.
    #[inline(always)]
    fn clobber_byte(&mut self, number: Option<u8>) {
        let mask = if self.code.rex == 0 { 3 } else { 15 };
        self.clobber(number.map(|number| number & mask));
    }

    /// Whether the operands are as wide as an address.
    fn is_whole(&self) -> bool {
        match Self::LONG {
            true => self.code.wide(),
            false => !self.code.short,
        }
    }

    /// The base of an operand in memory that is just a register and a displacement.
    fn plain_base(&self) -> Option<Reg> {
        let code = &self.code;
        let plain = !(code.is_register() || code.is_indexed() || code.narrow || code.segment);
        code.base().filter(|_| plain).map(Self::dwarf)
    }

    fn next(&self) -> Address {
        self.pc.plus(self.code.length.into())
    }

    fn target(&self) -> Address {
        let target = self.next().offset(self.code.immediate.into());
        Address(A::MACHINE.truncate(target.0))
    }

    /// Pushes and jumps of 16 bits are in no real code, and processors differ on them.
    fn refuse_short(&self) -> Option<()> {
        (!self.code.short || self.code.wide()).then_some(())
    }

    fn push(&mut self, reg: Reg) -> Option<()> {
        let down = Self::WORD.wrapping_neg();
        self.out.effect = Effect::Store(Transfer::one(reg, Self::SP, down, down));
        self.refuse_short()
    }

    fn pop(&mut self, reg: Reg) -> Option<()> {
        self.out.effect = Effect::Load(Transfer::one(reg, Self::SP, 0, Self::WORD));
        self.refuse_short()
    }

    fn lead(&mut self, flow: Flow) -> Option<()> {
        self.out.flow = flow;
        self.refuse_short()
    }

    #[inline(always)]
    fn run(&mut self, window: &mut Window<'_, impl Text>) -> Option<()> {
        let (reg, rm) = (self.code.reg(), self.code.rm());
        if self.code.vector || self.code.map > 1 {
            self.extension();
            return Some(());
        }
        let map = WRITES.get(usize::from(self.code.map))?;
        match map.get(usize::from(self.code.opcode))? {
            b'.' => {}
            b'r' => self.clobber([reg]),
            b'm' => self.clobber(rm),
            b'o' => self.clobber([self.code.in_opcode()]),
            b'R' => self.clobber_byte(Some(reg)),
            b'M' => self.clobber_byte(rm),
            b'O' => self.clobber_byte(Some(self.code.in_opcode())),
            b'x' => self.clobber([reg, rm.unwrap_or(reg)]),
            b'X' => {
                self.clobber_byte(Some(reg));
                self.clobber_byte(rm);
            }
            b'a' => self.clobber([AX]),
            b'd' => self.clobber([AX, DX]),
            b's' => self.clobber([AX, CX, SI, DI]),
            b'c' => self.clobber([AX, CX, DX, BX]),
            _ if self.code.map == 1 => return self.two_bytes(),
            _ => return self.one_byte(window),
        }
        Some(())
    }

    #[inline(always)]
    fn one_byte(&mut self, window: &mut Window<'_, impl Text>) -> Option<()> {
        let code = &self.code;
        let (reg, rm, extension, immediate) =
            (code.reg(), code.rm(), code.extension(), code.immediate);
        // Where the opcode has a bit for the direction.
        let (to, from) = match code.opcode & 2 {
            0 => (rm, Some(reg)),
            _ => (Some(reg), rm),
        };
        match code.opcode {
            // Memory that holds no code yet.
            0x00 if code.modrm == 0 => self.out.flow = Flow::Stop,
            0x00 => self.clobber_byte(rm),
            0x01 | 0x03 | 0x29 | 0x2b => match (to.map(Self::dwarf), from.map(Self::dwarf)) {
                (Some(to), Some(from)) if self.is_whole() => {
                    self.out.effect = match code.opcode {
                        ..0x29 => Effect::Sum(to, to, from),
                        _ => Effect::Difference(to, to, from),
                    }
                }
                _ => self.clobber(to),
            },
            0x39 | 0x3b => {
                // A loop that probes the stack ends when sp has come down to another register.
                if let (Some(SP), Some(end)) | (Some(end), Some(SP)) = (to, from) {
                    if window.peek(self.next()).unwrap_or(0) & 0x80ff == 0x8075 {
                        self.out.effect = Effect::Add(Self::SP, Self::dwarf(end), 0);
                    }
                }
            }
            0x50..=0x57 => self.push(Self::dwarf(code.in_opcode()))?,
            0x58..=0x5f => self.pop(Self::dwarf(code.in_opcode()))?,
            0x63 if !Self::LONG => return None,
            0x63 | 0x69 | 0x6b => self.clobber([reg]),
            0x68 | 0x6a | 0x9c => self.push(OTHER)?,
            0x9d => self.pop(OTHER)?,
            0x8f => self.pop(rm.map_or(OTHER, Self::dwarf))?,
            0x70..=0x7f | 0xe3 => self.lead(Flow::Branch(self.target()))?,
            0xe0..=0xe2 => {
                self.clobber([CX]);
                self.lead(Flow::Branch(self.target()))?;
            }
            0x80 | 0x81 | 0x83 if extension == 7 => {}
            0x80 => self.clobber_byte(rm),
            0x81 | 0x83 => match (rm.map(Self::dwarf), extension) {
                (Some(to), 0) if self.is_whole() => {
                    self.out.effect = Effect::Add(to, to, immediate)
                }
                (Some(to), 5) if self.is_whole() => {
                    self.out.effect = Effect::Add(to, to, immediate.checked_neg()?);
                }
                _ => self.clobber(rm),
            },
            0x89 | 0x8b if self.is_whole() => self.copy(to, from),
            0x89 | 0x8b => self.clobber(to),
            0x8d => match (Self::dwarf(reg), self.plain_base()) {
                (to, Some(from)) if self.is_whole() && (to, code.displacement) == (from, 0) => {
                    self.out.flow = Flow::Padding;
                }
                (to, Some(from)) if self.is_whole() => {
                    self.out.effect = Effect::Add(to, from, code.displacement);
                }
                _ => self.clobber([reg]),
            },
            0x90 if code.in_opcode() == AX && code.repeat == 0 => self.out.flow = Flow::Padding,
            0x90..=0x97 => self.clobber([AX, code.in_opcode()]),
            0xa1 => self.out.effect = Effect::Fetch(Self::dwarf(AX), None),
            0xb8..=0xbf if code.short || code.wide() || immediate < 0 => {
                self.clobber([code.in_opcode()]);
            }
            0xb8..=0xbf => {
                self.out.effect = Effect::Constant(Self::dwarf(code.in_opcode()), immediate);
            }
            0xc2 | 0xc3 => {
                // i386's CFI leaves the arguments that a function pops to its caller.
                let extra = if Self::LONG { immediate & 0xffff } else { 0 };
                let pc = Reg(A::MACHINE.pc_number());
                let step = Self::WORD.wrapping_add(extra);
                self.out.effect = Effect::Load(Transfer::one(pc, Self::SP, 0, step));
                self.lead(Flow::Return(pc))?;
            }
            // xabort and xbegin
            0xc6 | 0xc7 if extension != 0 => self.clobber([AX]),
            0xc6 => self.clobber_byte(rm),
            0xc7 => self.clobber(rm),
            0xc9 => {
                self.out.effect = Effect::Leave;
                self.refuse_short()?;
            }
            0xcd if immediate as u8 == 0x80 => self.clobber([AX]),
            0xcc | 0xcd | 0xf4 => self.out.flow = Flow::Stop,
            // fnstsw
            0xdf if code.modrm == 0xe0 => self.clobber([AX]),
            0xdf => {}
            0xe8 => self.call(window)?,
            0xe9 | 0xeb => self.lead(Flow::Jump(self.target()))?,
            0xf6 | 0xf7 if extension < 2 => {}
            0xf6 | 0xf7 if extension > 3 => self.clobber([AX, DX]),
            0xf6 => self.clobber_byte(rm),
            0xf7 => self.clobber(rm),
            0xff => match extension {
                0 | 1 => self.clobber(rm),
                2 => self.lead(Flow::Call(None))?,
                4 => self.jump(window)?,
                6 => self.push(rm.map_or(OTHER, Self::dwarf))?,
                _ => return None,
            },
            _ => return None,
        }
        Some(())
    }

    /// `mov` of a whole register.
    #[inline(always)]
    fn copy(&mut self, to: Option<u8>, from: Option<u8>) {
        let at = |reg, base| Transfer::one(reg, base, self.code.displacement, 0);
        self.out.effect = match (
            to.map(Self::dwarf),
            from.map(Self::dwarf),
            self.plain_base(),
        ) {
            (Some(to), Some(from), _) => Effect::Add(to, from, 0),
            (Some(to), None, Some(base)) => Effect::Load(at(to, base)),
            (None, Some(from), Some(base)) => Effect::Store(at(from, base)),
            (Some(to), ..) if !self.code.is_indexed() => Effect::Fetch(to, None),
            _ => return self.clobber(to),
        };
    }

    #[inline(always)]
    fn call(&mut self, window: &mut Window<'_, impl Text>) -> Option<()> {
        // Code finds its own address by a call to the next instruction, or on i386 to a thunk:
        // mov (%esp), %reg; ret
        if !Self::LONG {
            if self.code.immediate == 0 {
                return self.push(OTHER);
            }
            let callee = window.peek(self.target()).unwrap_or(0) as u32;
            if callee & 0xffff_c7ff == 0xc324_048b {
                self.clobber([(callee >> 11) as u8 & 7]);
                return self.refuse_short();
            }
        }
        self.lead(Flow::Call(Some(self.target())))
    }

    /// An indirect jump. The instruction before it often tells what kind it is.
    #[inline(always)]
    fn jump(&mut self, window: &mut Window<'_, impl Text>) -> Option<()> {
        let before = window.peek(self.pc.minus(8)).unwrap_or(0);
        let code = &self.code;
        let through_got = code.base().is_none() || (!Self::LONG && code.modrm == 0xa3);
        let flow = match code.rm() {
            _ if code.untracked => Flow::Switch,
            Some(reg) => match before.to_be_bytes() {
                // add %other, %reg
                [modrm @ 0xc0..=0xff, 0x01, ..] if modrm & 7 == reg & 7 => Flow::Switch,
                // add table(%base,%index,4), %reg
                [0x80..0xc0, modrm, 0x03, ..] | [_, _, _, _, 0x80..0xc0, modrm, 0x03, _]
                    if modrm & 0x3f == ((reg & 7) << 3) | 4 =>
                {
                    Flow::Switch
                }
                // The end of an epilogue: pop, leave, or add $n, %rsp
                [0x5b..=0x5f | 0xc9, ..] | [_, 0xc4, 0x83, ..] => Flow::Indirect(OTHER),
                _ => Flow::Indirect(Self::dwarf(reg)),
            },
            None if code.is_indexed() => Flow::Switch,
            None if through_got => {
                // The PLT's header pushes the word before the one that it jumps through. The
                // resolver takes that off, and the one that the entry has pushed.
                let distance = match Self::LONG {
                    true => 8i32.wrapping_sub(code.length.into()),
                    false => 4,
                };
                let push = u16::from_le_bytes([0xff, code.modrm | 0x10]);
                let slot = code.displacement.wrapping_sub(distance);
                if ((before >> 16) as u16, (before >> 32) as i32) == (push, slot) {
                    self.out.effect = Effect::Add(Self::SP, Self::SP, Self::WORD << 1);
                }
                Flow::Tail
            }
            None => Flow::Indirect(OTHER),
        };
        self.lead(flow)
    }

    #[inline(always)]
    fn two_bytes(&mut self) -> Option<()> {
        let (code, rm) = (&self.code, self.code.rm());
        match code.opcode {
            // xgetbv, xend, xtest, rdpkru, wrpkru and rdtscp
            0x01 if matches!(code.modrm, 0xd0 | 0xd5 | 0xd6 | 0xee | 0xef | 0xf9) => {
                self.clobber((code.repeat == 0).then_some([AX, CX, DX])?);
            }
            0x05 if Self::LONG => self.clobber([AX, CX, 11]),
            0x0b => self.out.flow = Flow::Stop,
            // rdssp
            0x1e if code.extension() == 1 => self.clobber(rm),
            0x1e => {}
            // HotSpot keeps data in the displacement of a nop after each call.
            0x1f if code.displacement == 0 => self.out.flow = Flow::Padding,
            0x1f => {}
            // Without a prefix, these conversions write an MMX register.
            0x2c | 0x2d => self.clobber((code.repeat != 0).then_some(code.reg())),
            0x7e | 0xae => self.clobber(match (code.opcode, code.repeat) {
                (0x7e, 0xf3) => None,
                (0x7e, _) => rm,
                // rdfsbase and rdgsbase
                _ => rm.filter(|_| code.extension() < 2),
            }),
            0x80..=0x8f => self.lead(Flow::Branch(self.target()))?,
            // cmpxchg
            0xb0 => {
                self.clobber([AX]);
                self.clobber_byte(rm);
            }
            0xb1 => self.clobber([AX, rm.unwrap_or(AX)]),
            0xba if code.extension() == 4 => {}
            0xba => self.clobber(rm),
            // senduipi
            0xc7 if code.repeat == 0xf3 && code.extension() == 6 => {}
            0xc7 => self.clobber([AX, DX, rm.unwrap_or(AX)]),
            _ => return None,
        }
        Some(())
    }

    /// The vector and three-byte maps, in which few instructions write a general register.
    #[inline(always)]
    fn extension(&mut self) {
        let code = &self.code;
        let (reg, rm, third) = (code.reg(), code.rm(), code.third);
        match (code.map, code.opcode) {
            (1 | 5, 0x2c | 0x2d) | (1, 0x50 | 0x93 | 0xc5 | 0xd7) => self.clobber([reg]),
            (1 | 5, 0x78 | 0x79) if code.repeat != 0 => self.clobber([reg]),
            (1, 0x7e) if code.repeat == 0xf3 => {}
            (1 | 5, 0x7e) | (3, 0x14..=0x17) => self.clobber(rm),
            // movbe to memory, and wrss
            (2, 0xf1) if code.repeat == 0 => {}
            (2, 0xf6) if code.repeat == 0 && !code.short => {}
            // blsr and its kin, mulx, cmpccxadd, encodekey, and slwpcb
            (2, 0xf3) | (9, 0x01 | 0x02) => self.clobber([third]),
            (2, 0xf6) if code.vector => self.clobber([reg, third]),
            (2, 0xe0..=0xf7 | 0xfa | 0xfb) | (3, 0xf0) | (10, 0x10) => self.clobber([reg]),
            (9, 0x12) if code.extension() == 1 => self.clobber(rm),
            (3, 0x60..=0x63) => self.clobber([CX]),
            _ => {}
        }
    }
}
