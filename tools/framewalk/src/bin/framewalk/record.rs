// SPDX-License-Identifier: GPL-2.0

//! `record`: attach, run perf, and count and write what it has recorded.

mod arguments;

use crate::{
    child::{self, Outcome},
    cli, cover, debuginfod,
    follow::Follower,
    names,
    output::{despite_closed_pipe, Output, Status},
    report,
    rings::Scope,
    stats::{headline, WithShare},
    supply::Supplier,
};
use arguments::Arguments;
use framewalk::{DebugFiles, Device, End, Error, Process, Result, Stats, Text};
use framewalk_profile::{
    profile::{merge, Profile, OFF_CPU},
    verdict::Verdict,
    Recording,
};
use serde::Serialize;
use std::{
    collections::HashSet,
    ffi::OsStr,
    fs,
    io::{self, Read, Write},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
};

/// In JSON, how a walk ended or a frame was unwound, where the recording does not tell.
const UNKNOWN: &str = "unknown";

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    stats: Stats,
    files: Vec<Text>,
}

pub fn record(mut options: cli::Record, out: &mut Output) -> Result<Status> {
    let arguments = match Arguments::take(&mut options) {
        Ok(arguments) => arguments,
        Err(message) => return Ok(out.usage(&message)),
    };
    out.json |= arguments.json;
    let formats = &options.formats;

    let data = Path::new(arguments.value("output").unwrap_or("perf.data".as_ref()));
    let is_piped = data == Path::new("-");
    out.to_stderr = is_piped || formats.use_stdout();
    let wants_files = formats.wanted().next().is_some();
    if is_piped && wants_files {
        return Ok(out.usage("to write a profile, perf's data must be in a file; give -o a name"));
    }
    if let Err(message) = report::check_targets(formats, &[data]) {
        return Ok(out.usage(&message));
    }

    let debug = debuginfod::with_servers(DebugFiles::default());
    let supplier = Supplier::new(Device::load()?, debug.clone());
    let device = &supplier.device;
    let running = attach(&arguments, &supplier, out)?;
    let scope = match arguments.is_system_wide() {
        true => Scope::Machine,
        false => Scope::Tree(std::process::id()),
    };
    let follower = Follower::open(scope, running).inspect_err(|error| {
        out.note(
            "warning",
            &format!("no debug files will be supplied: {error}"),
        )
    });
    let mut finder = names::finder(debug);
    if let Ok(follower) = &follower {
        finder.kept = follower.kept.clone();
    }

    let mut perf = perf(&arguments, options.off_cpu);
    if is_piped {
        perf.stdout(Stdio::piped());
    }
    let (before, older) = (device.stats()?, dated_files(data));
    let (mut relay, mut following) = (None, None);
    let started = |perf: &mut Child| {
        relay = (perf.stdout.take()).map(|stream| thread::spawn(|| pass_on(stream)));
        following = follower.ok().map(|it| it.beside(perf.id()));
    };
    let status = match child::supervise(&mut perf, started, || Ok(()))? {
        Outcome::Ended(status) => status,
        Outcome::NotStarted(status) => {
            out.note(
                "hint",
                &"install perf; on Debian and Ubuntu it is in the package \
                linux-perf or linux-tools",
            );
            return Ok(status);
        }
    };
    drop(following);
    let machine = device.stats()?.since(&before);

    // If perf did not get as far as sampling, its file is an older one.
    let mut paths: Vec<_> = dated_files(data)
        .difference(&older)
        .map(|it| it.0.clone())
        .collect();
    paths.sort();
    finder.wants_names = wants_files || options.off_cpu;
    out.working(format!("reading {}", Text::from(data)));
    let mut recordings: Vec<_> = relay.and_then(|it| it.join().ok()).into_iter().collect();
    let read = |path: &PathBuf| {
        Recording::read_file(path, formats.firefox.is_some()).map_err(Error::on(path))
    };
    recordings.extend(paths.iter().map(read));
    let mut profiles = Vec::new();
    for recording in recordings {
        let warn = &mut |it| out.note("warning", &it);
        match recording.and_then(|it| it.name(&finder, warn).map_err(Error::on(data))) {
            Ok(named) => merge(&mut profiles, named),
            Err(error) if wants_files && status == Status::OK => return Err(error),
            Err(error) => out.note("warning", &format!("no stacks were counted: {error}")),
        }
    }
    if !arguments.has("no-buildid-cache") {
        finder.save_kept();
    }

    let title = Text::from(arguments.command.join(OsStr::new(" ")).as_bytes());
    let is_due = wants_files && (!profiles.is_empty() || status == Status::OK);
    let files = is_due.then(|| report::write_files(formats, &[data], &profiles, None, &title, out));
    if options.off_cpu && !wants_files && !out.json {
        for profile in &profiles {
            despite_closed_pipe(report::show(profile, report::TOP, out))?;
        }
    }
    let (files, failure) = match files {
        Some(Err(error)) => (Vec::new(), Err(error)),
        files => (files.transpose()?.unwrap_or_default(), Ok(status)),
    };
    despite_closed_pipe(summarise(own_share(machine, &profiles), files, out)).and(failure)
}

/// Attaches all that perf will sample, and returns the running processes that it is told of.
fn attach(
    arguments: &Arguments,
    supplier: &std::sync::Arc<Supplier>,
    out: &mut Output,
) -> Result<Vec<Process>> {
    let device = &supplier.device;
    device.attach_while_open(Some(&Process::current()))?;
    let threads = arguments.threads().into_iter();
    let running = threads
        .map(Process::of_thread)
        .collect::<Result<Vec<_>>>()?;
    for process in &running {
        device.attach_while_open(Some(process))?;
        supplier.offer(process, out);
    }
    if arguments.is_system_wide() {
        device.attach_while_open(None)?;
        cover::warn_of_pending(&device.shared_tables()?, out);
    }
    Ok(running)
}

fn perf(arguments: &Arguments, off_cpu: bool) -> Command {
    let mut perf = Command::new("perf");
    // Without a name, perf writes to its standard output if that is a pipe. The user's own -o
    // comes later, and counts instead.
    perf.args(["record", "-g", "-o", "perf.data"]);
    perf.args(&arguments.options);
    if off_cpu {
        let event = format!("context-switches/period=1,name={OFF_CPU}/");
        perf.args(["--switch-events", "-e", &event]);
    }
    if !arguments.command.is_empty() {
        perf.arg("--").args(&arguments.command);
    }
    framewalk::interrupt_at_exit(&mut perf);
    perf
}

/// The recordings that perf can have made under a name, each with the time of its last change.
/// With `--switch-output` or `--timestamp-filename`, it adds a number to the name.
fn dated_files(data: &Path) -> HashSet<(PathBuf, i64, i64)> {
    let prefix = [data.file_name().unwrap_or_default().as_bytes(), b"."].concat();
    let beside = fs::read_dir(data.with_file_name("."))
        .into_iter()
        .flatten()
        .flatten();
    let numbered = beside.map(|entry| entry.file_name()).filter(|name| {
        let number = name.as_bytes().strip_prefix(&prefix[..]);
        number.is_some_and(|it| it.len() > 8 && it.iter().all(u8::is_ascii_digit))
    });
    let paths = numbered
        .map(|name| data.with_file_name(name))
        .chain([data.into()]);
    let dated = |path: PathBuf| {
        let meta = path.metadata().ok()?;
        (meta.is_dir() || meta.len() != 0).then(|| (path, meta.mtime(), meta.mtime_nsec()))
    };
    paths.filter_map(dated).collect()
}

/// Copies perf's stream to standard output, and reads it on the way.
fn pass_on(stream: impl Read) -> Result<Recording> {
    struct Tee<R>(R);
    impl<R: Read> Read for Tee<R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let (length, mut copy) = (self.0.read(buffer)?, io::stdout().lock());
            copy.write_all(&buffer[..length])?;
            copy.flush().map(|()| length)
        }
    }
    let mut tee = Tee(stream);
    let recording = Recording::read_stream(&mut tee, "perf's output".as_ref(), false);
    let _ = io::copy(&mut tee, &mut io::sink());
    recording.map_err(Error::on("perf's output"))
}

/// The module counts the walks of the whole machine. Its verdicts are the recording's only if it
/// has walked no others; else a stack is judged by where it ends.
fn own_share(mut stats: Stats, profiles: &[Profile]) -> Stats {
    let (mut whole, mut broken, mut frames) = (0, 0, 0);
    for profile in profiles {
        whole += profile.samples_that(Verdict::Whole);
        broken += profile.samples_where(|walk| walk.root().is_some());
        frames += profile.unwound;
    }
    if stats.all_walks() != whole + broken {
        let counts = stats.walks.values_mut().chain(stats.frames.values_mut());
        counts.for_each(|count| *count = 0);
        stats
            .walks
            .extend([(End::Complete.name(), whole), (UNKNOWN, broken)]);
        stats.frames.insert(UNKNOWN, frames);
    }
    stats
}

fn summarise(stats: Stats, files: Vec<Text>, out: &mut Output) -> Result {
    let summary = Summary { stats, files };
    let stats = &summary.stats;
    out.item(&WithShare::new(&summary, &stats.walks), || {
        let mut text = report::wrote(&summary.files) + &headline(&stats.walks);
        if stats.ended(End::Complete) * 100 < stats.all_walks() * 99 {
            text += "; `framewalk stats -- COMMAND` shows where the others broke";
        }
        text
    })
}
