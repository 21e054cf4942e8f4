// SPDX-License-Identifier: GPL-2.0

//! Private tables: `framewalk register`, and JITs.

use crate::{
    chain::assert_part_of,
    kernel,
    raw::Arena,
    script::framewalk_on,
    subject::{attached, command, loader_with_copy, name, path, Subject, CHAIN, PLUGIN},
    tables::assert_tables,
};
use anyhow::Result;
use framewalk::{Address, Device, Process, WalkLog};
use framewalk_testing::{
    cfi::{EhFrame, RA_COLUMN},
    perf::{Mode, Trigger},
    shell,
};
use rustix::process::{kill_process, Pid, Signal};
use std::{fs::File, process::Command};

tests![
    register_and_clear,
    threads_and_children_have_it,
    exec_and_exit_drop_it,
    never_for_another_file,
    never_for_another_part_of_the_file,
    for_one_call_among_shared_rules,
    text_on_anonymous_pages,
    deleted_and_archived_files,
    compressed_debug_frame,
    separate_debug_files,
    debug_files_of_all_processes,
    jit_samples,
];

/// What a report says has been registered for a file: its sections, and perhaps their source.
fn registered_for<'a>(report: &'a str, file: &str) -> &'a str {
    let rest = report.split_once(&format!("{file}: registered "));
    rest.and_then(|(_, rest)| rest.lines().next())
        .unwrap_or_default()
}

/// The section of [`crate::USUAL`].
const SECTION: &str = if crate::ARM {
    ".ARM.exidx"
} else {
    ".eh_frame"
};

/// Runs a subject to its first probe, where it has only a part of its `whole` stack, and registers
/// it.
fn registered(command: Command, whole: &str) -> Result<Subject> {
    let mut subject = Subject::spawn(command)?;
    assert_part_of(&subject.next()?, whole)?;
    framewalk_on("register", &subject)?;
    Ok(subject)
}

fn register_and_clear() -> Result<()> {
    let mut subject = Subject::spawn(command(&format!("loader first{}", " call".repeat(3))))?;
    assert_part_of(&subject.next()?, PLUGIN)?;
    let report = framewalk_on("register", &subject)?;
    let vdso = kernel::has("vdso_rules").then_some("[vdso]");
    for file in ["/loader", "/first.so", "/libc.so.6"]
        .into_iter()
        .chain(vdso)
    {
        assert!(registered_for(&report, file).contains(SECTION), "{report}");
    }
    // Another process with the same files has gained nothing.
    assert_part_of(
        &Subject::spawn(command("loader first call"))?.next()?,
        PLUGIN,
    )?;
    subject.expect(PLUGIN)?;
    Device::open()?.clear_sections(&subject.process()?, Address(0)..Address(u64::MAX))?;
    assert_part_of(&subject.next()?, PLUGIN)
}

fn threads_and_children_have_it() -> Result<()> {
    registered(command("loader first call threaded forked"), PLUGIN)?.expect_all(&[
        "leaf plugin call thread_entry libc",
        "leaf plugin call forked …",
    ])
}

fn exec_and_exit_drop_it() -> Result<()> {
    let before = Device::open()?.stats()?.tables;
    let mut command = command("loader leaf executes");
    command.env("PROGRAM", path("chain"));
    let mut subject = registered(command, "leaf …")?;
    assert!(Device::open()?.stats()?.tables >= before + 3 + u64::from(kernel::has("vdso_rules")));
    assert_part_of(&subject.next()?, CHAIN)?;
    assert_tables(before)?;

    framewalk_on("register", &subject)?;
    subject.expect_all(&[CHAIN])?;
    assert_tables(before)
}

/// Each way puts a library with larger frames at the same address.
fn never_for_another_file() -> Result<()> {
    for way in ["second", "rewritten", "replaced"] {
        let mut subject = registered(
            loader_with_copy(&format!(
                "first {}{way} \
            call",
                "call ".repeat(2)
            ))?,
            PLUGIN,
        )?;
        subject.expect(PLUGIN)?;
        let mut log = WalkLog::start(false)?;
        assert!(subject.next()?.starts_with("leaf plugin"));
        // The old rule would have led to a bad pc.
        let walks = log.take()?.walks;
        assert!(
            !walks.contains_key("bad_pc") && walks.len() == 1,
            "{way}: {walks:?}"
        );
        let tables = Device::open()?.tables(&subject.process()?)?.tables;
        assert!(
            !tables
                .iter()
                .any(|table| table.path.to_string().contains("first.so")),
            "{way}"
        );
    }
    Ok(())
}

/// Gives two bytes of code a rule that says they have no caller.
fn set_outermost(process: &Process, start: u64) -> Result<()> {
    let section = EhFrame::native().fde(start, 2, &[0x07, RA_COLUMN]);
    let code = Address(start)..Address(start + 2);
    Ok(Device::open()?.set_sections(process, code, None, &section.sections())?)
}

fn never_for_another_part_of_the_file() -> Result<()> {
    let (page, me) = (rustix::param::page_size(), Process::current());
    let (arena, file) = (Arena::new(page), File::open(path("chain-static"))?);
    arena.map(&file, 0)?;
    set_outermost(&me, arena.start)?;
    for (offset, applies) in [(0, true), (page as u64, false)] {
        arena.map(&file, offset)?;
        let tables = Device::open()?.tables(&me)?.tables;
        assert_eq!(tables.iter().any(|it| it.private), applies, "{offset}");
    }
    Ok(())
}

/// The walk reaches it from the same mapping: `call` from below, and `main` from above.
fn for_one_call_among_shared_rules() -> Result<()> {
    for (frame, expected) in [(2, "leaf plugin call"), (3, "leaf plugin call main")] {
        let mut subject = Subject::start("loader first call call")?;
        let return_address = subject.sample()?.user[frame];
        set_outermost(&subject.process()?, return_address - 2)?;
        subject.expect_all(&[expected])?;
    }
    Ok(())
}

fn text_on_anonymous_pages() -> Result<()> {
    let mut subject = Subject::start("loader first call huge_text call call")?;
    let on_file = subject.sample()?.user;
    assert!(subject.sample()?.user != on_file);
    assert!(registered_for(&framewalk_on("register", &subject)?, "/loader").contains(SECTION));
    assert_eq!(subject.sample()?.user, on_file);
    Ok(())
}

fn deleted_and_archived_files() -> Result<()> {
    for way in ["deleted", "in_memfd"] {
        registered(loader_with_copy(&format!("{way} call call"))?, PLUGIN)?
            .expect_all(&[PLUGIN])?;
    }
    let mut subject = registered(command("loader in_archive call"), PLUGIN)?;
    subject.sample()?;
    framewalk_on("register", &subject)?;
    subject.expect_all(&[PLUGIN])
}

/// Checks that `arguments` of the command complete the stack of a subject, with both `register`
/// and `attach`.
fn cured_by(arguments: &str, program: &std::path::Path) -> Result<()> {
    for verb in ["register", "attach"] {
        let mut subject = Subject::spawn(attached(Command::new(program))?)?;
        assert!(!subject.next()?.contains("middle outer"), "{program:?}");
        let report = framewalk_on(&format!("{verb} {arguments}"), &subject)?;
        let what = registered_for(&report, &program.display().to_string());
        assert!(
            what.contains(".debug_frame") && what.contains(", with "),
            "{report}"
        );
        subject.expect_all(&[CHAIN])?;
    }
    Ok(())
}

fn compressed_debug_frame() -> Result<()> {
    cured_by("", &path("chain-zlib"))?;
    cured_by("", &path("chain-zstd"))
}

/// A subject whose debug file is found by its build id, in a mount namespace that only it has.
fn with_own_debug_file() -> Command {
    let mut command = Command::new("unshare");
    let script = "mount -t tmpfs none /usr/lib/debug; \
        install -D $0.debug /usr/lib/debug/.build-id/c0/ffee.debug; exec $0";
    command
        .args(["-m", "sh", "-ec", script])
        .arg(path("chain-build-id"));
    command
}

fn separate_debug_files() -> Result<()> {
    cured_by("", &path("chain-debuglink"))?;
    let debug_file = path("chain-build-id.debug").display().to_string();
    cured_by(
        &format!("--debug-file {debug_file}"),
        &path("chain-build-id"),
    )?;

    registered(with_own_debug_file(), CHAIN)?.expect_all(&[CHAIN])?;

    // Another build's is not used.
    let mut subject = Subject::spawn(Command::new(path("chain-zlib")))?;
    subject.sample()?;
    let report = framewalk_on(
        &format!("register 2>&1 --debug-file {debug_file}"),
        &subject,
    )?;
    assert!(
        report.contains("chain-build-id.debug was not used"),
        "{report}"
    );
    Ok(())
}

fn debug_files_of_all_processes() -> Result<()> {
    // The same program as the last, but earlier and with no debug file to be found.
    let mut without = Subject::spawn(command("chain-build-id"))?;
    without.sample()?;
    let (mut subjects, plain) = (
        Vec::new(),
        ["chain-debuglink", "chain-debuglink", "chain-zlib"],
    );
    for command in plain
        .map(command)
        .into_iter()
        .chain([with_own_debug_file()])
    {
        subjects.push(Subject::spawn(command)?);
        subjects.last_mut().unwrap().sample()?;
    }
    let report = shell("framewalk attach --all 2>&1")?;
    assert!(!report.contains("warning"), "{report}");
    assert_part_of(&without.next()?, CHAIN)?;
    subjects
        .into_iter()
        .try_for_each(|subject| subject.expect_all(&[CHAIN]))
}

fn jit_samples() -> Result<()> {
    for program in [path("jit"), path("../jit")] {
        let mut subject = Subject::sampled(
            attached(Command::new(&program))?,
            Trigger::Timer(10_000_000),
            Mode::Immediate,
        )?;
        drop(subject.child.stdin.take());
        let pid = Pid::from_child(&subject.child);
        let chain = loop {
            // Naming takes long, and needs the program to be still there.
            let sample = subject.sample()?;
            kill_process(pid, Signal::STOP)?;
            let chain = name(&sample)?;
            kill_process(pid, Signal::CONT)?;
            if chain.starts_with("work") {
                break chain;
            }
        };
        let callers = chain.strip_prefix("work [anonymous] ").unwrap_or_default();
        assert!(
            callers.starts_with("main") || callers.starts_with("jit::main"),
            "{chain}"
        );
        assert!(callers.ends_with(crate::chain::START), "{chain}");
        subject.finish()?;
    }
    Ok(())
}
