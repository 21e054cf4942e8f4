// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Making a table from the rows of one format after another.

use super::{
    address::{Address, FileOffset, Segment},
    env::{pause_at, Boxed, Buffer, Env},
    error::{Error, Limit, Result},
    intern::Interner,
    limits,
    machine::Machine,
    row::{Row, Sink},
    rows::{Head, Summary, Table, BLOCK_BITS, GROUP_BITS, RARE},
    rule::{Format, Rule},
    shape::{Encoder, Shape},
    sort::sort_by_key,
    step::Kind,
};
use core::ops::Range;

/// The builder's first two rule numbers. Any higher one is better than both.
const NOTHING: u16 = 0;
const UNSUPPORTED: u16 = 1;

/// Rule numbers for consecutive runs of bytes, from offset 0 on. A run takes three bytes: its
/// length and its number.
struct Runs<E: Env> {
    runs: E::Vec<[u8; 3]>,
    end: u32,
}

impl<E: Env> Runs<E> {
    fn new() -> Self {
        Self {
            runs: Default::default(),
            end: 0,
        }
    }

    /// Gives `number` to the bytes up to `end` that have none yet.
    #[inline(always)]
    fn extend_to(&mut self, end: u32, number: u16) -> Result {
        while self.end < end {
            self.push(end.wrapping_sub(self.end).min(u8::MAX.into()) as u8, number)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, length: u8, number: u16) -> Result {
        let [low, high] = number.to_le_bytes();
        self.runs.push([length, low, high])?;
        self.end = self.end.wrapping_add(length.into());
        pause_at::<E>(self.runs.len())
    }

    /// Each run's end and number.
    #[inline(always)]
    fn ends(&self) -> impl Iterator<Item = (u32, u16)> + '_ {
        self.runs.iter().scan(0u32, |end, &[length, low, high]| {
            *end = end.wrapping_add(length.into());
            Some((*end, u16::from_le_bytes([low, high])))
        })
    }

    /// The offset and number of each row, from the first that is no gap to the gap at the end.
    #[inline(always)]
    fn rows(&self) -> impl Iterator<Item = (u32, u16)> + '_ {
        let (mut runs, mut end, mut current) = (self.ends(), 0, NOTHING);
        core::iter::from_fn(move || {
            for (next, number) in runs.by_ref() {
                let start = core::mem::replace(&mut end, next);
                if core::mem::replace(&mut current, number) != number {
                    return Some((start, number));
                }
            }
            (core::mem::replace(&mut current, NOTHING) != NOTHING).then_some((end, NOTHING))
        })
    }

    /// These runs, with their holes filled from `other`.
    fn over(&self, other: &Self) -> Result<Self> {
        let mut merged = Self::new();
        let (mut ours, mut theirs) = (self.ends(), other.ends());
        let beyond = (self.end.max(other.end), NOTHING);
        let (mut a, mut b) = ((0, NOTHING), (0, NOTHING));
        while merged.end < beyond.0 {
            if a.0 <= merged.end {
                a = ours.next().unwrap_or(beyond);
            }
            if b.0 <= merged.end {
                b = theirs.next().unwrap_or(beyond);
            }
            let number = if a.1 > UNSUPPORTED { a.1 } else { a.1.max(b.1) };
            merged.extend_to(a.0.min(b.0), number)?;
        }
        Ok(merged)
    }
}

/// A table in the making.
pub(crate) struct Builder<'a, E: Env> {
    machine: Machine,
    /// The code, in order of address.
    segments: &'a [Segment],
    /// The file offset from which runs count.
    origin: FileOffset,
    encoder: Boxed<E, Encoder>,
    shapes: Interner<E>,
    /// Pairs of a CFA offset and a shape. A rule's number is the index of its pair.
    heads: Interner<E>,
    /// What the formats before the current one gave.
    earlier: Runs<E>,
    format: Format,
    current: Runs<E>,
    /// The rest of the segment in which `current` ends.
    room: Range<Address>,
    last_shape: u32,
}

impl<'a, E: Env> Builder<'a, E> {
    /// This and `finish` are not inlined, so that their locals are off the stack while decoders
    /// run.
    #[inline(never)]
    pub(crate) fn new(machine: Machine, segments: &'a [Segment]) -> Result<Self> {
        let origin = segments.iter().map(|s| s.offset).min().unwrap_or_default();
        if segments
            .iter()
            .any(|s| s.offset.plus(s.size) > origin.plus(limits::CODE_SPAN))
        {
            return Err(Error::TooBig(Limit::CodeSpan));
        }
        let mut builder = Self {
            machine,
            segments,
            origin,
            encoder: Boxed::new()?,
            shapes: Interner::new()?,
            heads: Interner::new()?,
            earlier: Runs::new(),
            format: Format::EhFrame,
            current: Runs::new(),
            room: Range::default(),
            last_shape: 0,
        };
        builder.plain(Kind::Nothing, Format::EhFrame)?;
        builder.plain(Kind::Unsupported, Format::EhFrame)?;
        Ok(builder)
    }

    /// Takes the following rows as those of `format`, for the bytes that have no rule yet. They
    /// come from `bytes` bytes of input.
    pub(crate) fn begin(&mut self, format: Format, bytes: usize) -> Result {
        self.merge()?;
        (self.format, self.room) = (format, Range::default());
        // Compilers spend five to seven bytes on a run, so this seldom has to grow.
        self.current.runs = Buffer::with_capacity(bytes / 4)?;
        Ok(())
    }

    #[inline(never)]
    fn merge(&mut self) -> Result {
        let current = core::mem::replace(&mut self.current, Runs::new());
        if self.earlier.end == 0 {
            self.earlier = current;
        } else if current.end != 0 {
            self.earlier = self.earlier.over(&current)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self, cfa_offset: i32, shape: u32) -> Result<u16> {
        let start = self.heads.intern(&[cfa_offset as u32, shape])?;
        Ok((start / 2) as u16)
    }

    fn plain(&mut self, kind: Kind, format: Format) -> Result<u16> {
        let shape = self.shapes.intern(&Encoder::plain(kind, format))?;
        self.number(0, shape)
    }

    #[inline(never)]
    fn learn_shape(&mut self, rule: &Rule) -> Result {
        let words = self.encoder.get()?.rule(rule, self.format);
        self.last_shape = self.shapes.intern(words)?;
        Ok(())
    }

    /// Gives `code` the rule with the last shape and `cfa_offset`.
    #[inline(never)]
    fn place_rule(&mut self, code: Range<Address>, cfa_offset: i32) -> Result {
        let number = self.number(cfa_offset, self.last_shape)?;
        let length = code.end.since(code.start);
        // Most rows are short, and follow the one before.
        if code.start == self.room.start && code.end <= self.room.end && (1..256).contains(&length)
        {
            self.room.start = code.end;
            return self.current.push(length as u8, number);
        }
        self.place(code, number)
    }

    #[inline(never)]
    fn place(&mut self, code: Range<Address>, number: u16) -> Result {
        for segment in self.segments {
            let (start, end) = (code.start.max(segment.address), code.end.min(segment.end()));
            if start < end {
                let base = segment.offset.0.wrapping_sub(self.origin.0);
                let offset = |at: Address| base.wrapping_add(at.since(segment.address)) as u32;
                self.current.extend_to(offset(start), NOTHING)?;
                self.current.extend_to(offset(end), number)?;
                if self.current.end == offset(end) {
                    self.room = end..segment.end();
                }
            }
        }
        Ok(())
    }

    /// Makes the table.
    #[inline(never)]
    pub(crate) fn finish(&mut self) -> Result<Table<E>> {
        self.merge()?;

        let mut uses = E::Vec::filled(self.heads.words.len() / 2, 0u32)?;
        let (mut rows, mut range) = (0usize, 0..0);
        for (offset, number) in self.earlier.rows() {
            if let Some(count) = uses.get_mut(usize::from(number)) {
                *count = count.wrapping_add(1);
            }
            range = if rows == 0 { offset } else { range.start }..offset;
            rows = rows.wrapping_add(1);
            pause_at::<E>(rows)?;
        }
        if rows > limits::ROWS {
            return Err(Error::TooBig(Limit::Rows));
        }

        // The rules in use, the most frequent first.
        let mut order = E::Vec::with_capacity(uses.len())?;
        // `enumerate` would bring an overflow check, and with it a panic.
        for (number, &count) in (0..uses.len())
            .zip(uses.iter())
            .filter(|(_, &count)| count != 0)
        {
            order.push((!count, number as u32))?;
        }
        sort_by_key::<E>(&mut order)?;
        let rare = order
            .iter()
            .skip(RARE.into())
            .map(|&(key, _)| !key as usize);
        let rare = rare.fold(0, usize::wrapping_add);

        let span = range.end.wrapping_sub(range.start);
        let blocks = ((span >> BLOCK_BITS) as usize).wrapping_add(2);
        let mut table = Table::<E> {
            machine: self.machine,
            first: self.origin.plus(range.start.into()),
            span: span.into(),
            key: E::fresh_keys(span.into())?,
            main_format: self.format,
            summary: Summary {
                rows: rows as u32,
                rules: order.len() as u32,
                unsupported: uses.get(usize::from(UNSUPPORTED)).copied().unwrap_or(0),
                formats: 0,
            },
            groups: Buffer::with_capacity(blocks.div_ceil(1 << GROUP_BITS))?,
            blocks: Buffer::filled(blocks, 0)?,
            rows: Buffer::with_capacity(rows)?,
            rare_rows: Buffer::with_capacity(rare)?,
            rare_numbers: Buffer::with_capacity(rare)?,
            heads: Buffer::with_capacity(order.len())?,
            shapes: Buffer::copied(&self.shapes.words)?,
        };

        let mut renumbered = uses;
        let mut scratch = Boxed::<E, Rule>::new()?;
        for (new, &(_, old)) in (0..order.len()).zip(order.iter()) {
            if let Some(slot) = renumbered.get_mut(old as usize) {
                *slot = new as u32;
            }
            let pair = self.heads.words.get((old as usize).wrapping_mul(2)..);
            if let Some(&[cfa_offset, shape, ..]) = pair {
                table.add_rule(cfa_offset as i32, shape, scratch.get()?)?;
            }
        }
        for (offset, number) in self.earlier.rows() {
            let number = renumbered.get(usize::from(number)).copied().unwrap_or(0);
            table.add_row(offset.wrapping_sub(range.start), number as u16)?;
            pause_at::<E>(table.rows.len())?;
        }
        table.sum_blocks()?;
        Ok(table)
    }
}

impl<E: Env> Table<E> {
    fn add_rule(&mut self, cfa_offset: i32, shape: u32, scratch: &mut Rule) -> Result {
        let words = self.shapes.get_mut(shape as usize..).unwrap_or_default();
        let stored = Shape::at(words, 0).map(|shape| (shape.kind(), shape.format()));
        if let Some((Kind::Slow, _)) = stored {
            let completed = Encoder::first_word(words, self.machine, scratch);
            if let Some((completed, first)) = completed.zip(words.first_mut()) {
                *first = completed;
            }
        }
        match stored {
            None | Some((Kind::Nothing | Kind::Unsupported, _)) => {}
            Some((_, format)) => {
                if self.summary.formats == 0 {
                    self.main_format = format;
                }
                self.summary.formats |= format.bit();
            }
        }
        self.heads.push(Head { cfa_offset, shape })
    }

    /// Turns each block's count of its own rows into that of the rows before it.
    fn sum_blocks(&mut self) -> Result {
        let (mut rows, mut group) = (0u32, 0);
        for (index, block) in (0..self.blocks.len()).zip(self.blocks.iter_mut()) {
            pause_at::<E>(index)?;
            if index % (1 << GROUP_BITS) == 0 {
                group = rows;
                self.groups.push(group)?;
            }
            let own = core::mem::replace(block, rows.wrapping_sub(group) as u16);
            rows = rows.wrapping_add(own.into());
        }
        Ok(())
    }

    #[inline(always)]
    fn add_row(&mut self, offset: u32, number: u16) -> Result {
        if let Some(count) = self.blocks.get_mut((offset >> BLOCK_BITS) as usize) {
            *count = count.wrapping_add(1);
        }
        if number >= RARE.into() {
            self.rare_rows.push(self.rows.len() as u32)?;
            self.rare_numbers.push(number)?;
        }
        self.rows
            .push([offset as u8, number.min(RARE.into()) as u8])
    }
}

impl<E: Env> Sink for Builder<'_, E> {
    #[inline(always)]
    fn row(&mut self, code: Range<Address>, row: Row<'_>) -> Result {
        let cfa_offset = match row {
            Row::Shifted(rule) => rule.cfa.offset,
            Row::Unwind(rule) => self.learn_shape(rule).map(|()| rule.cfa.offset)?,
            Row::Outermost => {
                let number = self.plain(Kind::Outermost, self.format)?;
                return self.place(code, number);
            }
            Row::Unsupported => return self.place(code, UNSUPPORTED),
        };
        self.place_rule(code, cfa_offset)
    }
}
