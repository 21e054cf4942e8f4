// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `run`, `attach`, `detach` and `register`: the ways to get a process its tables.

use crate::{
    child,
    cli::Targets,
    follow,
    output::{Output, Status},
    supply::Supplier,
};
use framewalk::{
    DebugFiles, Device, Error, Process, Registration, Result, Supply, TableInfo, Text,
};
use serde_json::json;
use std::{ffi::OsString, os::unix::process::CommandExt};

/// Becomes the command, so that its status and its signals need no passing on.
pub fn run(command: &[OsString], out: &mut Output) -> Result<Status> {
    let device = Device::load()?;
    if let Err(error) = follow::start_helper() {
        out.note(
            "warning",
            &format!("no debug files will be supplied: {error}"),
        );
    }
    device.attach(&Process::current())?;
    Ok(child::not_started(
        &command[0],
        child::command(command).exec(),
    ))
}

pub fn attach(targets: &Targets, debug: DebugFiles, out: &mut Output) -> Result<Status> {
    let (supplier, mut used) = (Supplier::new(Device::load()?, debug), Vec::new());
    let device = &supplier.device;
    let status = if targets.all {
        out.working("building tables for all running processes".into());
        device.attach_all()?;
        warn_of_pending(&device.shared_tables()?, out);
        let status = report_all(true, out).unwrap_or_else(|error| out.error(&error));
        out.working("looking for debug files".into());
        Process::all()?.fold(status, |status, process| {
            status.max(report_each(supplier.offer(&process, out), &mut used, out))
        })
    } else {
        for_each_process(targets, out, |process, out| {
            out.working(format!("building tables for process {}", process.pid()));
            device.attach(process)?;
            warn_of_pending(&device.tables(process)?.tables, out);
            let status = report_process(process, true, out).unwrap_or_else(|e| out.error(&e));
            Ok(status.max(report_each(supplier.supply(process, out)?, &mut used, out)))
        })
    };
    warn_of_unused(&supplier.debug, &used, out);
    Ok(status)
}

pub fn detach(targets: &Targets, out: &mut Output) -> Result<Status> {
    let device = Device::open()?;
    if targets.all {
        device.detach_all()?;
        return report_all(false, out);
    }
    Ok(for_each_process(targets, out, |process, out| {
        device.detach(process)?;
        report_process(process, false, out)
    }))
}

pub fn register(pid: u32, debug: &DebugFiles, out: &mut Output) -> Result<Status> {
    let (device, process) = (Device::load()?, Process::open(pid)?);
    out.working(format!("registering the files of process {pid}"));
    let steps = framewalk::register(&device, &process, debug, Supply::Everything)?;
    let mut used = Vec::new();
    let status = report_each(steps, &mut used, out);
    warn_of_unused(debug, &used, out);
    Ok(status)
}

/// A reader that has gone does not stop the work.
fn report_each(
    registrations: impl IntoIterator<Item = Registration>,
    used: &mut Vec<Text>,
    out: &mut Output,
) -> Status {
    registrations.into_iter().fold(Status::OK, |status, done| {
        status.max(report(&done, used, out).unwrap_or_else(|error| out.error(&error)))
    })
}

/// One process that fails does not stop the others.
fn for_each_process(
    targets: &Targets,
    out: &mut Output,
    mut f: impl FnMut(&Process, &mut Output) -> Result<Status>,
) -> Status {
    let mut status = Status::OK;
    for &pid in &targets.pids {
        let outcome = Process::open(pid).and_then(|process| f(&process, out));
        status = status.max(outcome.unwrap_or_else(|error| out.error(&error)));
    }
    status
}

fn verb(attached: bool) -> &'static str {
    if attached {
        "attached"
    } else {
        "detached"
    }
}

fn report_all(attached: bool, out: &mut Output) -> Result<Status> {
    let value = json!({ "all": true, "attached": attached });
    out.item(&value, || format!("{} the whole machine", verb(attached)))
        .map(|()| Status::OK)
}

fn report_process(process: &Process, attached: bool, out: &mut Output) -> Result<Status> {
    let (pid, name) = (process.pid(), process.name());
    let value = json!({ "pid": pid, "name": name, "attached": attached });
    out.item(&value, || format!("{} {pid} ({name})", verb(attached)))
        .map(|()| Status::OK)
}

/// Prints what became of a mapping, and adds its debug file to `used`.
fn report(done: &Registration, used: &mut Vec<Text>, out: &mut Output) -> Result<Status> {
    let (mapping, registered) = (
        &done.mapping,
        done.outcome.as_ref().ok().and_then(Option::as_ref),
    );
    let path = registered.map_or(&mapping.path, |registered| &registered.file);
    let sections = registered.map_or(&[][..], |registered| &registered.sections);
    let debug_file = registered.and_then(|registered| registered.debug_file.as_ref());
    used.extend(debug_file.cloned());

    let (start, end) = (mapping.addresses.start.0, mapping.addresses.end.0);
    let error = done.outcome.as_ref().err();
    let value = json!({
        "path": path, "start": start, "end": end, "sections": sections, "debug_file": debug_file,
        "error": error.map(Error::to_string),
    });
    out.item(&value, || {
        let what = match (registered, debug_file) {
            _ if error.is_some() => "failed".into(),
            (None, _) => "skipped: not the code of an ELF file".into(),
            _ if sections.is_empty() => "skipped: no unwind rules".into(),
            (_, None) => format!("registered {}", sections.join(" ")),
            (_, Some(file)) => format!("registered {}, with {file}", sections.join(" ")),
        };
        let path = if path.as_bytes().is_empty() {
            &"[anonymous]".into()
        } else {
            path
        };
        format!("{start:x}-{end:x} {path}: {what}")
    })?;
    Ok(error.map_or(Status::OK, |error| out.error(error)))
}

/// Names the files for whose tables `ATTACH` has not waited any longer.
pub fn warn_of_pending(tables: &[TableInfo], out: &mut Output) {
    for table in tables.iter().filter(|table| table.pending) {
        let why = table.error.as_deref().unwrap_or_default();
        out.note("warning", &format!("{}: {why}", table.path));
    }
}

pub fn warn_of_unused(debug: &DebugFiles, used: &[Text], out: &mut Output) {
    for path in debug.given().iter().map(|path| Text::from(path.as_path())) {
        if !used.contains(&path) {
            out.note(
                "warning",
                &format!("{path} was not used: it has no .debug_frame, or is another build's"),
            );
        }
    }
}
