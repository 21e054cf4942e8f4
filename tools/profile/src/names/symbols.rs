// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A compact table of symbols.

use super::demangle::Signature;
use std::sync::OnceLock;

/// In the order of their symbols, a function's overloads are looked for so far on each side of it.
const NEIGHBOURS: usize = 3;

#[derive(Clone, Copy)]
pub struct Symbol {
    pub start: u64,
    /// If that is 0, it reaches to the next.
    pub size: u32,
    /// Where its name starts in the table's text.
    pub name: u32,
    pub is_global: bool,
}

impl Symbol {
    /// One of a known size, whose name starts at `name` in the table's text.
    pub fn spanning(start: u64, size: u64, name: usize) -> Option<Self> {
        Some(Self {
            start,
            size: size.try_into().ok().filter(|&it| it != 0)?,
            name: name.try_into().ok()?,
            is_global: true,
        })
    }
}

#[derive(Default)]
pub struct Symbols {
    symbols: Vec<Symbol>,
    /// The names, each ended by a null byte.
    text: Vec<u8>,
    /// Where the mangled names start, in an order that has overloads side by side.
    mangled: OnceLock<Vec<u32>>,
}

fn name_at(text: &[u8], start: u32) -> &[u8] {
    let rest = text.get(start as usize..).unwrap_or_default();
    // The symbols of a debug file carry their versions.
    let mut parts = rest.split(|&byte| byte == 0 || byte == b'@');
    parts.next().unwrap_or_default()
}

/// A C++ symbol from its name on, without the marks for nesting, qualifiers and linkage.
fn from_name(symbol: &[u8]) -> &[u8] {
    let marks = symbol.iter().take_while(|byte| b"_ZNKVROL".contains(byte));
    &symbol[marks.count()..]
}

impl Symbols {
    /// Of several names for one address, it keeps the one that a programmer would have written.
    pub fn new(mut symbols: Vec<Symbol>, text: Vec<u8>) -> Self {
        let rank = |symbol: &Symbol| {
            let name = name_at(&text, symbol.name);
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (
                symbol.size == 0,
                !symbol.is_global,
                underscores,
                name.len(),
                name,
            )
        };
        symbols.sort_by_key(|symbol| symbol.start);
        symbols.dedup_by(|later, kept| {
            let is_alias = later.start == kept.start;
            if is_alias && rank(later) < rank(kept) {
                *kept = *later;
            }
            is_alias
        });
        symbols.shrink_to_fit();
        Self {
            symbols,
            text,
            mangled: OnceLock::new(),
        }
    }

    /// Adds those of `more` that start where it has no symbol.
    pub fn with_gaps_filled(mut self, more: impl Iterator<Item = Symbol>) -> Self {
        let outside: Vec<_> = more.filter(|it| self.around(it.start).is_none()).collect();
        self.symbols.extend(outside);
        Self::new(self.symbols, self.text)
    }

    /// The symbol at an address, as the file has it.
    pub fn at(&self, address: u64) -> Option<&[u8]> {
        Some(name_at(&self.text, self.around(address)?.name))
    }

    pub fn around(&self, address: u64) -> Option<&Symbol> {
        let before = self.symbols.partition_point(|it| it.start <= address);
        let symbol = self.symbols[..before].last()?;
        let is_inside = symbol.size == 0 || address - symbol.start < symbol.size.into();
        is_inside.then_some(symbol)
    }

    /// Whether another function has the name of the one with this symbol and signature.
    pub fn has_overload(&self, symbol: &[u8], signature: &Signature) -> bool {
        let name = |&start: &u32| name_at(&self.text, start);
        let sorted = self.mangled.get_or_init(|| {
            let all = self.symbols.iter().map(|it| it.name);
            let mut mangled: Vec<_> = all.filter(|it| name(it).starts_with(b"_Z")).collect();
            mangled.sort_by_cached_key(|it| from_name(name(it)));
            mangled
        });
        let place = sorted.partition_point(|it| from_name(name(it)) < from_name(symbol));
        let neighbours = sorted[place.saturating_sub(NEIGHBOURS)..]
            .iter()
            .take(2 * NEIGHBOURS + 1);
        neighbours
            .filter_map(|it| Signature::of(name(it)))
            .any(|it| it.overloads(signature))
    }
}
