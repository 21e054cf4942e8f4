// SPDX-License-Identifier: GPL-2.0

//! The code that a process has mapped: its names and its tables.

use anyhow::Result;
use framewalk::{Address, Binary, Format, Mapping, Process, Symbols};
use framewalk_unwind::{hosted::Hosted, rule::Rule, table::Found, FileOffset, Table};
use std::{cell::OnceCell, ops::Range, rc::Rc};

/// One executable mapping.
pub struct Code {
    pub mapping: Mapping,
    pub binary: Option<Binary>,
    symbols: OnceCell<Symbols>,
    table: OnceCell<Option<Table<Hosted>>>,
}

impl Code {
    fn new(process: &Process, mapping: Mapping) -> Self {
        let binary = match mapping.path.as_bytes() {
            b"[vdso]" => (process.read(mapping.addresses.start, mapping.size() as usize))
                .and_then(|image| Binary::from_bytes(&image, mapping.path.clone())),
            _ => (process.open_mapped(&mapping))
                .and_then(|file| Binary::new(file, mapping.path.clone(), Some(mapping.offsets()))),
        };
        Self {
            mapping,
            binary: binary.ok(),
            symbols: OnceCell::new(),
            table: OnceCell::new(),
        }
    }

    /// The last part of its path.
    pub fn file(&self) -> String {
        let path = self.mapping.path.to_string();
        path.rsplit('/')
            .next()
            .filter(|name| !name.is_empty())
            .unwrap_or("[anonymous]")
            .into()
    }

    pub fn offset(&self, address: Address) -> FileOffset {
        FileOffset(address.since(self.mapping.origin()))
    }

    pub fn function(&self, address: Address) -> Option<String> {
        let binary = self.binary.as_ref()?;
        let symbols = self.symbols.get_or_init(|| binary.symbols());
        Some(
            symbols
                .at(binary.address_of(self.offset(address))?)?
                .to_string(),
        )
    }

    /// The addresses of the function that has exactly this symbol.
    pub fn symbol(&self, name: &str) -> Option<Range<Address>> {
        let binary = self.binary.as_ref()?;
        let linked = self.symbols.get_or_init(|| binary.symbols()).named(name)?;
        let start = (self.mapping.origin()).plus(binary.offset_of(linked.start)?.0);
        Some(start..start.plus(linked.end.since(linked.start)))
    }

    pub fn table(&self) -> Option<&Table<Hosted>> {
        self.table
            .get_or_init(|| self.binary.as_ref()?.table(&Format::ALL).ok())
            .as_ref()
    }

    pub fn has_rule(&self, address: Address) -> bool {
        let found = self
            .table()
            .map(|table| table.find(self.offset(address), &mut Rule::default()));
        matches!(found, Some(Found::Rule(_) | Found::Outermost(_)))
    }
}

/// The executable mappings of a process, in order of address.
#[derive(Clone, Default)]
pub struct Codes(pub Vec<Rc<Code>>);

impl Codes {
    /// Reads the mappings again. What is known of those that have stayed is kept.
    pub fn refresh(&mut self, process: &Process) -> Result<()> {
        let known = |mapping: &Mapping| {
            let key = |m: &Mapping| (m.addresses.clone(), m.offset, m.inode);
            self.0
                .iter()
                .find(|code| key(&code.mapping) == key(mapping))
                .cloned()
        };
        let mappings = process
            .mappings()?
            .into_iter()
            .filter(|mapping| mapping.executable);
        self.0 = mappings
            .map(|mapping| known(&mapping).unwrap_or_else(|| Code::new(process, mapping).into()))
            .collect();
        Ok(())
    }

    pub fn at(&self, address: Address) -> Option<&Code> {
        self.0
            .iter()
            .find(|code| code.mapping.addresses.contains(&address))
            .map(|code| &**code)
    }
}
