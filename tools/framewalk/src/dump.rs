// SPDX-License-Identifier: GPL-2.0

//! A file's rules, in the notation of `readelf --debug-dump=frames-interp`.

use crate::{Address, Binary, Format, Machine, Result, Text};
use framewalk_unwind::{
    rule::{Base, Expr, Index, Rule},
    table::Found,
    Reg,
};
use serde::Serialize;
use std::collections::BTreeMap;

/// One row.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Line {
    /// Its first link-time address.
    pub address: u64,
    /// The address after its last.
    pub end: u64,
    /// The format that it is from, or `unsupported`.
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

/// Gives `show` the rules of `binary`, function by function. With `only`, it gets just the row
/// for that link-time address, if there is one.
pub fn dump(
    binary: &Binary,
    only: Option<Address>,
    mut show: impl FnMut(Function) -> Result,
) -> Result {
    let (table, symbols, machine) = (
        binary.table(&Format::ALL)?,
        binary.symbols(),
        binary.machine(),
    );
    let mut rule = Rule::default();
    let mut current: Option<(Function, u32)> = None;
    let mut finish = |(mut function, saved): (Function, u32)| {
        function.columns = Reg::each(saved)
            .map(|reg| register_name(machine, reg))
            .collect();
        show(function)
    };

    let ranges = table.row_starts().zip(table.row_starts().skip(1));
    for (offset, next) in ranges {
        let Some(address) = binary.address_of(offset) else {
            continue;
        };
        let end = address.plus(next.0 - offset.0);
        if only.is_some_and(|only| !(address..end).contains(&only)) {
            continue;
        }
        let Some((line, saved)) = line(machine, table.find(offset, &mut rule), &rule, address..end)
        else {
            continue;
        };
        let symbol = symbols.at(only.unwrap_or(address));
        let continues = |function: &Function| {
            function.symbol == symbol
                && function
                    .rows
                    .last()
                    .is_some_and(|last| last.end == address.0)
        };
        current
            .take_if(|(function, _)| !continues(function))
            .map(&mut finish)
            .transpose()?;
        let (function, all_saved) = current.get_or_insert((
            Function {
                symbol,
                columns: Vec::new(),
                rows: Vec::new(),
            },
            0,
        ));
        function.rows.push(line);
        *all_saved |= saved;
    }
    current.map_or(Ok(()), finish)
}

/// A row, and the set of registers that it saves.
fn line(
    machine: Machine,
    found: Found,
    rule: &Rule,
    code: std::ops::Range<Address>,
) -> Option<(Line, u32)> {
    let bare = |format| Line {
        address: code.start.0,
        end: code.end.0,
        format,
        cfa: "u".into(),
        ra: "u".into(),
        registers: BTreeMap::new(),
        signal: false,
    };
    // A value that is in a register is shown as that register.
    let value = |expr: &Expr| match expr.base {
        Base::Reg(reg) if *expr == Expr::reg(reg, 0) => register_name(machine, reg),
        _ => notation(machine, expr),
    };
    match found {
        Found::Nothing => None,
        Found::Unsupported => Some((bare("unsupported"), 0)),
        Found::Outermost(format) => Some((bare(format.name()), 0)),
        Found::Rule(format) => {
            let line = Line {
                cfa: notation(machine, &rule.cfa),
                ra: value(&rule.ra),
                registers: rule
                    .saves()
                    .map(|(reg, expr)| (register_name(machine, reg), value(expr)))
                    .collect(),
                signal: rule.signal,
                ..bare(format.name())
            };
            Some((line, rule.saved()))
        }
    }
}
