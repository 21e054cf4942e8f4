// SPDX-License-Identifier: GPL-2.0

//! Stands in for the `kernel` crate, which a headers package does not have.
//!
//! It has only what the module uses outside `port/series.rs`, under the same names and with
//! the same meaning, so the real crate's documentation applies.

#![no_std]
#![allow(missing_docs, clippy::missing_safety_doc)]

pub mod alloc;
pub mod bindings;
pub mod error;
pub mod ffi;
pub mod module;
mod objects;
pub mod print;
pub mod sync;
pub mod uaccess;

pub use module::{Module, ThisModule};

pub mod fs {
    pub use crate::objects::File;
}

pub mod mm {
    pub use crate::objects::MmWithUser;
}

/// The numbers of ioctls, in the layout that x86 and arm64 share.
#[allow(non_snake_case)]
pub mod ioctl {
    const fn number(direction: u32, kind: u32, nr: u32, size: usize) -> u32 {
        (direction << 30) | ((size as u32) << 16) | (kind << 8) | nr
    }

    pub const fn _IO(kind: u32, nr: u32) -> u32 {
        number(0, kind, nr, 0)
    }

    pub const fn _IOW<T>(kind: u32, nr: u32) -> u32 {
        number(1, kind, nr, size_of::<T>())
    }

    pub const fn _IOR<T>(kind: u32, nr: u32) -> u32 {
        number(2, kind, nr, size_of::<T>())
    }

    pub const fn _IOWR<T>(kind: u32, nr: u32) -> u32 {
        number(3, kind, nr, size_of::<T>())
    }

    pub const fn _IOC_DIR(cmd: u32) -> u32 {
        cmd >> 30
    }

    pub const fn _IOC_SIZE(cmd: u32) -> usize {
        (cmd >> 16) as usize & 0x3fff
    }

    pub const fn _IOC_TYPE(cmd: u32) -> u32 {
        (cmd >> 8) & 0xff
    }

    pub const fn _IOC_NR(cmd: u32) -> u32 {
        cmd & 0xff
    }
}

#[macro_export]
macro_rules! static_assert {
    ($condition:expr) => {
        const _: () = assert!($condition);
    };
}

pub mod prelude {
    pub use crate::{
        alloc::{KBox, KVec},
        error::{code::*, Error, Result},
        ffi::{c_char, c_int, c_long, c_uint, c_ulong, c_void, CStr, CStrExt as _},
        module, pr_err, pr_notice, static_assert,
        uaccess::UserPtr,
        ThisModule,
    };
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    pr_err!("{}\n", info);
    loop {
        // SAFETY: `BUG()` is allowed in any context.
        unsafe { bindings::framewalk_bug() };
    }
}
