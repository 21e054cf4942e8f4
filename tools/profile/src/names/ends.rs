// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The code in which a whole stack ends. Another tool's recording does not say why a walk ended,
//! but where.

use super::image::Image;
use framewalk_unwind::{
    arch::{Arch, Arm, Arm64, X86, X86_64},
    rule::Rule,
    table::Found,
    Address, FileOffset, Machine,
};
use object::{Object, ReadCache};
use std::{ops::Range, os::unix::fs::FileExt};

/// Entry code without CFI has made its last call within so many bytes.
const ENTRY_CODE: u64 = 128;
/// A thread's entry code makes its last system call this soon after its function has returned.
const EXIT_DISTANCE: u64 = 16;
/// That is looked for in so many bytes of code, which is more than any C library has.
const SEARCHED: u64 = 2 << 20;

/// Its offsets in the file.
pub fn find(image: &Image<'_>) -> Vec<Range<u64>> {
    let table = image.table().ok();
    let found = |offset| {
        table.as_ref().map_or(Found::Nothing, |it| {
            it.find(FileOffset(offset), &mut Rule::default())
        })
    };
    let starts: Vec<_> = table
        .iter()
        .flat_map(|it| it.row_starts())
        .map(|it| it.0)
        .collect();
    let rows = starts.windows(2).map(|row| row[0]..row[1]);
    let mut ends: Vec<_> = rows
        .filter(|row| matches!(found(row.start), Found::Outermost(_)))
        .collect();

    let entry = object::File::parse(&ReadCache::new(image.file)).map_or(0, |it| it.entry());
    let entry = entry & !u64::from(image.machine() == Machine::Arm);
    let entry = image
        .code()
        .iter()
        .find_map(|it| Some(it.tail(Address(entry))?.offset))
        .filter(|_| entry != 0)
        .map(|it| it.0);
    // A C library that marks no thread's entry, as musl does not.
    if ends
        .iter()
        .all(|end| entry.is_some_and(|it| it.abs_diff(end.start) < ENTRY_CODE))
    {
        ends.extend(thread_exits(image));
    }
    if let Some(entry) = entry.filter(|&it| found(it) == Found::Nothing) {
        let next_rule = starts
            .iter()
            .find(|&&it| it > entry && found(it) != Found::Nothing);
        ends.push(entry..next_rule.map_or(u64::MAX, |it| *it).min(entry + ENTRY_CODE));
    }
    ends
}

fn thread_exits(image: &Image<'_>) -> Vec<Range<u64>> {
    let exits = match image.machine() {
        Machine::X86_64 => X86_64::THREAD_EXITS,
        Machine::X86 => X86::THREAD_EXITS,
        Machine::Arm64 => Arm64::THREAD_EXITS,
        Machine::Arm => Arm::THREAD_EXITS,
    };
    let mut found = Vec::new();
    for segment in image.code().iter().filter(|it| it.size <= SEARCHED).take(2) {
        let mut code = vec![0; segment.size as usize];
        if image
            .file
            .read_exact_at(&mut code, segment.offset.0)
            .is_ok()
        {
            let words = code
                .windows(8)
                .filter_map(|it| Some(u64::from_le_bytes(*it.first_chunk()?)));
            let words = (segment.offset.0..).zip(words);
            let calls = words.filter(|(_, word)| exits.iter().any(|exit| exit.starts(*word)));
            found.extend(calls.map(|(offset, _)| offset.saturating_sub(EXIT_DISTANCE)..offset));
        }
    }
    found
}
