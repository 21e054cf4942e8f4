// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Supplying debug files to processes as they map code, for `run` and `record`.
//!
//! Nothing waits for that, so a process is unwound without them for a moment.

use crate::{
    child, debuginfod, names,
    notes::Runtimes,
    output::{Output, Status},
    rings::{Event, Rings, Scope},
    supply::{Memory, Supplier},
};
use framewalk::{DebugFiles, Device, Error, Process, Result};
use framewalk_profile::{names::Kept, perf_maps::PerfMaps};
use indexmap::IndexSet;
use linux_perf_data::linux_perf_event_reader::EventRecord;
use std::{
    collections::HashSet,
    io::{self, BufRead, BufReader, Write},
    process::Stdio,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

/// How soon a process is looked at again while the kernel builds one of its tables.
const RETRY: Duration = Duration::from_millis(50);
/// How often the processes that no event covers are looked at.
const ROUND: Duration = Duration::from_secs(1);

pub struct Follower {
    rings: Rings,
    running: Vec<Process>,
}

/// What a follower does for `record`, beside supplying debug files.
struct Recorder {
    /// perf's process, which is not followed.
    perf: u32,
    /// The following ends with it.
    owner: Weak<()>,
    /// The files of processes that see another file system than we do.
    kept: Kept,
    perf_maps: PerfMaps,
    runtimes: Option<Arc<Runtimes>>,
}

impl Follower {
    /// Follows a scope, and some processes that are outside it.
    pub fn open(scope: Scope, running: Vec<Process>) -> Result<Self> {
        Ok(Self {
            rings: Rings::open(Event::DUMMY, scope)?,
            running,
        })
    }

    /// Follows all but perf in a thread, until the result is dropped.
    pub fn beside(
        self,
        perf: u32,
        kept: Kept,
        perf_maps: PerfMaps,
        runtimes: Option<Arc<Runtimes>>,
    ) -> Arc<()> {
        let alive = Arc::new(());
        let owner = Arc::downgrade(&alive);
        thread::spawn(move || {
            self.follow(Some(Recorder {
                perf,
                owner,
                kept,
                perf_maps,
                runtimes,
            }))
        });
        alive
    }

    fn follow(mut self, recorder: Option<Recorder>) {
        let (memory, mut out) = (Arc::<Memory>::default(), Output::new(false));
        let debug = debuginfod::with_servers(DebugFiles::default());
        let (mut alive, mut due) = (HashSet::new(), IndexSet::new());
        let (mut recent, mut round) = (IndexSet::new(), Instant::now());
        while self.rings.wait(if due.is_empty() { ROUND } else { RETRY }) {
            let _ = self.rings.fetch();
            let observe = |record: &EventRecord<'_>| {
                if let Some(recorder) = &recorder {
                    recorder.perf_maps.observe(record);
                    recorder.runtimes.iter().for_each(|it| it.observe(record));
                }
            };
            self.rings
                .drain(u64::MAX, |record| match record.parse().inspect(observe) {
                    Ok(EventRecord::Mmap2(map)) => {
                        alive.insert(map.pid as u32);
                        if map.path.as_slice().starts_with(b"/")
                            && *map.path.as_slice() != *b"//anon"
                        {
                            due.insert(map.pid as u32);
                        }
                    }
                    // A child inherits only what its parent had been given by then.
                    Ok(EventRecord::Fork(task)) if task.pid != task.ppid => {
                        alive.insert(task.pid as u32);
                        if due.contains(&(task.ppid as u32)) || recent.contains(&(task.ppid as u32))
                        {
                            due.insert(task.pid as u32);
                        }
                    }
                    Ok(EventRecord::Exit(task)) if task.pid == task.tid => {
                        alive.remove(&(task.pid as u32));
                    }
                    Ok(EventRecord::Lost(_)) => {
                        alive.retain(|&pid| Process::open(pid).is_ok());
                        due.extend(&alive);
                        due.extend(descendants(alive.iter().copied().collect()));
                    }
                    _ => {}
                });
            if round.elapsed() >= ROUND {
                due.extend(self.running.iter().map(Process::pid));
                round = Instant::now();
            }
            if let Some(Recorder { perf, owner, .. }) = &recorder {
                due.retain(|pid| ![*perf, std::process::id()].contains(pid));
                if owner.strong_count() == 0 {
                    return;
                }
            }
            recent = std::mem::take(&mut due);

            // While the device is open, the module cannot be unloaded.
            let Some(Ok(device)) = (!recent.is_empty()).then(Device::open) else {
                continue;
            };
            let supplier = Supplier::following(device, debug.clone(), memory.clone());
            for process in recent.iter().rev().flat_map(|&pid| Process::open(pid)) {
                if let Some(recorder) = &recorder {
                    names::keep_files(&recorder.kept, &process);
                }
                if supplier.catch_up(&process, &mut out) {
                    due.insert(process.pid());
                }
            }
        }
    }
}

/// The children of some processes, and theirs.
fn descendants(mut pids: Vec<u32>) -> HashSet<u32> {
    let mut found = HashSet::new();
    while let Some(pid) = pids.pop() {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter();
        for thread in threads.flatten().flatten() {
            let list = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            let children = list.split(' ').flat_map(str::parse::<u32>);
            pids.extend(children.filter(|&child| found.insert(child)));
        }
    }
    found
}

/// Leaves a process behind that follows this one and its descendants, and ends with the last of
/// them. It is no child of ours, and holds none of our files open.
pub fn start_helper() -> io::Result<()> {
    let mut starter = child::helper(&["follow", "--detach", &std::process::id().to_string()]);
    starter.stdout(Stdio::piped());
    let (mut starter, mut said) = (starter.spawn()?, String::new());
    let read = (starter.stdout.take()).map(|pipe| BufReader::new(pipe).read_line(&mut said));
    let _ = starter.wait();
    read.transpose()?;
    match said.as_str() {
        "\n" => Ok(()),
        "" => Err(io::Error::other("its helper did not start")),
        _ => Err(io::Error::other(said.trim_end())),
    }
}

/// That process. It prints an empty line once it is ready, or else why not.
pub fn helper(pid: u32, detach: bool) -> Result<Status> {
    if detach {
        let started = child::helper(&["follow", &pid.to_string()])
            .stdout(Stdio::inherit())
            .spawn();
        return started.map(|_| Status::OK).map_err(Error::on("framewalk"));
    }
    let follower = Follower::open(Scope::Tree(pid), Vec::new());
    let said = follower.as_ref().err().map(Error::to_string);
    let _ = writeln!(io::stdout(), "{}", said.unwrap_or_default());
    follower?.follow(None);
    Ok(Status::OK)
}
