// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A function of a language, and what decoding its name takes.

use framewalk_profile::profile::{file_name, name, Frame, Name};

/// How the position of a frame gives its line. Line 0 is none.
pub enum Lines {
    Always(u32),
    SameAsPosition,
    /// Each line holds from its position until the next. They are in that order.
    Table(Vec<(u32, u32)>),
}

impl Lines {
    pub fn at(&self, position: u32) -> u32 {
        match self {
            Self::Always(line) => *line,
            Self::SameAsPosition => position,
            Self::Table(table) => {
                let before = &table[..table.partition_point(|it| it.0 <= position)];
                before.last().map_or(0, |it| it.1)
            }
        }
    }
}

pub struct Function {
    pub name: Name,
    /// The path of its source file, or nothing.
    pub source: Name,
    pub start_line: u32,
    pub lines: Lines,
}

impl Function {
    /// One of a language in which functions of different files often share a name. That gets the
    /// file's, as in `run (server.py)`.
    pub fn in_file(own: &[u8], source: &[u8], start_line: u32, lines: Lines) -> Self {
        let (own, source) = (name(own), name(source));
        let name = match file_name(&source) {
            "" => own,
            file => format!("{own} ({file})").into(),
        };
        Self {
            name,
            source,
            start_line,
            lines,
        }
    }

    /// `runtime` is the file of one that has no source.
    pub fn frame(&self, position: u32, runtime: &Name) -> Frame {
        let has_source = !self.source.is_empty();
        Frame {
            function: self.name.clone(),
            file: if has_source { &self.source } else { runtime }.clone(),
            source: self.source.clone(),
            line: self.lines.at(position),
            start_line: self.start_line,
            ..Default::default()
        }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let table = match &self.lines {
            Lines::Table(table) => size_of_val(&table[..]),
            _ => 0,
        };
        size_of::<Self>() + self.name.len() + self.source.len() + table
    }
}

/// The number in a part of up to eight bytes.
pub fn number(part: &[u8]) -> u64 {
    part.iter()
        .rfold(0, |sum, &byte| (sum << 8) | u64::from(byte))
}

/// As UTF-8, text whose characters have so many bytes each: Latin-1, UTF-16 or UTF-32.
pub fn widened(text: &[u8], width: u64) -> Vec<u8> {
    let units = text.chunks_exact(width.clamp(1, 4) as usize).map(number);
    let text: String = match width {
        2 => String::from_utf16_lossy(&Vec::from_iter(units.map(|it| it as u16))),
        _ => units
            .map(|it| char::from_u32(it as u32).unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect(),
    };
    text.into_bytes()
}

/// A line that is so far from another.
pub fn moved(line: u32, distance: i64) -> u32 {
    line.wrapping_add(distance as u32)
}

/// The parts of a name as the module sends them: each a length, its bytes, and padding.
pub fn parts(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut parts = Vec::new();
    while let Some((length, rest)) = bytes.split_first_chunk::<8>() {
        let part = rest.get(..usize::try_from(number(length)).ok()?)?;
        parts.push(part);
        bytes = rest.get(part.len().next_multiple_of(8)..)?;
    }
    Some(parts)
}

#[cfg(test)]
#[test]
fn a_line_holds_from_its_own_position_until_the_next() {
    let lines = Lines::Table(vec![(2, 10), (6, 12)]);
    assert_eq!([1, 2, 5, 6, 99].map(|it| lines.at(it)), [0, 10, 10, 12, 12]);
}
