// SPDX-License-Identifier: GPL-2.0

//! The recipes, run outside the kernel on runtimes that are stopped at random moments.

#![cfg(target_arch = "x86_64")]

use anyhow::{bail, ensure, Context, Result};
use framewalk::{Address, Machine, Process};
use framewalk_languages::{recognise, Found, List, Names};
use framewalk_profile::languages::LanguageStacks;
use framewalk_testing::{
    code::{Code, Codes},
    languages::{Language, Runtime, Tally, JAVASCRIPT, PYTHON},
    snapshot::Snapshot,
    tracee::Registers,
};
use framewalk_unwind::{
    arch::Memory,
    recipe::{self, Stack, Thread, Workspace},
    walk::{Cache, Observer, Place},
    Method, Reg,
};
use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    time::Duration,
};

/// A thread that has been stopped, until this is dropped.
struct Stopped<'a> {
    tid: u32,
    memory: &'a File,
    codes: Codes,
    /// The inode of the runtime's file.
    inode: u64,
    registers: Registers,
    thread_pointer: u64,
    is_in_system_call: bool,
}

fn ptrace(request: libc::c_uint, tid: u32, data: usize) -> Result<()> {
    // SAFETY: The callers pass a number, or a pointer that is valid for the request.
    let result = unsafe { libc::ptrace(request, tid, 0usize, data) };
    ensure!(result == 0, "ptrace: {}", io::Error::last_os_error());
    Ok(())
}

impl<'a> Stopped<'a> {
    fn new(tid: u32, memory: &'a File, inode: u64) -> Result<Self> {
        ptrace(libc::PTRACE_SEIZE, tid, 0)?;
        ptrace(libc::PTRACE_INTERRUPT, tid, 0)?;
        // SAFETY: The status is not asked for, and zeros are valid registers.
        let mut r: libc::user_regs_struct = unsafe {
            libc::waitpid(tid as i32, std::ptr::null_mut(), libc::__WALL);
            std::mem::zeroed()
        };
        ptrace(libc::PTRACE_GETREGS, tid, &raw mut r as usize)?;
        let mut general = [0; 32];
        general[..8].copy_from_slice(&[r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp]);
        general[8..16].copy_from_slice(&[r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15]);
        let (machine, pc, thumb) = (Machine::X86_64, Address(r.rip), false);
        Ok(Self {
            tid,
            memory,
            codes: Codes::default(),
            inode,
            registers: Registers {
                machine,
                general,
                pc,
                thumb,
            },
            thread_pointer: r.fs_base,
            is_in_system_call: r.orig_rax as i64 >= 0,
        })
    }

    fn read<const N: usize>(&self, address: Address) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.memory
            .read_exact_at(&mut bytes, address.0)
            .ok()
            .map(|()| bytes)
    }
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        let _ = ptrace(libc::PTRACE_DETACH, self.tid, 0);
    }
}

impl Memory for Stopped<'_> {
    fn read_u32(&self, address: Address) -> Option<u32> {
        self.read(address).map(u32::from_le_bytes)
    }

    fn read_u64(&self, address: Address) -> Option<u64> {
        self.read(address).map(u64::from_le_bytes)
    }
}

impl Thread for Stopped<'_> {
    fn register(&self, reg: Reg) -> Option<u64> {
        self.registers.general.get(usize::from(reg.0)).copied()
    }

    fn offset(&self, address: Address) -> u64 {
        match self.codes.at(address) {
            Some(code) if code.mapping.inode == self.inode => code.offset(address).0,
            Some(code) if code.mapping.inode == 0 => recipe::ANONYMOUS,
            _ => recipe::OTHER_FILE,
        }
    }
}

struct Places(Vec<Place>);

impl Observer for Places {
    fn frames(&mut self, _: Method, _: usize) {}

    fn wants_places(&self) -> bool {
        true
    }

    fn place(&mut self, index: usize, place: Place) {
        self.0.truncate(index);
        self.0.push(place);
    }
}

#[derive(Default)]
struct Sent(HashMap<u64, Vec<u8>>);

impl recipe::Names for Sent {
    fn is_known(&self, hash: u64) -> bool {
        self.0.contains_key(&hash)
    }

    fn send(&mut self, hash: u64, words: &[u64]) {
        self.0
            .insert(hash, words.iter().flat_map(|it| it.to_le_bytes()).collect());
    }
}

/// The thread that writes the lines. That of the JVM is its second.
fn worker(process: &Process, language: &Language) -> Result<u32> {
    let mut threads: Vec<_> = process.threads().collect();
    threads.sort_by_key(|&it| it.wrapping_sub(process.pid()));
    threads
        .get(usize::from(language.program == "java"))
        .copied()
        .context("no such thread")
}

fn tally(runtime: &Runtime, stops: u64) -> Result<Tally> {
    let directory = tempfile::tempdir()?;
    let mut running = runtime.start(directory.path())?;
    let (process, mut codes) = (Process::open(running.child.id())?, Codes::default());
    codes.refresh(&process)?;
    let find = |code: &Code| {
        Some((
            recognise(&process.open_mapped(&code.mapping).ok()?)?,
            code.mapping.inode,
        ))
    };
    let (known, inode) = match codes
        .0
        .iter()
        .find_map(|it| find(it))
        .context("no runtime")?
    {
        (Found::Known(known), inode) => (known, inode),
        (Found::Unknown(name), _) => bail!("{name} is not known"),
    };
    let (tid, memory) = (
        worker(&process, runtime.language)?,
        File::open(process.proc("mem"))?,
    );
    running.ignore_output()?;

    let (mut cache, mut space) = (Box::new(Cache::EMPTY), Box::new(Workspace::EMPTY));
    let (mut sent, mut names, mut stacks) =
        (Sent::default(), Names::default(), LanguageStacks::default());
    let (mut tally, mut random) = (Tally::default(), fastrand::Rng::with_seed(1));
    let source = fs::read_to_string(directory.path().join(runtime.language.file))?;
    let source: Vec<_> = source.lines().collect();
    while tally.all() < stops {
        // On a busy machine it may not have run meanwhile, and the same stop would count again.
        let ran = || fs::read_to_string(format!("/proc/{tid}/task/{tid}/schedstat")).ok();
        let before = ran();
        while ran() == before || random.bool() {
            std::thread::sleep(Duration::from_micros(random.u64(100..1500)));
        }
        let mut thread = Stopped::new(tid, &memory, inode)?;
        // The `write` after each round is outside the chain, and a busy machine preempts it there
        // far more often than its share of the time.
        if thread.is_in_system_call {
            continue;
        }
        codes.refresh(&process)?;
        thread.codes = codes.clone();
        let snapshot = Snapshot {
            registers: &thread.registers,
            memory: &thread,
            regions: &codes.regions(),
            initial_sp: None,
            epoch: Some(codes.epoch()),
        };
        let (mut pcs, mut places) = (vec![thread.registers.pc.0; 256], Places(Vec::new()));
        let (count, end) = snapshot.walk(Some(&mut cache), &mut pcs[1..], &mut places);
        let in_file = |pc: &u64| {
            codes
                .at(Address(*pc))
                .filter(|it| it.mapping.inode == inode)
        };
        let anchor = pcs[..=count].iter().position(|it| in_file(it).is_some());
        let mut all = codes
            .0
            .iter()
            .map(|it| &**it)
            .filter(|it| it.mapping.inode == inode);
        let code = anchor.and_then(|it| in_file(&pcs[it])).or(all.next());
        let stack = Stack {
            pc: thread.registers.pc,
            callers: &pcs[1..=count],
            places: &places.0,
            origin: code.context("it is unmapped")?.mapping.origin(),
            thread_pointer: thread.thread_pointer,
            process: [1, 1],
        };
        let (outcome, frames) =
            recipe::run((&known.recipe, 1), &thread, &stack, &mut sent, &mut space);
        sent.0
            .iter()
            .for_each(|(&hash, parts)| names.add(&known, hash, parts, 0));
        let (natives, anchor) = (count as u32 + 1, anchor.map(|it| it as u32));
        let list = List {
            outcome,
            frames,
            natives,
            end,
            anchor,
        };
        let stack = names.stack(&known, &list, &mut stacks).unwrap_or_default();
        tally.add(runtime.language, &source, &stacks.frames_of(stack), 1);
    }
    Ok(tally)
}

fn check(runtimes: impl IntoIterator<Item = Runtime>, stops: u64) {
    let mut failures = Vec::new();
    for runtime in runtimes {
        let tally = tally(&runtime, stops).inspect(|it| println!("{}: {it}", runtime.label));
        let checked = tally.and_then(|it| it.check(runtime.language));
        failures.extend(checked.err().map(|it| format!("{}: {it:#}", runtime.label)));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn debians_python_and_node() {
    check([&PYTHON, &JAVASCRIPT].map(Runtime::installed), 1200);
}

#[test]
#[ignore = "needs the runtimes of make test-long PARTS=languages"]
fn other_builds() {
    let all: Vec<_> = Language::ALL
        .into_iter()
        .flat_map(Runtime::others)
        .collect();
    assert!(all.len() >= 3, "the runtimes are not there");
    check(all, 1200);
}
