// SPDX-License-Identifier: GPL-2.0

//! Callchains straight from the kernel, through a perf event of our own.

use anyhow::{ensure, Context, Result};
use perf_event_open_sys::{bindings::*, ioctls};
use std::{
    ffi::CString,
    fs, io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering},
};

const PAGE: usize = 4096;
const RING: usize = 256 * PAGE;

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
    /// Immediately, and with the kernel's stack.
    WithKernel,
    /// Not at all.
    Without,
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub pid: u32,
    pub kernel: Vec<u64>,
    pub user: Vec<u64>,
}

pub struct Event {
    fd: OwnedFd,
    ring: *mut u8,
    /// The samples that wait for their user stack.
    pending: Vec<(u64, Sample)>,
    pub lost: u64,
    _anchor: Option<OwnedFd>,
}

// SAFETY: The mapping belongs to the event.
unsafe impl Send for Event {}

fn read_number(path: &str) -> Result<u64> {
    Ok(fs::read_to_string(path)
        .with_context(|| path.to_owned())?
        .trim()
        .parse()?)
}

fn open(mut attr: perf_event_attr, pid: i32, cpu: i32) -> Result<OwnedFd> {
    attr.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: The attribute is valid, and so is any path in it.
    let fd = unsafe {
        perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC.into())
    };
    ensure!(fd >= 0, "perf_event_open: {}", io::Error::last_os_error());
    // SAFETY: The descriptor is new.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

impl Event {
    pub fn open(trigger: Trigger<'_>, scope: Scope, mode: Mode) -> Result<Self> {
        let mut attr = perf_event_attr {
            sample_type: PERF_SAMPLE_TID.into(),
            ..Default::default()
        };
        if mode != Mode::Without {
            attr.sample_type |= u64::from(PERF_SAMPLE_CALLCHAIN);
        }
        let software = |config: u32, period| (PERF_TYPE_SOFTWARE, config.into(), period);
        (attr.type_, attr.config, attr.__bindgen_anon_1.sample_period) = match trigger {
            Trigger::Tracepoint(name, _) => (
                PERF_TYPE_TRACEPOINT,
                read_number(&format!("/sys/kernel/tracing/events/{name}/id"))?,
                1,
            ),
            Trigger::Uprobe(path, offset, on_return) => {
                attr.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
                attr.__bindgen_anon_4.probe_offset = offset;
                (
                    read_number("/sys/bus/event_source/devices/uprobe/type")? as u32,
                    on_return.into(),
                    1,
                )
            }
            Trigger::ContextSwitch => software(PERF_COUNT_SW_CONTEXT_SWITCHES, 1),
            Trigger::Timer(period) => software(PERF_COUNT_SW_CPU_CLOCK, period),
            Trigger::Cycles(period) => {
                (PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES.into(), period)
            }
        };
        // The judge knows when there is a sample, and a wake-up would cost it an interrupt.
        attr.__bindgen_anon_2.wakeup_events = (!matches!(trigger, Trigger::ContextSwitch)).into();
        attr.set_exclude_callchain_kernel((mode != Mode::WithKernel).into());
        if mode == Mode::Deferred {
            // defer_callchain and defer_output, which are newer than the bindings.
            attr._bitfield_1.set(38, 2, 3);
        }
        let (pid, cpu) = match scope {
            Scope::Thread(tid) => (tid as i32, -1),
            Scope::Cpu(cpu) => (-1, cpu),
            Scope::Children { cpu } => {
                attr.set_disabled(1);
                attr.set_inherit(1);
                attr.set_enable_on_exec(1);
                (0, cpu)
            }
        };

        let fd = open(attr, pid, cpu)?;
        // Where all of a thread's events are inherited, the scheduler may swap them with a child's,
        // and they end with that child. One that is not inherited prevents it.
        let dummy = perf_event_attr {
            type_: PERF_TYPE_SOFTWARE,
            config: PERF_COUNT_SW_DUMMY.into(),
            ..Default::default()
        };
        let _anchor = (attr.inherit() != 0)
            .then(|| open(dummy, pid, cpu))
            .transpose()?;

        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: The kernel picks the place.
        let ring = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                PAGE + RING,
                access,
                libc::MAP_SHARED,
                fd.as_raw_fd(),
                0,
            )
        };
        ensure!(
            ring != libc::MAP_FAILED,
            "mmap: {}",
            io::Error::last_os_error()
        );
        let mut event = Self {
            fd,
            ring: ring.cast(),
            pending: Vec::new(),
            lost: 0,
            _anchor,
        };
        if let Trigger::Tracepoint(_, Some(filter)) = trigger {
            let filter = CString::new(filter)?;
            // SAFETY: The filter is a terminated string.
            let result =
                unsafe { ioctls::SET_FILTER(event.fd.as_raw_fd(), filter.as_ptr().cast_mut()) };
            ensure!(result == 0, "filter: {}", io::Error::last_os_error());
            // These came before the filter.
            event.take();
        }
        Ok(event)
    }

    /// Runs a BPF program whenever the event fires.
    pub fn set_bpf(&self, program: &OwnedFd) -> Result<()> {
        // SAFETY: It takes no pointers.
        let result = unsafe { ioctls::SET_BPF(self.fd.as_raw_fd(), program.as_raw_fd() as u32) };
        ensure!(result == 0, "SET_BPF: {}", io::Error::last_os_error());
        Ok(())
    }

    /// Has samples taken and thrown away.
    pub fn pause_output(&mut self) -> Result<()> {
        // SAFETY: It takes no pointers.
        let result = unsafe { ioctls::PAUSE_OUTPUT(self.fd.as_raw_fd(), 1) };
        ensure!(result == 0, "PAUSE_OUTPUT: {}", io::Error::last_os_error());
        Ok(())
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
        let page = self.ring.cast::<perf_event_mmap_page>();
        // SAFETY: The first page is the header, and the ring follows it. The kernel leaves the
        // words between tail and head alone.
        let words: Vec<u64> = unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*page).data_head).load(Ordering::Acquire);
            let tail = AtomicU64::from_ptr(&raw mut (*page).data_tail);
            let word = |at: u64| {
                self.ring
                    .add(PAGE + at as usize % RING)
                    .cast::<u64>()
                    .read()
            };
            let words = (tail.load(Ordering::Relaxed)..head)
                .step_by(8)
                .map(word)
                .collect();
            tail.store(head, Ordering::Release);
            words
        };

        let (mut samples, mut rest) = (Vec::new(), &words[..]);
        while let [header, ..] = *rest {
            let record;
            (record, rest) = rest.split_at((header >> 48) as usize / 8);
            match (header as u32, record) {
                (PERF_RECORD_SAMPLE, [_, ids, chain @ ..]) => {
                    samples.extend(self.sample(*ids as u32, chain.get(1..).unwrap_or_default()));
                }
                (RECORD_CALLCHAIN_DEFERRED, [_, cookie, _count, user @ ..]) => {
                    let mine = self.pending.iter().filter(|(waiting, _)| waiting == cookie);
                    samples.extend(mine.map(|(_, sample)| Sample {
                        user: user.to_vec(),
                        ..sample.clone()
                    }));
                    self.pending.retain(|(waiting, _)| waiting != cookie);
                }
                (PERF_RECORD_LOST, [_, _, count]) => self.lost += count,
                _ => {}
            }
        }
        samples
    }

    fn sample(&mut self, pid: u32, chain: &[u64]) -> Option<Sample> {
        let marker = chain
            .iter()
            .position(|&entry| matches!(entry, PERF_CONTEXT_USER | CONTEXT_USER_DEFERRED));
        let (kernel, user) = chain.split_at(marker.unwrap_or(chain.len()));
        let mut sample = Sample {
            pid,
            kernel: kernel.get(1..).unwrap_or_default().to_vec(),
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

const RECORD_CALLCHAIN_DEFERRED: u32 = 22;
const CONTEXT_USER_DEFERRED: u64 = -640i64 as u64;

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: Nothing points into the mapping any more.
        unsafe { libc::munmap(self.ring.cast(), PAGE + RING) };
    }
}
