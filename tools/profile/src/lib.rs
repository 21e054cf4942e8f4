// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From perf's records to profiles with names, and from those to the files of other tools.
//!
//! A [`Recording`], or a live sampler, feeds records to [`Samples`], which gathers distinct stacks
//! of offsets in [`code`]. [`names`] then names each offset once. The result is a
//! [`profile::Profile`], from which every [`format`] and [`summary`] is made.
//!
//! This crate knows no module, no command line and no network.

#![deny(unsafe_code)]

pub mod annex;
pub mod cgroup;
pub mod code;
pub mod files;
pub mod filter;
pub mod format;
pub mod languages;
pub mod names;
pub mod notes;
pub mod origin;
pub mod perf_maps;
pub mod profile;
pub mod questions;
pub mod recording;
pub mod samples;
pub mod summary;
pub mod verdict;
pub mod whole_file;

pub use recording::Recording;
pub use samples::Samples;
