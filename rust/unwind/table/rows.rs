// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A table's arrays, and looking an offset up in them.

use super::{
    address::FileOffset,
    env::Env,
    machine::Machine,
    rule::{Format, Rule},
    shape::{Found, Shape},
    step::Step,
};
use core::{mem::size_of_val, ops::Range};

pub(super) const BLOCK_BITS: u32 = 8;
/// A group has so few rows that a block can count them in 16 bits.
pub(super) const GROUP_BITS: u32 = 8;
/// The rule number of a row that is listed in `rare_rows`.
pub(super) const RARE: u8 = u8::MAX;

/// A rule: its CFA offset, and where its [`Shape`] starts. Many rules share one shape.
#[derive(Clone, Copy, Default)]
pub(super) struct Head {
    pub(super) cfa_offset: i32,
    pub(super) shape: u32,
}

/// Figures about a table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// Its rows, gaps included.
    pub rows: u32,
    /// Its distinct rules.
    pub rules: u32,
    /// The rows that are [`Found::Unsupported`].
    pub unsupported: u32,
    /// The set of formats that gave rows.
    pub formats: u32,
}

/// The rules for one file, or for one range of memory.
///
/// # Invariants
///
/// The first row is at `first`, and the last is a gap at `first + span`. `blocks` has an entry for
/// each block with a part in that range, and one more.
pub struct Table<E: Env> {
    pub(super) machine: Machine,
    pub(super) first: FileOffset,
    pub(super) span: u64,
    /// With an offset into the span, a number that no other table has or had.
    pub(super) key: u64,
    /// The format of the most frequent rule.
    pub(super) main_format: Format,
    pub(super) summary: Summary,
    /// For each group of blocks, the rows before it.
    pub(super) groups: E::Vec<u32>,
    /// For each block, the rows before it in its group.
    pub(super) blocks: E::Vec<u16>,
    /// For each row, its offset in its block and its rule number.
    pub(super) rows: E::Vec<[u8; 2]>,
    pub(super) rare_rows: E::Vec<u32>,
    pub(super) rare_numbers: E::Vec<u16>,
    pub(super) heads: E::Vec<Head>,
    pub(super) shapes: E::Vec<u32>,
}

/// Returns `index` if it is below `len`, and 0 if not, even while the processor speculates.
#[inline]
fn clamp_speculation(index: u64, len: u64) -> u64 {
    // Hides `len`, or the compiler would see that the caller has compared already.
    let difference = index.wrapping_sub(core::hint::black_box(len));
    index & (((difference & !index) as i64) >> 63) as u64
}

/// How many of the first `items` pass `test`. It is `partition_point` without an overflow check.
#[inline]
fn leading<T>(items: &[T], test: impl Fn(&T) -> bool) -> usize {
    let passes = |index: usize| items.get(index).is_some_and(&test);
    let (mut base, mut size) = (0usize, items.len());
    while size > 1 {
        let half = size / 2;
        // Arithmetic, because a branch here would be mispredicted every other time.
        base =
            base.wrapping_add(half & usize::from(passes(base.wrapping_add(half))).wrapping_neg());
        size = size.wrapping_sub(half);
    }
    base.wrapping_add(passes(base).into())
}

impl<E: Env> Table<E> {
    /// The machine that the rules are for.
    #[inline]
    pub fn machine(&self) -> Machine {
        self.machine
    }

    /// From the first offset with a row to the last.
    #[inline]
    pub fn range(&self) -> Range<FileOffset> {
        self.first..self.first.plus(self.span)
    }

    /// Figures about the table.
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// The memory that the table takes.
    pub fn bytes(&self) -> usize {
        let parts = [
            size_of_val(self),
            size_of_val(&*self.groups),
            size_of_val(&*self.blocks),
            size_of_val(&*self.rows),
            size_of_val(&*self.rare_rows),
            size_of_val(&*self.rare_numbers),
            size_of_val(&*self.heads),
            size_of_val(&*self.shapes),
        ];
        parts.into_iter().fold(0, usize::saturating_add)
    }

    /// What the table says about `offset`. If that is a rule, it is stored in `rule`.
    pub fn find(&self, offset: FileOffset, rule: &mut Rule) -> Found {
        let row = self.row_at(offset);
        row.map_or(Found::Nothing, |row| self.decode(row, rule))
    }

    /// The offsets at which rows start. The last row is the gap after all code.
    pub fn row_starts(&self) -> impl Iterator<Item = FileOffset> + '_ {
        (0..self.blocks.len()).flat_map(move |block| {
            let rows = self.block(block).map_or(&[][..], |(_, rows)| rows);
            let start = self.first.plus((block as u64) << BLOCK_BITS);
            rows.iter().map(move |&[low, _]| start.plus(low.into()))
        })
    }

    /// The key of `self.range().start`. Those of later offsets follow it.
    #[inline]
    pub(crate) fn key(&self) -> u64 {
        self.key
    }

    #[inline]
    pub(crate) fn main_format(&self) -> Format {
        self.main_format
    }

    /// The short form of the rule with a key. Only rules of the main format have one.
    #[inline]
    pub(crate) fn step(&self, key: u64) -> Step {
        let offset = self.first.plus(key.wrapping_sub(self.key));
        let found = self.row_at(offset).and_then(|row| self.rule_of(row));
        found.map_or(Step::NOTHING, |(cfa_offset, shape)| {
            shape.step(cfa_offset, self.main_format, self.machine)
        })
    }

    /// The index of a block's first row, and its rows.
    #[inline]
    fn block(&self, block: usize) -> Option<(usize, &[[u8; 2]])> {
        let rows_before = |block: usize| {
            let in_group = *self.blocks.get(block)?;
            let group = *self.groups.get(block >> GROUP_BITS)?;
            Some(group.wrapping_add(in_group.into()) as usize)
        };
        let (start, end) = (rows_before(block)?, rows_before(block.wrapping_add(1))?);
        Some((start, self.rows.get(start..end)?))
    }

    #[inline]
    fn row_at(&self, offset: FileOffset) -> Option<usize> {
        let inside = offset.0.wrapping_sub(self.first.0);
        if inside >= self.span {
            return None;
        }
        // A user picks the pc, and with it the indexes below.
        let inside = clamp_speculation(inside, self.span);
        let (start, rows) = self.block((inside >> BLOCK_BITS) as usize)?;
        let begun = leading(rows, |&[low, _]| low <= inside as u8);
        Some(start.wrapping_add(begun).wrapping_sub(1))
    }

    #[inline]
    fn rule_of(&self, row: usize) -> Option<(i32, Shape<'_>)> {
        let number = match *self.rows.get(row)? {
            [_, RARE] => {
                let index = leading(&self.rare_rows, |&rare| (rare as usize) < row);
                *self.rare_numbers.get(index)?
            }
            [_, number] => number.into(),
        };
        let head = self.heads.get(usize::from(number))?;
        Some((head.cfa_offset, Shape::at(&self.shapes, head.shape)?))
    }

    fn decode(&self, row: usize, rule: &mut Rule) -> Found {
        let found = self.rule_of(row);
        let found = found.and_then(|(cfa_offset, shape)| shape.decode(cfa_offset, rule));
        found.unwrap_or(Found::Nothing)
    }
}
