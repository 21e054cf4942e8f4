// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The functions at the sites of some code, and whether a stack that ends there is whole.

mod all;
mod demangle;
mod dwarf;
mod elf;
mod ends;
mod finder;
mod go;
mod image;
mod inlined;
mod jit;
mod kept;
mod kernel;
mod later;
mod perf_cache;
mod plt;
mod saved;
mod source;
mod start_lines;
mod stripped;
mod supplier;
mod symbols;
mod symtab;

pub(crate) use all::name_all;
pub(crate) use demangle::demangle_all;
pub use finder::Finder;
pub use kept::Kept;
pub use later::name_later;
pub(crate) use saved::names_to_save;
pub use source::Names;
pub use stripped::function_bounds;
pub use supplier::Supplier;
