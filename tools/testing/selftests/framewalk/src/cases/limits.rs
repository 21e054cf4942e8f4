// SPDX-License-Identifier: GPL-2.0

//! Limits on memory and work, and what happens when they or the machine say no.

use crate::{
    cgroup::Cgroup,
    note,
    raw::{request, Arena, Raw},
    stalling::Stalling,
    subject::{command, fresh_chain, path, Subject, CHAIN},
    tables::{assert_tables, tables_of},
    user::{as_user, NOBODY},
};
use anyhow::Result;
use framewalk::{abi::*, Device, Process};
use framewalk_testing::{
    cfi::{uleb, EhFrame, RA_COLUMN},
    module, output, shell,
};
use libc::*;
use std::{
    fs, io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
};

tests![
    quotas,
    a_refused_table_costs_its_user_nothing,
    a_user_pays_for_their_namespaces,
    a_full_quota_is_not_remembered,
    work_and_rules,
    private_tables_are_charged_to_the_cgroup,
    every_allocation_can_fail,
    every_allocation_of_a_build_can_fail,
];

/// A section of `functions` functions, each of 16 bytes and 8 rows.
fn section(start: u64, functions: u64) -> EhFrame {
    let rows = b"\x42\x0e\x10\x42\x0e\x20".repeat(4);
    (0..functions).fold(EhFrame::native(), |section, i| {
        section.fde(start + 16 * i, 16, &rows)
    })
}

/// Registers tables of about 17 KiB until that fails. Returns how many fitted, and the errno.
fn fill(raw: &Raw, start: u64) -> (u64, i32) {
    let set = |at: u64| {
        raw.set(&request(
            at,
            16 << 10,
            FRAMEWALK_SECTION_EH_FRAME,
            &section(at, 1024).bytes,
        ))
    };
    (0..16)
        .map(|i| (i, set(start + (i << 14))))
        .find(|&(_, errno)| errno != 0)
        .unwrap()
}

/// How many this process has.
fn private_tables() -> Result<usize> {
    let tables = Device::open()?.tables(&Process::current())?.tables;
    Ok(tables.iter().filter(|table| table.private).count())
}

fn quotas() -> Result<()> {
    let arena = Arena::new(1 << 20);
    for (parameter, errno) in [
        ("max_process_kb", EDQUOT),
        ("max_user_kb", EDQUOT),
        ("max_total_kb", ENOSPC),
    ] {
        module::reload(&format!("{parameter}=64"))?;
        assert_eq!(fill(&Raw::open()?, arena.start), (3, errno), "{parameter}");
        assert_eq!(private_tables()?, 3);
    }

    // One user cannot use up another's.
    module::reload("max_user_kb=64")?;
    let raw = Raw::open()?;
    assert_eq!(as_user(NOBODY, || fill(&raw, arena.start)), (3, EDQUOT));
    assert_eq!(
        as_user(1000, || fill(&raw, arena.start + (1 << 19))),
        (3, EDQUOT)
    );
    assert_eq!(private_tables()?, 6);
    Ok(())
}

/// The user has room for three tables, and the machine only for one more.
fn a_refused_table_costs_its_user_nothing() -> Result<()> {
    module::reload("max_user_kb=64 max_total_kb=80")?;
    let (raw, arena) = (Raw::open()?, Arena::new(1 << 20));
    assert_eq!(as_user(1000, || fill(&raw, arena.start)), (3, EDQUOT));
    for fitted in [1, 0, 0, 0] {
        let filled = as_user(NOBODY, || fill(&raw, arena.start + (1 << 19)));
        assert_eq!(filled, (fitted, ENOSPC));
    }
    Ok(())
}

/// Registers a table as the user 2000, from inside a user namespace that `owner` has made. Returns
/// the errno.
fn register_in_namespace_of(owner: u32, at: u64) -> Result<i32> {
    let mut unshare = Command::new("unshare");
    unshare.arg("--user").arg(path("chain")).uid(owner);
    let mut holder = Subject::watched_by_cpu(unshare)?;
    let pid = holder.sample()?.pid;
    fs::write(format!("/proc/{pid}/uid_map"), "0 2000 1")?;
    let namespace = fs::File::open(format!("/proc/{pid}/ns/user"))?;

    let (raw, bytes) = (Raw::open()?, section(at, 1024).bytes);
    let register = move || {
        // SAFETY: Neither call takes a pointer.
        if unsafe { setns(namespace.as_raw_fd(), CLONE_NEWUSER) != 0 || setuid(0) != 0 } {
            return Err(io::Error::last_os_error());
        }
        let errno = raw.set(&request(at, 16 << 10, FRAMEWALK_SECTION_EH_FRAME, &bytes));
        // SAFETY: This is the child, which has nothing to clean up.
        unsafe { _exit(errno) }
    };
    // Only a process with one thread can enter the namespace.
    // SAFETY: The closure only makes system calls.
    let status = unsafe { Command::new("false").pre_exec(register) }.status()?;
    Ok(status.code().unwrap())
}

/// Otherwise each of a user's subordinate ids would bring a quota of its own.
fn a_user_pays_for_their_namespaces() -> Result<()> {
    module::reload("max_user_kb=64")?;
    let (raw, arena) = (Raw::open()?, Arena::new(1 << 20));
    assert_eq!(as_user(NOBODY, || fill(&raw, arena.start)), (3, EDQUOT));
    let free = arena.start + (1 << 19);
    assert_eq!(register_in_namespace_of(NOBODY, free)?, EDQUOT);
    assert_eq!(register_in_namespace_of(1000, free)?, 0);
    Ok(())
}

fn a_full_quota_is_not_remembered() -> Result<()> {
    module::reload("max_user_kb=4096")?;
    let (device, raw, me, arena) = (
        Device::open()?,
        Raw::open()?,
        Process::current(),
        Arena::new(16 << 20),
    );
    device.attach(&me)?;
    let mut at = arena.start;
    for functions in [1024, 1] {
        while raw.set(&request(
            at,
            16 * functions,
            FRAMEWALK_SECTION_EH_FRAME,
            &section(at, functions).bytes,
        )) == 0
        {
            at += 16 * functions;
        }
    }
    assert!(!Subject::spawn(fresh_chain("chain")?)?
        .next()?
        .contains("middle outer"));

    let tables = device
        .tables(&me)?
        .tables
        .iter()
        .filter(|table| table.private)
        .count() as u64;
    let all = device.stats()?.tables;
    device.clear_sections(&me, framewalk::Address(arena.start)..framewalk::Address(at))?;
    assert_tables(all - tables)?;
    Subject::spawn(Command::new("./chain"))?.expect(CHAIN)
}

fn work_and_rules() -> Result<()> {
    let (raw, arena) = (Raw::open()?, Arena::new(4 << 20));
    let set = |section: &EhFrame| {
        raw.set(&request(
            arena.start,
            4 << 20,
            FRAMEWALK_SECTION_EH_FRAME,
            &section.bytes,
        ))
    };
    let long = [&b"\x0c\x07\x08\x90\x01"[..], &[0; 100_000]].concat();

    // Many FDEs over one long CIE take linear time. Over more CIEs than are remembered, they are
    // refused.
    for (count, errno) in [(1, 0), (20, EFBIG)] {
        let cies = (0..count).fold(EhFrame::blank(), |section, _| section.cie(RA_COLUMN, &long));
        let size = cies.bytes.len() / count;
        let section = (0..20_000).fold(cies, |section, i| {
            section.fde_of(i % count * size, arena.start + 16 * i as u64, 16, b"")
        });
        assert_eq!(set(&section), errno);
    }

    let distinct: Vec<u8> = (0..70_000)
        .flat_map(|i| [vec![0x41, 0x0e], uleb(16 * i)].concat())
        .collect();
    assert_eq!(
        set(&EhFrame::native().fde(arena.start, 80_000, &distinct)),
        EFBIG
    );
    assert_eq!(private_tables()?, 1);
    Ok(())
}

fn private_tables_are_charged_to_the_cgroup() -> Result<()> {
    let mut subject = Subject::spawn(command("chain"))?;
    subject.sample()?;
    let group = Cgroup::new("payer")?;
    let mut register = Command::new("framewalk");
    register.args(["register", &subject.child.id().to_string()]);
    output(&mut group.holding(register)?)?;
    let tables = Device::open()?.tables(&subject.process()?)?.tables;
    let bytes: u64 = tables.iter().filter(|t| t.private).map(|t| t.bytes).sum();
    let least = if crate::ARM { 32 << 10 } else { 64 << 10 };
    assert!(bytes > least && group.kernel_bytes()? >= bytes);
    Ok(())
}

/// Lets allocations that may sleep fail too, and keeps the failures out of the log.
fn prepare_failslab() -> Result<()> {
    crate::kernel::require("failslab")?;
    shell("cd /sys/kernel/debug/failslab; echo N > ignore-gfp-wait; echo 0 > verbose")?;
    Ok(())
}

/// Calls `f` with its first allocation failing, then its second, and so on until none is left.
/// Only those count that `f` makes between two calls of its argument. Returns their number.
fn with_each_allocation_failing(mut f: impl FnMut(&dyn Fn()) -> Result<()>) -> Result<u32> {
    use std::os::unix::fs::FileExt;
    let control = fs::OpenOptions::new()
        .read(true)
        .write(true)
        .open("/proc/thread-self/fail-nth")?;
    for nth in 1u32.. {
        let (arm, left) = (nth.to_string(), std::cell::Cell::new(None));
        // The first call arms it, and the second disarms it.
        f(&|| match left.replace(Some(false)) {
            None => drop(control.write_at(arm.as_bytes(), 0)),
            Some(_) => {
                let mut count = [0];
                control
                    .read_at(&mut count, 0)
                    .and(control.write_at(b"0", 0))
                    .unwrap();
                left.set(Some(count != *b"0"));
            }
        })?;
        if left.get() == Some(true) {
            return Ok(nth - 1);
        }
    }
    unreachable!()
}

fn every_allocation_can_fail() -> Result<()> {
    prepare_failslab()?;
    let (device, raw, me, arena) = (
        Device::open()?,
        Raw::open()?,
        Process::current(),
        Arena::new(1 << 20),
    );
    let ranges = || {
        Ok::<_, anyhow::Error>(
            device
                .tables(&me)?
                .tables
                .iter()
                .filter(|t| t.private)
                .map(|t| (t.start, t.end))
                .collect::<Vec<_>>(),
        )
    };
    let set = |at: u64, bytes: &[u8], size| {
        raw.set(&request(at, size, FRAMEWALK_SECTION_EH_FRAME, bytes))
    };
    let restore = || {
        (0..8)
            .map(|i| arena.start + 4096 * i)
            .for_each(|at| assert_eq!(set(at, &section(at, 4).bytes, 4096), 0))
    };
    restore();
    let (before, replacement) = (
        ranges()?,
        section(arena.start, 500).fde(arena.start - 1, 2, b""),
    );
    let count = with_each_allocation_failing(|toggle| {
        toggle();
        let errno = set(arena.start, &replacement.bytes, 3 * 4096);
        toggle();
        // vmalloc can stand in for a failed kmalloc.
        assert!(
            errno == 0 || (errno == ENOMEM && ranges()? == before),
            "{errno}"
        );
        restore();
        Ok(())
    })?;
    note(format!("{count} allocations in SET_SECTIONS"));
    assert!(count > 20);

    // A file's table: the failure is not remembered.
    fs::copy(path("chain-static"), "chain-static")?;
    let mut subject = Subject::spawn(Command::new("./chain-static"))?;
    subject.sample()?;
    let process = subject.process()?;
    let count = with_each_allocation_failing(|toggle| {
        fs::File::open("chain-static")?.set_modified(std::time::SystemTime::now())?;
        toggle();
        let result = device.attach(&process);
        toggle();
        assert!(result.is_err() || tables_of("/chain-static")? == 1);
        device.attach(&process)?;
        assert_eq!(tables_of("/chain-static")?, 1);
        Ok(())
    })?;
    note(format!("{count} allocations in ATTACH"));
    assert!(count > 5);
    subject.expect_all(&[CHAIN])
}

/// The worker is caught in its first read of the file, which tells who it is.
fn every_allocation_of_a_build_can_fail() -> Result<()> {
    prepare_failslab()?;
    let (device, me) = (Device::open()?, Process::current());
    device.attach(&me)?;
    device.detach(&me)?;
    let (before, mut refusals) = (device.stats()?, 0);
    for nth in 1u32.. {
        let server = Stalling::mount(&format!("stalling{nth}"), fs::read(path("first.so"))?)?;
        let mut subject = Subject::spawn(server.loader("first leaf call"))?;
        subject.sample()?;
        let process = subject.process()?;
        let left = std::thread::scope(|scope| {
            let attach = scope.spawn(|| device.attach(&process));
            let control = format!("/proc/{}/fail-nth", server.wait_for_read());
            fs::write(&control, nth.to_string())?;
            server.release();
            drop(attach.join().unwrap());
            let left = fs::read_to_string(&control)?;
            fs::write(&control, "0").map(|()| left)
        })?;
        refusals += 1 - tables_of(&format!("stalling{nth}/file"))?;
        device.attach(&process)?;
        subject.expect_all(&[crate::subject::PLUGIN])?;
        if left.trim() != "0" {
            note(format!(
                "{} allocations in a build, {refusals} refusals",
                nth - 1
            ));
            break;
        }
    }
    assert!(refusals > 10 && device.stats()?.since(&before).failed_builds > 10);
    Ok(())
}
