// SPDX-License-Identifier: GPL-2.0

//! C's types as the kernel has them: a `char` is unsigned, and a `long` is a word.

#![allow(non_camel_case_types)]

pub use core::ffi::{
    c_int, c_longlong, c_schar, c_short, c_uchar, c_uint, c_ulonglong, c_ushort, c_void, CStr,
};
pub type c_char = u8;
pub type c_long = isize;
pub type c_ulong = usize;

pub trait CStrExt {
    unsafe fn from_char_ptr<'a>(text: *const c_char) -> &'a CStr {
        // SAFETY: The caller has a terminated string that stays as it is for `'a`.
        unsafe { CStr::from_ptr(text.cast()) }
    }
}

impl CStrExt for CStr {}
