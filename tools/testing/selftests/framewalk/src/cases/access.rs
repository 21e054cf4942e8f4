// SPDX-License-Identifier: GPL-2.0

//! Who may do what, tried as an ordinary user.

use crate::{
    fanotify::Guard,
    kernel::{Setting, KERNEL},
    subject::{command, fresh_chain, path, Subject, CHAIN},
    user::{as_user, as_user_with, NOBODY},
};
use anyhow::Result;
use framewalk::{Address, Device, Error, Process, TableInfo};
use framewalk_testing::{
    cfi::{EhFrame, RA_COLUMN},
    shell,
};
use rustix::{
    process::{Gid, Uid},
    thread::{self, CapabilitySet},
};
use std::{os::unix::process::CommandExt, process::Command};

tests![
    the_node_is_roots,
    own_processes_only,
    security_modules_are_asked,
    perfmon_gives_no_right_to_debug,
    real_ids_count,
    the_whole_system_is_roots,
    all_memory_takes_two_capabilities,
    execute_only_file,
    reads_pass_the_permission_hook,
    rules_stay_in_their_process
];

/// A waiting subject of the user `id`, and an address in its code.
fn of_user(mut command: Command, id: u32) -> Result<(Subject, Process, u64)> {
    command.uid(id).gid(id);
    let mut subject = Subject::watched_by_cpu(command)?;
    let pc = subject.sample()?.user[0];
    let process = subject.process()?;
    Ok((subject, process, pc))
}

/// Gives the code around `pc` a rule that says it has no caller.
fn set_outermost(device: &Device, process: &Process, pc: u64) -> framewalk::Result {
    let section = EhFrame::native().fde(pc - 8, 16, &[0x07, RA_COLUMN]);
    device.set_sections(
        process,
        Address(pc - 8)..Address(pc + 8),
        None,
        &section.sections(),
    )
}

/// Whether nobody can attach, detach and list a process, and give it rules and clear them.
fn allowed(process: &Process, pc: u64) -> Result<bool> {
    let device = Device::open()?;
    let results = as_user(NOBODY, || {
        let all = Address(0)..Address(u64::MAX);
        [
            device.attach(process),
            device.detach(process),
            device.tables(process).map(drop),
            set_outermost(&device, process, pc),
            device.clear_sections(process, all),
        ]
    });
    let refused = results
        .iter()
        .all(|result| matches!(result, Err(Error::Permission { .. })));
    assert!(refused || results.iter().all(Result::is_ok), "{results:?}");
    Ok(!refused)
}

/// Checks that each request which takes the right to attach a debugger is refused.
fn assert_may_not_debug(device: &Device, process: &Process, pc: u64) {
    let results = [
        set_outermost(device, process, pc),
        device.clear_sections(process, Address(0)..Address(u64::MAX)),
        device.attach_with_memory(Some(process)),
    ];
    let is_refused = |result| matches!(result, &Err(Error::Permission { .. }));
    assert!(results.iter().all(is_refused), "{results:?}");
}

fn the_node_is_roots() -> Result<()> {
    assert!(matches!(
        as_user(NOBODY, Device::open),
        Err(Error::Permission { .. })
    ));
    Ok(())
}

fn own_processes_only() -> Result<()> {
    let may = |command, id| {
        of_user(command, id).and_then(|(_subject, process, pc)| allowed(&process, pc))
    };
    assert!(may(command("chain"), NOBODY)?);
    assert!(!may(command("chain"), 1000)?);
    assert!(!may(command("chain"), 0)?);

    shell(&format!(
        "install -m 4755 {} setuid",
        path("chain").display()
    ))?;
    assert!(!may(Command::new("./setuid"), NOBODY)?);
    assert!(!may(command("loader not_dumpable leaf"), NOBODY)?);
    Ok(())
}

/// Yama lets a user read their own processes, but not attach to them.
fn security_modules_are_asked() -> Result<()> {
    const SCOPE: &str = "/proc/sys/kernel/yama/ptrace_scope";
    crate::kernel::require("yama")?;
    let device = Device::open()?;
    let (_subject, process, pc) = of_user(command("chain"), NOBODY)?;
    let _scope = Setting::new(SCOPE, "2")?;
    as_user(NOBODY, || {
        assert_may_not_debug(&device, &process, pc);
        Ok(device.attach(&process)?)
    })
}

/// From Linux 7.3 on it gives read access, so this tells the two rights apart without Yama.
fn perfmon_gives_no_right_to_debug() -> Result<()> {
    let device = Device::open()?;
    let (_subject, process, pc) = of_user(command("chain"), 1000)?;
    let attached = as_user_with(NOBODY, CapabilitySet::PERFMON, || {
        assert_may_not_debug(&device, &process, pc);
        device.attach(&process)
    });
    assert!(attached.is_ok() || KERNEL.stock, "{attached:?}");
    Ok(())
}

/// As in a program that is setuid to the owner of the process.
fn real_ids_count() -> Result<()> {
    let device = Device::open()?;
    let (_subject, process, _) = of_user(command("chain"), NOBODY)?;
    let attach = || {
        let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        thread::set_thread_res_gid(gid, gid, gid).unwrap();
        thread::set_thread_res_uid(Uid::from_raw(1000), uid, uid).unwrap();
        device.attach(&process)
    };
    let result = std::thread::scope(|scope| scope.spawn(attach).join().unwrap());
    assert!(
        matches!(result, Err(Error::Permission { .. })),
        "{result:?}"
    );
    Ok(())
}

fn the_whole_system_is_roots() -> Result<()> {
    let device = Device::open()?;
    let tries = || {
        [
            device.attach_all(),
            device.detach_all(),
            device.shared_tables().map(drop),
            device.drop_unused().map(drop),
        ]
    };
    assert!(as_user(NOBODY, tries)
        .iter()
        .all(|result| matches!(result, Err(Error::Permission { .. }))));
    assert!(!device.info()?.all_attached);
    Ok(())
}

fn all_memory_takes_two_capabilities() -> Result<()> {
    let (admin, ptrace) = (CapabilitySet::SYS_ADMIN, CapabilitySet::SYS_PTRACE);
    let device = Device::open()?;
    let attach = |kept| as_user_with(NOBODY, kept, || device.attach_with_memory(None));
    for refused in [admin, ptrace].map(attach) {
        assert!(
            matches!(refused, Err(Error::Permission { .. })),
            "{refused:?}"
        );
    }
    assert!(!device.info()?.all_attached);
    Ok(attach(admin | ptrace)?)
}

/// It has a table, of which its user learns nothing.
fn execute_only_file() -> Result<()> {
    Device::open()?.attach_all()?;
    let command = fresh_chain("secret")?;
    shell("chmod 711 secret")?;
    let (subject, process, pc) = of_user(command, NOBODY)?;
    assert!(!allowed(&process, pc)?);
    subject.expect_all(&[CHAIN])
}

/// A build's reads are refused as any others are, here by a fanotify listener.
fn reads_pass_the_permission_hook() -> Result<()> {
    crate::kernel::require("fanotify")?;
    let command = fresh_chain("guarded")?;
    let guard = Guard::on(c"guarded")?;
    let mut subject = Subject::spawn(command)?;
    subject.sample()?;

    let (device, process) = (Device::open()?, subject.process()?);
    let has_table = || -> Result<bool> {
        device.attach(&process)?;
        let tables = device.tables(&process)?.tables;
        let is_ours = |table: &&TableInfo| table.path.as_bytes().ends_with(b"/guarded");
        Ok(tables.iter().find(is_ours).unwrap().error.is_none())
    };
    guard.deny(true);
    assert!(!has_table()?);
    guard.deny(false);
    assert!(has_table()?);
    Ok(())
}

fn rules_stay_in_their_process() -> Result<()> {
    let device = Device::open()?;
    device.attach_all()?;
    let (mut theirs, process, pc) = of_user(command("chain-no-pie"), NOBODY)?;
    let mut ours = Subject::spawn(command("chain-no-pie"))?;
    assert_eq!(pc, ours.sample()?.user[0]);
    as_user(NOBODY, || set_outermost(&device, &process, pc))?;
    theirs.expect("inner")?;
    ours.expect_all(&[CHAIN])
}
