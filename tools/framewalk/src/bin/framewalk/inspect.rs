// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `check` and `dump`, which look at files and need no module.

use crate::{
    cover::warn_of_unused,
    output::{bytes, share, unusable, Output, Status, BOLD},
};
use framewalk::{Address, Binary, Coverage, DebugFiles, Function, Result, Text};
use serde_json::json;
use std::path::{Path, PathBuf};

/// Opens a file with its debug file, which is added to `used`.
fn open(path: &Path, debug: &DebugFiles, used: &mut Vec<Text>) -> Result<Binary> {
    let mut binary = Binary::open(path)?;
    used.extend(debug.supply(&mut binary, None, true)?);
    Ok(binary)
}

pub fn check(
    files: &[PathBuf],
    minimum: Option<f64>,
    debug: &DebugFiles,
    out: &mut Output,
) -> Result<Status> {
    let (mut status, mut used) = (Status::OK, Vec::new());
    for path in files {
        let name = Text::from(path.as_path());
        out.working(format!("checking {name}"));
        let (verdict, shown) =
            match open(path, debug, &mut used).and_then(|binary| binary.coverage()) {
                Ok(coverage) => {
                    let shown = out.item(&coverage, || describe(&coverage));
                    let missed = minimum.filter(|&minimum| coverage.coverage < minimum);
                    missed.inspect(|minimum| {
                        out.note(
                            "error",
                            &format!("{name}: less than {minimum}% of the code has rules"),
                        )
                    });
                    (missed.map_or(Status::OK, |_| Status::FAILED), shown)
                }
                Err(error) if out.json => {
                    let value = json!({ "path": name, "error": error.to_string() });
                    (out.error(&error), out.item(&value, String::new))
                }
                Err(error) => (out.error(&error), Ok(())),
            };
        // A gate must hold even if nobody reads the report.
        status = status
            .max(verdict)
            .max(shown.map_or_else(|error| out.error(&error), |()| Status::OK));
    }
    warn_of_unused(debug, &used, out);
    Ok(status)
}

fn describe(coverage: &Coverage) -> String {
    let Coverage {
        path,
        machine,
        rows,
        unsupported_rows,
        ..
    } = coverage;
    let formats = if coverage.formats.is_empty() {
        "none".into()
    } else {
        coverage.formats.join(", ")
    };
    let mut lines = vec![
        format!("{BOLD}{path}{BOLD:#} ({machine})"),
        format!("  formats   {formats}"),
        format!(
            "  coverage  {} of {} of code",
            share(coverage.covered_bytes, coverage.code_bytes),
            bytes(coverage.code_bytes)
        ),
        format!(
            "  table     {}, {rows} rows, {unsupported_rows} unsupported",
            bytes(coverage.table_bytes as u64)
        ),
    ];
    if coverage.covered_bytes != coverage.code_bytes {
        let readable = share(coverage.readable_bytes, coverage.code_bytes);
        lines.insert(
            3,
            format!("  readable  {readable} more, from the instructions"),
        );
    }
    for (i, gap) in coverage.gaps.iter().enumerate() {
        let label = if i == 0 { "gaps" } else { "" };
        lines.push(format!(
            "  {label:9} {:>10}  {} at {:#x}",
            bytes(gap.bytes),
            gap.symbol,
            gap.address
        ));
    }
    lines.join("\n")
}

pub fn dump(
    path: &Path,
    address: Option<u64>,
    code: bool,
    debug: &DebugFiles,
    out: &mut Output,
) -> Result<Status> {
    let mut used = Vec::new();
    let binary = open(path, debug, &mut used)?;
    warn_of_unused(debug, &used, out);
    let digits = usize::from(binary.machine().word()) * 2;
    let mut found = false;
    let show = |function: Function| {
        found = true;
        out.item(&function, || tabulate(&function, digits))
    };
    match code {
        true => framewalk::dump_code(&binary, address.map(Address), show)?,
        false => framewalk::dump(&binary, address.map(Address), show)?,
    }
    match (found, address) {
        (true, _) => Ok(Status::OK),
        (false, address) => {
            let place = address.map_or("any of its code".into(), |address| format!("{address:#x}"));
            let why = match code {
                true => format!("no rule is read for {place}"),
                false => format!("no rule for {place}; --code reads the instructions"),
            };
            Err(unusable(path, why))
        }
    }
}

fn tabulate(function: &Function, digits: usize) -> String {
    let (first, last) = (&function.rows[0], &function.rows[function.rows.len() - 1]);
    let symbol = function
        .symbol
        .as_ref()
        .map_or(String::new(), |symbol| format!(" <{symbol}>"));
    let mut text = format!(
        "{BOLD}pc={:0digits$x}..{:0digits$x}{symbol}{BOLD:#}\n",
        first.address, last.end
    );

    let names: String = function
        .columns
        .iter()
        .map(|name| format!("{name:5} "))
        .collect::<Vec<_>>()
        .concat();
    text += &format!(
        "{:digits$} {:8} {names}{:5} source\n",
        "   LOC", "CFA", "ra"
    );
    for row in &function.rows {
        text += &format!("{:0digits$x} {:8} ", row.address, row.cfa);
        for name in &function.columns {
            text += &format!("{:5} ", row.registers.get(name).map_or("u", String::as_str));
        }
        text += &format!(
            "{:5} {}{}\n",
            row.ra,
            row.format,
            if row.signal { ", signal frame" } else { "" }
        );
    }
    text
}
