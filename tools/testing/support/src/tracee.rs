// SPDX-License-Identifier: GPL-2.0

//! A child under ptrace.

use anyhow::{ensure, Result};
use framewalk::{Address, Machine, Process};
use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::{fs::FileExt, process::CommandExt},
    process::{Command, Stdio},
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
}

pub struct Tracee {
    pub process: Process,
    memory: File,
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
        self.ptrace(libc::PTRACE_SINGLESTEP, 0, signal as usize)?;
        wait(self.process.pid())
    }

    /// Lets it run until it stops itself, or else until `ready` says so.
    pub fn run_until(&self, mut ready: impl FnMut() -> Result<bool>) -> Result<()> {
        self.ptrace(libc::PTRACE_CONT, 0, 0)?;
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

    pub fn read<const N: usize>(&self, address: Address) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.memory
            .read_exact_at(&mut bytes, address.0)
            .ok()
            .map(|()| bytes)
    }

    pub fn write(&self, address: Address, bytes: &[u8]) -> Result<()> {
        Ok(self.memory.write_all_at(bytes, address.0)?)
    }
}

fn wait(pid: u32) -> Result<Option<i32>> {
    let mut status = 0;
    // SAFETY: The pointer comes from a reference.
    ensure!(
        unsafe { libc::waitpid(pid as i32, &mut status, 0) } > 0,
        "waitpid"
    );
    Ok(libc::WIFSTOPPED(status).then(|| libc::WSTOPSIG(status)))
}

impl Drop for Tracee {
    fn drop(&mut self) {
        // Once it has been waited for, its id can be another's.
        if self.ptrace(libc::PTRACE_SETOPTIONS, 0, 0).is_ok() {
            // SAFETY: It takes no pointers.
            unsafe { libc::kill(self.process.pid() as i32, libc::SIGKILL) };
            let _ = wait(self.process.pid());
        }
    }
}
