// SPDX-License-Identifier: GPL-2.0

//! `helpers.h`, and the kernel's structs, whose fields only C may touch.

#![allow(non_camel_case_types)]

use crate as kernel;

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub struct $name(core::cell::UnsafeCell<[u8; 0]>);
    )*};
}
opaque!(
    callback_head,
    file,
    inode,
    mm_struct,
    shrink_control,
    shrinker
);

include!(concat!(
    env!("FRAMEWALK_GENERATED"),
    "/helpers_generated.rs"
));
