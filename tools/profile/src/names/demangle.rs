// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From symbols to the names that functions have in their source.

use crate::profile::{name, Map, Name};
use cpp_demangle::DemangleOptions;

fn rust(symbol: &str) -> Option<String> {
    Some(format!("{:#}", rustc_demangle::try_demangle(symbol).ok()?))
}

fn cpp(symbol: &str, options: DemangleOptions) -> Option<String> {
    let symbol = cpp_demangle::Symbol::new(symbol).ok()?;
    symbol.demangle(&options.no_return_type()).ok()
}

fn mangled(symbol: &[u8]) -> Option<&str> {
    let text = std::str::from_utf8(symbol).ok();
    text.filter(|it| it.starts_with("_Z") || it.starts_with("_R"))
}

/// The name of a function without parameters, and without Rust's hash.
pub fn demangle(symbol: &[u8]) -> Name {
    let short = |text| rust(text).or_else(|| cpp(text, DemangleOptions::new().no_params()));
    mangled(symbol)
        .and_then(short)
        .map_or_else(|| name(symbol), name)
}

/// A C++ function. Its cold part and its clones are the same function.
#[derive(PartialEq)]
pub struct Signature {
    pub without_parameters: String,
    pub whole: String,
}

impl Signature {
    pub fn of(symbol: &[u8]) -> Option<Self> {
        let symbol = mangled(symbol).filter(|it| rust(it).is_none())?;
        let symbol = symbol.split('.').next()?;
        Some(Self {
            without_parameters: cpp(symbol, DemangleOptions::new().no_params())?,
            whole: cpp(symbol, DemangleOptions::new())?,
        })
    }

    pub fn overloads(&self, other: &Self) -> bool {
        self.without_parameters == other.without_parameters && self.whole != other.whole
    }
}

/// The name of each symbol. A C++ function has its parameters if another has the same name: among
/// these, or elsewhere by the word of `has_overload`.
pub fn demangle_all<'a>(
    symbols: impl Iterator<Item = &'a [u8]>,
    has_overload: impl Fn(&[u8], &Signature) -> bool,
) -> Map<&'a [u8], Name> {
    let mut signatures = Map::default();
    for symbol in symbols {
        signatures
            .entry(symbol)
            .or_insert_with(|| Signature::of(symbol));
    }
    let mut is_shared = Map::<&str, (&Signature, bool)>::default();
    for it in signatures.values().flatten() {
        let (first, is_shared) = is_shared
            .entry(&it.without_parameters)
            .or_insert((it, false));
        *is_shared |= it.overloads(first);
    }
    let name_of = |symbol: &[u8], signature: &Option<Signature>| match signature {
        Some(it) if is_shared[&*it.without_parameters].1 || has_overload(symbol, it) => {
            name(&it.whole)
        }
        _ => demangle(symbol),
    };
    signatures
        .iter()
        .map(|(&symbol, it)| (symbol, name_of(symbol, it)))
        .collect()
}
