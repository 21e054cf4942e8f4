// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `record`: attach, run perf, and count and write what it has recorded.

mod annex;
mod arguments;
mod data;
mod perf;
mod summary;

use crate::{
    child::{self, Outcome},
    cli, cover, debuginfod,
    depth::DeepStacks,
    follow::Follower,
    names,
    notes::{self, LanguageCounts, Listener},
    output::{despite_closed_pipe, Output, Status},
    report,
    rings::Scope,
    supply::Supplier,
};
use annex::Gatherer;
use arguments::Arguments;
use data::DataFile;
use framewalk::{DebugFiles, Device, End, Error, Process, Result, Stats, Text};
use framewalk_profile::{
    names::Kept,
    profile::{merge, Profile},
    whole_file::sudo_caller,
    Recording,
};
use std::{
    ffi::OsStr,
    ops::ControlFlow,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Child, Stdio},
    sync::Arc,
    thread,
};
use summary::Summary;

/// The bytes of notes for each CPU: half a second of stacks with 60 frames of a language, at perf's
/// usual rate.
const NOTES: u32 = 2 << 20;

/// What perf has left.
struct Run {
    status: Status,
    /// The module's counts for that time.
    machine: Stats,
    languages: LanguageCounts,
    /// Its files, or its stream.
    paths: Vec<PathBuf>,
    stream: Option<Result<Recording>>,
    /// The files of processes that see another file system than we do.
    kept: Kept,
    /// What to say if stacks were cut.
    cure_for_depth: String,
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
    if let Some(program) = arguments.command.first() {
        if let Err(error) = child::check_runnable(program) {
            return Ok(child::not_started(program, error));
        }
    }

    let debug = debuginfod::with_servers(DebugFiles::default());
    let supplier = Supplier::new(Device::load()?, debug.clone());
    let file = (!is_piped).then(|| DataFile::before_run(data).map_err(Error::on(data)));
    let file = file.transpose()?;
    let run = match run_perf(&arguments, options.off_cpu, &supplier, file.as_ref(), out)? {
        ControlFlow::Continue(run) => run,
        ControlFlow::Break(status) => return Ok(status),
    };
    let status = run.status;

    let mut finder = names::finder(debug);
    (finder.kept, finder.wants_names) = (run.kept, wants_files || options.off_cpu);
    finder.wants_positions = formats.pprof.is_some();
    finder.wants_interpreter_frames = formats.interpreter_frames;
    out.working(format!("reading {}", Text::from(data)));
    let read = |path: &PathBuf| {
        Recording::read_file(path, formats.firefox.is_some()).map_err(Error::on(path))
    };
    let (mut profiles, mut is_all_read) = (Vec::<Profile>::new(), true);
    for recording in run.stream.into_iter().chain(run.paths.iter().map(read)) {
        let warn = &mut |it| out.note("warning", &it);
        match recording.and_then(|it| it.name(&finder, warn).map_err(Error::on(data))) {
            Ok(named) => merge(&mut profiles, named),
            Err(error) if wants_files && status == Status::OK => return Err(error),
            Err(error) => {
                is_all_read = false;
                out.note("warning", &format!("no stacks were counted: {error}"));
            }
        }
    }
    if !arguments.has("no-buildid-cache") {
        finder.save_kept();
    }

    // 126 and 127 are from a shell, or from `env`, that has not found its program.
    let is_finished = run.paths.iter().any(|path| data::is_finished(path));
    if matches!(status.0, 126 | 127) || (status != Status::OK && !is_finished && !is_piped) {
        if let Some(file) = file.filter(DataFile::has_displaced_another) {
            let has_samples = profiles.iter().any(|it| !it.stacks.is_empty());
            let kept = file.undo(has_samples || (is_finished && !is_all_read));
            let kept = kept
                .map_err(Error::on(data))?
                .map(|it| Text::from(it.as_path()));
            let rest = kept.map_or(String::new(), |it| format!(", and its samples are in {it}"));
            out.note(
                "warning",
                &format!(
                    "the run has failed, so {} is as it was{rest}",
                    Text::from(data)
                ),
            );
        }
        return Ok(status);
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
    let summary = Summary::new(run.machine, run.languages, &profiles, files);
    if summary.stats.ended(End::DepthLimit) != 0 {
        out.note("warning", &run.cure_for_depth);
    }
    despite_closed_pipe(summary.show(out)).and(failure)
}

/// Runs perf to its end, into `file` or else a pipe. It breaks off, with a status, if perf
/// cannot be started.
fn run_perf(
    arguments: &Arguments,
    off_cpu: bool,
    supplier: &Arc<Supplier>,
    file: Option<&DataFile>,
    out: &mut Output,
) -> Result<ControlFlow<Status, Run>> {
    let (device, depth) = (&supplier.device, DeepStacks::ask());
    let named = attach(arguments, supplier, out)?;
    let wants_notes = file.is_some() && perf::is_monotonic(arguments);
    let listener = wants_notes
        .then(|| Listener::start(device, NOTES, out))
        .flatten();
    let runtimes = listener.as_ref().map(|it| it.runtimes.clone());
    let mut gatherer = Gatherer::start(listener);
    let scope = if arguments.is_system_wide() {
        Process::all()?.for_each(|process| gatherer.add_running(&process));
        Scope::Machine
    } else {
        for process in &named {
            gatherer.add_running(process);
            names::keep_files(&gatherer.kept, process);
        }
        Scope::Tree(std::process::id())
    };
    let follower = Follower::open(scope, named).inspect_err(|error| {
        out.note(
            "warning",
            &format!("no debug files will be supplied: {error}"),
        )
    });

    if let Some(runtimes) = &runtimes {
        arguments
            .command
            .first()
            .into_iter()
            .for_each(|it| runtimes.expect(it));
        runtimes.settle();
    }

    let mut perf = perf::command(arguments, off_cpu);
    if file.is_none() {
        perf.stdout(Stdio::piped());
    }
    let (before, kept, perf_maps) = (device.stats()?, gatherer.kept.clone(), gatherer.perf_maps());
    let (mut relay, mut following) = (None, None);
    let started = |perf: &mut Child| {
        relay = (perf.stdout.take()).map(|stream| thread::spawn(|| perf::pass_on(stream)));
        following = follower
            .ok()
            .map(|it| it.beside(perf.id(), kept.clone(), perf_maps, runtimes));
    };
    let status = match child::supervise(&mut perf, started, || gatherer.poll())? {
        Outcome::Ended(status) => status,
        Outcome::NotStarted(status) => {
            let hint = "install perf: the package is linux-perf on Debian, \
                linux-tools on Ubuntu, and perf elsewhere";
            out.note("hint", &hint);
            return Ok(ControlFlow::Break(status));
        }
    };
    drop(following);
    let machine = device.stats()?.since(&before);

    let paths = file.map(DataFile::recordings).unwrap_or_default();
    let finished = paths.iter().filter(|path| data::is_finished(path));
    let languages = gatherer.finish(&Vec::from_iter(finished.cloned()), out)?;
    if let Some(caller) = sudo_caller() {
        for path in paths.iter().filter(|path| !path.is_symlink()) {
            data::give(path, caller).map_err(Error::on(path))?;
        }
    }
    Ok(ControlFlow::Continue(Run {
        status,
        machine,
        languages,
        paths,
        stream: relay.and_then(|it| it.join().ok()),
        kept,
        cure_for_depth: depth.cure(),
    }))
}

/// Attaches all that perf will sample, and returns the running processes that it is told of.
fn attach(
    arguments: &Arguments,
    supplier: &Arc<Supplier>,
    out: &mut Output,
) -> Result<Vec<Process>> {
    let device = &supplier.device;
    notes::attach(device, Some(&Process::current()), out)?;
    let threads = arguments.threads().into_iter();
    let running = threads
        .map(Process::of_thread)
        .collect::<Result<Vec<_>>>()?;
    for process in &running {
        notes::attach(device, Some(process), out)?;
        supplier.offer(process, out);
    }
    if arguments.is_system_wide() {
        notes::attach(device, None, out)?;
        cover::warn_of_pending(&device.shared_tables()?, out);
    }
    Ok(running)
}
