// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How a table stores all of a rule but its CFA offset.
//!
//! A shape is a string of 32-bit words. The first gives the [`Step`], by which most frames can be
//! unwound. For a rule, there follow the sets of saved and of lost registers, and the expressions
//! for the CFA, the return address and each saved register: one word if simple, else six.

use super::{
    machine::{Machine, Reg},
    rule::{Base, Expr, Format, Index, Restore, Rule},
    step::{Kind, Step},
};

/// What a table says about an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// Nothing.
    Nothing,
    /// A format describes it in a way that has no closed form.
    Unsupported,
    /// It has no caller.
    Outermost(Format),
    /// It has a rule.
    Rule(Format),
}

const KIND_MASK: u8 = 0x07;
const FORMAT_SHIFT: u8 = 3;
const SIGNAL: u8 = 0x20;

const BASE_CFA: u8 = 0x20;
const BASE_PC: u8 = 0x21;
const LOAD: u8 = 0x40;
const LONG: u8 = 0x80;
const INDEX_PC: u8 = 0x80;
const INDEX_NONE: u8 = 0xff;

/// The first word, two sets, and six words each for the CFA, the return address and all registers.
const MAX_WORDS: usize = 3 + 6 * (Reg::COUNT + 2);

/// The words of a shape that is being made.
#[derive(Clone, Copy)]
pub(super) struct Encoder {
    words: [u32; MAX_WORDS],
    len: usize,
}

impl Default for Encoder {
    #[inline]
    fn default() -> Self {
        Self {
            words: [0; MAX_WORDS],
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
    /// others, so it is left to [`Self::first_word`] for shapes that turn out to be new.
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
    pub(super) fn first_word(words: &[u32], machine: Machine, scratch: &mut Rule) -> Option<u32> {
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
            Base::Pc => BASE_PC,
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
        self.push(expr.tail as u32);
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

    /// The short form, if it is of `format` or is no rule.
    #[inline]
    pub(super) fn step(&self, cfa_offset: i32, format: Format, machine: Machine) -> Step {
        match self.kind() {
            kind @ (Kind::Nothing | Kind::Unsupported) => Step::plain(kind),
            _ if self.format() != format => Step::SLOW,
            kind => Step {
                to_slot: 0,
                to_cfa: self.to_cfa,
                to_fp: self.to_fp,
                kind,
            }
            .at(cfa_offset, machine),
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
        let base = match flags & !(LOAD | LONG) {
            BASE_CFA => Base::Cfa,
            BASE_PC => Base::Pc,
            reg => Base::Reg(Reg(reg & 0x1f)),
        };
        let load = flags & LOAD != 0;
        if flags & LONG == 0 {
            return Some(Expr {
                load,
                ..Expr::new(base, first as i32 >> 8)
            });
        }
        let [bias, scale, offset, addend, tail] = self.words()?;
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
            tail: tail as i32,
        })
    }
}
