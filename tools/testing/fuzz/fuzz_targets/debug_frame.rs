// SPDX-License-Identifier: GPL-2.0

//! `.debug_frame`, against gimli.

#![no_main]

use framewalk_unwind::{Format, SectionKind};

libfuzzer_sys::fuzz_target!(|input: &[u8]| framewalk_fuzz::dwarf(
    input,
    SectionKind::DebugFrame,
    Format::DebugFrame
));
