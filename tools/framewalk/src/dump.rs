// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A file's rules, in the notation of `readelf --debug-dump=frames-interp`.

use crate::{reading::Reader, Address, Binary, Format, Machine, Method, Result, Text};
use framewalk_unwind::{
    rule::{Base, Expr, Index, Rule},
    table::Found,
    Reg,
};
use serde::Serialize;
use std::{collections::BTreeMap, ops::Range};

/// One row.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Line {
    /// Its first link-time address.
    pub address: u64,
    /// The address after its last.
    pub end: u64,
    /// The format that it is from, `code`, or `unsupported`.
    pub format: &'static str,
    /// The CFA, such as `rsp+16`.
    pub cfa: String,
    /// The return address, such as `c-8`. It is `u` in the outermost frame.
    pub ra: String,
    /// The other registers that are saved.
    pub registers: BTreeMap<String, String>,
    /// It is a signal frame.
    pub signal: bool,
}

/// Consecutive rows: those of a function, or without symbols of all code between two gaps.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Function {
    /// Its name.
    pub symbol: Option<Text>,
    /// The registers that any of its rows save, in DWARF's order.
    pub columns: Vec<String>,
    /// Its rows.
    pub rows: Vec<Line>,
}

fn register_name(machine: Machine, reg: Reg) -> String {
    const X86_64: [&str; 8] = ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"];
    const X86: [&str; 8] = ["eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi"];
    match (machine, usize::from(reg.0)) {
        (Machine::X86_64, n @ ..8) => X86_64[n].into(),
        (Machine::X86, n @ ..8) => X86[n].into(),
        (Machine::Arm64, 31) => "sp".into(),
        (Machine::Arm64, _) if reg == Reg::VG => "vg".into(),
        (Machine::Arm64, n) => format!("x{n}"),
        (_, n) => format!("r{n}"),
    }
}

/// Where readelf would say only `exp`, this spells the expression out, with `[]` for a load.
fn notation(machine: Machine, expr: &Expr) -> String {
    let mut text = match expr.base {
        Base::Cfa if expr.is_simple() => {
            return format!("{}{:+}", if expr.load { 'c' } else { 'v' }, expr.offset)
        }
        Base::Cfa => "cfa".into(),
        Base::Pc => "pc".into(),
        Base::Reg(reg) => register_name(machine, reg),
    };
    if expr.align != 0 {
        text = format!("(({text}{:+})&-{})", expr.bias, 1u64 << expr.align);
    }
    match expr.index {
        Index::None => {}
        Index::Reg(reg) => text += &format!("{:+}*{}", expr.scale, register_name(machine, reg)),
        Index::PcAtLeast(byte) => text += &format!("{:+}*(pc%16>={byte})", expr.scale),
    }
    text += &format!("{:+}", expr.offset);
    if expr.load {
        text = format!("[{text}]");
    }
    if expr.addend != 0 {
        text += &format!("{:+}", expr.addend);
    }
    if expr.reload {
        text = format!("[{text}]");
    }
    if expr.tail != 0 {
        text += &format!("{:+}", expr.tail);
    }
    text
}

/// Gathers rows into functions.
struct Gatherer<F> {
    machine: Machine,
    /// With the set of registers that it saves.
    current: Option<(Function, u32)>,
    show: F,
}

impl<F: FnMut(Function) -> Result> Gatherer<F> {
    fn new(binary: &Binary, show: F) -> Self {
        Self {
            machine: binary.machine(),
            current: None,
            show,
        }
    }

    fn add(&mut self, symbol: Option<Text>, line: Line, saved: u32) -> Result {
        let continues = |(function, _): &(Function, u32)| {
            let last = function.rows.last();
            function.symbol == symbol && last.is_some_and(|last| last.end == line.address)
        };
        if !self.current.as_ref().is_some_and(continues) {
            self.flush()?;
        }
        let new = Function {
            symbol,
            columns: Vec::new(),
            rows: Vec::new(),
        };
        let (function, all_saved) = self.current.get_or_insert((new, 0));
        *all_saved |= saved;
        // Code is read one instruction at a time.
        let last = function.rows.last_mut();
        match last.filter(|last| line.format == Method::Code.name() && last.has_rule_of(&line)) {
            Some(last) => last.end = line.end,
            None => function.rows.push(line),
        }
        Ok(())
    }

    fn flush(&mut self) -> Result {
        let Some((mut function, saved)) = self.current.take() else {
            return Ok(());
        };
        function.columns = Reg::each(saved)
            .map(|reg| register_name(self.machine, reg))
            .collect();
        (self.show)(function)
    }
}

/// Gives `show` the rules of `binary`, function by function. With `only`, it gets just the row
/// for that link-time address, if there is one.
pub fn dump(
    binary: &Binary,
    only: Option<Address>,
    show: impl FnMut(Function) -> Result,
) -> Result {
    let (table, symbols) = (binary.table(&Format::ALL)?, binary.symbols());
    let (mut functions, mut rule) = (Gatherer::new(binary, show), Rule::default());
    for (offset, next) in table.row_starts().zip(table.row_starts().skip(1)) {
        let Some(address) = binary.address_of(offset) else {
            continue;
        };
        let code = address..address.plus(next.0 - offset.0);
        if only.is_some_and(|only| !code.contains(&only)) {
            continue;
        }
        let (line, saved) = match table.find(offset, &mut rule) {
            Found::Nothing => continue,
            Found::Unsupported => (Line::bare("unsupported", code), 0),
            Found::Outermost(format) => (Line::bare(format.name(), code), 0),
            Found::Rule(format) => {
                let line = Line::new(format.name(), code, binary.machine(), &rule);
                (line, rule.saved())
            }
        };
        functions.add(symbols.at(only.unwrap_or(address)), line, saved)?;
    }
    functions.flush()
}

/// Like [`dump`], for the rules that are read from the instructions that have none. With `only`,
/// the instruction at that address is read, whether it has a rule or not.
pub fn dump_code(
    binary: &Binary,
    only: Option<Address>,
    show: impl FnMut(Function) -> Result,
) -> Result {
    let (table, symbols) = (binary.table(&Format::ALL)?, binary.symbols());
    let pieces: Vec<_> = match only {
        Some(only) => Vec::from_iter(binary.offset_of(only).map(|_| (only, 1))),
        None => {
            let (_, holes) = binary.holes(&table, &symbols)?;
            holes.iter().map(|hole| (hole.start, hole.size)).collect()
        }
    };
    let (mut functions, mut rule) = (Gatherer::new(binary, show), Rule::default());
    let mut reader = Reader::new(binary, &table);
    for (start, size) in pieces {
        let (mut pc, symbol) = (start, symbols.at(start));
        while pc.since(start) < size {
            let code = reader.instruction(pc);
            if reader.read(pc, &mut rule) {
                let line = Line::new(Method::Code.name(), code.clone(), binary.machine(), &rule);
                functions.add(symbol.clone(), line, rule.saved())?;
            }
            pc = code.end;
        }
    }
    functions.flush()
}

impl Line {
    /// A row that leads nowhere.
    fn bare(format: &'static str, code: Range<Address>) -> Self {
        Self {
            address: code.start.0,
            end: code.end.0,
            format,
            cfa: "u".into(),
            ra: "u".into(),
            registers: BTreeMap::new(),
            signal: false,
        }
    }

    fn new(format: &'static str, code: Range<Address>, machine: Machine, rule: &Rule) -> Self {
        // A value that is in a register is shown as that register.
        let value = |expr: &Expr| match expr.base {
            Base::Reg(reg) if *expr == Expr::reg(reg, 0) => register_name(machine, reg),
            _ => notation(machine, expr),
        };
        Self {
            cfa: notation(machine, &rule.cfa),
            ra: value(&rule.ra),
            registers: rule
                .saves()
                .map(|(reg, expr)| (register_name(machine, reg), value(expr)))
                .collect(),
            signal: rule.signal,
            ..Self::bare(format, code)
        }
    }

    fn has_rule_of(&self, other: &Self) -> bool {
        (&self.cfa, &self.ra, &self.registers) == (&other.cfa, &other.ra, &other.registers)
    }
}
