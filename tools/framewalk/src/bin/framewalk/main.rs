// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `framewalk` command.

#![forbid(unsafe_code)]

mod child;
mod cli;
mod collect;
mod cover;
mod cpus;
mod debug_options;
mod debuginfod;
mod depth;
mod directory;
mod doctor;
mod follow;
mod http;
mod inspect;
mod names;
mod notes;
mod output;
mod record;
mod report;
mod rings;
mod stats;
mod status;
mod supply;

use clap::{CommandFactory, Parser};
use cli::{Cli, Command};
use framewalk::{DebugFiles, Device, Error, Result};
use output::{Output, Status};
use std::process::ExitCode;

fn run(command: Command, out: &mut Output) -> Result<Status> {
    match command {
        Command::Run { command } => cover::run(&command, out),
        Command::Follow { pid, detach } => follow::helper(pid, detach),
        Command::RestoreDepth { found } => {
            depth::restore_in_the_end(found).map_err(Error::on("perf_event_max_stack"))?;
            Ok(Status::OK)
        }
        Command::Attach { targets, debug } => cover::attach(&targets, debug.places()?, out),
        Command::Detach(targets) => cover::detach(&targets, out),
        Command::Register { pid, debug } => cover::register(pid, &debug.places()?, out),
        Command::Record(options) => record::record(options, out),
        Command::Report(options) => report::report(*options, out),
        Command::Collect(options) => collect::collect(&options, out),
        Command::Status { pid } => status::status(pid, out),
        Command::Doctor { full } => doctor::doctor(full, out),
        Command::Stats(options) => stats::stats(&options, out),
        Command::Check {
            files,
            min_coverage,
            debug,
        } => inspect::check(&files, min_coverage, &DebugFiles::with(debug.files)?, out),
        Command::Dump {
            file,
            address,
            code,
            debug,
        } => inspect::dump(&file, address, code, &DebugFiles::with(debug.files)?, out),
        Command::Prune => {
            let files = Device::open()?.drop_unused()?;
            out.item(&serde_json::json!({ "files": files }), || {
                format!("freed the tables of {files} files")
            })?;
            Ok(Status::OK)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "framewalk", &mut script);
            out.raw(&script).map(|()| Status::OK)
        }
        Command::Man {
            directory: Some(directory),
        } => {
            clap_mangen::generate_to(Cli::command(), &directory).map_err(Error::on(&directory))?;
            Ok(Status::OK)
        }
        Command::Man { directory: None } => {
            let mut page = Vec::new();
            clap_mangen::Man::new(Cli::command())
                .render(&mut page)
                .map_err(Error::on("the manual page"))?;
            out.raw(&page).map(|()| Status::OK)
        }
    }
}

fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    framewalk::use_built_in_resolver();
    let cli = Cli::parse();
    let mut out = Output::new(cli.json);
    let status = run(cli.command, &mut out).unwrap_or_else(|error| out.error(&error));
    ExitCode::from(status.0)
}
