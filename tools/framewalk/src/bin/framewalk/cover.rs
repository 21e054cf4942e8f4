// SPDX-License-Identifier: GPL-2.0

//! `run`, `attach`, `detach` and `register`: the ways to get a process its tables.

use crate::{
    child,
    cli::Targets,
    output::{is_closed_pipe, Output, Status},
};
use framewalk::{DebugFiles, Device, Error, Mapping, Process, Registration, Result, Supply, Text};
use serde_json::json;
use std::{collections::HashSet, ffi::OsString, os::unix::process::CommandExt};

/// Becomes the command, so that its status and its signals need no passing on.
pub fn run(command: &[OsString]) -> Result<Status> {
    Device::open()?.attach(&Process::current())?;
    Ok(child::not_started(
        &command[0],
        child::command(command).exec(),
    ))
}

pub fn attach(targets: &Targets, debug: &DebugFiles, out: &mut Output) -> Result<Status> {
    let device = Device::open()?;
    let mut supplier = Supplier {
        device: &device,
        debug,
        used: Vec::new(),
        plain: HashSet::new(),
    };
    let status = if targets.all {
        out.working("building tables for all running processes".into());
        device.attach_all()?;
        let status = report_all(true, out)?;
        out.working("looking for debug files".into());
        for process in Process::all()? {
            match supplier.supply(&process, out) {
                Ok(()) | Err(Error::NoSuchProcess(_)) => {}
                Err(error) if is_closed_pipe(&error) => {}
                Err(error) => out.note("warning", &format!("no debug files looked for: {error}")),
            }
        }
        status
    } else {
        for_each_process(targets, out, |process, out| {
            out.working(format!("building tables for process {}", process.pid()));
            device.attach(process)?;
            report_process(process, true, out)?;
            supplier.supply(process, out)
        })
    };
    warn_of_unused(debug, &supplier.used, out);
    Ok(status)
}

/// Gives attached processes the `.debug_frame`s that the kernel cannot read by itself.
struct Supplier<'a> {
    device: &'a Device,
    debug: &'a DebugFiles,
    used: Vec<Text>,
    /// The code that has none in some view of the files. A process with nothing else is passed over.
    plain: HashSet<([u64; 3], Text, u64, u64)>,
}

impl Supplier<'_> {
    fn supply(&mut self, process: &Process, out: &mut Output) -> Result {
        let view = process.view_of_files()?;
        let key = |mapping: &Mapping| (view, mapping.path.clone(), mapping.inode, mapping.offset);
        let is_new = |m: &Mapping| m.executable && m.inode != 0 && !self.plain.contains(&key(m));
        if !process.mappings()?.iter().any(is_new) {
            return Ok(());
        }
        for done in framewalk::register(self.device, process, self.debug, Supply::DebugFrames)? {
            match &done.outcome {
                Ok(Some(registered)) if registered.debug_file.is_some() => {
                    report(&done, &mut self.used, out)?;
                }
                Ok(_) => _ = self.plain.insert(key(&done.mapping)),
                // The kernel has read the file itself, so all that is lost is a debug file.
                Err(
                    error @ (Error::BadDebugFile { .. } | Error::Limit(_) | Error::Refused { .. }),
                ) => out.note("warning", &format!("{}: {error}", done.mapping.path)),
                Err(_) => {}
            }
        }
        Ok(())
    }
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
    let (device, process) = (Device::open()?, Process::open(pid)?);
    let (mut status, mut used) = (Status::OK, Vec::new());
    out.working(format!("registering the files of process {pid}"));
    for done in framewalk::register(&device, &process, debug, Supply::Everything)? {
        // A reader that has gone must not stop the work.
        status =
            status.max(report(&done, &mut used, out).unwrap_or_else(|error| out.error(&error)));
    }
    warn_of_unused(debug, &used, out);
    Ok(status)
}

/// One process that fails does not stop the others.
fn for_each_process(
    targets: &Targets,
    out: &mut Output,
    mut f: impl FnMut(&Process, &mut Output) -> Result,
) -> Status {
    let mut status = Status::OK;
    for &pid in &targets.pids {
        if let Err(error) = Process::open(pid).and_then(|process| f(&process, out)) {
            status = status.max(out.error(&error));
        }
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

fn report_process(process: &Process, attached: bool, out: &mut Output) -> Result {
    let (pid, name) = (process.pid(), process.name());
    let value = json!({ "pid": pid, "name": name, "attached": attached });
    out.item(&value, || format!("{} {pid} ({name})", verb(attached)))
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
