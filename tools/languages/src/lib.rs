// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The frames of Python, Java, JavaScript, Ruby and PHP.
//!
//! [`recognise`] reads a program or a library, and writes a recipe for the runtime in it. The
//! module runs that at each sample. [`Names`] makes stacks of the frames and names that come back.
//!
//! All that is known of a runtime is in its file under `runtimes/`. This crate knows no module.

#![forbid(unsafe_code)]

mod assembler;
mod function;
mod image;
mod names;
mod order;
mod runtime;
mod runtimes;

pub use names::{Dropped, Names};
pub use order::List;
pub use runtime::{Found, Runtime};
pub use runtimes::{files_near, programs, recognise};
