// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command line.

use crate::{
    debug_options::DebugOptions,
    report::{self, Formats},
};
use clap::{Args, Parser, Subcommand, ValueHint};
use std::{ffi::OsString, path::PathBuf, time::Duration};

const EXAMPLES: &str = "\
Examples:
  framewalk record --flamegraph app.svg -- ./app   Profile a program in one step
  framewalk run -- perf record -g ./app            The same with perf itself
  framewalk report                                 See where the time went
  framewalk collect                                Profile the machine, all the time
  framewalk attach --all                           Cover the whole machine
  framewalk stats -- ./app                         See where stacks break, and why
  framewalk doctor                                 Check this machine

Exit status:
  0 success               4 no permission
  1 other failure         5 no such process
  2 bad usage             6 not a usable ELF file
  3 no module             7 limit reached
A command that is run passes on its own status, or 126 or 127 if it cannot start.";

/// Whole user stacks for perf, BPF and ftrace, without frame pointers
#[derive(Parser)]
#[command(name = "framewalk", version, propagate_version = true, after_help = EXAMPLES)]
pub struct Cli {
    /// Print JSON, one object to a line
    #[arg(long, global = true)]
    pub json: bool,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command with it and all its descendants covered
    #[command(after_help = "Examples:\n  framewalk run -- perf record -g ./app\n  \
            perf record -g -- framewalk run -- ./app")]
    Run {
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        #[arg(value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },

    /// The process that supplies debug files to what `run` has started
    #[command(hide = true)]
    Follow {
        pid: u32,
        #[arg(long)]
        detach: bool,
    },

    /// The process that puts kernel.perf_event_max_stack back
    #[command(hide = true)]
    RestoreDepth { found: usize },

    /// Cover running processes and their future descendants, or the whole machine
    #[command(
        after_help = "Examples:\n  framewalk attach $(pidof nginx)\n  framewalk attach --all"
    )]
    Attach {
        #[command(flatten)]
        targets: Targets,
        #[command(flatten)]
        debug: DebugOptions,
    },

    /// Stop building tables for processes, or for the whole machine
    #[command(after_help = "Examples:\n  framewalk detach 1234\n  framewalk detach --all")]
    Detach(Targets),

    /// Give the module the unwind sections of all that a process maps now
    #[command(after_help = "Example:\n  framewalk register 1234 --debug-file app.debug")]
    Register {
        /// The process
        pid: u32,
        #[command(flatten)]
        debug: DebugOptions,
    },

    /// Profile a command with perf record -g, and say how many stacks were whole
    #[command(
        after_help = "Examples:\n  framewalk record --flamegraph app.svg -- ./app\n  \
            framewalk record -F 999 -a -- sleep 10\n  \
        framewalk record --off-cpu -- ./app"
    )]
    Record(Record),

    /// Show where the time went, or write a profile for another tool; needs no module and no root
    #[command(after_help = "Examples:\n  framewalk report\n  \
            framewalk report --flamegraph app.svg --pprof app.pb.gz\n  \
        framewalk report --diff old.data new.data\n  \
        framewalk report --since 1h /var/lib/framewalk/profiles")]
    Report(Box<report::Options>),

    /// Sample the machine at a low rate, and keep or push a pprof profile for each interval
    #[command(after_help = "Examples:\n  framewalk collect\n  \
        framewalk collect --push https://pyroscope.example --tenant team \
        --credentials /etc/framewalk/credentials")]
    Collect(Collect),

    /// Show the module's state and its tables
    #[command(after_help = "Examples:\n  framewalk status\n  framewalk status 1234")]
    Status {
        /// Show the tables of this process alone
        pid: Option<u32>,
    },

    /// Check this machine: the module, signing, perf, and a known stack, sampled end to end
    #[command(after_help = "Examples:\n  sudo framewalk doctor\n  sudo framewalk doctor --full")]
    Doctor {
        /// Also sample by each kind of interrupt, on each kind of core and each node
        #[arg(long)]
        full: bool,
    },

    /// Show how walks ended, and where stacks break
    #[command(after_help = "Examples:\n  \
        framewalk stats            Totals since the module was loaded\n  \
        framewalk stats --watch    The walks of running profilers, as they go\n  \
        framewalk stats -- ./app   Sample one command")]
    Stats(Stats),

    /// Report how much of a file's code can be unwound; needs no module and no root
    #[command(after_help = "Example:\n  framewalk check --min-coverage 99 build/app build/*.so")]
    Check {
        /// Programs and shared libraries, of any supported architecture
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Fail if less than this share of a file's code has rules
        #[arg(long, value_name = "PERCENT", value_parser = percent)]
        min_coverage: Option<f64>,
        #[command(flatten)]
        debug: DebugOptions,
    },

    /// Print a file's rules, as readelf --debug-dump=frames-interp does
    #[command(after_help = "Example:\n  framewalk dump /usr/bin/gzip 0x4a20")]
    Dump {
        /// A program or a shared library
        file: PathBuf,
        /// Print only the row for this link-time address, in hexadecimal
        #[arg(value_parser = hexadecimal)]
        address: Option<u64>,
        /// Print the rules that are read from the instructions, where the file has none
        #[arg(long)]
        code: bool,
        #[command(flatten)]
        debug: DebugOptions,
    },

    /// Free the tables of files that no process maps
    #[command(after_help = "Example:\n  framewalk prune")]
    Prune,

    /// Print the completion script for a shell
    #[command(after_help = "Example:\n  source <(framewalk completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },

    /// Print the manual page, or write one for each command into a directory
    #[command(after_help = "Example:\n  framewalk man | man -l -")]
    Man {
        /// The directory
        directory: Option<PathBuf>,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Targets {
    /// The processes
    pub pids: Vec<u32>,
    /// Every process on the machine
    #[arg(long)]
    pub all: bool,
}

/// Where the service keeps its profiles.
pub const SYSTEM_PROFILES: &str = "/var/lib/framewalk/profiles";

#[derive(Args)]
pub struct Collect {
    /// Where the profiles are kept
    #[arg(short, long, default_value = SYSTEM_PROFILES)]
    pub directory: PathBuf,
    /// The most that they may take; the oldest make room
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    pub max_size: bytesize::ByteSize,
    /// Samples for each second of a busy CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 19,
        value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub frequency: u32,
    /// The length of each profile
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = length)]
    pub interval: Duration,
    /// Stop after this long
    #[arg(long, value_name = "TIME", value_parser = length)]
    pub duration: Option<Duration>,
    /// Keep the native frames of an interpreter or a JIT beside those of its language
    #[arg(long)]
    pub interpreter_frames: bool,
    /// Send the profiles to the Grafana Pyroscope at this address
    #[arg(long, value_name = "URL")]
    pub push: Option<String>,
    /// Its tenant
    #[arg(long, value_name = "ID", requires = "push")]
    pub tenant: Option<String>,
    /// A file with USER:PASSWORD, or with a bearer token
    #[arg(long, value_name = "FILE", requires = "push")]
    pub credentials: Option<PathBuf>,
    /// Send the credentials even over http:// to another host, where others can read them
    #[arg(long, requires = "credentials")]
    pub insecure_credentials: bool,
}

#[derive(Args, Default)]
pub struct Record {
    #[command(flatten)]
    pub formats: Formats,
    /// Record where threads wait, and for how long
    #[arg(long)]
    pub off_cpu: bool,
    /// Options for perf record, then -- and the command
    #[arg(
        required = true,
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "PERF OPTIONS -- COMMAND"
    )]
    pub arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct Stats {
    /// Report every few seconds, until interrupted
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "2",
        conflicts_with = "command", value_parser = clap::value_parser!(u32).range(1..))]
    pub watch: Option<u32>,
    /// A command to run and sample
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

fn percent(text: &str) -> Result<f64, String> {
    let value = text.trim_end_matches('%').parse().ok();
    value
        .filter(|value| (0.0..=100.0).contains(value))
        .ok_or("give a number from 0 to 100".into())
}

/// A length of time. A bare number is seconds.
fn length(text: &str) -> Result<Duration, String> {
    let length = text
        .parse()
        .map(Duration::from_secs)
        .or(humantime::parse_duration(text));
    let allowed = Duration::from_secs(1)..=Duration::from_secs(366 * 86400);
    (length.ok().filter(|it| allowed.contains(it)))
        .ok_or("give a time from a second to a year, such as 15s or 2m".into())
}

fn hexadecimal(text: &str) -> Result<u64, std::num::ParseIntError> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16)
}
