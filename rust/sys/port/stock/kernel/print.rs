// SPDX-License-Identifier: GPL-2.0

//! The kernel's log.

use crate::{bindings, ffi::c_int};
use core::fmt::{self, Write};

/// A line, which is cut off where the buffer ends.
struct Line {
    bytes: [u8; 256],
    len: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (slot, byte) in self.bytes.iter_mut().skip(self.len).zip(text.bytes()) {
            *slot = byte;
            self.len = self.len.wrapping_add(1);
        }
        Ok(())
    }
}

#[inline(never)]
pub fn print(is_error: bool, arguments: fmt::Arguments<'_>) {
    let mut line = Line {
        bytes: [0; 256],
        len: 0,
    };
    let _ = line.write_fmt(arguments);
    // SAFETY: The buffer has that many bytes.
    unsafe { bindings::framewalk_print(is_error, line.bytes.as_ptr(), line.len as c_int) };
}

#[macro_export]
macro_rules! pr_err {
    ($($arguments:tt)*) => { $crate::print::print(true, format_args!($($arguments)*)) };
}

#[macro_export]
macro_rules! pr_notice {
    ($($arguments:tt)*) => { $crate::print::print(false, format_args!($($arguments)*)) };
}
