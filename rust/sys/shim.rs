// SPDX-License-Identifier: GPL-2.0

//! `shim.h`.

#![allow(
    dead_code,
    non_camel_case_types,
    unreachable_pub,
    improper_ctypes,
    clippy::undocumented_unsafe_blocks
)]

use kernel::bindings::{callback_head, file, inode, mm_struct, shrink_control, shrinker};

include!(concat!(env!("FRAMEWALK_GENERATED"), "/shim_generated.rs"));
