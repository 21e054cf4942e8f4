// SPDX-License-Identifier: GPL-2.0

//! What `framewalk report` and `framewalk collect` cost.

use anyhow::{ensure, Context, Result};
use clap::Parser;
use framewalk_testing::shell;
use std::{
    fs,
    hint::black_box,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

const WORK: &str = "import json, re
while True: re.findall('[a-z]+', json.dumps(json.loads(json.dumps([{'key': i} for i in range(99)]))))";
/// Each turn has a new cgroup, a new program that is deleted at once, and some ordinary ones.
const CHURN: &str = r#"export LC_ALL=C; for ((i = 0; ; i++)); do
    mkdir /sys/fs/cgroup/churn-$i; cp /usr/bin/seq /tmp/churn-$i
    (echo 0 >/sys/fs/cgroup/churn-$i/cgroup.procs; /tmp/churn-$i 999 | sort | gzip)
    rmdir /sys/fs/cgroup/churn-$i; rm /tmp/churn-$i
done >/dev/null"#;

#[derive(Parser)]
enum Part {
    /// Time `report` against perf script. A file that is missing is recorded first.
    Report { recording: PathBuf },
    /// Measure how much `collect` slows a loop that keeps a CPU busy
    Cost,
    /// Watch the memory of `collect` while processes come and go
    Churn { minutes: u32 },
}

/// A process that is killed when this is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Running {
    fn start(program: &str, arguments: &[&str]) -> Result<Self> {
        let mut command = Command::new(program);
        Ok(Self(command.args(arguments).stdout(Stdio::null()).spawn()?))
    }

    fn collect() -> Result<Self> {
        Self::start("framewalk", &["collect", "--directory", "/tmp/profiles"])
    }

    /// The seconds that all its threads have run.
    fn cpu(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        let ticks = stat.split(' ').skip(13).take(2).flat_map(str::parse::<f64>);
        Ok(ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64)
    }

    fn resident_kb(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        Ok(line
            .context("it has ended")?
            .trim_end_matches("kB")
            .trim()
            .parse()?)
    }
}

/// The seconds of processor time of a command, with its threads and children, and its peak memory
/// in kB. Unlike the clock's seconds, these hardly depend on what else the machine does.
fn cost_of(command: &mut Command) -> Result<(f64, i64)> {
    let pid = command.stdout(Stdio::null()).spawn()?.id();
    // SAFETY: `rusage` has only integers, and both pointers are to variables that outlive the call.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (-1, std::mem::zeroed::<libc::rusage>());
        libc::wait4(pid as i32, &mut status, 0, &mut usage);
        (status, usage)
    };
    ensure!(status == 0, "{command:?} has failed");
    let seconds = |it: libc::timeval| it.tv_sec as f64 + it.tv_usec as f64 / 1e6;
    #[allow(clippy::useless_conversion, reason = "it has 32 bits on ARM")]
    Ok((
        seconds(usage.ru_utime) + seconds(usage.ru_stime),
        usage.ru_maxrss.into(),
    ))
}

fn report(recording: &Path) -> Result<()> {
    if !recording.exists() {
        let mut record = Command::new("framewalk");
        record
            .args("record -q -m 1024 -e cpu-clock -c 500000 -o".split(' '))
            .arg(recording);
        record
            .args(["--", "prlimit", "--cpu=60", "python3", "-c", WORK])
            .status()?;
    }
    for options in [&[][..], &["--no-inline"]] {
        let mut report = Command::new("framewalk");
        let (ours, memory) = cost_of(
            report
                .args(["report", "--folded", "-"])
                .args(options)
                .arg(recording),
        )?;
        let mut script = Command::new("perf");
        let (theirs, _) = cost_of(
            script
                .args(["script", "-f", "-i"])
                .arg(recording)
                .args(options),
        )?;
        let ratio = theirs / ours;
        println!("{options:?}: report {ours:.2} s and {memory} kB, perf script {theirs:.2} s: {ratio:.1} times");
    }
    Ok(())
}

/// The turns of a loop in each second.
fn speed(length: Duration) -> f64 {
    let (start, mut turns) = (Instant::now(), 0.0);
    while start.elapsed() < length {
        (0..100_000u32).for_each(|turn| _ = black_box(turn));
        turns += 1.0;
    }
    turns / start.elapsed().as_secs_f64()
}

fn cost() -> Result<()> {
    ensure!(shell("nproc")?.trim() == "1", "this takes ICOUNT=1");
    let alone = speed(Duration::from_secs(2));
    let collect = Running::collect()?;
    for what in ["the first 15 s, with its start", "the next 15 s"] {
        let slowed = 100.0 * (1.0 - speed(Duration::from_secs(15)) / alone);
        println!("{what}: {slowed:.3}% slower");
    }
    println!("{} kB are resident", collect.resident_kb()?);
    Ok(())
}

fn churn(minutes: u32) -> Result<()> {
    let forks = || {
        Ok::<u64, anyhow::Error>(
            shell("sed -n 's/^processes //p' /proc/stat")?
                .trim()
                .parse()?,
        )
    };
    let (first, collect) = (forks()?, Running::collect()?);
    let _churn = Running::start("bash", &["-c", CHURN])?;
    let mut before = 0.0;
    for minute in 1..=minutes {
        sleep(Duration::from_secs(60));
        let (cpu, memory, tasks) = (collect.cpu()?, collect.resident_kb()?, forks()? - first);
        let share = (cpu - std::mem::replace(&mut before, cpu)) / 0.6;
        println!("minute {minute}: {memory} kB, {share:.2}% of a CPU, {tasks} tasks so far");
    }
    print!("{}", fs::read_to_string("/tmp/profiles/counters.json")?);
    Ok(())
}

fn main() -> Result<()> {
    match Part::parse() {
        Part::Report { recording } => report(&recording),
        Part::Cost => cost(),
        Part::Churn { minutes } => churn(minutes),
    }
}
