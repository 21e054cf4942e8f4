// SPDX-License-Identifier: GPL-2.0

//! How a table stores all of a rule but its CFA offset.
//!
//! A shape is a string of 32-bit words. The first is a summary, from which most frames can be
//! unwound. For a rule, there follow the sets of saved and of lost registers, and the expressions
//! for the CFA, the return address and each saved register: one word if simple, else five.

use super::{
    machine::{Machine, Reg},
    rule::{Base, Expr, Format, Index, Restore, Rule},
    Found,
};

/// How a frame is unwound.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    /// The CFA is sp plus a constant; the return address and perhaps fp are saved near it.
    FromSp,
    /// The same from fp.
    FromFp,
    /// The CFA is sp plus a constant, and the return address and fp are still in their registers.
    Leaf,
    /// There is no caller.
    Outermost,
    /// It takes the whole rule.
    Slow,
    /// [`Found::Unsupported`].
    Unsupported,
    /// [`Found::Nothing`].
    Nothing,
}

/// The short form of a rule, which is enough to get the caller's pc, sp and fp.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct Step {
    /// From the base register to the return address's slot. For a leaf, to the CFA.
    pub(crate) to_slot: u32,
    /// From that slot to the CFA.
    pub(crate) to_cfa: u16,
    /// From that slot to fp's, in words. 0 if fp is unchanged.
    pub(crate) to_fp: i8,
    pub(crate) kind: Kind,
}

impl Step {
    pub(crate) const SLOW: Self = Self {
        to_slot: 0,
        to_cfa: 0,
        to_fp: 0,
        kind: Kind::Slow,
    };

    /// The short form of `rule`, but for `to_slot`.
    fn of(rule: &Rule, machine: Machine) -> Option<Self> {
        let word = i32::from(machine.word());
        let slot = |expr: &Expr| {
            let saved = *expr == Expr::saved_at(expr.offset);
            (saved && expr.offset.checked_rem(word)? == 0).then_some(expr.offset)
        };
        let from = |reg: Reg| rule.cfa == Expr::reg(reg, rule.cfa.offset);
        let (from_sp, fp) = (from(machine.sp()), rule.get(machine.fp()));
        if rule.signal
            || rule.get(machine.sp()) != Restore::Same
            || !(from_sp || from(machine.fp()))
        {
            return None;
        }

        if machine
            .link()
            .is_some_and(|link| rule.ra == Expr::reg(link, 0))
        {
            let kind = Kind::Leaf;
            return (from_sp && fp == Restore::Same).then_some(Self { kind, ..Self::SLOW });
        }
        let ra = slot(&rule.ra).filter(|&offset| offset < 0)?;
        let to_fp = match fp {
            Restore::Same => 0,
            Restore::Lost => return None,
            Restore::By(expr) => {
                let words = slot(&expr)?.checked_sub(ra)?.checked_div(word)?;
                i8::try_from(words).ok().filter(|&words| words != 0)?
            }
        };
        Some(Self {
            to_slot: 0,
            to_cfa: ra.unsigned_abs().try_into().ok()?,
            to_fp,
            kind: if from_sp { Kind::FromSp } else { Kind::FromFp },
        })
    }
}

const KIND_MASK: u8 = 0x07;
const FORMAT_SHIFT: u8 = 3;
const SIGNAL: u8 = 0x20;

const BASE_CFA: u8 = 0x20;
const LOAD: u8 = 0x40;
const LONG: u8 = 0x80;
const INDEX_PC: u8 = 0x80;
const INDEX_NONE: u8 = 0xff;

/// The words of a shape that is being made.
#[derive(Clone, Copy)]
pub(super) struct Encoder {
    words: [u32; 3 + 5 * (Reg::COUNT + 2)],
    len: usize,
}

impl Default for Encoder {
    #[inline]
    fn default() -> Self {
        Self {
            words: [0; 3 + 5 * (Reg::COUNT + 2)],
            len: 0,
        }
    }
}

impl Encoder {
    /// The shape of something that is not a rule.
    pub(super) fn plain(kind: Kind, format: Format) -> [u32; 1] {
        [u32::from(kind as u8 | ((format as u8) << FORMAT_SHIFT))]
    }

    /// The shape of `rule`, but for its first word. That is the costly one, and follows from the
    /// others, so it is left to [`Self::summary`] for shapes that turn out to be new.
    #[inline]
    pub(super) fn rule(&mut self, rule: &Rule, format: Format) -> &[u32] {
        let [first] = Self::plain(Kind::Slow, format);
        self.len = 0;
        self.push(first | if rule.signal { SIGNAL.into() } else { 0 });
        self.push(rule.saved());
        self.push(rule.lost());
        self.expr(&Expr {
            offset: 0,
            ..rule.cfa
        });
        self.expr(&rule.ra);
        for (_, expr) in rule.saves() {
            self.expr(expr);
        }
        self.words.get(..self.len).unwrap_or_default()
    }

    /// Completes the first word of the shape that starts `words`.
    pub(super) fn summary(words: &[u32], machine: Machine, scratch: &mut Rule) -> Option<u32> {
        let shape = Shape::at(words, 0)?;
        let Found::Rule(_) = shape.decode(0, scratch)? else {
            return None;
        };
        let step = Step::of(scratch, machine)?;
        let [low, high] = step.to_cfa.to_le_bytes();
        let flags = shape.flags & !KIND_MASK | step.kind as u8;
        Some(u32::from_le_bytes([flags, step.to_fp as u8, low, high]))
    }

    #[inline]
    fn push(&mut self, word: u32) {
        if let Some(slot) = self.words.get_mut(self.len) {
            *slot = word;
            self.len = self.len.wrapping_add(1);
        }
    }

    #[inline(always)]
    fn expr(&mut self, expr: &Expr) {
        let base = match expr.base {
            Base::Cfa => BASE_CFA,
            Base::Reg(reg) => reg.0,
        };
        let flags = base | if expr.load { LOAD } else { 0 };
        if expr.is_simple() && expr.offset << 8 >> 8 == expr.offset {
            return self.push((expr.offset << 8) as u32 | u32::from(flags));
        }
        self.long_expr(expr, flags);
    }

    #[cold]
    fn long_expr(&mut self, expr: &Expr, flags: u8) {
        let index = match expr.index {
            Index::None => INDEX_NONE,
            Index::Reg(reg) => reg.0,
            Index::PcAtLeast(byte) => INDEX_PC | byte,
        };
        self.push(u32::from_le_bytes([
            flags | LONG,
            index,
            expr.align,
            expr.reload.into(),
        ]));
        self.push(expr.bias as u32);
        self.push(expr.scale as u32);
        self.push(expr.offset as u32);
        self.push(expr.addend as u32);
    }
}

/// A stored shape.
#[derive(Clone, Copy)]
pub(super) struct Shape<'a> {
    flags: u8,
    to_fp: i8,
    to_cfa: u16,
    rest: &'a [u32],
}

impl<'a> Shape<'a> {
    #[inline]
    pub(super) fn at(shapes: &'a [u32], start: u32) -> Option<Self> {
        let (first, rest) = shapes.get(start as usize..)?.split_first()?;
        Some(Self {
            flags: *first as u8,
            to_fp: (first >> 8) as i8,
            to_cfa: (first >> 16) as u16,
            rest,
        })
    }

    #[inline]
    pub(super) fn kind(&self) -> Kind {
        match self.flags & KIND_MASK {
            0 => Kind::FromSp,
            1 => Kind::FromFp,
            2 => Kind::Leaf,
            3 => Kind::Outermost,
            4 => Kind::Slow,
            5 => Kind::Unsupported,
            _ => Kind::Nothing,
        }
    }

    #[inline]
    pub(super) fn format(&self) -> Format {
        match (self.flags >> FORMAT_SHIFT) & 3 {
            0 => Format::EhFrame,
            1 => Format::SFrame,
            2 => Format::DebugFrame,
            _ => Format::Ehabi,
        }
    }

    /// The short form. It keeps an aligned base aligned, and never moves down from it.
    #[inline]
    pub(super) fn step(&self, cfa_offset: i32, format: Format, machine: Machine) -> Step {
        let to_slot = cfa_offset.saturating_sub(self.to_cfa.into());
        let misaligned = to_slot & i32::from(machine.word()).wrapping_sub(1) != 0;
        if to_slot < 0 || misaligned || self.format() != format {
            return Step::SLOW;
        }
        Step {
            to_slot: to_slot as u32,
            to_cfa: self.to_cfa,
            to_fp: self.to_fp,
            kind: self.kind(),
        }
    }

    pub(super) fn decode(mut self, cfa_offset: i32, rule: &mut Rule) -> Option<Found> {
        match self.kind() {
            Kind::Nothing => return Some(Found::Nothing),
            Kind::Unsupported => return Some(Found::Unsupported),
            Kind::Outermost => return Some(Found::Outermost(self.format())),
            _ => {}
        }
        let [saved, lost] = self.words()?;
        rule.reset(lost);
        rule.signal = self.flags & SIGNAL != 0;
        rule.cfa = Expr {
            offset: cfa_offset,
            ..self.expr()?
        };
        rule.ra = self.expr()?;
        for reg in Reg::each(saved) {
            rule.set(reg, Restore::By(self.expr()?));
        }
        Some(Found::Rule(self.format()))
    }

    fn words<const N: usize>(&mut self) -> Option<[u32; N]> {
        let (words, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*words)
    }

    fn expr(&mut self) -> Option<Expr> {
        let [first] = self.words()?;
        let [flags, index, align, reload] = first.to_le_bytes();
        let base = match flags & BASE_CFA {
            0 => Base::Reg(Reg(flags & 0x1f)),
            _ => Base::Cfa,
        };
        let load = flags & LOAD != 0;
        if flags & LONG == 0 {
            return Some(Expr {
                load,
                ..Expr::new(base, first as i32 >> 8)
            });
        }
        let [bias, scale, offset, addend] = self.words()?;
        Some(Expr {
            base,
            bias: bias as i16,
            align,
            index: match index {
                INDEX_NONE => Index::None,
                INDEX_PC.. => Index::PcAtLeast(index & !INDEX_PC),
                _ => Index::Reg(Reg(index)),
            },
            scale: scale as i16,
            offset: offset as i32,
            load,
            addend: addend as i32,
            reload: reload != 0,
        })
    }
}
