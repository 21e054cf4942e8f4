// SPDX-License-Identifier: GPL-2.0

//! What `record` and `stats` turn on ends with them.

use crate::{
    eventually,
    subject::{command, Subject},
};
use anyhow::Result;
use framewalk::{Device, Error, Process};
use rustix::process::{kill_process, kill_process_group, Pid, Signal};
use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

tests![
    ends_with_its_file,
    their_number_is_bounded,
    record_under_any_signal,
    stats_under_any_signal,
    two_recordings_overlap
];

fn is_attached(process: &Process) -> Result<bool> {
    Ok(Device::open()?.tables(process)?.attached)
}

fn is_machine_attached() -> Result<bool> {
    Ok(Device::open()?.info()?.all_attached)
}

fn ends_with_its_file() -> Result<()> {
    let mut subject = Subject::spawn(command("loader first call forked"))?;
    subject.sample()?;
    let (parent, first, second) = (subject.process()?, Device::open()?, Device::open()?);
    for device in [&first, &second] {
        device.attach_while_open(Some(&parent))?;
        device.attach_while_open(None)?;
    }
    let child = Process::open(subject.sample()?.pid)?;
    let state = || {
        anyhow::Ok([
            is_attached(&parent)?,
            is_attached(&child)?,
            is_machine_attached()?,
        ])
    };

    first.detach_all()?;
    first.detach(&parent)?;
    drop(first);
    assert_eq!(state()?, [true; 3]);
    second.attach(&parent)?;
    drop(second);
    assert_eq!(state()?, [true, false, false]);
    subject.finish()
}

/// Each walk of a process can look at all the files that have attached it.
fn their_number_is_bounded() -> Result<()> {
    let attach = || {
        let device = Device::open()?;
        device
            .attach_while_open(Some(&Process::current()))
            .map(|()| device)
    };
    let mut devices = (0..64).map(|_| attach()).collect::<Result<Vec<_>, _>>()?;
    let refused = attach().map(drop);
    assert!(
        matches!(
            refused,
            Err(Error::Refused {
                errno: libc::EBUSY,
                ..
            })
        ),
        "{refused:?}"
    );
    devices.pop();
    Ok(attach().map(drop)?)
}

/// Starts the command around a shell, in a process group of its own. Returns it once that shell
/// runs, and the shell, which outlasts SIGHUP and SIGTERM and ends with its input.
fn start(arguments: &str) -> Result<(Child, Process)> {
    let mut child = Command::new("framewalk")
        .args(arguments.split(' '))
        .args(["--", "sh", "-c", "trap '' HUP TERM; echo $$; read _"])
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut pid = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut pid)?;
    Ok((child, Process::open(pid.trim().parse()?)?))
}

/// Signals a command, or its whole group, and waits for it alone.
fn end(child: &mut Child, signal: Signal, whole_group: bool) -> Result<()> {
    match whole_group {
        true => kill_process_group(Pid::from_child(child), signal)?,
        false => kill_process(Pid::from_child(child), signal)?,
    }
    eventually("it has ended", || Ok(child.try_wait()?.is_some()))
}

fn runs(name: &str) -> Result<bool> {
    let is_alive = |process: &Process| process.mappings().is_ok_and(|all| !all.is_empty());
    Ok(Process::all()?.any(|process| process.name().to_string() == name && is_alive(&process)))
}

fn record_under_any_signal() -> Result<()> {
    let mut subject = Subject::spawn(command("chain"))?;
    subject.sample()?;
    let by_pid = format!("-p {}", subject.child.id());
    for (signal, target) in [
        (Signal::HUP, "-a"),
        (Signal::KILL, "-a"),
        (Signal::KILL, &by_pid),
    ] {
        let (mut record, shell) = start(&format!("record -q -N -F 9 {target}"))?;
        let state = || anyhow::Ok([is_machine_attached()?, is_attached(&subject.process()?)?]);
        assert_eq!(state()?, [target == "-a", target != "-a"]);
        assert!(is_attached(&shell)?);

        end(&mut record, signal, false)?;
        assert!(
            state()? == [false; 2] && !is_attached(&shell)?,
            "{signal:?}"
        );
        drop(record);
        eventually("perf has ended", || Ok(!runs("perf")?))?;
    }
    Ok(())
}

fn stats_under_any_signal() -> Result<()> {
    let instances = || anyhow::Ok(fs::read_dir("/sys/kernel/tracing/instances")?.count());
    for (signal, whole_group) in [
        (Signal::HUP, true),
        (Signal::KILL, false),
        (Signal::KILL, true),
    ] {
        let (mut stats, shell) = start("stats")?;
        assert!(instances()? == 1 && is_attached(&shell)?);
        end(&mut stats, signal, whole_group)?;
        assert!(!is_attached(&shell).unwrap_or(false));
        eventually("its instance is gone", || Ok(instances()? == 0))?;
    }
    Ok(())
}

fn two_recordings_overlap() -> Result<()> {
    let (mut first, _) = start("record -q -N -F 9 -o first -a")?;
    let (mut second, _) = start("record -q -N -F 9 -o second -a")?;
    first.wait()?;
    assert!(is_machine_attached()?);
    second.wait()?;
    assert!(!is_machine_attached()?);

    let (mut third, _) = start("record -q -N -F 9 -o third -a")?;
    Device::open()?.attach_all()?;
    third.wait()?;
    assert!(is_machine_attached()?);
    Ok(())
}
