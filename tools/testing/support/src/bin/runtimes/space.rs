// SPDX-License-Identifier: GPL-2.0

//! A workload's address space: its bytes, and the names of its code.

use anyhow::Result;
use framewalk::{Address, Process};
use framewalk_testing::code::Codes;
use framewalk_unwind::arch::Memory;
use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    fs::{self, File, OpenOptions},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    rc::Rc,
};

/// `mov $15, %rax; syscall`, to which a signal handler returns.
const SIGRETURN: [u8; 9] = *b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";

pub struct Space {
    pub process: Process,
    pub codes: Codes,
    memory: File,
    /// The perf map: by its start, the end and the name of each piece of generated code.
    generated: BTreeMap<u64, (u64, String)>,
    /// Copies of anonymous code, by their start.
    kept: BTreeMap<u64, Vec<u8>>,
    names: RefCell<HashMap<u64, Rc<str>>>,
}

impl Space {
    pub fn open(pid: u32) -> Result<Self> {
        let mut both_ways = OpenOptions::new();
        both_ways.read(true).write(true);
        Ok(Self {
            process: Process::open(pid)?,
            codes: Codes::default(),
            memory: both_ways.open(format!("/proc/{pid}/mem"))?,
            generated: BTreeMap::new(),
            kept: BTreeMap::new(),
            names: RefCell::default(),
        })
    }

    pub fn read_mappings(&mut self) -> Result<()> {
        self.codes.refresh(&self.process)
    }

    /// Adds what a perf map says, if it exists. Newer code takes the place of older.
    pub fn read_perf_map(&mut self, path: impl AsRef<Path>) {
        let map = fs::read(path).unwrap_or_default();
        let hex = |digits: &str| u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok();
        for line in String::from_utf8_lossy(&map).lines() {
            let mut fields = line.splitn(3, ' ');
            let (start, size) = (fields.next().and_then(hex), fields.next().and_then(hex));
            let (Some(start), Some(size @ 1..), Some(name)) = (start, size, fields.next()) else {
                continue;
            };
            while let Some((&old, _)) = (self.generated.range(..start + size).next_back())
                .filter(|(_, (end, _))| *end > start)
            {
                self.generated.remove(&old);
            }
            self.generated.insert(start, (start + size, name.into()));
        }
        self.names.take();
    }

    pub fn bytes(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let mut bytes = vec![0; range.end.checked_sub(range.start)? as usize];
        if self.memory.read_exact_at(&mut bytes, range.start).is_ok() {
            return Some(bytes);
        }
        let (start, copy) = self.kept.range(..=range.start).next_back()?;
        Some(
            copy.get((range.start - start) as usize..(range.end - start) as usize)?
                .into(),
        )
    }

    /// Keeps the code that has no file, for a workload that may unmap it on its way out.
    pub fn keep_anonymous_code(&mut self) {
        let mappings = self.codes.0.iter().map(|code| &code.mapping);
        let copies = mappings
            .filter(|mapping| mapping.inode == 0)
            .filter_map(|mapping| {
                let Range { start, end } = mapping.addresses;
                Some((start.0, self.bytes(start.0..end.0)?))
            });
        self.kept = copies.collect();
    }

    pub fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.memory.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.read(address).map(u64::from_le_bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.memory.write_all_at(bytes, address)?)
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.codes.at(Address(address)).is_some()
    }

    /// The bounds and the name that the perf map has for the code at `address`.
    pub fn generated(&self, address: u64) -> Option<(Range<u64>, &str)> {
        let find = |twin: u64| {
            let (&start, (end, name)) = self.generated.range(..=twin).next_back()?;
            (twin < *end).then(|| (address - (twin - start)..address + (end - twin), &**name))
        };
        // V8 maps its builtins a second time, and names only one of the copies.
        let in_other_copy = || {
            let code = self.codes.at(Address(address))?;
            let (inode, offset) = (code.mapping.inode, code.offset(Address(address)));
            (self.codes.0.iter().map(|code| &code.mapping))
                .filter(|other| inode != 0 && other.inode == inode)
                .filter(|other| other.offsets().contains(&offset))
                .find_map(|other| find(other.origin().plus(offset.0).0))
        };
        find(address).or_else(in_other_copy)
    }

    /// `function@file`. Either can be missing.
    pub fn name(&self, address: u64) -> Rc<str> {
        let find = || {
            let code = self.codes.at(Address(address));
            let function = match self.generated(address) {
                Some((_, name)) => Some(name.into()),
                None => code.and_then(|code| code.function(Address(address))),
            };
            let file = code.map(|code| code.file()).unwrap_or_default();
            format!("{}@{file}", function.unwrap_or_default()).into()
        };
        let mut names = self.names.borrow_mut();
        names.entry(address).or_insert_with(find).clone()
    }

    pub fn is_sigreturn(&self, address: u64) -> bool {
        self.read(address) == Some(SIGRETURN)
    }

    /// An address in the instruction that a frame is at. A return address can be just past the end
    /// of its function, while a signal can interrupt one at its start.
    pub fn instruction(&self, chain: &[u64], frame: usize) -> u64 {
        let is_exact = frame == 0 || self.is_sigreturn(chain[frame - 1]);
        chain[frame].wrapping_sub((!is_exact).into())
    }

    pub fn frame_name(&self, chain: &[u64], frame: usize) -> Rc<str> {
        self.name(self.instruction(chain, frame))
    }

    /// Its offset in its file, or else in its piece of generated code, or else its address.
    pub fn offset(&self, address: u64) -> u64 {
        match (self.codes.at(Address(address)), self.generated(address)) {
            (Some(code), _) if code.mapping.inode != 0 => code.offset(Address(address)).0,
            (_, Some((bounds, _))) => address - bounds.start,
            _ => address,
        }
    }
}

impl Memory for Space {
    fn read_u32(&self, address: Address) -> Option<u32> {
        self.read(address.0).map(u32::from_le_bytes)
    }

    fn read_u64(&self, address: Address) -> Option<u64> {
        self.word(address.0)
    }
}
