// SPDX-License-Identifier: GPL-2.0

//! SFrame.

#![no_main]

use framewalk_unwind::SectionKind;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((machine, sections)) = framewalk_fuzz::section(input, SectionKind::SFrame) {
        framewalk_fuzz::build(machine, &sections);
    }
});
