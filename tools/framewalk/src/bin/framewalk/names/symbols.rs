// SPDX-License-Identifier: GPL-2.0

//! A compact table of symbols.

use crate::profile::{name, Name};
use cpp_demangle::DemangleOptions;

#[derive(Clone, Copy)]
pub struct Symbol {
    pub start: u64,
    /// If that is 0, it reaches to the next.
    pub size: u32,
    /// Where its name starts in the table's text.
    pub name: u32,
    pub is_global: bool,
}

#[derive(Default)]
pub struct Symbols {
    symbols: Vec<Symbol>,
    /// The names, each ended by a null byte.
    text: Vec<u8>,
}

fn name_at(text: &[u8], symbol: &Symbol) -> Vec<u8> {
    let rest = text.get(symbol.name as usize..).unwrap_or_default();
    // The symbols of a debug file carry their versions.
    rest.iter()
        .copied()
        .take_while(|&byte| byte != 0 && byte != b'@')
        .collect()
}

impl Symbols {
    /// Of several names for one address, it keeps the one that a programmer would have written.
    pub fn new(mut symbols: Vec<Symbol>, text: Vec<u8>) -> Self {
        let rank = |symbol: &Symbol| {
            let name = name_at(&text, symbol);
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
        Self { symbols, text }
    }

    /// The symbol at an address, as the file has it.
    pub fn at(&self, address: u64) -> Option<Vec<u8>> {
        let before = self.symbols.partition_point(|it| it.start <= address);
        let symbol = self.symbols[..before].last()?;
        let is_inside = symbol.size == 0 || address - symbol.start < symbol.size.into();
        is_inside.then(|| name_at(&self.text, symbol))
    }
}

/// The name of a function as in its source, without parameters, and without Rust's hash.
pub fn demangle(symbol: &[u8]) -> Name {
    let text = std::str::from_utf8(symbol)
        .ok()
        .filter(|it| it.starts_with("_Z") || it.starts_with("_R"));
    let rust = |text| Some(format!("{:#}", rustc_demangle::try_demangle(text).ok()?));
    let cpp = |text: &str| {
        let options = DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(text)
            .ok()?
            .demangle(&options)
            .ok()
    };
    text.and_then(|text| rust(text).or_else(|| cpp(text)))
        .map_or_else(|| name(symbol), name)
}
