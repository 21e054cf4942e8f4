// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rules that the module would read from a file's instructions.

use crate::{Address, Binary, Machine};
use framewalk_unwind::{
    arch::{Arch, Arm, Arm64, X86, X86_64},
    code::{self, Scratch, Start, MAX_INSTRUCTIONS},
    hosted::Hosted,
    rule::Rule,
    table::Found,
    FileOffset, Format, Table,
};
use object::{Object, ObjectSymbol, SymbolKind};
use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

const PAGE: u64 = 4096;
/// The pages that are kept.
const PAGES: usize = 1024;
/// Decoding that starts this far before an address has found the boundaries when it gets there.
const LEAD: u64 = 64;

struct Pages<'a> {
    binary: &'a Binary,
    table: &'a Table<Hosted>,
    pages: HashMap<u64, Vec<u8>>,
}

impl code::Text for Pages<'_> {
    fn read(&mut self, address: Address) -> Option<u64> {
        // A segment can start and end within a word.
        let first = (0..8).find_map(|byte| {
            let offset = self.binary.offset_of(address.plus(byte))?;
            offset.0.checked_sub(byte)
        })?;
        let start = first - first % PAGE;
        if self.pages.len() >= PAGES {
            self.pages.clear();
        }
        let page = self.pages.entry(start).or_insert_with(|| {
            let length = (PAGE + 8).min(self.binary.size().saturating_sub(start));
            let page = self.binary.read(FileOffset(start), length as usize);
            [page.unwrap_or_default(), vec![0; 8]].concat()
        });
        let word = page.get((first - start) as usize..)?.first_chunk()?;
        Some(u64::from_le_bytes(*word))
    }

    fn rule_at(&mut self, address: Address, rule: &mut Rule) -> bool {
        let offset = self.binary.offset_of(address);
        let found = offset.map(|offset| self.table.find(offset, rule));
        matches!(found, Some(Found::Rule(format)) if format != Format::Ehabi) && !rule.signal
    }
}

/// Calls a generic function for the architecture of a machine.
macro_rules! for_machine {
    ($machine:expr, $function:ident($($argument:expr),*)) => {
        match $machine {
            Machine::X86_64 => $function::<X86_64>($($argument),*),
            Machine::X86 => $function::<X86>($($argument),*),
            Machine::Arm64 => $function::<Arm64>($($argument),*),
            Machine::Arm => $function::<Arm>($($argument),*),
        }
    };
}

fn length<A: Arch>(text: &mut Pages<'_>, from: Address) -> Option<u8> {
    Some(code::instructions::<A>(text, from).next()?.length)
}

fn has_rule<A: Arch>(reader: &mut Reader<'_>, start: Start, rule: &mut Rule) -> bool {
    let (text, scratch) = (&mut reader.text, &mut *reader.scratch);
    code::read::<A>(text, start, scratch, &mut { MAX_INSTRUCTIONS }, rule).is_some()
}

pub(crate) struct Reader<'a> {
    text: Pages<'a>,
    scratch: Box<Scratch>,
    /// Whether the ARM code from an address on is Thumb code. A running program tells the module;
    /// of a file, only its symbols and its entry point do.
    thumb: BTreeMap<Address, bool>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(binary: &'a Binary, table: &'a Table<Hosted>) -> Self {
        let mut thumb = BTreeMap::new();
        if let Some(file) = binary.parsed().filter(|_| binary.machine() == Machine::Arm) {
            let functions = (file.symbols().chain(file.dynamic_symbols()))
                .filter(|symbol| symbol.is_definition() && symbol.kind() == SymbolKind::Text);
            let starts = functions.map(|symbol| symbol.address());
            let starts = starts.chain([file.entry()]).filter(|&start| start != 0);
            thumb.extend(starts.map(|start| (Address(start & !1), start & 1 != 0)));
        }
        Self {
            text: Pages {
                binary,
                table,
                pages: HashMap::new(),
            },
            scratch: Box::new(Scratch::EMPTY),
            thumb,
        }
    }

    fn is_thumb(&self, address: Address) -> bool {
        let before = self.thumb.range(..=address).next_back();
        (before.or(self.thumb.first_key_value())).is_some_and(|(_, &thumb)| thumb)
    }

    /// The bytes of the instruction at `pc`. One that is unknown is as short as can be.
    pub(crate) fn instruction(&mut self, pc: Address) -> Range<Address> {
        let (machine, thumb) = (self.text.binary.machine(), self.is_thumb(pc));
        let shortest = match machine {
            Machine::X86_64 | Machine::X86 => 1,
            _ if thumb => 2,
            _ => 4,
        };
        let length = for_machine!(machine, length(&mut self.text, pc.plus(thumb.into())));
        pc..pc.plus(length.unwrap_or(shortest).into())
    }

    /// The instruction that holds `address`, in code that starts at `start`.
    pub(crate) fn instruction_around(
        &mut self,
        start: Address,
        address: Address,
    ) -> Range<Address> {
        let mut found = self.instruction(start.max(Address(address.0.saturating_sub(LEAD) & !3)));
        while found.end <= address {
            found = self.instruction(found.end);
        }
        found
    }

    /// Whether a rule can be read for a thread that is about to run the instruction at `pc`.
    pub(crate) fn read(&mut self, pc: Address, rule: &mut Rule) -> bool {
        let start = Start {
            pc,
            thumb: self.is_thumb(pc),
            pc_is_exact: true,
        };
        for_machine!(self.text.binary.machine(), has_rule(self, start, rule))
    }
}
