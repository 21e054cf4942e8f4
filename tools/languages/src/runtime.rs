// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What each file under `runtimes/` provides.

use crate::{function::Function, image::Image};
use framewalk_unwind::recipe::Op;

/// Reads the parts of a name. It gives the function, after any that are inlined into it.
pub(crate) type Decoder = Box<dyn Fn(&[&[u8]]) -> Option<Vec<Function>> + Send + Sync>;

/// A recipe, and the decoder of its names.
pub(crate) type Description = (Vec<Op>, Decoder);

/// A runtime as one file has it.
pub struct Runtime {
    /// Such as `CPython 3.13`.
    pub name: String,
    /// Such as `Python`.
    pub language: &'static str,
    pub recipe: Vec<Op>,
    pub(crate) decoder: Decoder,
}

pub enum Found {
    Known(Runtime),
    /// A version or a build whose layout is not known, with its name.
    Unknown(String),
}

/// All versions of one runtime.
pub(crate) struct Family {
    pub language: &'static str,
    /// The command that runs it.
    pub program: &'static str,
    /// How the name of its library starts, if it can be one.
    pub library: &'static str,
    /// A symbol that only its file defines.
    pub symbol: &'static str,
    /// The name of the version in a file that defines that symbol.
    pub version: fn(&Image) -> Option<String>,
    /// There is none unless the layout of that version is known.
    pub describe: fn(&Image) -> Option<Description>,
}
