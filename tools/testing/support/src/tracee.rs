// SPDX-License-Identifier: GPL-2.0

//! A child under ptrace.

use anyhow::{ensure, Context, Result};
use framewalk::{Address, Machine, Process};
use std::{
    cell::RefCell,
    fs::{self, File, OpenOptions},
    io,
    ops::Range,
    os::unix::{fs::FileExt, process::CommandExt},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

/// A stopped task's registers.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub machine: Machine,
    /// By DWARF number.
    pub general: [u64; 32],
    pub pc: Address,
    pub thumb: bool,
}

impl Registers {
    pub fn sp(&self) -> Address {
        Address(self.general[usize::from(self.machine.sp().0)])
    }

    /// Where the link register leads, if the machine has one.
    pub fn link(&self) -> Option<Address> {
        let link = self.general[usize::from(self.machine.link()?.0)];
        Some(code_address(link, self.machine))
    }
}

pub struct Tracee {
    pub process: Process,
    memory: File,
    /// What has been read at this stop. A system call for each word would cost more than the step.
    blocks: RefCell<Vec<(u64, [u8; BLOCK])>>,
    /// The other threads, if they are kept from running.
    held: Vec<u32>,
}

const BLOCK: usize = 1024;
const AT_ENTRY: u64 = 9;

/// How a run at full speed has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Signal(i32),
    /// Its time was up, and it has been stopped.
    Late,
    Ended,
}

/// The registers as `NT_PRSTATUS` has them.
type RegisterSet = [u64; 34];

impl Tracee {
    /// Starts `command`, and stops it at its first instruction.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let trace_me = || {
            // SAFETY: It takes no pointers.
            unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0) };
            Ok(())
        };
        // SAFETY: The closure makes one system call.
        let pid = unsafe { command.pre_exec(trace_me) }
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .spawn()?
            .id();
        ensure!(
            wait(pid)? == Some(libc::SIGTRAP),
            "{command:?} did not stop"
        );
        Ok(Self {
            process: Process::open(pid)?,
            memory: OpenOptions::new()
                .read(true)
                .write(true)
                .open(format!("/proc/{pid}/mem"))?,
            blocks: RefCell::default(),
            held: Vec::new(),
        })
    }

    fn ptrace(&self, request: libc::c_uint, address: usize, data: usize) -> Result<()> {
        // SAFETY: The callers pass numbers, or a pointer that is valid for the request.
        let result = unsafe { libc::ptrace(request, self.process.pid(), address, data) };
        ensure!(result == 0, "ptrace: {}", io::Error::last_os_error());
        Ok(())
    }

    /// Runs one instruction, or delivers `signal`. Returns the signal of the stop, if it lives.
    pub fn step(&self, signal: i32) -> Result<Option<i32>> {
        self.resume(libc::PTRACE_SINGLESTEP, signal)?;
        wait(self.process.pid())
    }

    fn resume(&self, request: libc::c_uint, signal: i32) -> Result<()> {
        self.blocks.borrow_mut().clear();
        self.ptrace(request, 0, signal as usize)
    }

    /// Delivers `signal`, and lets it run to its next one, or for `ticks` hundredths of a second of
    /// processor time.
    pub fn run(&self, signal: i32, ticks: u64) -> Result<Outcome> {
        const LONGEST_PAUSE: Duration = Duration::from_millis(20);
        let pid = self.process.pid();
        // One that sleeps uses no processor time.
        let deadline = Instant::now() + Duration::from_secs(30 + ticks / 2);
        let (mut pause, mut first_ticks) = (Duration::from_micros(20), None);
        self.resume(libc::PTRACE_CONT, signal)?;
        std::thread::yield_now();
        loop {
            if let Some(stop) = wait_with(pid, libc::WNOHANG)? {
                return Ok(stop.map_or(Outcome::Ended, Outcome::Signal));
            }
            if pause == LONGEST_PAUSE {
                let now = self.ticks()?;
                if now - *first_ticks.get_or_insert(now) >= ticks || Instant::now() > deadline {
                    break;
                }
            }
            std::thread::sleep(pause);
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
        }
        // SAFETY: It takes no pointers.
        unsafe { libc::syscall(libc::SYS_tgkill, pid, pid, libc::SIGSTOP) };
        loop {
            match wait(pid)? {
                None => return Ok(Outcome::Ended),
                // The trap is a breakpoint's, which must not be delivered.
                Some(libc::SIGSTOP | libc::SIGTRAP) => return Ok(Outcome::Late),
                Some(other) => self.resume(libc::PTRACE_CONT, other)?,
            }
        }
    }

    /// The processor time that it has had, in hundredths of a second.
    pub fn ticks(&self) -> Result<u64> {
        Ok(self.stat(14)?.parse::<u64>()? + self.stat(15)?.parse::<u64>()?)
    }

    /// Stops all threads but the first, for good.
    pub fn hold_other_threads(&mut self) -> Result<()> {
        for entry in fs::read_dir(format!("/proc/{}/task", self.process.pid()))? {
            let tid: u32 = entry?.file_name().to_string_lossy().parse()?;
            // SAFETY: Neither request takes a pointer.
            let ask = |request| unsafe { libc::ptrace(request, tid, 0usize, 0usize) } == 0;
            if tid != self.process.pid() && ask(libc::PTRACE_SEIZE) {
                self.held.push(tid);
                ensure!(ask(libc::PTRACE_INTERRUPT), "thread {tid} did not stop");
                wait(tid)?;
            }
        }
        Ok(())
    }

    pub fn holds_threads(&self) -> bool {
        !self.held.is_empty()
    }

    /// The address at which the loader hands over to the program.
    pub fn entry(&self, machine: Machine) -> Result<Address> {
        let vector = fs::read(format!("/proc/{}/auxv", self.process.pid()))?;
        let words: Vec<u64> = words(&vector, machine).collect();
        let pair = words.chunks_exact(2).find(|pair| pair[0] == AT_ENTRY);
        Ok(Address(pair.context("no AT_ENTRY")?[1]))
    }

    /// Lets it run until it stops itself, or else until `ready` says so.
    pub fn run_until(&self, mut ready: impl FnMut() -> Result<bool>) -> Result<()> {
        self.resume(libc::PTRACE_CONT, 0)?;
        while self.stat(3)? != "t" {
            ensure!(self.stat(3)? != "Z", "it has ended too soon");
            if ready()? {
                // SAFETY: It takes no pointers.
                unsafe { libc::kill(self.process.pid() as i32, libc::SIGSTOP) };
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        ensure!(
            wait(self.process.pid())? == Some(libc::SIGSTOP),
            "it did not stop"
        );
        Ok(())
    }

    /// A field of `/proc/PID/stat`, counted from 1.
    pub fn stat(&self, field: usize) -> Result<String> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.pid()))?;
        let fields = stat.rsplit(") ").next().unwrap_or_default();
        Ok(fields.split(' ').nth(field - 3).unwrap_or_default().into())
    }

    pub fn catches(&self, signal: i32) -> Result<bool> {
        Ok(self.stat(34)?.parse::<u64>()? & (1 << (signal - 1)) != 0)
    }

    fn register_set(&self, request: libc::c_uint, set: &mut RegisterSet) -> Result<usize> {
        let mut vector = libc::iovec {
            iov_base: set.as_mut_ptr().cast(),
            iov_len: size_of_val(set),
        };
        self.ptrace(
            request,
            libc::NT_PRSTATUS as usize,
            &raw mut vector as usize,
        )?;
        Ok(vector.iov_len)
    }

    pub fn registers(&self) -> Result<Registers> {
        let mut set = [0; 34];
        let size = self.register_set(libc::PTRACE_GETREGSET, &mut set)?;
        // For each DWARF number and then the pc, its place in the set.
        let (machine, places): (_, Vec<usize>) = match size {
            216 => (
                Machine::X86_64,
                vec![10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16],
            ),
            68 => (Machine::X86, vec![6, 1, 2, 0, 15, 5, 3, 4, 12]),
            72 => (Machine::Arm, (0..16).collect()),
            _ => (Machine::Arm64, (0..33).collect()),
        };
        let word = |place: usize| match machine.word() {
            4 => (set[place / 2] >> (place % 2 * 32)) & 0xffff_ffff,
            _ => set[place],
        };
        let count = places.len() - 1;
        Ok(Registers {
            machine,
            general: std::array::from_fn(|number| {
                if number < count {
                    word(places[number])
                } else {
                    0
                }
            }),
            pc: Address(word(places[count])),
            thumb: machine == Machine::Arm && word(16) & 0x20 != 0,
        })
    }

    /// On AArch64: clears a register, and goes past the instruction at the pc.
    pub fn skip_instruction(&self, cleared: usize) -> Result<()> {
        let mut set = [0; 34];
        self.register_set(libc::PTRACE_GETREGSET, &mut set)?;
        (set[cleared], set[32]) = (0, set[32] + 4);
        self.register_set(libc::PTRACE_SETREGSET, &mut set)
            .map(drop)
    }

    /// On x86: goes back to the start of the breakpoint that has trapped.
    pub fn rewind_breakpoint(&self, machine: Machine) -> Result<()> {
        let mut set = [0; 34];
        self.register_set(libc::PTRACE_GETREGSET, &mut set)?;
        // i386's pc is the low half of its word.
        set[if machine == Machine::X86 { 6 } else { 16 }] -= 1;
        self.register_set(libc::PTRACE_SETREGSET, &mut set)
            .map(drop)
    }

    pub fn read<const N: usize>(&self, address: Address) -> Option<[u8; N]> {
        let within = address.0 as usize % BLOCK;
        if within + N > BLOCK {
            let mut bytes = [0; N];
            self.memory.read_exact_at(&mut bytes, address.0).ok()?;
            return Some(bytes);
        }
        let (start, mut blocks) = (address.0 - within as u64, self.blocks.borrow_mut());
        if let Some((_, block)) = blocks.iter().find(|(known, _)| *known == start) {
            return block[within..].first_chunk().copied();
        }
        let mut block = [0; BLOCK];
        self.memory.read_exact_at(&mut block, start).ok()?;
        blocks.push((start, block));
        block[within..].first_chunk().copied()
    }

    pub fn read_word(&self, address: Address, machine: Machine) -> Option<u64> {
        match machine.word() {
            8 => self.read(address).map(u64::from_le_bytes),
            _ => self.read(address).map(|b| u32::from_le_bytes(b).into()),
        }
    }

    /// The words of a stack, without any pointer authentication codes.
    pub fn read_stack(&self, stack: Range<Address>, machine: Machine) -> Result<Vec<Address>> {
        let size = stack.end.since(stack.start);
        ensure!(size <= 64 << 20, "{stack:x?} is not a stack");
        let mut bytes = vec![0; size as usize];
        self.memory.read_exact_at(&mut bytes, stack.start.0)?;
        Ok(words(&bytes, machine)
            .map(|word| code_address(word, machine))
            .collect())
    }

    pub fn write(&self, address: Address, bytes: &[u8]) -> Result<()> {
        self.blocks.borrow_mut().clear();
        Ok(self.memory.write_all_at(bytes, address.0)?)
    }
}

/// The instruction to which a saved return address leads.
pub fn code_address(word: u64, machine: Machine) -> Address {
    Address(match machine {
        // Linux maps nothing higher unless it is asked to, so the rest is authentication.
        Machine::Arm64 => word & ((1 << 48) - 1),
        Machine::Arm => word & !1,
        Machine::X86 | Machine::X86_64 => word,
    })
}

fn words(bytes: &[u8], machine: Machine) -> impl Iterator<Item = u64> + '_ {
    let number = |word: &[u8]| word.iter().rfold(0, |n, &byte| (n << 8) | u64::from(byte));
    bytes.chunks_exact(machine.word().into()).map(number)
}

/// The signal with which it has stopped, if it lives.
fn wait(pid: u32) -> Result<Option<i32>> {
    Ok(wait_with(pid, 0)?.flatten())
}

/// The same, or nothing if it is still running.
fn wait_with(pid: u32, flags: i32) -> Result<Option<Option<i32>>> {
    let mut status = 0;
    // SAFETY: The pointer comes from a reference.
    let result = unsafe { libc::waitpid(pid as i32, &mut status, flags | libc::__WALL) };
    ensure!(result >= 0, "waitpid: {}", io::Error::last_os_error());
    Ok((result > 0).then(|| libc::WIFSTOPPED(status).then(|| libc::WSTOPSIG(status))))
}

impl Drop for Tracee {
    fn drop(&mut self) {
        // Once it has been waited for, its id can be another's.
        if self.ptrace(libc::PTRACE_SETOPTIONS, 0, 0).is_ok() {
            // SAFETY: It takes no pointers.
            unsafe { libc::kill(self.process.pid() as i32, libc::SIGKILL) };
            for &tid in self.held.iter().chain([&self.process.pid()]) {
                let _ = wait(tid);
            }
        }
    }
}
