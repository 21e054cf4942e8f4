// SPDX-License-Identifier: GPL-2.0

//! `include/uapi/linux/framewalk.h`.

#![allow(dead_code, non_camel_case_types, unreachable_pub)]

include!(concat!(env!("FRAMEWALK_GENERATED"), "/uapi_generated.rs"));
