// SPDX-License-Identifier: GPL-2.0

//! ARM's exception tables. The input serves as both sections.

#![no_main]

use framewalk_unwind::{Machine, SectionKind};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((_, mut sections)) = framewalk_fuzz::section(input, SectionKind::Exidx) {
        *sections.get_mut(SectionKind::Extab) = *sections.get(SectionKind::Exidx);
        framewalk_fuzz::build(Machine::Arm, &sections);
    }
});
