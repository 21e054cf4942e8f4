// SPDX-License-Identifier: GPL-2.0

//! The kernel's functions, from kallsyms.

use super::{
    finder::cached,
    symbols::{demangle, Symbol, Symbols},
};
use crate::profile::Name;
use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    ops::Range,
};

/// kallsyms has no sizes. No function is longer than this.
const MAX_FUNCTION: u32 = 128 << 10;

/// What a recording says of its kernel. Where it says nothing, that is taken for the running one.
#[derive(Default)]
pub struct RecordedKernel {
    /// The addresses of its own code, a symbol, and the address that it had.
    pub text: Option<(Range<u64>, Name, u64)>,
    pub build_id: Option<Vec<u8>>,
    pub release: Option<String>,
}

impl RecordedKernel {
    pub fn is_running(&self) -> bool {
        let id = self.build_id.as_deref().filter(|id| !id.is_empty());
        match id.zip(fs::read("/sys/kernel/notes").ok()) {
            Some((id, notes)) => notes.windows(id.len()).any(|it| it == id),
            None => (self.release.as_ref())
                .is_none_or(|it| it.as_bytes() == rustix::system::uname().release().to_bytes()),
        }
    }
}

pub struct Kernel {
    symbols: Symbols,
    /// After a reboot: the recorded addresses of the kernel without its modules, and how far it has
    /// moved.
    moved: Option<(Range<u64>, u64)>,
}

impl Kernel {
    pub fn load(recorded: &RecordedKernel) -> Result<Self, &'static str> {
        let running = recorded
            .is_running()
            .then(|| File::open("/proc/kallsyms").ok());
        let saved = recorded
            .build_id
            .as_ref()
            .and_then(|id| File::open(cached(id, "kallsyms")?).ok());
        let why = match running {
            Some(_) => "/proc/kallsyms hides its addresses; run as root",
            None => "the recording is of another kernel",
        };
        let mut lists = running.flatten().into_iter().chain(saved);
        lists.find_map(|list| Self::read(list, recorded)).ok_or(why)
    }

    fn read(list: File, recorded: &RecordedKernel) -> Option<Self> {
        let (mut symbols, mut text, mut moved) = (Vec::new(), Vec::new(), None);
        let (mut list, mut line) = (BufReader::with_capacity(64 << 10, list), String::new());
        while let Ok(1..) = list.read_line(&mut line) {
            let (address, rest) = line.split_once(' ')?;
            let (kind, rest) = rest.split_at_checked(2)?;
            let start = u64::from_str_radix(address, 16).ok()?;
            let function = rest.split_ascii_whitespace().next()?;
            if let Some((range, _, then)) = recorded.text.as_ref().filter(|it| *it.1 == *function) {
                moved = (*then != 0 && *then != start)
                    .then(|| (range.clone(), start.wrapping_sub(*then)));
            }
            // Each function can have padding before it, with a symbol of its own. Those with a
            // dollar sign mark ARM code, Thumb code and data.
            if kind.starts_with(['t', 'T', 'w', 'W'])
                && start != 0
                && !function.starts_with("__pfx_")
                && !function.starts_with('$')
            {
                symbols.push(Symbol {
                    start,
                    size: MAX_FUNCTION,
                    name: text.len() as u32,
                    is_global: kind == "T ",
                });
                text.extend_from_slice(function.as_bytes());
                text.push(0);
            }
            line.clear();
        }
        text.shrink_to_fit();
        let symbols = (!symbols.is_empty()).then(|| Symbols::new(symbols, text))?;
        Some(Self { symbols, moved })
    }

    pub fn function(&self, address: u64) -> Option<Name> {
        let address = match &self.moved {
            Some((own, distance)) => own
                .contains(&address)
                .then(|| address.wrapping_add(*distance))?,
            None => address,
        };
        self.symbols.at(address).map(|symbol| demangle(&symbol))
    }
}
