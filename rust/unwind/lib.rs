// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The unwinder: compile once, look up always.
//!
//! [`compile()`] decodes unwind sections into one compact [`Table`]. [`walk()`] then only looks up
//! rules and reads the stack: it allocates nothing, takes no lock and runs no bytecode. After it, a
//! [`recipe`] can list the frames of an interpreted language.
//!
//! These files are built twice, as a part of the kernel module and as a cargo crate, so they name
//! each other with `super::` and reach the world only through [`Env`], [`elf::Source`] and
//! [`Task`]. Sections, registers and stacks are all hostile: nothing here may panic.
//!
//! A module with submodules imports for them too, as in `address::{self, Address}`, so that one
//! `super::` is enough.

#![cfg_attr(not(any(CONFIG_RUST, feature = "std", test)), no_std)]
#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

pub mod address;
pub mod arch;
pub mod code;
pub mod compile;
pub mod elf;
pub mod env;
pub mod error;
pub mod format;
#[cfg(any(feature = "std", test))]
pub mod hosted;
pub mod limits;
pub mod machine;
mod reader;
pub mod recipe;
pub mod row;
pub mod rule;
pub mod section;
mod sort;
pub mod table;
pub mod walk;

pub use self::{
    address::{Address, FileOffset, Segment},
    compile::{compile, Options},
    env::{Buffer, Env},
    error::{Error, Limit},
    machine::{Machine, Reg},
    rule::Format,
    section::{Section, SectionKind, Sections},
    table::Table,
    walk::{walk, End, Method, Task},
};
