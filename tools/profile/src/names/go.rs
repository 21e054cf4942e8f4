// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The table by which a Go program unwinds itself, `.gopclntab`, which stripping leaves in place.
//!
//! The layouts are those of `pcHeader`, `_func`, `inlinedCall` and `moduledata` in Go's runtime.
//! Names are read from Go 1.18 on, and lines and inlined functions from 1.20 on.

use super::{
    inlined::SourceFrame,
    symbols::{Symbol, Symbols},
};
use crate::profile::name;
use object::{Object, ObjectSection, ReadCache, ReadRef, RelocationTarget};
use std::{fs::File, os::unix::fs::FileExt};

/// No more of the table is read, and no more of the functions' data.
const MAX_SIZE: u64 = 1 << 30;
const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
/// The offsets of the fields of a `_func`, and its size. Its two arrays follow it.
const NAME: usize = 4;
const FILE_TABLE: usize = 20;
const LINE_TABLE: usize = 24;
const TABLE_COUNT: usize = 28;
const UNIT: usize = 32;
const START_LINE: usize = 36;
const DATA_COUNT: usize = 43;
const FUNC_SIZE: usize = 44;
/// `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`.
const INLINE_TABLE: usize = 2;
const INLINE_TREE: usize = 3;
const INLINED_CALL_SIZE: usize = 16;
/// The words of `moduledata` with the slice of the table's last part, the start of the code, and
/// that of the functions' data.
const MODULE_FUNCTIONS: usize = 13;
const MODULE_TEXT: usize = 22;
const MODULE_FUNC_DATA: usize = 40;
/// More calls than are ever inlined in each other.
const MAX_INLINED: usize = 100;

pub struct GoTable {
    table: Vec<u8>,
    /// The size of the shortest instruction.
    quantum: u32,
    count: usize,
    /// The address from which the functions' are counted.
    text: u64,
    /// Where the parts of the table start.
    names: usize,
    units: usize,
    files: usize,
    pc_tables: usize,
    functions: usize,
    /// What the symbol `go:func.*` has, if it is wanted and found.
    func_data: Option<Vec<u8>>,
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn word(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |word, &byte| (word << 8) | u64::from(byte))
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    prost::encoding::decode_varint(bytes).ok()?.try_into().ok()
}

/// Some bytes at a link-time address, without a copy in the file's cache.
fn read_at<'a>(
    on_disk: &File,
    file: &object::File<'a, impl ReadRef<'a>>,
    address: u64,
    length: u64,
) -> Option<Vec<u8>> {
    let (offset, rest) = file
        .sections()
        .filter(|it| it.address() != 0)
        .find_map(|section| {
            let (offset, size) = section.file_range()?;
            let start = address
                .checked_sub(section.address())
                .filter(|&it| it < size)?;
            Some((offset.checked_add(start)?, size - start))
        })?;
    let mut bytes = vec![0; length.min(rest).min(MAX_SIZE) as usize];
    on_disk
        .read_exact_at(&mut bytes, offset)
        .ok()
        .map(|()| bytes)
}

/// The words of the program's `moduledata`. In a position-independent file they can be in
/// relocations instead. The table has no section of its own once a C linker has made such a file.
fn module_data<'a>(
    on_disk: &File,
    file: &object::File<'a, impl ReadRef<'a>>,
    size: usize,
) -> Option<Vec<u64>> {
    let section = file
        .section_by_name(".go.module")
        .or(file.section_by_name(".noptrdata"))?;
    let mut words: Vec<_> = section.data().ok()?.chunks_exact(size).map(word).collect();
    for (at, it) in file.dynamic_relocations().into_iter().flatten() {
        let index = usize::try_from(at.wrapping_sub(section.address()) / size as u64);
        if let Some(word) = index.ok().and_then(|it| words.get_mut(it)) {
            if it.target() == RelocationTarget::Absolute && !it.has_implicit_addend() {
                *word = it.addend() as u64;
            }
        }
    }
    // It starts with the address of the table, and then the slice of the names that follow that.
    let is_module = |it: &&[u64]| {
        let magic = || u32_at(&read_at(on_disk, file, it[0], 4)?, 0);
        (1..=256).contains(&it[1].wrapping_sub(it[0]))
            && it[2] == it[3]
            && matches!(magic(), Some(MAGIC_1_18 | MAGIC_1_20))
    };
    words
        .windows(MODULE_FUNC_DATA + 1)
        .find(is_module)
        .map(Into::into)
}

impl GoTable {
    pub fn read(on_disk: &File, wants_inlined: bool) -> Option<Self> {
        let cache = ReadCache::new(on_disk);
        let file = object::File::parse(&cache).ok()?;
        let size = if file.is_64() { 8 } else { 4 };
        let module = module_data(on_disk, &file, size)?;
        let end = module[MODULE_FUNCTIONS].checked_add(module[MODULE_FUNCTIONS + 1])?;
        let table = read_at(on_disk, &file, module[0], end.checked_sub(module[0])?)?;
        let (magic, quantum) = (u32_at(&table, 0)?, *table.get(6)?);
        let header = |index: usize| {
            let value = word(table.get(8 + index * size..)?.get(..size)?);
            usize::try_from(value).ok().filter(|&it| it <= table.len())
        };
        let func_data = || read_at(on_disk, &file, module[MODULE_FUNC_DATA], MAX_SIZE);
        Some(Self {
            quantum: quantum.into(),
            count: header(0)?,
            text: module[MODULE_TEXT],
            names: header(3)?,
            units: header(4)?,
            files: header(5)?,
            pc_tables: header(6)?,
            functions: header(7)?,
            func_data: (wants_inlined && magic == MAGIC_1_20)
                .then(func_data)
                .flatten(),
            table,
        })
    }

    /// Where a function starts in the code. The index after the last gives where that ends.
    fn entry(&self, index: usize) -> Option<u32> {
        u32_at(self.table.get(self.functions..)?, index.checked_mul(8)?)
    }

    /// The bytes from the `_func` of a function on.
    fn function(&self, index: usize) -> Option<&[u8]> {
        let functions = self.table.get(self.functions..)?;
        functions.get(u32_at(functions.get(4..)?, index.checked_mul(8)?)? as usize..)
    }

    /// The text that starts at an offset in a part of the table.
    fn text_at(&self, part: usize, offset: u32) -> Option<&[u8]> {
        let (before, text) = self.table.get(part..)?.split_at_checked(offset as usize)?;
        let is_start = before.last().is_none_or(|&byte| byte == 0);
        text.split(|&byte| byte == 0).next().filter(|_| is_start)
    }

    pub fn symbols(&self) -> Option<Symbols> {
        let symbol = |index: usize| {
            let (start, name) = (self.entry(index)?, u32_at(self.function(index)?, NAME)?);
            let size = self.entry(index + 1)?.checked_sub(start)?;
            Symbol::spanning(
                self.text.checked_add(start.into())?,
                size.into(),
                name as usize,
            )
        };
        let text = self.table.get(self.names..self.units)?.to_vec();
        Some(Symbols::new(
            (0..self.count).filter_map(symbol).collect(),
            text,
        ))
    }

    /// The value that a table has for an offset in its function. The table has pairs of varints: a
    /// change of the value, with its sign in the lowest bit, and for how much code that holds.
    fn value(&self, table: u32, pc: u32) -> Option<u32> {
        let mut bytes = self
            .table
            .get(self.pc_tables..)?
            .get(table as usize..)
            .filter(|_| table != 0)?;
        let (mut value, mut end) = (-1i32, 0u32);
        while end <= pc {
            let change = varint(&mut bytes).filter(|&it| it != 0 || end == 0)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(varint(&mut bytes)?.checked_mul(self.quantum)?)?;
        }
        value.try_into().ok()
    }

    /// The frame of the innermost function at an offset in `function`. The first of two numbers
    /// is the offset of its name, and the second the line at which it starts.
    fn frame(
        &self,
        function: &[u8],
        pc: u32,
        [name_offset, start_line]: [u32; 2],
    ) -> Option<SourceFrame> {
        let file = self
            .value(u32_at(function, FILE_TABLE)?, pc)?
            .checked_add(u32_at(function, UNIT)?)?;
        let file = u32_at(
            self.table.get(self.units..)?,
            (file as usize).checked_mul(4)?,
        )?;
        Some(SourceFrame {
            symbol: Some(self.text_at(self.names, name_offset)?.into()),
            source: name(self.text_at(self.files, file)?),
            line: self.value(u32_at(function, LINE_TABLE)?, pc)?,
            start_line,
        })
    }

    /// The function at a link-time address, and then those that are inlined there.
    pub fn frames(&self, address: u64) -> Option<Vec<SourceFrame>> {
        let (data, offset) = (
            self.func_data.as_ref()?,
            u32::try_from(address.checked_sub(self.text)?).ok()?,
        );
        let (mut index, mut after) = (0, self.count);
        while index + 1 < after {
            let middle = index.midpoint(after);
            *if self.entry(middle)? <= offset {
                &mut index
            } else {
                &mut after
            } = middle;
        }
        let (function, mut pc) = (
            self.function(index)?,
            offset.checked_sub(self.entry(index)?)?,
        );
        let tables = u32_at(function, TABLE_COUNT)? as usize;
        let has_calls =
            tables > INLINE_TABLE && usize::from(*function.get(DATA_COUNT)?) > INLINE_TREE;
        let array = |index: usize| u32_at(function.get(FUNC_SIZE..)?, index.checked_mul(4)?);
        let call_at = |pc| self.value(array(INLINE_TABLE).filter(|_| has_calls)?, pc);

        let mut frames = Vec::new();
        while let Some(call) = call_at(pc).filter(|_| frames.len() < MAX_INLINED) {
            let tree = data.get(array(tables.checked_add(INLINE_TREE)?)? as usize..)?;
            let call = tree.get((call as usize).checked_mul(INLINED_CALL_SIZE)?..)?;
            frames.push(self.frame(function, pc, [u32_at(call, 4)?, u32_at(call, 12)?])?);
            // That of an instruction whose line is the call's.
            pc = u32_at(call, 8)?;
        }
        frames.push(self.frame(
            function,
            pc,
            [u32_at(function, NAME)?, u32_at(function, START_LINE)?],
        )?);
        frames.reverse();
        Some(frames)
    }
}
