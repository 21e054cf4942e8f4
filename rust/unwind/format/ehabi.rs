// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `.ARM.exidx` and `.ARM.extab`: Arm's "Exception Handling ABI", sections 6, 7 and 10.
//!
//! An entry describes a function's body, so its rule is wrong inside prologues and epilogues.

use super::{
    address::Address,
    env::{Boxed, Env},
    error::{Error, Result},
    machine::{Machine, Reg},
    reader::{extend_sign, Reader},
    row::{Row, Sink},
    rule::{Expr, Format, Restore, Rule},
    section::Section,
    Context,
};

const MALFORMED: Error = Error::Malformed(Format::Ehabi);
const CANNOT_UNWIND: u32 = 1;
const SP: Reg = Machine::Arm.sp();
const LR: Reg = Reg(14);
const PC: Reg = Reg(15);
const FINISH: u8 = 0xb0;

/// The target of a 31-bit offset that is stored at `place`.
fn relative(place: Address, word: u32) -> Address {
    Address(Machine::Arm.truncate(place.offset(extend_sign(word.into(), 31)).0))
}

/// An entry's opcodes, which are packed into words from the most significant byte down.
struct Opcodes<'a> {
    word: u32,
    left_in_word: u32,
    more: Reader<'a>,
}

impl<'a> Opcodes<'a> {
    /// The opcodes of the entry whose first word is `first`, with `rest` after it.
    fn new(first: u32, mut rest: Reader<'a>) -> Option<Self> {
        let (word, left_in_word, more) = match first >> 24 {
            0x80 => (first, 3, 0),
            0x81 | 0x82 => (first, 2, (first >> 16) & 0xff),
            0x83.. => return None,
            // A personality routine of its own. Those of GCC and LLVM share this layout.
            _ => rest.u32().map(|word| (word, 3, word >> 24))?,
        };
        Some(Self {
            word,
            left_in_word,
            more: rest.take(u64::from(more).wrapping_mul(4))?,
        })
    }
}

impl Iterator for Opcodes<'_> {
    type Item = u8;

    fn next(&mut self) -> Option<u8> {
        if self.left_in_word == 0 {
            (self.word, self.left_in_word) = (self.more.u32()?, 4);
        }
        self.left_in_word = self.left_in_word.wrapping_sub(1);
        Some(self.word.wrapping_shr(self.left_in_word.wrapping_mul(8)) as u8)
    }
}

/// The virtual registers, as expressions of the real ones. `cfa` is the virtual stack pointer.
struct Registers<'a>(&'a mut Rule);

impl Registers<'_> {
    fn get(&self, reg: Reg) -> Expr {
        match self.0.get(reg) {
            Restore::By(expr) => expr,
            _ => Expr::reg(reg, 0),
        }
    }

    fn skip(&mut self, bytes: i64) -> Option<()> {
        self.0.cfa = self.0.cfa.plus(bytes)?;
        Some(())
    }

    /// Skips `last + 1` floating-point registers, and `extra` bytes.
    fn skip_doubles(&mut self, last: u8, extra: i64) -> Option<()> {
        self.skip(
            i64::from(last)
                .wrapping_add(1)
                .wrapping_mul(8)
                .wrapping_add(extra),
        )
    }

    fn pop(&mut self, set: u32) -> Option<()> {
        for reg in Reg::each(set) {
            self.0.set(reg, Restore::By(self.0.cfa.deref()?));
            self.skip(4)?;
        }
        if set & SP.bit() != 0 {
            self.0.cfa = self.get(SP);
            self.0.set(SP, Restore::Same);
            // Only a signal trampoline has both to restore.
            self.0.signal = set & PC.bit() != 0;
        }
        Some(())
    }
}

/// Runs the opcodes into `rule`. Returns whether they allow unwinding, or `None` if they are bad.
fn run(mut opcodes: Opcodes<'_>, rule: &mut Rule) -> Option<bool> {
    rule.reset(0);
    (rule.cfa, rule.signal) = (Expr::reg(SP, 0), false);
    let mut regs = Registers(rule);
    let low_mask = |byte: u8| (1..=0xf).contains(&byte).then_some(u32::from(byte));

    loop {
        let op = opcodes.next().unwrap_or(FINISH);
        let distance = i64::from(op & 0x3f).wrapping_mul(4).wrapping_add(4);
        match op {
            0x00..=0x3f => regs.skip(distance)?,
            0x40..=0x7f => regs.skip(distance.wrapping_neg())?,
            0x80..=0x8f => match u16::from_be_bytes([op & 0xf, opcodes.next()?]) {
                0 => return Some(false),
                set => regs.pop(u32::from(set) << 4)?,
            },
            0x9d | 0x9f => return None,
            0x90..=0x9f => regs.0.cfa = regs.get(Reg(op & 0xf)),
            0xa0..=0xaf => {
                let from_r4 = 0x20u32.wrapping_shl((op & 7).into()).wrapping_sub(0x10);
                regs.pop(from_r4 | if op & 8 != 0 { LR.bit() } else { 0 })?;
            }
            FINISH => break,
            0xb1 => regs.pop(low_mask(opcodes.next()?)?)?,
            0xb2 => {
                let mut words = 0i64;
                for shift in [0, 7, 14, 21, 28] {
                    let byte = opcodes.next()?;
                    words |= i64::from(byte & 0x7f).wrapping_shl(shift);
                    if byte < 0x80 {
                        break;
                    }
                }
                regs.skip(words.wrapping_mul(4).wrapping_add(0x204))?;
            }
            0xb3 => regs.skip_doubles(opcodes.next()? & 0xf, 4)?,
            // The authentication code of M-profile processors, and its modifier.
            0xb4 => regs.skip(4)?,
            0xb5 => {}
            0xb8..=0xbf => regs.skip_doubles(op & 7, 4)?,
            0xc0..=0xc5 | 0xd0..=0xd7 => regs.skip_doubles(op & 7, 0)?,
            0xc6 | 0xc8 | 0xc9 => regs.skip_doubles(opcodes.next()? & 0xf, 0)?,
            0xc7 => {
                regs.skip(i64::from(low_mask(opcodes.next()?)?.count_ones()).wrapping_mul(4))?
            }
            _ => return None,
        }
    }

    let source = if regs.0.saved() & PC.bit() != 0 {
        PC
    } else {
        LR
    };
    rule.ra = regs.get(source);
    rule.set(source, Restore::Same);
    Some(true)
}

#[inline(never)]
pub(super) fn decode<E: Env>(
    index: Section<&[u8]>,
    table: Section<&[u8]>,
    context: &mut Context<E>,
    sink: &mut impl Sink,
) -> Result {
    if context.machine != Machine::Arm {
        return Err(Error::WrongMachine);
    }
    // A function's start has its lowest bit set if it is Thumb code.
    let read_start = |reader: &mut Reader<'_>| {
        let place = index.address.plus(reader.position_in(index.bytes));
        reader
            .u32()
            .map(|word| Address(relative(place, word).0 & !1))
    };

    let mut rule = Boxed::<E, Rule>::new()?;
    let rule = rule.get()?;
    let mut entries = Reader(index.bytes);
    while let Some(start) = read_start(&mut entries) {
        let place = index.address.plus(entries.position_in(index.bytes));
        let word = entries.u32().ok_or(MALFORMED)?;
        let code = start..read_start(&mut { entries }).unwrap_or(context.code.end);
        context.budget.spend(1)?;

        let opcodes = match word {
            CANNOT_UNWIND => continue,
            0x8000_0000.. => Opcodes::new(word, Reader::default()),
            _ => Reader::at(table.bytes, relative(place, word).since(table.address))
                .and_then(|mut entry| Opcodes::new(entry.u32()?, entry)),
        };
        context
            .budget
            .spend(opcodes.as_ref().map_or(0, |ops| ops.more.0.len()))?;
        match opcodes.and_then(|opcodes| run(opcodes, rule)) {
            Some(true) => sink.row(code, Row::Unwind(rule))?,
            Some(false) => {}
            None => sink.row(code, Row::Unsupported)?,
        }
    }
    if entries.0.is_empty() {
        Ok(())
    } else {
        Err(MALFORMED)
    }
}
