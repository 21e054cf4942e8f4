// SPDX-License-Identifier: GPL-2.0

//! `record`: attach, run perf, count and draw.

use crate::{
    child, cli, cover,
    output::{Output, Status},
    stats::{headline, WithShare},
    supply::Supplier,
};
use framewalk::{DebugFiles, Device, End, Error, Process, Result, Text};
use inferno::collapse::{perf::Folder, Collapse};
use std::{
    ffi::{OsStr, OsString},
    fs,
    io::{self, BufReader},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// perf's options, and the command after them.
struct Arguments {
    options: Vec<OsString>,
    command: Vec<OsString>,
}

impl Arguments {
    fn split(mut options: Vec<OsString>) -> Self {
        let command = match options.iter().position(|word| word == "--") {
            _ if !options[0].as_bytes().starts_with(b"-") => options.split_off(0),
            Some(dashes) => options.drain(dashes..).skip(1).collect(),
            None => Vec::new(),
        };
        Self { options, command }
    }

    /// The position and length in words of the last use of an option, and its value.
    fn find(&self, short: &str, long: &str) -> Option<(usize, usize, OsString)> {
        self.options.iter().enumerate().rev().find_map(|(i, word)| {
            if word == short || word == long {
                return Some((i, 2, self.options.get(i + 1)?.clone()));
            }
            let joined = |prefix: &str| word.as_bytes().strip_prefix(prefix.as_bytes());
            Some((
                i,
                1,
                OsStr::from_bytes(joined(&format!("{long}=")).or(joined(short))?).into(),
            ))
        })
    }

    fn value(&self, short: &str, long: &str) -> Option<OsString> {
        self.find(short, long).map(|(_, _, value)| value)
    }

    /// Takes out an option of ours that stands among perf's.
    fn take(&mut self, long: &str) -> Option<OsString> {
        let (at, words, value) = self.find(long, long)?;
        self.options.drain(at..at + words);
        Some(value)
    }

    fn is_system_wide(&self) -> bool {
        let all = |word: &OsString| {
            ["-a", "-ag", "-ga", "--all-cpus"]
                .iter()
                .any(|flag| word == flag)
        };
        let chosen = self.value("-C", "--cpu").or(self.value("-u", "--uid"));
        self.options.iter().any(all) || chosen.is_some()
    }

    /// The running processes that perf is told to sample, in whole or in part.
    fn processes(&self) -> Result<Vec<Process>> {
        let lists = [self.value("-p", "--pid"), self.value("-t", "--tid")];
        let lists: Vec<_> = lists
            .iter()
            .flatten()
            .map(|list| list.to_string_lossy())
            .collect();
        let ids = lists
            .iter()
            .flat_map(|list| list.split(','))
            .flat_map(str::parse);
        ids.map(Process::of_thread).collect()
    }
}

pub fn record(options: cli::Record, out: &mut Output) -> Result<Status> {
    let mut arguments = Arguments::split(options.arguments);
    let flamegraph = arguments
        .take("--flamegraph")
        .map(PathBuf::from)
        .or(options.flamegraph);
    if let Some(at) = arguments.options.iter().position(|word| word == "--json") {
        arguments.options.remove(at);
        out.json = true;
    }

    // Without a name, perf writes to its standard output if that is a pipe.
    let data = arguments
        .value("-o", "--output")
        .unwrap_or("perf.data".into());
    out.to_stderr = data == "-";
    if out.to_stderr && flamegraph.is_some() {
        out.note(
            "error",
            &"--flamegraph needs perf's data in a file; give -o a name",
        );
        return Ok(Status::USAGE);
    }

    let supplier = Supplier::new(Device::load()?, DebugFiles::default());
    let device = &supplier.device;
    device.attach_while_open(Some(&Process::current()))?;
    for process in arguments.processes()? {
        device.attach_while_open(Some(&process))?;
        supplier.offer(&process, out);
    }
    if arguments.is_system_wide() {
        device.attach_while_open(None)?;
        cover::warn_of_pending(&device.shared_tables()?, out);
    }

    let before = device.stats()?;
    let mut perf = Command::new("perf");
    perf.args(["record", "-g", "-o"])
        .arg(&data)
        .args(&arguments.options);
    if !arguments.command.is_empty() {
        perf.arg("--").args(&arguments.command);
    }
    framewalk::interrupt_at_exit(&mut perf);
    let status = match child::supervise(&mut perf, || Ok(()))? {
        Ok(status) => status,
        Err(status) => {
            out.note("hint", &"install perf; on Debian and Ubuntu it is in the package linux-perf or linux-tools");
            return Ok(status);
        }
    };

    let walks = device.stats()?.since(&before);
    out.item(&WithShare::new(&walks, &walks.walks), || {
        match walks.ended(End::Complete) * 100 < walks.all_walks() * 99 {
            true => {
                headline(&walks.walks)
                    + "; `framewalk stats -- COMMAND` shows where the others broke"
            }
            false => headline(&walks.walks),
        }
    })?;
    // If perf did not get as far as sampling, its file is an older one.
    if let Some(svg) = flamegraph.filter(|_| walks.all_walks() != 0 || status == Status::OK) {
        out.working(format!("drawing {}", Text::from(svg.as_path())));
        let title = Text::from(arguments.command.join(OsStr::new(" ")).as_bytes());
        let picture = draw(Path::new(&data), &title).map_err(Error::on(&data))?;
        fs::write(&svg, picture).map_err(Error::on(&svg))?;
    }
    Ok(status)
}

/// The flame graph of a perf.data file.
fn draw(data: &Path, title: &Text) -> io::Result<Vec<u8>> {
    let mut script = Command::new("perf")
        .args(["script", "--no-inline", "-i"])
        .arg(data)
        .stdout(Stdio::piped())
        .spawn()?;
    let mut folded = Vec::new();
    if let Some(samples) = script.stdout.take() {
        Folder::default().collapse(BufReader::new(samples), &mut folded)?;
    }
    if !script.wait()?.success() || folded.is_empty() {
        return Err(io::Error::other("perf script found no stacks to draw"));
    }

    let mut options = inferno::flamegraph::Options::default();
    options.title = title.to_string();
    options.deterministic = true;
    let stacks: Vec<_> = folded
        .split(|&byte| byte == b'\n')
        .map(|line| Text::from(line).to_string())
        .collect();
    let mut picture = Vec::new();
    inferno::flamegraph::from_lines(
        &mut options,
        stacks.iter().map(String::as_str),
        &mut picture,
    )
    .map_err(io::Error::other)?;
    Ok(picture)
}
