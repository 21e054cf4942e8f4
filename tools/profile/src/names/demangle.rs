// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From symbols to the names that functions have in their source.

use crate::profile::{name, Name};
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
