// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command line of `report`, and the part of it that `record` has too.

use crate::debug_options::DebugOptions;
use clap::Args;
use framewalk_profile::{filter::Regex, format::Format, recording::TimeRange};
use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

/// The functions and paths that are shown by default.
pub const TOP: usize = 10;

#[derive(Args, Default)]
pub struct Formats {
    /// Draw a flame graph into this SVG file
    #[arg(long, value_name = "FILE")]
    pub flamegraph: Option<PathBuf>,
    /// Write a line for each stack, as flame graph tools take them
    #[arg(long, value_name = "FILE")]
    pub folded: Option<PathBuf>,
    /// Write a profile for pprof
    #[arg(long, value_name = "FILE")]
    pub pprof: Option<PathBuf>,
    /// Write a profile for the Firefox Profiler
    #[arg(long, value_name = "FILE")]
    pub firefox: Option<PathBuf>,
    /// Keep the native frames of an interpreter or a JIT beside those of its language
    #[arg(long)]
    pub interpreter_frames: bool,
}

impl Formats {
    /// The file of the option with this name.
    pub fn named(&mut self, option: &[u8]) -> Option<&mut Option<PathBuf>> {
        match option {
            b"--flamegraph" => Some(&mut self.flamegraph),
            b"--folded" => Some(&mut self.folded),
            b"--pprof" => Some(&mut self.pprof),
            b"--firefox" => Some(&mut self.firefox),
            _ => None,
        }
    }

    pub fn wanted(&self) -> impl Iterator<Item = (Format, &Path)> {
        let all = [
            (Format::Flamegraph, &self.flamegraph),
            (Format::Folded, &self.folded),
            (Format::Pprof, &self.pprof),
            (Format::Firefox, &self.firefox),
        ];
        all.into_iter()
            .filter_map(|(format, path)| Some((format, path.as_deref()?)))
    }

    pub fn use_stdout(&self) -> bool {
        self.wanted().any(|(_, path)| path == Path::new("-"))
    }
}

#[derive(Args)]
pub struct Options {
    /// Recordings by perf, pprof profiles, or directories of `framewalk collect`, to be added up
    #[arg(default_value = "perf.data", value_name = "FILE")]
    pub inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub formats: Formats,
    /// Compare with this earlier recording
    #[arg(long, value_name = "OLD", conflicts_with = "firefox")]
    pub diff: Option<PathBuf>,
    /// Show so many functions and paths; 0 shows all
    #[arg(long, value_name = "COUNT", default_value_t = TOP)]
    pub top: usize,
    /// Take the samples from this time on, such as 2026-01-31T08:00:00Z, or 2h for two
    /// hours ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Option<SystemTime>,
    /// Take the samples before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub until: Option<SystemTime>,
    /// Take a part of each recording, as perf does: 20%-30%, 10%/3, or two times such as
    /// 4210.5,4212
    #[arg(long, value_name = "RANGE")]
    pub time: Option<TimeRange>,
    /// For --diff, take the old samples from this time on, instead of --since
    #[arg(long, value_name = "TIME", value_parser = time, requires = "diff")]
    pub old_since: Option<SystemTime>,
    /// For --diff, take the old samples before this time, instead of --until
    #[arg(long, value_name = "TIME", value_parser = time, requires = "diff")]
    pub old_until: Option<SystemTime>,
    /// Take the samples with this process, thread, host, cgroup or container
    #[arg(long, value_name = "LABEL=VALUE", value_parser = label)]
    pub only: Vec<(String, String)>,
    /// Take the stacks with a function, library or source file that matches
    #[arg(long, value_name = "REGEX")]
    pub focus: Option<Regex>,
    /// Drop the stacks with a function, library or source file that matches
    #[arg(long, value_name = "REGEX")]
    pub ignore: Option<Regex>,
    /// Take the frames that match out of their stacks
    #[arg(long, value_name = "REGEX")]
    pub hide: Option<Regex>,
    /// Add up running and waiting, from `record --off-cpu -e cpu-clock`
    #[arg(long)]
    pub wall: bool,
    /// Show the callers and callees of the functions that match
    #[arg(long, value_name = "REGEX", conflicts_with_all = ["diff", "list", "tags"])]
    pub peek: Option<Regex>,
    /// Show the hot source lines of the functions that match
    #[arg(long, value_name = "REGEX", conflicts_with_all = ["diff", "tags", "no_inline"])]
    pub list: Option<Regex>,
    /// Show the totals of each thread, process, container and library
    #[arg(long, conflicts_with = "diff")]
    pub tags: bool,
    /// Look for files under this directory too, such as a container's root
    #[arg(long, value_name = "DIRECTORY")]
    pub root: Vec<PathBuf>,
    /// For --list, look for source files in this directory too
    #[arg(long, value_name = "DIRECTORY", alias = "source_path")]
    pub source_path: Vec<PathBuf>,
    /// Leave out inlined functions and source lines, and read no DWARF
    #[arg(long)]
    pub no_inline: bool,
    #[command(flatten)]
    pub debug: DebugOptions,
}

fn time(text: &str) -> Result<SystemTime, String> {
    let ago = humantime::parse_duration(text.trim_end_matches(" ago")).ok();
    let ago = ago.and_then(|ago| SystemTime::now().checked_sub(ago));
    ago.or(humantime::parse_rfc3339(text).ok()).ok_or(
        "give a time in UTC, such as 2026-01-31T08:00:00Z, or how long ago, such as 2h".into(),
    )
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text
        .split_once('=')
        .ok_or("give a label and its value, such as process=nginx")?;
    Ok((key.into(), value.into()))
}
