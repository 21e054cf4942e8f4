// SPDX-License-Identifier: GPL-2.0

//! The life of a shared table: what is known of each file, the builds, and who pays for them.

pub(crate) mod build;
mod contents;
mod digest;
pub(crate) mod entry;
pub(crate) mod files;
mod job;
pub(crate) mod quota;
pub(crate) mod request;
mod slots;
pub(crate) mod sweep;
pub(crate) mod vdsos;
pub(crate) mod version;
