// SPDX-License-Identifier: GPL-2.0

//! Shared tables: who causes them, who uses them, and when they go.

use crate::{
    chain::{assert_chain, assert_part_of, shape},
    script::framewalk_on,
    subject::{
        attached, command, fresh_chain, loader_with_copy, name, path, Subject, CHAIN, PLUGIN, PROBE,
    },
    tables::{assert_tables, tables_of},
};
use anyhow::Result;
use framewalk::{Device, Process};
use framewalk_testing::{
    module,
    perf::{Event, Mode, Scope, Trigger},
    pin, shell,
};
use std::{
    fs,
    process::{Command, Stdio},
};

tests![
    first_sample_of_brief_programs,
    one_table_for_200_processes,
    attach_and_detach,
    attach_all,
    attach_all_parameter,
    anybody_uses_a_table,
    changed_file_drops_its_table,
    a_write_that_only_ctime_shows,
    unmount_is_not_blocked,
    unused_tables_go,
];

/// Copies `brief` and its library to new files.
fn fresh_brief(files: &[(&str, Vec<u8>)]) -> Result<Command> {
    for (name, bytes) in files {
        let _ = fs::remove_file(name);
        fs::write(name, bytes)?;
    }
    fs::set_permissions("brief", std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    Ok(Command::new("./brief"))
}

fn first_sample_of_brief_programs() -> Result<()> {
    let files = ["brief", "libconstructor.so"].map(|name| (name, fs::read(path(name)).unwrap()));

    // One run waits at each probe, so that its stacks can be named. All others must be like it.
    let mut reference = Subject::spawn(attached(fresh_brief(&files)?)?)?;
    let mut expected = Vec::new();
    for chain in ["constructor ld.so", "in_child …", "in_thread libc"] {
        let sample = reference.sample()?;
        assert_chain(&name(&sample)?, chain)?;
        expected.push(shape(&sample.user));
    }
    reference.finish()?;

    pin(0)?;
    Device::open()?.attach(&Process::current())?;
    // The dynamic linker's brk() is the first system call of all.
    let filter = format!("id == 4000 || id == {}", libc::SYS_brk);
    let trigger = Trigger::Tracepoint("raw_syscalls/sys_enter", Some(&filter));
    let mut event = Event::open(trigger, Scope::Children { cpu: 0 }, Mode::Immediate)?;
    let before = Device::open()?.stats()?;
    let runs = if crate::OPTIONS.long { 1000 } else { 100 };
    for run in 0..runs {
        assert!(fresh_brief(&files)?
            .stdin(Stdio::null())
            .status()?
            .success());
        let mut shapes: Vec<_> = event.take().iter().map(|it| shape(&it.user)).collect();
        assert!(shapes[0].len() >= 4, "run {run}: {shapes:x?}");
        shapes.retain(|shape| expected.iter().any(|probe| probe[0] == shape[0]));
        assert_eq!(shapes, expected, "run {run}");
    }
    let walked = Device::open()?.stats()?.since(&before);
    assert_eq!(walked.ended(framewalk::End::Complete), walked.all_walks());
    assert!(
        walked.all_walks() >= 4 * runs && walked.builds >= 2 * runs,
        "{walked:?}"
    );
    Ok(())
}

fn one_table_for_200_processes() -> Result<()> {
    let (device, me) = (Device::open()?, Process::current());
    // The tables of the files that stay are there from the start.
    device.attach(&me)?;
    let before = device.stats()?;
    let libc = me
        .mappings()?
        .into_iter()
        .find(|mapping| mapping.path.to_string().ends_with("/libc.so.6"))
        .unwrap();
    fs::copy(libc.path.as_path(), "libc.so.6")?;

    let mut command = fresh_chain("chain")?;
    command.env("LD_LIBRARY_PATH", ".").stdin(Stdio::piped());
    pin(0)?;
    let mut event = Event::open(PROBE, Scope::Children { cpu: 0 }, Mode::Immediate)?;
    let children = (0..200)
        .map(|_| command.spawn())
        .collect::<Result<Vec<_>, _>>()?;
    let mut samples = Vec::new();
    for _ in 0..1200 {
        if samples.len() < 200 {
            std::thread::sleep(std::time::Duration::from_millis(100));
            samples.extend(event.take());
        }
    }
    assert_chain(&name(&samples[199])?, CHAIN)?;
    assert!(samples
        .iter()
        .all(|sample| sample.user.len() == samples[199].user.len()));
    assert_eq!(
        tables_of(&fs::canonicalize("libc.so.6")?.display().to_string())?,
        1
    );
    assert_tables(before.tables + 2)?;

    children
        .into_iter()
        .try_for_each(|mut child| child.wait().map(drop))?;
    ["libc.so.6", "chain"]
        .into_iter()
        .try_for_each(fs::remove_file)?;
    assert_tables(before.tables)?;
    assert_eq!(device.stats()?.table_bytes, before.table_bytes);
    Ok(())
}

fn attach_and_detach() -> Result<()> {
    for detach in [false, true] {
        module::reload("")?;
        let mut command = command("loader first call forked executes");
        command.env("PROGRAM", path("chain"));
        let mut subject = Subject::spawn(command)?;
        assert_part_of(&subject.next()?, PLUGIN)?;
        assert!(framewalk_on("attach", &subject)?.contains("(loader)"));
        if detach {
            framewalk_on("detach", &subject)?;
        }
        subject.expect("leaf plugin call forked …")?;
        assert_eq!(subject.next()?.starts_with("inner middle outer"), !detach);
        assert_eq!(
            Device::open()?.tables(&subject.process()?)?.attached,
            !detach
        );
    }
    Ok(())
}

fn attach_all() -> Result<()> {
    let mut running = Subject::spawn(fresh_chain("running")?)?;
    assert_part_of(&running.next()?, CHAIN)?;
    shell("framewalk attach --all")?;
    running.expect_all(&[CHAIN])?;
    Subject::spawn(fresh_chain("later")?)?.expect(CHAIN)?;
    shell("framewalk detach --all")?;
    assert!(!Subject::spawn(fresh_chain("last")?)?
        .next()?
        .contains("middle outer"));
    Ok(())
}

fn attach_all_parameter() -> Result<()> {
    let mut running = Subject::spawn(fresh_chain("running")?)?;
    running.sample()?;
    shell("rmmod framewalk; modprobe framewalk attach_all=1")?;
    running.expect_all(&[CHAIN])?;
    Subject::spawn(fresh_chain("later")?)?.expect(CHAIN)
}

fn anybody_uses_a_table() -> Result<()> {
    Subject::start("chain")?.expect_all(&[CHAIN, CHAIN])?;
    let builds = Device::open()?.stats()?.builds;
    Subject::spawn(command("chain"))?.expect_all(&[CHAIN, CHAIN])?;
    assert_eq!(Device::open()?.stats()?.builds, builds);
    Ok(())
}

/// Even a process that is not attached must not be left with the old one.
fn changed_file_drops_its_table() -> Result<()> {
    let first = loader_with_copy("first call")?;
    let mut second = command("loader rewritten call");
    second.env("FIRST", fs::canonicalize("first.so")?);
    Subject::spawn(attached(first)?)?.expect_all(&[PLUGIN])?;
    assert_eq!(tables_of("/first.so")?, 1);
    let tables = Device::open()?.stats()?.tables;
    assert!(!Subject::spawn(second)?.next()?.contains("plugin call"));
    assert_eq!(tables_of("/first.so")?, 0);

    // It is replaced once somebody needs it.
    let mut third = command("loader first call");
    third.env("FIRST", fs::canonicalize("first.so")?);
    Subject::spawn(attached(third)?)?.expect_all(&[PLUGIN])?;
    assert_tables(tables)
}

/// ramfs counts no versions of a file, and the size and the time of modification are put back.
fn a_write_that_only_ctime_shows() -> Result<()> {
    shell("mkdir mount; mount -t ramfs none mount")?;
    let run = |library| {
        // Times can be as coarse as a tick.
        shell(&format!(
            "cd mount; sleep 0.02; cat {:?} > library
            truncate -s 256K library; touch -d 2020-01-01 library",
            path(library)
        ))?;
        let mut loader = command("loader first call");
        loader.env("FIRST", "mount/library");
        Subject::spawn(attached(loader)?)?.expect_all(&[PLUGIN])
    };
    let result = ["first.so", "second.so"].into_iter().try_for_each(run);
    shell("umount --lazy mount").and(result)
}

fn unmount_is_not_blocked() -> Result<()> {
    shell("mkdir mount; mount -t tmpfs none mount")?;
    Subject::spawn(attached(fresh_chain("mount/chain")?)?)?.expect_all(&[CHAIN, CHAIN])?;
    assert_eq!(tables_of("mount/chain")?, 1);
    shell("umount mount")?;
    assert_eq!(tables_of("mount/chain")?, 0);
    Ok(())
}

/// A tmpfs inode is never reclaimed, so it is the module that lets the table go.
fn unused_tables_go() -> Result<()> {
    for way in ["echo 2 > /proc/sys/vm/drop_caches", "framewalk prune"] {
        let mut running = Subject::spawn(attached(fresh_chain("running")?)?)?;
        running.expect(CHAIN)?;
        Subject::spawn(attached(fresh_chain("unused")?)?)?.expect_all(&[CHAIN, CHAIN])?;
        assert_eq!(tables_of("/unused")?, 1);
        shell(way)?;
        assert_eq!(
            (tables_of("/unused")?, tables_of("/running")?),
            (0, 1),
            "{way}"
        );
        running.expect_all(&[CHAIN])?;
    }
    Ok(())
}
