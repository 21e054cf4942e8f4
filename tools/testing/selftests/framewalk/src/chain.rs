// SPDX-License-Identifier: GPL-2.0

//! Callchains as words, to be compared whole.

use anyhow::{ensure, Result};
use framewalk::Address;
use framewalk_testing::code::Codes;

/// `main` and the frames below it.
pub const START: &str = "main libc _start";
/// The word for the signal trampoline of a native task.
pub const SIGNAL: &str = if crate::ARM64 { "[vdso]" } else { "libc" };

fn is_restorer(name: &str) -> bool {
    name.contains("restore") || name.contains("sigreturn")
}

/// The word for a frame: its function, or else its file. Debian's C libraries keep few names, and
/// differ in them, so those frames are `libc` and `ld.so`.
fn word(codes: &Codes, address: Address, is_stopped: bool) -> String {
    let Some(code) = codes.at(address) else {
        return format!("{:#x}", address.0);
    };
    let file = code.file();
    // A return address can be past its function's end. A signal's is at the start of one.
    let at = code.function(address);
    let function = match code.function(address.minus((!is_stopped).into())) {
        Some(before) if !at.as_deref().is_some_and(is_restorer) => Some(before),
        _ => at,
    };
    match function {
        _ if file.starts_with("libc.so") => "libc".into(),
        _ if file.starts_with("ld-linux") => "ld.so".into(),
        _ if file == "[vdso]" => file,
        Some(name) if name.contains("libc_start") || is_restorer(&name) => "libc".into(),
        Some(name) => name,
        None => file,
    }
}

/// The words of a callchain. A run of frames in one library is one word.
pub fn words(codes: &Codes, chain: &[u64]) -> String {
    let mut words: Vec<String> = Vec::new();
    for &address in chain {
        // The frame after a handler and its trampoline was interrupted.
        let is_stopped = words.is_empty()
            || matches!(&words[..], [.., handler, _] if handler.ends_with("handler"));
        words.push(word(codes, Address(address), is_stopped));
    }
    words.dedup_by(|a, b| a == b && (a == "libc" || a.contains(".so") || a.starts_with('[')));
    words.join(" ")
}

/// What ASLR leaves alone of a callchain, by which those of two runs can be compared without names.
pub fn shape(chain: &[u64]) -> Vec<u64> {
    chain.iter().map(|address| address % 4096).collect()
}

/// Checks a whole chain. A `…` in `expected` stands for [`START`].
pub fn assert_chain(found: &str, expected: &str) -> Result<()> {
    let expected = expected.replace('…', START);
    ensure!(found == expected, "expected: {expected}\n   found: {found}");
    Ok(())
}

/// Checks that a chain lacks some frames of the `whole` one, and has no others. A frame pointer can
/// skip frames, so those that are left need not be neighbours.
pub fn assert_part_of(found: &str, whole: &str) -> Result<()> {
    let whole = whole.replace('…', START);
    let mut rest = whole.split(' ');
    ensure!(
        found != whole
            && found.split(' ').next() == whole.split(' ').next()
            && found.split(' ').all(|word| rest.any(|it| it == word)),
        "expected a part of: {whole}\n   found: {found}"
    );
    Ok(())
}
