// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The stubs through which a file calls the functions of others, for x86-64 and arm64.
//!
//! Linkers lay the stubs out in many ways, but each jumps through a slot of the GOT, and the slot's
//! relocation has the symbol.

use super::symbols::{Symbol, Symbols};
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadCache,
    RelocationTarget,
};
use rustc_hash::FxHashMap;
use std::{fs::File, ops::Range};

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const BTI_C: u32 = 0xd503_245f;
const BR_X17: u32 = 0xd61f_0220;

/// The addresses of some code, and of a slot that it may jump through.
type Stub = (Range<u64>, u64);

/// A stub has `jmp *slot(%rip)`. It takes 16 bytes, or 8 if that is all it has.
fn x86_stubs(section: &str, start: u64, code: &[u8]) -> Vec<Stub> {
    let size = match section {
        ".plt.got" if !code.starts_with(&ENDBR64) => 8,
        _ => 16,
    };
    let mut stubs = Vec::new();
    for (index, stub) in code.chunks_exact(size).enumerate() {
        let address = start.wrapping_add((index * size) as u64);
        for (at, bytes) in stub.windows(6).enumerate() {
            if let [0xff, 0x25, a, b, c, d] = *bytes {
                let distance = at as i64 + 6 + i64::from(i32::from_le_bytes([a, b, c, d]));
                stubs.push((
                    address..address.wrapping_add(size as u64),
                    address.wrapping_add_signed(distance),
                ));
            }
        }
    }
    stubs
}

/// A stub has `adrp x16, page` and `ldr x17, [x16, offset]`, and soon after them `br x17`.
fn arm64_stubs(start: u64, code: &[u8]) -> Vec<Stub> {
    let words = code.chunks_exact(4).filter_map(|it| it.first_chunk());
    let words: Vec<_> = words.map(|it| u32::from_le_bytes(*it)).collect();
    let address = |index: usize| start.wrapping_add(4 * index as u64);
    let stub = |index: usize| {
        let (adrp, ldr) = (words[index], *words.get(index + 1)?);
        if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
            return None;
        }
        // The 21 bits of the distance in pages are in two fields, and have a sign.
        let pages = (((adrp >> 5) << 13) | (((adrp >> 29) & 3) << 11)) as i32 >> 11;
        let page = (address(index) & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
        let last = index + words[index..].iter().take(6).position(|&it| it == BR_X17)?;
        let first = index - usize::from(words[..index].last() == Some(&BTI_C));
        Some((
            address(first)..address(last + 1),
            page.wrapping_add(u64::from((ldr >> 10) & 0xfff) * 8),
        ))
    };
    (0..words.len()).filter_map(stub).collect()
}

/// Each stub, under the symbol of the function that it leads to. `own` are the file's.
pub fn stubs(file: &File, own: &[Symbols]) -> Option<Symbols> {
    let cache = ReadCache::new(file);
    let file = object::File::parse(&cache).ok()?;
    let mut stubs = FxHashMap::<_, Vec<_>>::default();
    for name in [".plt", ".plt.sec", ".plt.got"] {
        let Some(section) = file.section_by_name(name) else {
            continue;
        };
        let found = match file.architecture() {
            Architecture::X86_64 => x86_stubs(name, section.address(), section.data().ok()?),
            Architecture::Aarch64 => arm64_stubs(section.address(), section.data().ok()?),
            _ => return None,
        };
        for (code, slot) in found {
            stubs.entry(slot).or_default().push(code);
        }
    }
    let (table, mut symbols, mut text) = (file.dynamic_symbol_table()?, Vec::new(), Vec::new());
    for (slot, relocation) in file.dynamic_relocations()? {
        let name = || match relocation.target() {
            RelocationTarget::Symbol(index) => table.symbol_by_index(index).ok()?.name_bytes().ok(),
            // The file's own function, of which a resolver at this address chooses a variant.
            _ => own.iter().find_map(|it| it.at(relocation.addend() as u64)),
        };
        if let Some((codes, name)) = stubs.remove(&slot).and_then(|it| Some((it, name()?))) {
            let symbol = |code: Range<u64>| {
                Symbol::spanning(code.start, code.end.wrapping_sub(code.start), text.len())
            };
            symbols.extend(codes.into_iter().filter_map(symbol));
            text.extend(name.iter().chain(&[0]));
        }
    }
    Some(Symbols::new(symbols, text))
}
