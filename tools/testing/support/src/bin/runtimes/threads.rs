// SPDX-License-Identifier: GPL-2.0

//! The threads of a workload, under ptrace.

use anyhow::{bail, ensure, Result};
use framewalk::{Address, Machine};
use framewalk_testing::tracee::Registers;
use std::{collections::BTreeSet, fs, io};

/// Why a thread has stopped.
pub enum Stop {
    /// Its timer has fired.
    Tick(u32),
    /// It is about to get SIGSEGV.
    Fault(u32),
    /// The process is about to end.
    Exit,
}

/// This runs only on x86-64, but is built for arm64 too, whose libc lacks these.
const PTRACE_GETREGS: libc::c_uint = 12;
const PTRACE_SETREGS: libc::c_uint = 13;

/// The registers as those have them.
type RegisterSet = [u64; 27];
const PC: usize = 16;
/// For each DWARF number, its place in the set.
const PLACES: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];

pub struct Threads {
    /// Also the id of its process group, which sets it apart from our other children.
    pid: u32,
    seized: BTreeSet<u32>,
}

fn ptrace(request: libc::c_uint, tid: u32, data: usize) -> io::Result<()> {
    // SAFETY: The callers pass a number, or a pointer that is valid for the request.
    match unsafe { libc::ptrace(request, tid, 0usize, data) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn list(pid: u32) -> Result<Vec<u32>> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))?;
    Ok(entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect())
}

pub fn resume(tid: u32, signal: i32) -> Result<()> {
    Ok(ptrace(libc::PTRACE_CONT, tid, signal as usize)?)
}

fn register_set(tid: u32) -> Result<RegisterSet> {
    let mut set: RegisterSet = [0; 27];
    ptrace(PTRACE_GETREGS, tid, &raw mut set as usize)?;
    Ok(set)
}

pub fn registers(tid: u32) -> Result<Registers> {
    let set = register_set(tid)?;
    Ok(Registers {
        machine: Machine::X86_64,
        general: std::array::from_fn(|number| PLACES.get(number).map_or(0, |&place| set[place])),
        pc: Address(set[PC]),
        thumb: false,
    })
}

pub fn set_pc(tid: u32, pc: u64) -> Result<()> {
    let mut set = register_set(tid)?;
    set[PC] = pc;
    Ok(ptrace(PTRACE_SETREGS, tid, &raw mut set as usize)?)
}

impl Threads {
    /// Takes charge of a child, and kills it when dropped.
    pub fn new(pid: u32) -> Self {
        let seized = BTreeSet::new();
        Self { pid, seized }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Starts to trace those that are new, and returns all.
    pub fn seize(&mut self) -> Result<&BTreeSet<u32>> {
        let options = libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACEEXIT;
        for tid in list(self.pid)? {
            // It fails for one that is traced already, or has just ended.
            if ptrace(libc::PTRACE_SEIZE, tid, options as usize).is_ok() {
                self.seized.insert(tid);
            }
        }
        ensure!(self.seized.contains(&self.pid), "ptrace is not allowed");
        Ok(&self.seized)
    }

    fn wait(&self, flags: i32) -> (i32, i32) {
        let mut status = 0;
        // SAFETY: The pointer comes from a reference.
        let tid = unsafe { libc::waitpid(-(self.pid as i32), &mut status, libc::__WALL | flags) };
        (tid, status)
    }

    /// Passes on a signal that is the workload's own business, or else says what has happened.
    fn handle(&mut self, flags: i32) -> Result<Option<Stop>> {
        let (tid, status) = match self.wait(flags) {
            (0, _) => return Ok(None),
            (..0, _) => bail!("the workload is gone"),
            (tid, status) => (tid as u32, status),
        };
        if !libc::WIFSTOPPED(status) {
            ensure!(tid != self.pid, "the workload has ended: {status:#x}");
            self.seized.remove(&tid);
            return Ok(None);
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (0, libc::SIGTRAP) => return Ok(Some(Stop::Tick(tid))),
            (0, libc::SIGSEGV) => return Ok(Some(Stop::Fault(tid))),
            (libc::PTRACE_EVENT_EXIT, _) if tid == self.pid => return Ok(Some(Stop::Exit)),
            (0, signal) => resume(tid, signal)?,
            _ => resume(tid, 0)?,
        }
        Ok(None)
    }

    /// Waits for a thread to stop. The others run on.
    pub fn next_stop(&mut self) -> Result<Stop> {
        loop {
            if let Some(stop) = self.handle(0)? {
                return Ok(stop);
            }
        }
    }

    /// Keeps the threads running while `job` talks to them.
    pub fn run_during<T: Send>(&mut self, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        std::thread::scope(|scope| {
            let job = scope.spawn(job);
            while !job.is_finished() {
                match self.handle(libc::WNOHANG)? {
                    Some(Stop::Tick(tid)) => resume(tid, 0)?,
                    Some(Stop::Fault(tid)) => resume(tid, libc::SIGSEGV)?,
                    Some(Stop::Exit) => bail!("the workload has ended"),
                    None => std::thread::sleep(std::time::Duration::from_millis(2)),
                }
            }
            job.join().expect("the job does not panic")
        })
    }
}

pub fn signal(pid: u32, signal: i32) {
    // SAFETY: It takes no pointers.
    unsafe { libc::kill(pid as i32, signal) };
}

impl Drop for Threads {
    fn drop(&mut self) {
        // Once it has been waited for, its id can be another's.
        if self.wait(libc::WNOHANG).0 < 0 {
            return;
        }
        signal(self.pid, libc::SIGKILL);
        // A thread that has stopped on its way out takes no more signals.
        for &tid in &self.seized {
            let _ = resume(tid, 0);
        }
        while let (tid @ 1.., _) = self.wait(0) {
            let _ = resume(tid as u32, 0);
        }
    }
}
