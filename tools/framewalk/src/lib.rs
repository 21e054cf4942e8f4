// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Drives the framewalk kernel module, which gives perf, BPF and ftrace whole user stacks from
//! programs without frame pointers.
//!
//! To cover this process and all that it starts:
//!
//! ```no_run
//! use framewalk::{Device, Process};
//!
//! Device::open()?.attach(&Process::current())?;
//! # Ok::<(), framewalk::Error>(())
//! ```
//!
//! A JIT describes its own code with [`Device::set_sections`]. [`Binary`] shows what the module
//! would make of a file, and needs neither the module nor root.

#![warn(missing_docs)]
#![deny(unsafe_code)]

/// The ioctl ABI, `include/uapi/linux/framewalk.h`.
#[allow(missing_docs, non_camel_case_types)]
pub mod abi;
mod binary;
mod coverage;
mod debug;
mod device;
mod dump;
mod error;
mod module;
mod notes;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod perf_event;
mod process;
mod reading;
mod register;
#[allow(unsafe_code)]
mod sys;
mod text;
mod walks;

pub use binary::{Binary, Symbols};
pub use coverage::{Coverage, Gap};
pub use debug::DebugFiles;
pub use device::{Device, Info, Lack, Stats, TableInfo, Tables};
pub use dump::{dump, dump_code, Function, Line};
pub use error::{Error, Result};
pub use framewalk_unwind::{Address, End, Format, Machine, Method, Section, SectionKind, Sections};
pub use module::module_signer;
pub use notes::{Listed, Note, WalkNote};
pub use process::{Mapping, Process};
pub use register::{register, register_some, Registered, Registration, Supply};
#[cfg(feature = "command")]
pub use sys::inherit_no_files;
#[cfg(target_env = "gnu")]
pub use sys::use_built_in_resolver;
pub use sys::{callers, interrupt_at_exit};
pub use text::Text;
pub use walks::{Break, Sampler, WalkLog, Walks};

framewalk_unwind::check_against_header!(abi, Method, End);
framewalk_unwind::check_recipes_against_header!(abi, framewalk_unwind::recipe);
