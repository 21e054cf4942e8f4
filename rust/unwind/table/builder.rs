// SPDX-License-Identifier: GPL-2.0

//! Making a table from the rows of one format after another.

use super::{
    address::{Address, FileOffset, Segment},
    env::{pause_at, Buffer, Env},
    error::{Error, Limit, Result},
    intern::Interner,
    limits,
    machine::Machine,
    rule::{Format, Row, Rule, Sink},
    shape::{Encoder, Kind, Shape},
    sort::sort_by_key,
    Head, Summary, Table, BLOCK_BITS, GROUP_BITS, RARE,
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
    #[inline]
    fn extend_to(&mut self, end: u32, number: u16) -> Result {
        let [low, high] = number.to_le_bytes();
        while self.end < end {
            let length = end.wrapping_sub(self.end).min(u8::MAX.into());
            self.runs.push([length as u8, low, high])?;
            self.end = self.end.wrapping_add(length);
            pause_at::<E>(self.runs.len())?;
        }
        Ok(())
    }

    /// Each run's end and number.
    #[inline]
    fn ends(&self) -> impl Iterator<Item = (u32, u16)> + '_ {
        self.runs.iter().scan(0u32, |end, &[length, low, high]| {
            *end = end.wrapping_add(length.into());
            Some((*end, u16::from_le_bytes([low, high])))
        })
    }

    /// Calls `f` with the offset and number of each row, from the first that is no gap to the gap
    /// at the end.
    #[inline]
    fn for_each_row(&self, mut f: impl FnMut(u32, u16) -> Result) -> Result {
        let (mut start, mut current, mut seen) = (0, NOTHING, 0usize);
        for (end, number) in self.ends() {
            seen = seen.wrapping_add(1);
            pause_at::<E>(seen)?;
            if number != current {
                f(start, number)?;
            }
            (start, current) = (end, number);
        }
        if current != NOTHING {
            f(start, NOTHING)?;
        }
        Ok(())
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
    encoder: Encoder,
    shapes: Interner<E>,
    /// Pairs of a CFA offset and a shape. A rule's number is the index of its pair.
    heads: Interner<E>,
    /// What the formats before the current one gave.
    earlier: Runs<E>,
    format: Format,
    current: Runs<E>,
    last_shape: u32,
}

impl<'a, E: Env> Builder<'a, E> {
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
            encoder: Encoder::new(),
            shapes: Interner::new()?,
            heads: Interner::new()?,
            earlier: Runs::new(),
            format: Format::EhFrame,
            current: Runs::new(),
            last_shape: 0,
        };
        builder.plain(Kind::Nothing, Format::EhFrame)?;
        builder.plain(Kind::Unsupported, Format::EhFrame)?;
        Ok(builder)
    }

    /// Takes the following rows as those of `format`, for the bytes that have no rule yet. They come
    /// from `bytes` bytes of input.
    pub(crate) fn begin(&mut self, format: Format, bytes: usize) -> Result {
        self.merge()?;
        self.format = format;
        // Compilers spend five to seven bytes on a run, so this seldom has to grow.
        self.current.runs = Buffer::with_capacity(bytes / 4)?;
        Ok(())
    }

    fn merge(&mut self) -> Result {
        let current = core::mem::replace(&mut self.current, Runs::new());
        if self.earlier.end == 0 {
            self.earlier = current;
        } else if current.end != 0 {
            self.earlier = self.earlier.over(&current)?;
        }
        Ok(())
    }

    #[inline]
    fn number(&mut self, cfa_offset: i32, shape: u32) -> Result<u16> {
        let start = self.heads.intern(&[cfa_offset as u32, shape])?;
        Ok((start / 2) as u16)
    }

    fn plain(&mut self, kind: Kind, format: Format) -> Result<u16> {
        let shape = self.shapes.intern(&Encoder::plain(kind, format))?;
        self.number(0, shape)
    }

    /// Makes the table.
    pub(crate) fn finish(&mut self) -> Result<Table<E>> {
        self.merge()?;

        let mut uses = E::Vec::filled(self.heads.words.len() / 2, 0u32)?;
        let (mut rows, mut range) = (0usize, 0..0);
        self.earlier.for_each_row(|offset, number| {
            if let Some(count) = uses.get_mut(usize::from(number)) {
                *count = count.wrapping_add(1);
            }
            range = if rows == 0 { offset } else { range.start }..offset;
            rows = rows.wrapping_add(1);
            Ok(())
        })?;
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
        let mut table = Table {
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
            blocks: Buffer::with_capacity(blocks)?,
            rows: Buffer::with_capacity(rows)?,
            rare_rows: Buffer::with_capacity(rare)?,
            rare_numbers: Buffer::with_capacity(rare)?,
            heads: Buffer::with_capacity(order.len())?,
            shapes: Buffer::copied(&self.shapes.words)?,
        };

        let mut renumbered = uses;
        let mut scratch = Rule::default();
        for (new, &(_, old)) in (0..order.len()).zip(order.iter()) {
            if let Some(slot) = renumbered.get_mut(old as usize) {
                *slot = new as u32;
            }
            let pair = self.heads.words.get((old as usize).wrapping_mul(2)..);
            if let Some(&[cfa_offset, shape, ..]) = pair {
                table.add_rule(cfa_offset as i32, shape, &mut scratch)?;
            }
        }
        self.earlier.for_each_row(|offset, number| {
            let number = renumbered.get(usize::from(number)).copied().unwrap_or(0);
            table.add_row(offset.wrapping_sub(range.start), number as u16)
        })?;
        table.open_blocks(blocks)?;
        Ok(table)
    }
}

impl<E: Env> Table<E> {
    fn add_rule(&mut self, cfa_offset: i32, shape: u32, scratch: &mut Rule) -> Result {
        let words = self.shapes.get_mut(shape as usize..).unwrap_or_default();
        let stored = Shape::at(words, 0).map(|shape| (shape.kind(), shape.format()));
        if let Some((Kind::Slow, _)) = stored {
            let summary = Encoder::summary(words, self.machine, scratch);
            if let Some((summary, first)) = summary.zip(words.first_mut()) {
                *first = summary;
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

    /// Starts new blocks until there are `count`.
    #[inline]
    fn open_blocks(&mut self, count: usize) -> Result {
        let rows = self.rows.len() as u32;
        while self.blocks.len() < count {
            if self.blocks.len() % (1 << GROUP_BITS) == 0 {
                self.groups.push(rows)?;
                pause_at::<E>(self.blocks.len().wrapping_sub(1))?;
            }
            let group = self.groups.last().copied().unwrap_or(0);
            self.blocks.push(rows.wrapping_sub(group) as u16)?;
        }
        Ok(())
    }

    #[inline]
    fn add_row(&mut self, offset: u32, number: u16) -> Result {
        self.open_blocks(((offset >> BLOCK_BITS) as usize).wrapping_add(1))?;
        if number >= RARE.into() {
            self.rare_rows.push(self.rows.len() as u32)?;
            self.rare_numbers.push(number)?;
        }
        self.rows
            .push([offset as u8, number.min(RARE.into()) as u8])
    }
}

impl<E: Env> Sink for Builder<'_, E> {
    #[inline]
    fn row(&mut self, code: Range<Address>, row: Row<'_>) -> Result {
        let number = match row {
            Row::Unwind(rule) => {
                self.last_shape = self.shapes.intern(self.encoder.rule(rule, self.format))?;
                self.number(rule.cfa.offset, self.last_shape)?
            }
            Row::Shifted(rule) => self.number(rule.cfa.offset, self.last_shape)?,
            Row::Outermost => self.plain(Kind::Outermost, self.format)?,
            Row::Unsupported => UNSUPPORTED,
        };
        for segment in self.segments {
            let (start, end) = (code.start.max(segment.address), code.end.min(segment.end()));
            if start < end {
                let base = segment.offset.0.wrapping_sub(self.origin.0);
                let offset = |at: Address| base.wrapping_add(at.since(segment.address)) as u32;
                self.current.extend_to(offset(start), NOTHING)?;
                self.current.extend_to(offset(end), number)?;
            }
        }
        Ok(())
    }
}
