// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Inlined functions and source lines, from DWARF.

use super::{
    dwarf::{DwarfFiles, Reader, Storage},
    start_lines::StartLines,
};
use crate::profile::{name, Name};
use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::Dwarf;
use std::sync::Arc;

/// A function at an address, and the line of it that the address is in.
#[derive(Default)]
pub struct SourceFrame {
    pub symbol: Option<Vec<u8>>,
    pub source: Name,
    pub line: u32,
    pub start_line: u32,
}

/// Completes a lookup, which may ask for the rest of a split unit.
fn complete<'a, L: LookupContinuation<Buf = Reader<'a>>>(
    mut lookup: LookupResult<L>,
    load_unit: impl Fn(&SplitDwarfLoad<Reader<'a>>) -> Option<Dwarf<Reader<'a>>>,
) -> L::Output {
    loop {
        lookup = match lookup {
            LookupResult::Output(output) => return output,
            LookupResult::Load { load, continuation } => {
                continuation.resume(load_unit(&load).map(Arc::new))
            }
        };
    }
}

/// For each link-time address, its function and then those that are inlined there.
pub fn frames(files: &DwarfFiles, addresses: &[Option<u64>]) -> Option<Vec<Vec<SourceFrame>>> {
    let storage = Storage::default();
    let (dwarf, package) = (
        Arc::new(files.load(&storage)?),
        files.load_package(&storage),
    );
    let context = Context::from_arc_dwarf(dwarf.clone()).ok()?;
    let load_unit = |unit: &_| {
        let SplitDwarfLoad { dwo_id, parent, .. } = unit;
        let packaged = package
            .as_ref()
            .and_then(|it| it.find_cu(*dwo_id, parent).ok()?);
        packaged.or_else(|| files.load_unit(unit, &storage))
    };
    let mut start_lines = StartLines::new(&dwarf);
    let mut frames_at = |address| {
        let mut found = complete(context.find_frames(address), load_unit).ok()?;
        let (unit, mut frames) = (
            complete(context.find_dwarf_and_unit(address), load_unit),
            Vec::new(),
        );
        while let Ok(Some(frame)) = found.next() {
            let symbol = frame.function.as_ref().and_then(|it| it.raw_name().ok());
            let (source, line) = frame.location.map_or((None, None), |it| (it.file, it.line));
            let entry = unit.zip(frame.dw_die_offset);
            frames.push(SourceFrame {
                symbol: symbol.map(|it| it.as_bytes().into()),
                source: name(source.unwrap_or_default()),
                line: line.unwrap_or(0),
                start_line: entry
                    .and_then(|(unit, it)| start_lines.of(unit.unit, it))
                    .unwrap_or(0),
            });
        }
        frames.reverse();
        Some(frames)
    };
    let all = addresses
        .iter()
        .map(|it| it.and_then(&mut frames_at).unwrap_or_default());
    Some(all.collect())
}
