// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over the kernel's C. This is the only place for bindings and for `unsafe`.
//!
//! It knows the rest of the module only as a [`backend::Backend`].

pub(crate) mod access;
pub(crate) mod array;
pub(crate) mod backend;
mod code;
pub(crate) mod file;
pub(crate) mod inode_map;
pub(crate) mod lock;
pub(crate) mod memory;
pub(crate) mod mm;
#[cfg(all(CONFIG_X86_64, not(debug_assertions)))]
mod peek;
pub(crate) mod percpu;
pub(crate) mod pid;
pub(crate) mod port;
pub(crate) mod rcu_map;
pub(crate) mod reader;
mod registers;
pub(crate) mod registration;
pub(crate) mod sample;
mod shim;
pub(crate) mod task;
pub(crate) mod time;
pub(crate) mod uapi;
pub(crate) mod user;
pub(crate) mod worker;

pub(crate) use memory::{gfp, gfp_atomic};
