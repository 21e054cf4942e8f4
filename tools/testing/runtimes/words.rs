// SPDX-License-Identifier: GPL-2.0

//! Formats, counts and sorts words, for `driver.c`: time in the standard library and the allocator.

use std::{collections::HashMap, hint::black_box};

#[inline(never)]
fn count(text: &str) -> HashMap<String, u32> {
    let mut counts = HashMap::new();
    for word in text.split(' ') {
        *counts.entry(word.to_uppercase()).or_default() += 1;
    }
    counts
}

#[no_mangle]
pub extern "C" fn set_up() {}

#[no_mangle]
pub extern "C" fn work() {
    let words: Vec<String> = (0..100).map(|i| format!("word-{}", i * i % 61)).collect();
    let mut ranks: Vec<(String, u32)> = count(&words.join(" ")).into_iter().collect();
    ranks.sort();
    black_box(ranks);
}
