// SPDX-License-Identifier: GPL-2.0

//! Callchains straight from the kernel, through a perf event of our own.

use anyhow::{ensure, Context, Result};
use framewalk::perf_event::*;
use rustix::ioctl::{opcode, Opcode};
use std::{
    ffi::CString,
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
};

const SET_FILTER: Opcode = opcode::write::<usize>(b'$', 6);
const SET_BPF: Opcode = opcode::write::<u32>(b'$', 8);
const PAUSE_OUTPUT: Opcode = opcode::write::<u32>(b'$', 9);

/// What makes a sample.
#[derive(Clone, Copy)]
pub enum Trigger<'a> {
    /// A tracepoint such as `sched/sched_switch`, with a filter or without.
    Tracepoint(&'a str, Option<&'a str>),
    /// A probe at an offset in a file, and whether it is a return probe.
    Uprobe(&'a std::ffi::CStr, u64, bool),
    ContextSwitch,
    /// So many nanoseconds of processor time.
    Timer(u64),
    /// So many cycles of the PMU.
    Cycles(u64),
}

/// Whose samples are taken.
#[derive(Clone, Copy)]
pub enum Scope {
    Thread(u32),
    /// The programs that the calling thread goes on to start, while they are on one CPU.
    Children {
        cpu: i32,
    },
    Cpu(i32),
}

/// How the user stack is taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Immediate,
    Deferred,
    /// Not at all.
    Without,
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub pid: u32,
    pub user: Vec<u64>,
}

pub struct Event {
    fd: OwnedFd,
    ring: Ring,
    /// The samples that wait for their user stack.
    pending: Vec<(u64, Sample)>,
    _anchor: Option<OwnedFd>,
}

fn read_number(path: &str) -> Result<u64> {
    Ok(fs::read_to_string(path)
        .with_context(|| path.to_owned())?
        .trim()
        .parse()?)
}

pub fn tracepoint_id(name: &str) -> Result<u64> {
    read_number(&format!("/sys/kernel/tracing/events/{name}/id"))
}

impl Event {
    pub fn open(trigger: Trigger<'_>, scope: Scope, mode: Mode) -> Result<Self> {
        let mut attr = Attr {
            sample_type: SAMPLE_TID,
            // The judge knows when there is a sample, and a wake-up would cost it an interrupt.
            wakeup_events: (!matches!(trigger, Trigger::ContextSwitch)).into(),
            flags: match mode {
                Mode::Deferred => EXCLUDE_CALLCHAIN_KERNEL | DEFER_CALLCHAIN | DEFER_OUTPUT,
                Mode::Immediate | Mode::Without => EXCLUDE_CALLCHAIN_KERNEL,
            },
            ..Default::default()
        };
        if mode != Mode::Without {
            attr.sample_type |= SAMPLE_CALLCHAIN;
        }
        (attr.kind, attr.config, attr.sample_period) = match trigger {
            Trigger::Tracepoint(name, _) => (TYPE_TRACEPOINT, tracepoint_id(name)?, 1),
            Trigger::Uprobe(path, offset, on_return) => {
                (attr.config1, attr.config2) = (path.as_ptr() as u64, offset);
                (
                    read_number("/sys/bus/event_source/devices/uprobe/type")? as u32,
                    on_return.into(),
                    1,
                )
            }
            Trigger::ContextSwitch => (TYPE_SOFTWARE, SW_CONTEXT_SWITCHES, 1),
            Trigger::Timer(period) => (TYPE_SOFTWARE, SW_CPU_CLOCK, period),
            Trigger::Cycles(period) => (TYPE_HARDWARE, HW_CPU_CYCLES, period),
        };
        let (pid, cpu) = match scope {
            Scope::Thread(tid) => (tid as i32, -1),
            Scope::Cpu(cpu) => (-1, cpu),
            Scope::Children { cpu } => {
                attr.flags |= DISABLED | INHERIT | ENABLE_ON_EXEC;
                (0, cpu)
            }
        };

        let fd = attr.open(pid, cpu).context("perf_event_open")?;
        // Where all of a thread's events are inherited, the scheduler may swap them with a child's,
        // and they end with that child. One that is not inherited prevents it.
        let dummy = Attr {
            kind: TYPE_SOFTWARE,
            config: SW_DUMMY,
            ..Default::default()
        };
        let _anchor = (attr.flags & INHERIT != 0)
            .then(|| dummy.open(pid, cpu))
            .transpose()?;

        let mut event = Self {
            ring: Ring::new(&fd, 256).context("mmap")?,
            fd,
            pending: Vec::new(),
            _anchor,
        };
        if let Trigger::Tracepoint(_, Some(filter)) = trigger {
            let filter = CString::new(filter)?;
            event.set(SET_FILTER, filter.as_ptr() as usize)?;
            // These came before the filter.
            event.take();
        }
        Ok(event)
    }

    fn set(&self, request: Opcode, argument: usize) -> Result<()> {
        // SAFETY: None of the three requests writes, and the kernel checks what it reads.
        let result = unsafe { libc::ioctl(self.fd.as_raw_fd(), request as libc::Ioctl, argument) };
        ensure!(result == 0, "{request:#x}: {}", io::Error::last_os_error());
        Ok(())
    }

    /// Runs a BPF program whenever the event fires.
    pub fn set_bpf(&self, program: &OwnedFd) -> Result<()> {
        self.set(SET_BPF, program.as_raw_fd() as usize)
    }

    /// Has samples taken and thrown away.
    pub fn pause_output(&mut self) -> Result<()> {
        self.set(PAUSE_OUTPUT, 1)
    }

    /// Waits up to `milliseconds` for a sample.
    pub fn wait(&self, milliseconds: i32) {
        let mut request = libc::pollfd {
            fd: self.fd.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: There is one request.
        unsafe { libc::poll(&mut request, 1, milliseconds) };
    }

    /// The samples that have come, with their user stacks, since the last call.
    pub fn take(&mut self) -> Vec<Sample> {
        let mut samples = Vec::new();
        for record in records(&self.ring.take()) {
            match record {
                (RECORD_SAMPLE, [_, ids, chain @ ..]) => {
                    samples.extend(self.sample(*ids as u32, chain.get(1..).unwrap_or_default()));
                }
                (RECORD_CALLCHAIN_DEFERRED, [_, cookie, _count, user @ ..]) => {
                    let mine = self.pending.iter().filter(|(waiting, _)| waiting == cookie);
                    samples.extend(mine.map(|(_, sample)| Sample {
                        user: user.to_vec(),
                        pid: sample.pid,
                    }));
                    self.pending.retain(|(waiting, _)| waiting != cookie);
                }
                _ => {}
            }
        }
        samples
    }

    fn sample(&mut self, pid: u32, chain: &[u64]) -> Option<Sample> {
        let marker = chain
            .iter()
            .position(|&entry| matches!(entry, CONTEXT_USER | CONTEXT_USER_DEFERRED));
        let user = &chain[marker.unwrap_or(chain.len())..];
        let mut sample = Sample {
            pid,
            user: Vec::new(),
        };
        match user {
            [CONTEXT_USER_DEFERRED, cookie] => {
                self.pending.push((*cookie, sample));
                return None;
            }
            [_, user @ ..] => sample.user = user.to_vec(),
            [] => {}
        }
        Some(sample)
    }
}
