// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A made-up x86-64 task, whose functions are a few bytes of real code each.

use crate::{
    arch::{Memory, X86_64},
    hosted::Hosted,
    row::{Row, Sink},
    rule::{Expr, Restore, Rule},
    table::Builder,
    walk::{walk, Cache, Epoch, Fallbacks, Observer, Placed, Region},
    Address, End, FileOffset, Format, Machine, Method, Reg, Segment, Table, Task,
};
use std::{cell::Cell, ops::Range};

pub const CODE: u64 = 0x10_0000;
pub const STACK: u64 = 0x70_0000;
pub const SIZE: usize = 0x2000;
pub const SP: Reg = Machine::X86_64.sp();
pub const FP: Reg = Machine::X86_64.fp();

/// What follows the call in a function: with a frame record, with 24 bytes and none, and in one
/// that never returns. Then a leaf that has pushed nothing.
pub const RECORD: &[u8] = b"\xc9\xc3";
pub const FRAMELESS: &[u8] = b"\x48\x83\xc4\x18\xc3";
pub const HALT: &[u8] = b"\xf4";
pub const LEAF: &[u8] = b"\xc3";

pub struct Made {
    pub code: Vec<u8>,
    pub stack: Vec<u64>,
    pub pc: u64,
    pub fp: u64,
    pub table: Option<Table<Hosted>>,
    pub initial_sp: Option<u64>,
    pub is_attached: bool,
    pub reads_code: bool,
    pub is_constant: bool,
    pub changes: u64,
    pub process: u64,
    pub now: Option<u64>,
    /// The functions from this number on are in memory that is writable and not executable.
    pub first_writable: u64,
    pub look_ups: Cell<u32>,
    pub code_reads: Cell<u32>,
}

/// The return address in the function with this number.
pub fn ra(function: usize) -> u64 {
    CODE + 64 * function as u64 + 32
}

/// The address of a word of the stack.
pub fn slot(index: u64) -> u64 {
    STACK + 8 * index
}

/// The rule of a frame that has saved no register, and whose CFA is so far from `base`.
pub fn cfa_at(base: Reg, offset: i32) -> Rule {
    let mut rule = Rule::new(Expr::reg(base, offset), Expr::saved_at(-8));
    rule.set(FP, Restore::Same);
    rule
}

impl Made {
    /// A task that is stopped in the first of `functions`, each of which has made an indirect call.
    pub fn new(functions: &[&[u8]], stack: &[u64], fp: u64) -> Self {
        let mut code = vec![0xcc; SIZE];
        for (number, rest) in functions.iter().enumerate() {
            let text = [b"\xff\xd0", *rest].concat();
            code[(ra(number) - CODE) as usize - 2..][..text.len()].copy_from_slice(&text);
        }
        let mut stack = stack.to_vec();
        stack.resize(SIZE / 8, 1);
        Self {
            code,
            stack,
            pc: ra(0),
            fp,
            table: None,
            initial_sp: None,
            is_attached: true,
            reads_code: true,
            is_constant: true,
            changes: 0,
            process: 1,
            now: None,
            first_writable: SIZE as u64 / 64,
            look_ups: Cell::new(0),
            code_reads: Cell::new(0),
        }
    }

    /// Gives functions a CFA at that distance from sp, or with `None` makes them outermost.
    pub fn with_rules(self, rules: &[(usize, Option<i32>)]) -> Self {
        let row = |&(function, size): &(usize, Option<i32>)| {
            let code = ra(function) - 32..ra(function) + 32;
            (code, size.map(|size| cfa_at(SP, size)))
        };
        self.with_rows(rules.iter().map(row))
    }

    /// Gives ranges of code their rules, or with `None` makes them outermost.
    pub fn with_rows(mut self, rows: impl IntoIterator<Item = (Range<u64>, Option<Rule>)>) -> Self {
        let segments = [Segment {
            address: Address(CODE),
            offset: FileOffset(0),
            size: SIZE as u64,
        }];
        let mut builder = Builder::new(Machine::X86_64, &segments).unwrap();
        builder.begin(Format::EhFrame, 0).unwrap();
        for (code, rule) in rows {
            let row = rule.as_ref().map_or(Row::Outermost, Row::Unwind);
            builder
                .row(Address(code.start)..Address(code.end), row)
                .unwrap();
        }
        self.table = Some(builder.finish().unwrap());
        self
    }

    pub fn walk_with(&self, cache: Option<&mut Cache>) -> (Vec<u64>, String, End) {
        let (mut entries, mut letters) = ([0; 16], String::new());
        let (count, end) =
            walk::<X86_64, _>(self, Fallbacks::ALL, cache, &mut entries, &mut letters);
        (entries[..count].to_vec(), letters, end)
    }

    /// Checks the walk with no cache, a cold one and a warm one.
    #[track_caller]
    pub fn assert(&self, callers: &[usize], letters: &str, end: End) {
        let expected = (
            callers.iter().copied().map(ra).collect(),
            letters.into(),
            end,
        );
        let mut cache = Box::new(Cache::EMPTY);
        assert_eq!(self.walk_with(None), expected, "without a cache");
        assert_eq!(self.walk_with(Some(&mut cache)), expected, "cold");
        assert_eq!(self.walk_with(Some(&mut cache)), expected, "warm");
    }
}

impl Observer for String {
    fn frames(&mut self, method: Method, count: usize) {
        self.extend(std::iter::repeat_n(char::from(method.letter()), count));
    }

    fn restart(&mut self) {
        self.clear();
    }
}

impl Memory for Made {
    fn read_u32(&self, address: Address) -> Option<u32> {
        self.read_u64(address).map(|word| word as u32)
    }

    fn read_u64(&self, address: Address) -> Option<u64> {
        if address.0 >= STACK {
            return self.stack.get((address.0 - STACK) as usize / 8).copied();
        }
        self.code_reads.set(self.code_reads.get() + 1);
        let bytes = self.code.get(address.0.checked_sub(CODE)? as usize..)?;
        bytes.first_chunk().copied().map(u64::from_le_bytes)
    }
}

impl Task for Made {
    type Env = Hosted;

    fn pc(&self) -> Address {
        Address(self.pc)
    }

    fn register(&self, reg: Reg) -> Option<u64> {
        Some(
            [(SP, STACK), (FP, self.fp)]
                .iter()
                .find(|it| it.0 == reg)
                .map_or(1, |it| it.1),
        )
    }

    fn mapping(&self, address: Address) -> Option<Region<'_, Hosted>> {
        self.look_ups.set(self.look_ups.get() + 1);
        let (origin, table) = (Address(CODE), self.table.as_ref());
        let region = Region {
            code: origin..origin.plus(64 * self.first_writable),
            tables: [table.map(|table| Placed { table, origin }), None],
        };
        region.code.contains(&address).then_some(region)
    }

    fn epoch(&self) -> Option<Epoch> {
        let (process, changes) = ([1, self.process], self.changes);
        Some(Epoch { process, changes })
    }

    fn writable_mapping(&self, address: Address) -> Option<Range<Address>> {
        let range = Address(CODE + 64 * self.first_writable)..Address(CODE + SIZE as u64);
        range.contains(&address).then_some(range)
    }

    fn now(&self) -> Option<u64> {
        self.now
    }

    fn is_constant(&self, _address: Address) -> bool {
        self.is_constant
    }

    fn is_attached(&self) -> bool {
        self.is_attached
    }

    fn reads_code(&self) -> bool {
        self.reads_code
    }

    fn initial_sp(&self) -> Option<Address> {
        self.initial_sp.map(Address)
    }
}
