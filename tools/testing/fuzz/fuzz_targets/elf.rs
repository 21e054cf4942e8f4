// SPDX-License-Identifier: GPL-2.0

//! The ELF reader, and all that it leads to.

#![no_main]

use framewalk_unwind::{elf::Image, hosted::Hosted, FileOffset, Options};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let second_half = FileOffset(file.len() as u64 / 2)..FileOffset(file.len() as u64);
    for image in [
        Image::<Hosted>::parse(file, FileOffset(0)),
        Image::find(file, &second_half, 1 << 20),
    ]
    .into_iter()
    .flatten()
    {
        image
            .compile(file, Options::default())
            .iter()
            .for_each(framewalk_fuzz::inspect);
    }
});
