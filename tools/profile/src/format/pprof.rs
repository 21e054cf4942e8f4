// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! pprof's format: a gzipped protocol buffer.

mod marks;
mod messages;
mod read;
mod write;

pub use super::gzip::MAGIC;
pub(super) use read::is_start;
pub use read::read;
pub use write::write;
