// SPDX-License-Identifier: GPL-2.0

//! Being attached must never kill or stall a program, nor cost another its stacks.

use crate::{
    cgroup::Cgroup,
    chain::assert_chain,
    eventually,
    kernel::{self, Setting},
    note,
    raw::Arena,
    script::framewalk_on,
    stalling::Stalling,
    subject::{
        attached, command, fresh_chain, loader_with_copy, name, path, Subject, CHAIN, EXACT_CHAIN,
        PLUGIN, PROBE,
    },
    tables::tables_of,
    user::{as_user, NOBODY},
    OPTIONS,
};
use anyhow::Result;
use framewalk::{Device, End, Process};
use framewalk_testing::{
    large_library, module,
    perf::{Event, Mode, Scope, Trigger},
    pin, shell,
};
use std::{
    fs,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Command, Stdio},
};

tests![
    memory_limits,
    a_herd_causes_one_build,
    the_first_mapper_is_frozen_or_killed,
    a_wait_is_bounded,
    stalls_hold_up_only_their_user,
    stalls_take_nothing_from_whoever_attaches,
    a_stalled_file_system_leaves_room_for_others,
    a_users_refusal_denies_no_other,
    slots_are_kept_for_root,
    attach_all_passes_a_stalled_file,
    a_jits_file_is_left_alone,
    a_refusal_for_quota_is_remembered,
    changes_of_metadata,
    changes_of_metadata_keep_private_tables,
    a_disguised_write,
    only_the_profiled_wait_for_a_check,
    a_check_that_finds_no_slot_comes_later,
    a_wait_lets_the_machine_suspend,
];

fn succeeds(mut command: Command) -> Result<bool> {
    let quiet = command.stdin(Stdio::null()).stdout(Stdio::null());
    Ok(quiet.status()?.success())
}

/// Whether a program runs in a cgroup with so much memory, and what the kernel then holds for it.
fn runs_within(megabytes: u64, command: Command) -> Result<(bool, u64)> {
    let group = Cgroup::new("limited")?;
    group.set("memory.max", megabytes << 20)?;
    group.set("memory.swap.max", 0)?;
    let ran = succeeds(group.holding(command)?)?;
    Ok((ran, group.kernel_bytes()?))
}

/// The program maps a large library, and then takes nearly all the memory that it may.
fn memory_limits() -> Result<()> {
    let (device, library) = (Device::open()?, large_library());
    let hungry = |megabytes: u64| {
        let mut loader = command("loader first hungry");
        let kilobytes = megabytes * 1024 * 63 / 64 - 1536;
        loader
            .env("FIRST", &library)
            .env("KILOBYTES", kilobytes.to_string());
        loader
    };
    let bpftrace = || {
        let mut bpftrace = Command::new("bpftrace");
        bpftrace.arg("--version");
        bpftrace
    };
    // The programs' own pages are in memory, and so are not charged to the cgroup.
    assert!(succeeds(hungry(4))? && succeeds(bpftrace())?);

    let limits: Vec<u64> = match OPTIONS.long {
        true => (4..=64).step_by(4).collect(),
        false => vec![4, 16, 64],
    };
    for (round, megabytes) in limits.into_iter().enumerate() {
        device.detach_all()?;
        device.drop_unused()?;
        let programs = || [hungry(megabytes), bpftrace()].into_iter();
        let unattached = programs().map(|program| Ok(runs_within(megabytes, program)?.0));
        let unattached = unattached.collect::<Result<Vec<_>>>()?;
        assert!(unattached[0], "{megabytes} MiB");

        // Whoever attaches is outside the cgroup, or else inside.
        if round % 2 == 1 {
            device.attach_all()?;
        }
        for (program, ran) in programs().zip(unattached) {
            let program = if round % 2 == 1 {
                program
            } else {
                attached(program)?
            };
            let (runs, kernel) = runs_within(megabytes, program)?;
            assert!(
                (runs || !ran) && kernel < 1 << 20,
                "{megabytes} MiB: {kernel} bytes"
            );
        }
        assert_eq!(tables_of(&library)?, 1, "{megabytes} MiB");
    }
    Ok(())
}

fn stalling(directory: &str) -> Result<Stalling> {
    Stalling::mount(directory, fs::read(path("first.so"))?)
}

/// Builds the tables that every run of the `loader` subject needs.
fn warm_up() -> Result<()> {
    Subject::start("loader leaf")?.expect_all(&["leaf …"])
}

/// Waits until a process is held up by the build for a file that it has mapped.
fn wait_until_held_up(pid: u32) -> Result<()> {
    let (device, process) = (Device::open()?, Process::open(pid)?);
    eventually("it waits for a table", || {
        let is_pending = device
            .tables(&process)?
            .tables
            .iter()
            .any(|table| table.pending);
        Ok(is_pending && fs::read_to_string(format!("/proc/{pid}/stat"))?.contains(") D "))
    })
}

fn a_herd_causes_one_build() -> Result<()> {
    warm_up()?;
    pin(0)?;
    let (server, before) = (stalling("cold")?, Device::open()?.stats()?);
    let mut event = Event::open(PROBE, Scope::Children { cpu: 0 }, Mode::Immediate)?;
    let mut loader = attached(server.loader("first call"))?;
    let herd = (0..32).map(|_| loader.stdin(Stdio::piped()).spawn());
    let herd = herd.collect::<Result<Vec<_>, _>>()?;
    herd.iter()
        .try_for_each(|child| wait_until_held_up(child.id()))?;
    server.release();

    let mut samples = Vec::new();
    eventually("each has a sample", || {
        samples.extend(event.take());
        Ok(samples.len() == herd.len())
    })?;
    assert_chain(&name(&samples[0])?, PLUGIN)?;
    let done = Device::open()?.stats()?.since(&before);
    assert!(samples
        .iter()
        .all(|sample| sample.user.len() == samples[0].user.len()));
    assert_eq!(
        (done.builds, done.failed_builds, done.ended(End::Complete)),
        (1, 0, 32)
    );
    herd.into_iter()
        .try_for_each(|mut child| Ok(child.wait().map(drop)?))
}

fn the_first_mapper_is_frozen_or_killed() -> Result<()> {
    warm_up()?;
    for way in ["cgroup.freeze", "cgroup.kill"] {
        let (server, group) = (stalling(way)?, Cgroup::new("first")?);
        let before = Device::open()?.stats()?.builds;
        let mut first = Subject::spawn(group.holding(attached(server.loader("first call"))?)?)?;
        wait_until_held_up(first.child.id())?;
        let second = Subject::spawn(attached(server.loader("first call"))?)?;
        wait_until_held_up(second.child.id())?;

        match way {
            "cgroup.kill" => group.kill()?,
            _ => group.set(way, 1)?,
        }
        if way == "cgroup.kill" {
            assert_eq!(first.child.wait()?.signal(), Some(libc::SIGKILL));
        }
        server.release();
        second.expect_all(&[PLUGIN])?;
        assert_eq!(Device::open()?.stats()?.builds, before + 1);
    }
    Ok(())
}

/// The file never answers, and the program does not touch it until it does.
fn a_wait_is_bounded() -> Result<()> {
    shell("rmmod framewalk; modprobe framewalk")?;
    assert_eq!(Device::open()?.info()?.limits["max_wait_ms"], 2000);
    let server = stalling("stalled")?;
    let mut subject = Subject::spawn(attached(server.loader("first leaf call"))?)?;
    subject.sample()?;
    let status = framewalk_on("status", &subject)?;
    assert!(
        status.contains("stalled/file: its table is still being built"),
        "{status}"
    );

    Device::open()?.drop_unused()?;
    assert_eq!(
        module::unload().unwrap_err().raw_os_error(),
        Some(libc::EWOULDBLOCK)
    );
    server.release();
    eventually("it has a table", || Ok(tables_of("stalled/file")? == 1))?;
    subject.expect_all(&[PLUGIN])
}

fn stalls_hold_up_only_their_user() -> Result<()> {
    module::reload("max_wait_ms=200")?;
    let (device, mut stuck) = (Device::open()?, Vec::new());
    for number in 0..10 {
        let server = stalling(&format!("stalled{number}"))?;
        let mut subject = Subject::spawn(attached(server.loader("leaf as_nobody first leaf"))?)?;
        subject.sample()?;
        device.attach(&subject.process()?)?;
        subject.sample()?;
        stuck.push((subject, server));
    }
    let tables = device.shared_tables()?;
    let count = |why: &str| {
        let errors = tables.iter().filter_map(|table| table.error.as_ref());
        errors.filter(|error| error.contains(why)).count()
    };
    assert_eq!(
        (count("still being built"), count("too many builds")),
        (8, 2)
    );

    let mut other = fresh_chain("other")?;
    other.uid(NOBODY - 1);
    device.attach_all()?;
    assert!(succeeds(other)?);
    eventually("it has a table", || Ok(tables_of("/other")? == 1))
}

/// Starts a process of `user` that has mapped `file`, and is attached or not.
fn mapping(file: &Path, user: u32, attach: bool) -> Result<Subject> {
    let mut loader = command("loader first leaf");
    loader.env("FIRST", file).uid(user).gid(user);
    let mut subject = Subject::watched_by_cpu(if attach { attached(loader)? } else { loader })?;
    subject.sample()?;
    Ok(subject)
}

fn stalls_take_nothing_from_whoever_attaches() -> Result<()> {
    let servers = (0..10).map(|number| stalling(&format!("stalled{number}")));
    let servers = servers.collect::<Result<Vec<_>>>()?;
    module::reload("max_wait_ms=2000")?;
    warm_up()?;
    let files = servers
        .iter()
        .flat_map(|server| (0..4).map(|number| server.file(number)));
    let users = [NOBODY, NOBODY - 1].into_iter().cycle();
    let stuck = files
        .zip(users)
        .map(|(file, user)| mapping(&file, user, false));
    let stuck = stuck.collect::<Result<Vec<_>>>()?;

    // Each request waits until its builds have been seen to stall, so they are made together.
    let device = &Device::open()?;
    std::thread::scope(|scope| {
        for subject in &stuck {
            let process = subject.process().unwrap();
            scope.spawn(move || device.attach(&process).unwrap());
        }
    });
    Subject::spawn(attached(fresh_chain("roots")?)?)?.expect(CHAIN)?;
    assert_eq!(tables_of("/roots")?, 1);
    Ok(())
}

fn a_stalled_file_system_leaves_room_for_others() -> Result<()> {
    module::reload("max_wait_ms=200")?;
    let server = stalling("stalled")?;
    let stuck = (0..10).map(|number| mapping(&server.file(number), 0, true));
    let _stuck = stuck.collect::<Result<Vec<_>>>()?;
    assert!(succeeds(attached(fresh_chain("other")?)?)?);
    eventually("it has a table", || Ok(tables_of("/other")? == 1))
}

/// How many files have no table for this reason.
fn files_without_table(why: &str) -> Result<usize> {
    let tables = Device::open()?.shared_tables()?;
    let errors = tables.iter().filter_map(|table| table.error.as_ref());
    Ok(errors.filter(|error| error.contains(why)).count())
}

/// Has `user` map a file in this process, and so ask for its table.
fn map_as(user: u32, file: &Path) -> Result<()> {
    let (file, arena) = (fs::File::open(file)?, Arena::new(256 << 10));
    Ok(as_user(user, || arena.map(&file, 0))?)
}

/// Attaches this process, and has each of `users` start as many builds as one may, which stall.
fn stall_builds_of(users: std::ops::Range<u32>) -> Result<[Stalling; 2]> {
    module::reload("max_wait_ms=20")?;
    Device::open()?.attach(&Process::current())?;
    eventually("our own tables are built", || {
        Ok(files_without_table("still being built")? == 0)
    })?;
    let servers = [stalling("one")?, stalling("two")?];
    for (user, first) in users.zip((0..).step_by(4)) {
        for server in &servers {
            (first..first + 4).try_for_each(|number| map_as(user, &server.file(number)))?;
        }
    }
    Ok(servers)
}

/// Whether the file `library` gets a table when `user` maps it, while so many builds are stalled.
fn gets_a_table(user: u32, stalled: usize) -> Result<bool> {
    map_as(user, "library".as_ref())?;
    eventually("its build ends", || {
        Ok(files_without_table("still being built")? <= stalled)
    })?;
    Ok(tables_of("/library")? == 1)
}

fn a_users_refusal_denies_no_other() -> Result<()> {
    fs::copy(path("first.so"), "library")?;
    let _servers = stall_builds_of(1000..1001)?;
    assert!(!gets_a_table(1000, 8)?);
    assert_eq!(files_without_table("too many builds")?, 1);
    assert!(gets_a_table(1001, 8)?);
    Ok(())
}

/// Eight users ask for all 64 slots.
fn slots_are_kept_for_root() -> Result<()> {
    fs::copy(path("first.so"), "library")?;
    let _servers = stall_builds_of(1000..1008)?;
    assert_eq!(files_without_table("still being built")?, 56);
    assert!(gets_a_table(0, 56)?);
    Ok(())
}

fn attach_all_passes_a_stalled_file() -> Result<()> {
    module::reload("max_wait_ms=2000")?;
    let server = stalling("stalled")?;
    let mut earlier = Subject::spawn(server.loader("first leaf"))?;
    earlier.sample()?;
    let mut later = Subject::spawn(fresh_chain("later")?)?;
    later.sample()?;

    let said = shell("framewalk attach --all 2>&1")?;
    assert!(
        said.contains("stalled/file: its table is still being built"),
        "{said}"
    );
    assert!(said.contains("attached the whole machine"), "{said}");
    later.expect_all(&[CHAIN])
}

fn a_jits_file_is_left_alone() -> Result<()> {
    let mut jit = command("loader jit_pages leaf");
    jit.env("PAGES", "500");
    Subject::spawn(attached(jit)?)?.expect_all(&["leaf …"])?;
    let searches = Device::open()?.stats()?.failed_builds;
    note(format!("{searches} searches for 500 mappings"));
    assert!((1..16).contains(&searches));
    Ok(())
}

fn a_refusal_for_quota_is_remembered() -> Result<()> {
    // EHABI has one entry for a function, so its tables are smaller. That of this program must fit.
    let quota = if crate::ARM { 1024 } else { 4096 };
    module::reload(&format!("max_user_kb={quota}"))?;
    warm_up()?;
    let mut loader = command(&format!("loader {}leaf", "first ".repeat(200)));
    loader.env("FIRST", large_library());
    let mut subject = Subject::spawn(attached(loader)?)?;
    subject.expect("leaf …")?;
    let stats = Device::open()?.stats()?;
    // It is tried again every ten seconds.
    assert!((1..10).contains(&stats.failed_builds), "{stats:?}");
    assert!(stats.peak_bytes <= quota << 10, "{stats:?}");
    let status = framewalk_on("status", &subject)?;
    assert!(
        status.contains("libLLVM") && status.contains("max_user_kb"),
        "{status}"
    );
    Ok(())
}

/// After each, a process that is not attached runs the file.
const CHANGES: [&str; 5] = [
    "ln running link",
    "chmod 750 running",
    "touch running",
    "chown 1 running",
    "mv running moved; mv moved running",
];

fn change_and_run(change: &str) -> Result<String> {
    // Times can be as coarse as a tick.
    shell(&format!("sleep 0.02; {change}; ./running </dev/null"))
}

fn changes_of_metadata() -> Result<()> {
    fs::copy(path(EXACT_CHAIN), "running")?;
    let mut running = Command::new("./running");
    running.arg("100000000");
    let mut subject = Subject::spawn(attached(running)?)?;
    subject.expect(CHAIN)?;
    subject.resume()?;

    let device = Device::open()?;
    let before = device.stats()?;
    let scope = Scope::Thread(subject.child.id());
    let _event = Event::open(Trigger::Timer(500_000), scope, Mode::Immediate)?;
    for change in CHANGES {
        change_and_run(change)?;
        let walks = device.stats()?.all_walks();
        eventually("it is sampled", || {
            Ok(device.stats()?.all_walks() > walks + 20)
        })?;
    }
    let done = device.stats()?.since(&before);
    assert_eq!(done.ended(End::Complete), done.all_walks(), "{done:?}");
    assert_eq!((done.builds, tables_of("/running")?), (0, 1));
    Ok(())
}

fn changes_of_metadata_keep_private_tables() -> Result<()> {
    let mut subject = Subject::spawn(fresh_chain("running")?)?;
    subject.sample()?;
    framewalk_on("register", &subject)?;
    CHANGES
        .into_iter()
        .try_for_each(|change| change_and_run(change).map(drop))?;
    assert_eq!(tables_of("/running")?, 0);
    subject.expect_all(&[CHAIN])
}

/// The size and the time of modification stay the same. The second library has larger frames, so
/// only its own rules give its stack.
fn a_disguised_write() -> Result<()> {
    for is_attached in [true, false] {
        let first = loader_with_copy("first call call")?;
        shell("truncate -s 256K first.so; touch -d 2020-01-01 first.so")?;
        let mut running = Subject::spawn(attached(first)?)?;
        running.expect(PLUGIN)?;

        let (device, second) = (Device::open()?, path("second.so").display().to_string());
        let builds = device.stats()?.builds;
        shell(&format!(
            "dd if={second} of=first.so conv=notrunc; touch -d 2020-01-01 first.so"
        ))?;
        let mut other = command("loader first leaf call");
        other.env("FIRST", fs::canonicalize("first.so")?);
        let mut other = Subject::spawn(if is_attached { attached(other)? } else { other })?;
        other.expect("leaf …")?;
        if is_attached {
            assert_eq!(device.stats()?.builds, builds + 1);
        }
        // The first process is attached and needs the table, so it is built for the second too.
        eventually("the new table is in use", || {
            let tables = device.tables(&other.process()?)?.tables;
            Ok(device.stats()?.builds == builds + 1 && tables.iter().all(|table| !table.pending))
        })?;
        other.expect_all(&[PLUGIN])?;
    }
    Ok(())
}

/// The check of a changed file cannot start here, since the slots of the table's user are taken.
fn only_the_profiled_wait_for_a_check() -> Result<()> {
    module::reload("code=0")?;
    let mut running = Subject::spawn(attached(loader_with_copy("first call call")?)?)?;
    running.expect(PLUGIN)?;
    let servers = [stalling("one")?, stalling("two")?];
    let mut stuck = Vec::new();
    for (server, number) in servers.iter().flat_map(|it| (0..4).map(move |n| (it, n))) {
        let mut loader = attached(server.loader("first"))?;
        loader.env("FIRST", server.file(number));
        let subject = Subject::spawn(loader)?;
        wait_until_held_up(subject.child.id())?;
        stuck.push(subject);
    }

    shell("touch first.so")?;
    let mut later = command("loader first call call");
    later.env("FIRST", fs::canonicalize("first.so")?);
    let mut later = Subject::spawn(later)?;
    // It has not waited out the doubt, in which the first keeps the rules and it does not get them.
    assert!(!later.next()?.contains("plugin call"));
    running.expect(PLUGIN)?;

    servers.iter().for_each(Stalling::release);
    let device = Device::open()?;
    device.attach(&later.process()?)?;
    later.expect_all(&[PLUGIN])
}

/// Nobody maps the file again, so the process that runs it would never get its table back.
fn a_check_that_finds_no_slot_comes_later() -> Result<()> {
    for is_attached in [false, true] {
        module::reload("max_wait_ms=200")?;
        let mut running = Subject::spawn(attached(loader_with_copy("first leaf call")?)?)?;
        running.sample()?;
        Device::open()?.attach(&running.process()?)?;
        let servers = ["one", "two"].map(|name| stalling(&format!("{name}-{is_attached}")));
        let servers = servers.into_iter().collect::<Result<Vec<_>>>()?;
        let files = servers
            .iter()
            .flat_map(|server| (0..4).map(|number| server.file(number)));
        let stuck = files.map(|file| mapping(&file, 0, true));
        let _stuck = stuck.collect::<Result<Vec<_>>>()?;

        shell("touch first.so")?;
        mapping(&fs::canonicalize("first.so")?, 0, is_attached)?;
        eventually(
            "its table is set aside",
            || Ok(tables_of("/first.so")? == 0),
        )?;
        servers.iter().for_each(Stalling::release);
        eventually("its table is back", || Ok(tables_of("/first.so")? == 1))?;
        running.expect_all(&[PLUGIN])?;
    }
    Ok(())
}

/// The kernel gives up on a suspend unless it can freeze every task within 20 seconds.
fn a_wait_lets_the_machine_suspend() -> Result<()> {
    kernel::require("suspend")?;
    warm_up()?;
    let server = stalling("stalled")?;
    let subject = Subject::spawn(attached(server.loader("first call"))?)?;
    wait_until_held_up(subject.child.id())?;
    let _delay = Setting::new("/sys/module/suspend/parameters/pm_test_delay", "0")?;
    fs::write(kernel::PM_TEST, "freezer")?;
    let suspended = fs::write("/sys/power/state", "freeze");
    fs::write(kernel::PM_TEST, "none")?;
    suspended?;
    server.release();
    subject.expect_all(&[PLUGIN])
}
