// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Taking an x86 instruction apart.

use super::{
    super::{address::Address, window::Window, Text},
    tables::OPERANDS,
};

const MAX_LENGTH: u8 = 15;

const REX_B: u8 = 1;
const REX_X: u8 = 2;
const REX_R: u8 = 4;
const REX_W: u8 = 8;

/// The fields of an instruction. Registers have the numbers of the encoding.
#[derive(Default)]
pub(super) struct Encoding {
    pub(super) length: u8,
    /// 0 for the one-byte opcodes, 1 after 0x0f, and so on as in VEX.
    pub(super) map: u8,
    pub(super) opcode: u8,
    /// Whether it has a VEX, EVEX or XOP prefix.
    pub(super) vector: bool,
    /// The register in that prefix.
    pub(super) third: u8,
    pub(super) rex: u8,
    /// The prefix 0x66.
    pub(super) short: bool,
    /// The prefix 0xf2 or 0xf3, or else 0.
    pub(super) repeat: u8,
    /// The prefix 0x3e, with which compilers mark the jump of a switch.
    pub(super) untracked: bool,
    /// The prefix 0x67.
    pub(super) narrow: bool,
    /// The prefix for fs or gs.
    pub(super) segment: bool,
    pub(super) modrm: u8,
    sib: u8,
    pub(super) displacement: i32,
    /// The first four bytes of the immediate, with its sign.
    pub(super) immediate: i32,
}

impl Encoding {
    #[inline(always)]
    pub(super) fn parse(
        window: &mut Window<'_, impl Text>,
        pc: Address,
        long: bool,
    ) -> Option<Self> {
        let mut this = Self::default();
        let mut code = window.peek(pc)?;
        let mut operands = loop {
            let byte = code as u8;
            this.length = this.length.wrapping_add(1);
            code >>= 8;
            match operands_of(0, byte) {
                _ if long && byte >> 4 == 4 => this.rex = byte,
                b'p' => this.prefix(byte),
                operands => {
                    this.opcode = byte;
                    break operands;
                }
            }
            if this.length >= MAX_LENGTH {
                return None;
            } else if this.length > 3 {
                code = window.peek(pc.plus(this.length.into()))?;
            }
        };
        if operands == b'e' {
            operands = this.escape(code as u32, long)?;
        }

        if matches!(operands, b'm' | b'B' | b'Z' | b'D' | b't') {
            this.address(window.peek(pc.plus(this.length.into()))?, long)?;
        }
        let full = if this.short && !this.wide() { 2 } else { 4 };
        let size = match operands {
            b'.' | b'm' => 0,
            b'b' | b'B' => 1,
            b'w' => 2,
            b'v' if this.wide() => 8,
            b'z' | b'Z' | b'v' => full,
            b'D' => 4,
            b'a' if this.narrow => return None,
            b'a' if long => 8,
            b'a' => 4,
            b't' if this.extension() > 1 => 0,
            b't' if this.opcode & 1 == 0 => 1,
            b't' => full,
            _ => return None,
        };
        if size != 0 {
            let bytes = window.peek(pc.plus(this.length.into()))?;
            this.immediate = match size {
                1 => (bytes as i8).into(),
                2 => (bytes as i16).into(),
                _ => bytes as i32,
            };
            this.length = this.length.wrapping_add(size);
        }
        window.word(pc.plus(this.length.into()).minus(1))?;
        (this.length <= MAX_LENGTH).then_some(this)
    }

    fn prefix(&mut self, byte: u8) {
        // REX counts only right before the opcode.
        self.rex = 0;
        match byte {
            0x66 => self.short = true,
            0x67 => self.narrow = true,
            0x64 | 0x65 => self.segment = true,
            0x3e => self.untracked = true,
            0xf2 | 0xf3 => self.repeat = byte,
            _ => {}
        }
    }

    /// Finds the opcode in the `code` after an escape, and says what follows it.
    #[inline(always)]
    fn escape(&mut self, code: u32, long: bool) -> Option<u8> {
        let [first, second, third, fourth] = code.to_le_bytes();
        let (map, opcode, taken) = match (self.opcode, first) {
            (0x0f, 0x38) => (2, second, 2),
            (0x0f, 0x3a) => (3, second, 2),
            (0x0f, _) => (1, first, 1),
            (0x8f, _) if first & 0x38 == 0 => return Some(b'm'),
            // On i386 these are `bound`, `les` and `lds`.
            (0x62 | 0xc4 | 0xc5, ..0xc0) if !long => return None,
            (0xc5, _) => (1, second, 2),
            (0xc4, _) if matches!(first & 31, 1..=3) => (first & 31, third, 3),
            (0x8f, _) if matches!(first & 31, 8..=10) => (first & 31, third, 3),
            // APX has given the other values a meaning that includes more general registers.
            (0x62, _) if matches!(first & 15, 1..=3 | 5 | 6) && second & 4 != 0 => {
                (first & 7, fourth, 4)
            }
            _ => return None,
        };
        if self.opcode != 0x0f {
            let (extensions, last) = match self.opcode {
                0xc5 => (first | 0x60, first & 0x7f),
                _ => (first, second),
            };
            self.vector = true;
            self.rex = if long { !extensions >> 5 } else { 0 };
            self.third = (!last >> 3) & if long { 15 } else { 7 };
            self.short = last & 3 == 1;
            self.repeat = match last & 3 {
                2 => 0xf3,
                3 => 0xf2,
                _ => 0,
            };
        }
        (self.map, self.opcode) = (map, opcode);
        self.length = self.length.wrapping_add(taken);
        Some(match (map, operands_of(1, opcode)) {
            (1, operands) if !self.vector || operands == b'B' || opcode == 0x77 => operands,
            (3 | 8, _) => b'B',
            // An immediate of four bytes, whatever the prefixes.
            (10, _) => b'D',
            _ => b'm',
        })
    }

    /// Takes the ModRM byte and what belongs to it from `code`.
    #[inline(always)]
    fn address(&mut self, mut code: u64, long: bool) -> Option<()> {
        self.modrm = code as u8;
        let mut taken = 1u8;
        if !self.is_register() {
            if self.narrow && !long {
                return None;
            }
            if self.modrm & 7 == 4 {
                code >>= 8;
                (self.sib, taken) = (code as u8, 2);
            }
            let (displacement, size) = match self.modrm >> 6 {
                0 if self.base().is_some() => (0, 0),
                1 => (((code >> 8) as i8).into(), 1),
                _ => ((code >> 8) as i32, 4),
            };
            self.displacement = displacement;
            taken = taken.wrapping_add(size);
        }
        self.length = self.length.wrapping_add(taken);
        Some(())
    }

    fn extended(&self, field: u8, by: u8) -> u8 {
        (field & 7) | if self.rex & by != 0 { 8 } else { 0 }
    }

    /// Whether REX asks for 64 bits.
    pub(super) fn wide(&self) -> bool {
        self.rex & REX_W != 0
    }

    /// The middle of ModRM, where that is a part of the opcode.
    pub(super) fn extension(&self) -> u8 {
        (self.modrm >> 3) & 7
    }

    pub(super) fn reg(&self) -> u8 {
        self.extended(self.modrm >> 3, REX_R)
    }

    pub(super) fn in_opcode(&self) -> u8 {
        self.extended(self.opcode, REX_B)
    }

    pub(super) fn is_register(&self) -> bool {
        self.modrm >= 0xc0
    }

    /// ModRM's other operand, if that is a register.
    pub(super) fn rm(&self) -> Option<u8> {
        self.is_register().then(|| self.extended(self.modrm, REX_B))
    }

    /// The base register of the operand in memory.
    pub(super) fn base(&self) -> Option<u8> {
        let field = if self.modrm & 7 == 4 {
            self.sib
        } else {
            self.modrm
        };
        (self.modrm >= 0x40 || field & 7 != 5).then(|| self.extended(field, REX_B))
    }

    /// Whether the operand in memory has an index register.
    pub(super) fn is_indexed(&self) -> bool {
        self.modrm & 7 == 4 && self.extended(self.sib >> 3, REX_X) != 4
    }
}

fn operands_of(map: usize, opcode: u8) -> u8 {
    let letter = OPERANDS
        .get(map)
        .and_then(|map| map.get(usize::from(opcode)));
    letter.copied().unwrap_or(b'?')
}
