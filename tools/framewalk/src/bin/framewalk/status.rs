// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `status`.

use crate::{
    notes::runtimes_in,
    output::{bytes, Output, Status, BAD, BOLD, GOOD},
};
use framewalk::{Device, Error, Process, Result, TableInfo};
use serde_json::json;

pub fn status(pid: Option<u32>, out: &mut Output) -> Result<Status> {
    match (Device::open(), pid) {
        (Ok(device), None) => machine(&device, out),
        (Ok(device), Some(pid)) => process(&device, &Process::open(pid)?, out),
        (Err(error), _) => {
            let loaded = !matches!(error, Error::NotLoaded);
            let patched = Device::is_kernel_patched();
            out.item(&json!({ "patched": patched, "loaded": loaded }), || {
                header(patched, loaded)
            })?;
            Err(error)
        }
    }
    .map(|()| Status::OK)
}

fn header(patched: Option<bool>, loaded: bool) -> String {
    let kernel = patched.map_or(
        "unknown",
        |patched| if patched { "patched" } else { "stock" },
    );
    match loaded {
        true => format!("kernel    {kernel}\nmodule    {GOOD}loaded{GOOD:#}"),
        false => format!("kernel    {kernel}\nmodule    {BAD}not loaded{BAD:#}"),
    }
}

fn machine(device: &Device, out: &mut Output) -> Result {
    let (info, stats) = (device.info()?, device.stats()?);
    let is_attached =
        |process: &Process| device.tables(process).is_ok_and(|tables| tables.attached);
    let attached: Vec<_> = Process::all()?
        .filter(is_attached)
        .map(|process| (process.pid(), process.name()))
        .collect();
    let tables = match device.shared_tables() {
        Err(Error::Permission { .. }) => None,
        tables => Some(tables?),
    };

    let processes: Vec<_> = attached
        .iter()
        .map(|(pid, name)| json!({ "pid": pid, "name": name }))
        .collect();
    let value = json!({
        "patched": !info.stock, "loaded": true, "module": info, "attached": processes,
        "table_count": stats.tables, "table_bytes": stats.table_bytes, "tables": tables,
    });
    out.item(&value, || {
        let everything = info.all_attached.then(|| "the whole machine".to_string());
        let names: Vec<_> = everything
            .into_iter()
            .chain(attached.iter().map(|(pid, name)| format!("{pid} ({name})")))
            .collect();
        let lacks = info.lacks.iter();
        let lacks = lacks.map(|lack| format!("\nlacks     {}: {}", lack.name, lack.effect));
        [
            header(Some(!info.stock), true) + &lacks.collect::<String>(),
            format!("unwinds   {}", info.machines.join(", ")),
            format!("methods   {}", info.methods.join(", ")),
            format!(
                "attached  {}",
                if names.is_empty() {
                    "nothing".into()
                } else {
                    names.join(", ")
                }
            ),
            format!("tables    {}, {}\n", stats.tables, bytes(stats.table_bytes)),
            tables.as_deref().map_or(
                "Only root can list all tables. Give a pid to see those of a process.".into(),
                list,
            ),
        ]
        .join("\n")
    })
}

fn process(device: &Device, process: &Process, out: &mut Output) -> Result {
    let found = device.tables(process)?;
    let attached = found.attached || device.info()?.all_attached;
    let has_table = |start: u64, end: u64| {
        found
            .tables
            .iter()
            .any(|table| table.start < end && start < table.end)
    };
    let mut bare = process.mappings()?;
    bare.retain(|m| {
        m.executable && m.inode != 0 && !has_table(m.addresses.start.0, m.addresses.end.0)
    });
    let bare: Vec<_> = bare.into_iter().map(|mapping| mapping.path).collect();

    let (pid, name, runtimes) = (process.pid(), process.name(), runtimes_in(process));
    let listed = runtimes
        .iter()
        .map(|(name, known)| json!({ "name": name, "known": known }));
    let value = json!({
        "pid": pid, "name": name, "attached": attached, "tables": found.tables,
        "without_table": bare, "runtimes": Vec::from_iter(listed),
    });
    out.item(&value, || {
        let state = if attached { "attached" } else { "not attached" };
        let mut text = format!("{pid} ({name}) is {state}\n");
        for (name, is_known) in &runtimes {
            text += &match is_known {
                true => format!("It runs {name}, whose own frames `record` and `collect` show\n"),
                false => format!("It runs {name}, whose layout is not known\n"),
            };
        }
        text += &format!("\n{}", list(&found.tables));
        for path in &bare {
            text += &format!("\n{:>9} {:>11}  {:24} {path}", "", "", "no table");
        }
        text
    })
}

fn list(tables: &[TableInfo]) -> String {
    let mut tables: Vec<_> = tables.iter().collect();
    tables.sort_by_key(|table| (&table.path, table.start));
    let mut text = format!(
        "{BOLD}{:>9} {:>11}  {:24} FILE{BOLD:#}",
        "ROWS", "SIZE", "FORMATS"
    );
    for table in tables {
        let formats = if table.formats.is_empty() {
            "none".into()
        } else {
            table.formats.join(",")
        };
        text += &format!(
            "\n{:>9} {:>11}  {formats:24} {}",
            table.rows,
            bytes(table.bytes),
            table.path
        );
        if table.private {
            text += &format!(" (private, {:x}-{:x})", table.start, table.end);
        }
        if let Some(error) = &table.error {
            text += &format!(": {error}");
        }
    }
    text
}
