// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! SFrame, versions 1 to 3: `libsframe/doc/sframe-spec.texi` in binutils.

use super::{
    address::Address,
    env::{Boxed, Env},
    error::{Error, Result},
    machine::Machine,
    reader::Reader,
    row::{Row, Sink},
    rule::{Base, Expr, Format, Restore, Rule},
    section::Section,
    Context, Functions,
};
use core::ops::Range;

const MALFORMED: Error = Error::Malformed(Format::SFrame);
const MAGIC: u16 = 0xdee2;
const FLAG_START_IS_PC_RELATIVE: u8 = 0x4;

/// A section whose header has been checked.
struct SFrame<'a> {
    section: Section<&'a [u8]>,
    machine: Machine,
    version: u8,
    flags: u8,
    /// Where every function saves the frame pointer and the return address, or 0.
    fixed_fp: i8,
    fixed_ra: i8,
    count: u32,
    index: &'a [u8],
    rows: &'a [u8],
}

struct Function<'a> {
    code: Range<Address>,
    row_count: u32,
    rows: Reader<'a>,
    /// Bytes in a row's start address.
    start_size: u8,
    /// The rows repeat with this period, as in a PLT.
    period: Option<u8>,
    signal: bool,
    /// 0 for default rows, 1 for flexible ones.
    kind: u8,
}

/// A frame row entry.
struct Fre<'a> {
    start: u64,
    info: u8,
    word_size: u8,
    words: Reader<'a>,
}

impl<'a> Fre<'a> {
    fn read(rows: &mut Reader<'a>, start_size: u8) -> Option<Self> {
        let (start, info) = (rows.unsigned(start_size)?, rows.u8()?);
        let word_size = *[1u8, 2, 4].get(usize::from((info >> 5) & 3))?;
        let words = rows.take(((info >> 1) & 0xf).wrapping_mul(word_size).into())?;
        Some(Self {
            start,
            info,
            word_size,
            words,
        })
    }

    fn offset(&mut self) -> Option<i32> {
        self.words.signed(self.word_size).map(|word| word as i32)
    }

    /// The next rule of a flexible row: `Some(None)` if it is left out, `None` if it is bad.
    fn flexible(&mut self, machine: Machine) -> Option<Option<Expr>> {
        let Some(control @ 1..) = self.words.unsigned(self.word_size) else {
            return Some(None);
        };
        let base = match control & 1 {
            0 => Base::Cfa,
            _ => Base::Reg(machine.register(control >> 3)?),
        };
        Some(Some(Expr {
            load: control & 2 != 0,
            ..Expr::new(base, self.offset()?)
        }))
    }
}

impl<'a> SFrame<'a> {
    fn parse(section: Section<&'a [u8]>, machine: Machine) -> Result<Self> {
        let mut reader = Reader(section.bytes);
        let header = reader
            .u16()
            .filter(|&magic| magic == MAGIC)
            .and(reader.array());
        let [version, flags, abi, fixed_fp, fixed_ra, extra] = header.ok_or(MALFORMED)?;
        if !(1..=3).contains(&version) {
            return Err(Error::UnknownVersion(Format::SFrame));
        }
        if !matches!((abi, machine), (2, Machine::Arm64) | (3, Machine::X86_64)) {
            return Err(Error::WrongMachine);
        }

        let mut rest = || {
            let (count, _row_count, rows_size) = (reader.u32()?, reader.u32()?, reader.u32()?);
            let (index_at, rows_at) = (reader.u32()?, reader.u32()?);
            reader.take(extra.into())?;
            let index_size = u64::from(count).checked_mul(Self::entry_size(version))?;
            Some(Self {
                section,
                machine,
                version,
                flags,
                fixed_fp: fixed_fp as i8,
                fixed_ra: fixed_ra as i8,
                count,
                index: Reader::at(reader.0, index_at.into())?.take(index_size)?.0,
                rows: Reader::at(reader.0, rows_at.into())?
                    .take(rows_size.into())?
                    .0,
            })
        };
        rest().ok_or(MALFORMED)
    }

    fn entry_size(version: u8) -> u64 {
        match version {
            1 => 17,
            2 => 20,
            _ => 16,
        }
    }

    fn function(&self, number: u32) -> Option<Function<'a>> {
        let position = u64::from(number).checked_mul(Self::entry_size(self.version))?;
        let mut entry = Reader::at(self.index, position)?;
        let mut origin = self.section.address;
        if self.flags & FLAG_START_IS_PC_RELATIVE != 0 {
            origin = origin.plus(entry.position_in(self.section.bytes));
        }
        let start = origin.offset(entry.signed(if self.version < 3 { 4 } else { 8 })?);
        let size = entry.u32()?;
        let mut rows = Reader::at(self.rows, entry.u32()?.into())?;
        let (row_count, info, kind, period) = match self.version {
            // Version 1 has no field for the period, and knows only 16-byte PLT entries.
            1 => (entry.u32()?, entry.u8()?, 0, 16),
            2 => (entry.u32()?, entry.u8()?, 0, entry.u8()?),
            _ => (
                rows.u16()?.into(),
                rows.u8()?,
                rows.u8()? & 0x1f,
                rows.u8()?,
            ),
        };
        Some(Function {
            code: start..start.plus(size.into()),
            row_count,
            rows,
            start_size: *[1, 2, 4].get(usize::from(info & 0xf))?,
            period: (info & 0x10 != 0).then_some(period),
            signal: self.version >= 3 && info & 0x80 != 0,
            kind,
        })
    }

    /// Fills `rule` in from a row that has data words.
    fn rule(&self, function: &Function<'_>, mut fre: Fre<'_>, rule: &mut Rule) -> Option<()> {
        let (machine, sp, fp) = (self.machine, self.machine.sp(), self.machine.fp());
        let (mut cfa, ra, saved_fp) = match function.kind {
            0 => {
                let cfa = Expr::reg(if fre.info & 1 == 0 { fp } else { sp }, fre.offset()?);
                let ra = if self.fixed_ra == 0 {
                    fre.offset()
                } else {
                    None
                };
                (
                    cfa,
                    ra.map(Expr::saved_at),
                    fre.offset().map(Expr::saved_at),
                )
            }
            1 => {
                let cfa = fre.flexible(machine)?.filter(|cfa| cfa.base != Base::Cfa)?;
                (cfa, fre.flexible(machine)?, fre.flexible(machine)?)
            }
            _ => return None,
        };

        // A PLT entry is called like a function, but ld describes those of .plt.got as if they had
        // pushed a word.
        if function.period.is_some() && fre.start == 0 && machine == Machine::X86_64 {
            cfa = Expr::reg(sp, 8);
        }

        let fixed = |offset: i8| (offset != 0).then(|| Expr::saved_at(offset.into()));
        let in_link_register = machine.link().map(|link| Expr::reg(link, 0));
        rule.cfa = cfa;
        rule.ra = ra.or(fixed(self.fixed_ra)).or(in_link_register)?;
        rule.signal = function.signal;
        rule.reset(!(sp.bit() | fp.bit()));
        if let Some(expr) = saved_fp.or(fixed(self.fixed_fp)) {
            rule.set(fp, Restore::By(expr));
        }
        Some(())
    }

    /// Gives `sink` the function's rows once, for `code`.
    fn emit<E: Env>(
        &self,
        function: &Function<'_>,
        code: Range<Address>,
        rule: &mut Rule,
        context: &mut Context<E>,
        sink: &mut impl Sink,
    ) -> Result {
        let mut rows = function.rows;
        for left in (0..function.row_count).rev() {
            context.budget.spend(1)?;
            let fre = Fre::read(&mut rows, function.start_size).ok_or(MALFORMED)?;
            let end = match left {
                0 => code.end,
                _ => code
                    .start
                    .plus({ rows }.unsigned(function.start_size).ok_or(MALFORMED)?),
            };
            let range = code.start.plus(fre.start)..end.min(code.end);
            let row = if fre.words.0.is_empty() {
                Row::Outermost
            } else if self.rule(function, fre, rule).is_some() {
                Row::Unwind(rule)
            } else {
                Row::Unsupported
            };
            sink.row(range, row)?;
        }
        Ok(())
    }
}

#[inline(never)]
pub(super) fn decode<E: Env>(
    section: Section<&[u8]>,
    context: &mut Context<E>,
    sink: &mut impl Sink,
) -> Result {
    let sframe = SFrame::parse(section, context.machine)?;
    let mut functions = Functions::new();
    for number in 0..sframe.count {
        let function = sframe.function(number).ok_or(MALFORMED)?;
        functions.add(context, &function.code, number)?;
    }

    let mut rule = Boxed::<E, Rule>::new()?;
    let rule = rule.get()?;
    for number in functions.sorted()? {
        let function = sframe.function(number).ok_or(MALFORMED)?;
        let code = function.code.clone();
        match function.period {
            // A signal trampoline can have no rows either. The walk knows those by their code.
            _ if function.row_count == 0 => {
                if sframe.version >= 3 && function.kind == 0 && !function.signal {
                    sink.row(code, Row::Outermost)?;
                }
            }
            None => sframe.emit(&function, code, rule, context, sink)?,
            Some(0) => sink.row(code, Row::Unsupported)?,
            Some(period) => {
                let mut start = code.start;
                while start < code.end.min(context.code.end) {
                    let end = Address(start.0.saturating_add(period.into())).min(code.end);
                    sframe.emit(&function, start..end, rule, context, sink)?;
                    start = end;
                }
            }
        }
    }
    Ok(())
}
