// SPDX-License-Identifier: GPL-2.0

//! Runs the selftests, and reports in KTAP. Each test starts with a freshly loaded module, and
//! fails if the kernel logs a fault meanwhile.

mod bpf;
mod cases;
mod cgroup;
mod chain;
mod fanotify;
mod kernel;
mod kernel_log;
mod nonsense;
mod profiles;
mod raw;
mod script;
mod server;
mod stalling;
mod subject;
mod tables;
mod user;
mod walks;

use anyhow::{ensure, Result};
use clap::Parser;
use framewalk::Format;
use framewalk_testing::module;
use std::{
    fmt, fs,
    process::ExitCode,
    sync::{mpsc, LazyLock},
    time::{Duration, Instant},
};

/// framewalk's selftests. They load and unload the module, so run them on a test machine.
#[derive(Parser)]
pub struct Options {
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
    /// Run only the tests of these groups
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    groups: Vec<String>,
    /// Leave out the tests whose names start with one of these
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    except: Vec<String>,
    /// Judge long windows, and map 10,000 damaged files
    #[arg(long)]
    pub long: bool,
    /// With --long, the instructions in each of the judge's windows
    #[arg(long, default_value_t = 20_000, value_name = "STEPS")]
    pub window: u64,
    /// Run only the tests that reload the module under sampling, or only the others
    #[arg(long, value_name = "BOOL")]
    hot_reloads: Option<bool>,
    /// The length of the storm
    #[arg(long, default_value_t = 10, value_name = "SECONDS")]
    pub storm: u64,
}

pub static OPTIONS: LazyLock<Options> = LazyLock::new(Options::parse);

/// Waits for something that the kernel or another process is about to do.
pub fn eventually(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_so()? {
        ensure!(Instant::now() < deadline, "it never came that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

pub const X86: bool = cfg!(target_arch = "x86_64");
pub const ARM64: bool = cfg!(target_arch = "aarch64");
pub const ARM: bool = cfg!(target_arch = "arm");

/// The format that the subjects and the C library have unless they ask for another.
pub const USUAL: Format = if ARM { Format::Ehabi } else { Format::EhFrame };

/// The error of a test that cannot run here, with what it needs.
#[derive(Debug)]
pub struct Skip(pub &'static str);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "needs {}", self.0)
    }
}

impl std::error::Error for Skip {}

/// Prints a KTAP diagnostic.
pub fn note(text: impl fmt::Display) {
    text.to_string()
        .lines()
        .for_each(|line| println!("# {line}"));
}

fn run(test: fn() -> Result<()>, log: &mut kernel_log::KernelLog) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    fs::set_permissions(
        &scratch,
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )?;
    std::env::set_current_dir(&scratch)?;
    module::reload("")?;
    // A thread of its own ends with the test, and takes its affinity and its events along.
    let (alive, ended) = mpsc::channel::<()>();
    let thread = std::thread::spawn(move || {
        let _alive = alive;
        test()
    });
    let mut faults = Vec::new();
    while ended.recv_timeout(Duration::from_secs(1)) == Err(mpsc::RecvTimeoutError::Timeout) {
        faults.extend(log.faults()?);
    }
    let result = thread
        .join()
        .unwrap_or_else(|_| Err(anyhow::anyhow!("panicked")));
    std::env::set_current_dir("/")?;
    faults.extend(log.faults()?);
    ensure!(
        faults.is_empty(),
        "the kernel logged:\n{}",
        faults.join("\n")
    );
    result
}

fn main() -> Result<ExitCode> {
    let wanted = |name: &str| {
        let is_hot = matches!(name, "storm.storm" | "hooks.unloading_under_sampling");
        let filters = &OPTIONS.filters;
        OPTIONS.hot_reloads.is_none_or(|hot| hot == is_hot)
            && (OPTIONS.groups.is_empty()
                || OPTIONS.groups.iter().any(|group| name.starts_with(group)))
            && !OPTIONS.except.iter().any(|start| name.starts_with(start))
            && (filters.is_empty() || filters.iter().any(|filter| name.contains(filter)))
    };
    // The command that was built with the tests lies beside them.
    let beside = std::env::current_exe()?.with_file_name("");
    let path = std::env::var("PATH")?;
    std::env::set_var("PATH", format!("{}:{path}", beside.display()));
    let tests: Vec<_> = cases::all().filter(|(name, _)| wanted(name)).collect();
    println!("KTAP version 1");
    if !rustix::process::geteuid().is_root() || module::reload("").is_err() {
        println!(
            "1..0 # SKIP needs root, and a kernel on which framewalk can be loaded and unloaded"
        );
        return Ok(ExitCode::from(4));
    }
    LazyLock::force(&kernel::KERNEL);
    println!("1..{}", tests.len());
    fs::write("/proc/sys/kernel/perf_event_max_stack", "1024")?;

    let mut log = kernel_log::KernelLog::open()?;
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for (number, (name, test)) in (1..).zip(tests) {
        let start = Instant::now();
        module::set_defaults(cases::parameters(&name));
        match run(test, &mut log).and_then(|()| cases::check_afterwards(&name)) {
            Ok(()) => {
                passed += 1;
                println!(
                    "ok {number} {name} # {:.1} s",
                    start.elapsed().as_secs_f32()
                );
            }
            Err(error) if error.is::<Skip>() => {
                skipped += 1;
                println!("ok {number} {name} # SKIP {error}");
            }
            Err(error) => {
                failed += 1;
                note(format!("{error:#}"));
                println!("not ok {number} {name}");
            }
        }
    }
    module::set_defaults("");
    module::reload("")?;
    if let Some(left) = log.stack_left {
        note(format!("the deepest kernel stack had {left} bytes left"));
    }
    println!("# Totals: pass:{passed} fail:{failed} xfail:0 xpass:0 skip:{skipped} error:0");
    Ok(ExitCode::from(u8::from(failed != 0)))
}
