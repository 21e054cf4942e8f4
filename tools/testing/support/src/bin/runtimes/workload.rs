// SPDX-License-Identifier: GPL-2.0

//! Starting a workload, and warming it up.

use crate::{
    rows::Row,
    space::Space,
    threads::{self, Threads},
    truth::Truth,
};
use anyhow::{ensure, Context, Result};
use framewalk::Address;
use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Read, Write},
    os::unix::{net::UnixStream, process::CommandExt},
    path::Path,
    process::{ChildStdout, Command, Stdio},
    thread::sleep,
    time::Duration,
};

const JAVA: &str = "usr/lib/jvm/java-21-openjdk-amd64/bin/java";

pub struct Workload {
    pub space: Space,
    pub threads: Threads,
    /// The thread that does the work, unless the runtime moves that from one to another.
    pub worker: Option<u32>,
    pub initial_sp: u64,
    is_jvm: bool,
}

fn perf_map(pid: u32) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// The fields of a `stat` file, which are counted from 1.
fn stat<const N: usize>(path: &str, wanted: [usize; N]) -> Option<[u64; N]> {
    let stat = fs::read_to_string(path).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    Some(wanted.map(|field| fields[field - 3].parse().unwrap_or(0)))
}

/// Waits for a second in which one thread has nine tenths of the processor time, and returns it.
/// Until then, a JIT's compilers would fill the profile with easy stacks.
fn settle(pid: u32) -> Result<u32> {
    let times = || -> Result<BTreeMap<u32, u64>> {
        let time = |tid| Some((tid, stat(&format!("/proc/{pid}/task/{tid}/stat"), [14])?[0]));
        Ok(threads::list(pid)?.into_iter().filter_map(time).collect())
    };
    for _ in 0..120 {
        let mut spent = times()?;
        if spent.len() == 1 {
            return Ok(pid);
        }
        sleep(Duration::from_secs(1));
        let now = times()?.into_iter();
        spent = now
            .map(|(tid, time)| (tid, time - spent.get(&tid).unwrap_or(&0)))
            .collect();
        let all: u64 = spent.values().sum();
        if let Some((&tid, _)) = spent.iter().find(|(_, &time)| time * 10 > all * 9) {
            return Ok(tid);
        }
    }
    anyhow::bail!("the workload does not settle")
}

/// Waits until the workload is warm. Returns the thread that does its work, unless that changes.
pub fn warm_up(row: &Row, pid: u32) -> Result<Option<u32>> {
    let stays = !matches!(&row.truth, Truth::Names(names) if names.switches);
    stays.then(|| settle(pid)).transpose()
}

/// Does what `jcmd PID Compiler.perfmap` does, without starting a second JVM.
fn ask_for_perf_map(pid: u32) -> Result<()> {
    let socket = format!("/tmp/.java_pid{pid}");
    if !Path::new(&socket).exists() {
        fs::write(format!("/tmp/.attach_pid{pid}"), "")?;
        threads::signal(pid, libc::SIGQUIT);
    }
    let connect = |_| {
        sleep(Duration::from_millis(50));
        UnixStream::connect(&socket).ok()
    };
    let mut jvm = (0..1200).find_map(connect).context("the JVM is deaf")?;
    jvm.write_all(b"1\0jcmd\0Compiler.perfmap\0\0\0")?;
    let mut answer = String::new();
    jvm.read_to_string(&mut answer)?;
    ensure!(answer.starts_with("0\n"), "the JVM says: {answer}");
    Ok(())
}

/// Starts a command of a row, and waits until it says that it is ready. Returns its further output
/// too.
pub fn launch(
    words: &[&str],
    directory: &Path,
    root: &Path,
) -> Result<(Threads, BufReader<ChildStdout>)> {
    let word = |word: &&str| word.replace("{}", &root.to_string_lossy());
    let program = match words[0] {
        "java" => root.join(JAVA),
        ours if ours.starts_with("./") => directory.join(ours),
        installed => word(&installed).into(),
    };
    let mut command = Command::new(program);
    command
        .args(words[1..].iter().map(word))
        .current_dir(directory);
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = command.process_group(0).spawn()?;
    let (threads, mut line) = (Threads::new(child.id()), String::new());
    let mut output = BufReader::new(child.stdout.take().context("no pipe")?);
    output.read_line(&mut line)?;
    ensure!(line == "ready\n", "{command:?} has not started: {line}");
    Ok((threads, output))
}

impl Workload {
    /// `directory` has the workloads, and `root` the packages.
    pub fn start(row: &Row, directory: &Path, root: &Path) -> Result<Self> {
        let (threads, _) = launch(row.command, directory, root)?;
        let (pid, is_jvm) = (threads.pid(), row.command[0] == "java");
        let mut workload = Self {
            worker: warm_up(row, pid)?,
            space: Space::open(pid)?,
            threads,
            initial_sp: stat(&format!("/proc/{pid}/stat"), [28]).context("it has ended")?[0],
            is_jvm,
        };
        // A packed program has lost its names, which the build has saved.
        let names = directory.join(row.name).with_extension("map");
        workload.space.read_perf_map(names);
        workload.look_around()?;
        Ok(workload)
    }

    pub fn pid(&self) -> u32 {
        self.space.process.pid()
    }

    /// The end of the stack that holds `sp`: the first thread's, or else a fiber's.
    pub fn end_of_stack(&self, sp: u64) -> Result<u64> {
        let mut mappings = self
            .space
            .process
            .mappings()?
            .into_iter()
            .map(|it| it.addresses);
        let stack = mappings
            .find(|it| it.contains(&Address(sp)))
            .context("sp is in no mapping")?;
        Ok(match stack.contains(&Address(self.initial_sp)) {
            true => self.initial_sp,
            false => stack.end.0,
        })
    }

    /// Learns of the code that there is now.
    pub fn look_around(&mut self) -> Result<()> {
        let pid = self.pid();
        if self.is_jvm {
            self.threads.run_during(|| ask_for_perf_map(pid))?;
        }
        self.space.read_perf_map(perf_map(pid));
        self.space.read_mappings()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        let pid = self.pid();
        let left = ["java", "attach"].map(|kind| format!("/tmp/.{kind}_pid{pid}"));
        for file in left.into_iter().chain([perf_map(pid)]) {
            let _ = fs::remove_file(file);
        }
    }
}
