// SPDX-License-Identifier: GPL-2.0

//! Probes once. With an argument, it sorts and counts words for ever.

use std::{collections::BTreeMap, hint::black_box, io::Read};

extern "C" {
    fn syscall(number: isize, ...) -> isize;
}

#[no_mangle]
#[inline(never)]
fn probes() {
    // SAFETY: There is no such system call.
    unsafe { syscall(4000) };
    black_box(std::io::stdin().read(&mut [0]).is_ok());
}

fn main() {
    probes();
    while std::env::args().len() > 1 {
        let mut words: Vec<_> = (0..200u32)
            .map(|i| format!("{:x}", i * 7919 % 101))
            .collect();
        words.sort();
        let mut counts = BTreeMap::new();
        words
            .into_iter()
            .for_each(|word| *counts.entry(word).or_insert(0) += 1);
        black_box(counts);
    }
}
