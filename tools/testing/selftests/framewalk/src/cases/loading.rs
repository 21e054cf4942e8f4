// SPDX-License-Identifier: GPL-2.0

//! The ways in which code comes into an attached process, and leaves it.

use crate::{
    subject::{
        attached, check, check_with, command, loader_with_copy, path, Subject, CHAIN, PLUGIN,
    },
    tables::tables_of,
};
use anyhow::Result;
use framewalk_testing::shell;
use std::process::Command;

tests![
    fork_and_thread,
    vfork,
    exec_between_64_and_32_bits,
    dlopen_at_the_same_address,
    mremap,
    mprotect,
    rewritten_and_replaced,
    deleted_and_memfd,
    inside_an_archive,
    overlayfs,
    other_namespaces,
];

fn fork_and_thread() -> Result<()> {
    check(
        "loader first forked threaded",
        &[
            "leaf plugin call forked …",
            "leaf plugin call thread_entry libc",
        ],
    )
}

fn vfork() -> Result<()> {
    check("frames vforks", &["leaf vforks …"; 2])
}

fn exec_between_64_and_32_bits() -> Result<()> {
    for (from, to) in [("loader", "chain-32"), ("loader-32", "chain")] {
        let mut command = command(&format!("{from} leaf executes"));
        command.env("PROGRAM", path(to));
        Subject::spawn(attached(command)?)?.expect_all(&["leaf …", CHAIN, CHAIN])?;
    }
    Ok(())
}

fn dlopen_at_the_same_address() -> Result<()> {
    check("loader dlopened", &["leaf plugin dlopened …"; 2])
}

fn mremap() -> Result<()> {
    check("loader first call moved call", &[PLUGIN; 2])
}

fn mprotect() -> Result<()> {
    check("loader protected call", &[PLUGIN])
}

fn rewritten_and_replaced() -> Result<()> {
    check_with(
        || attached(loader_with_copy("first call rewritten call")?),
        &[PLUGIN; 2],
    )?;
    check_with(
        || attached(loader_with_copy("first call replaced call")?),
        &[PLUGIN; 2],
    )
}

fn deleted_and_memfd() -> Result<()> {
    check_with(
        || attached(loader_with_copy("in_memfd call deleted call")?),
        &[PLUGIN; 2],
    )
}

fn inside_an_archive() -> Result<()> {
    check("loader in_archive", &["leaf plugin call in_archive …"; 2])
}

/// Two containers with one image share its tables.
fn overlayfs() -> Result<()> {
    shell(&format!(
        "mkdir image; cp {} image/contained",
        path("chain").display()
    ))?;
    let script = "mkdir -p $0/upper $0/work $0/root
        mount -t overlay -o lowerdir=image,upperdir=$0/upper,workdir=$0/work none $0/root
        exec $0/root/contained";
    let mut containers = Vec::new();
    for name in ["one", "two"] {
        let mut command = Command::new("unshare");
        command.args(["-m", "sh", "-ec", script, name]);
        let mut container = Subject::spawn(attached(command)?)?;
        container.expect(CHAIN)?;
        containers.push(container);
    }
    assert_eq!(tables_of("/contained")?, 1);
    Ok(())
}

fn other_namespaces() -> Result<()> {
    let mut command = Command::new("unshare");
    let script = "mount -t tmpfs none /run; cp $0 /run/hidden; exec /run/hidden";
    command
        .args([
            "--mount",
            "--pid",
            "--user",
            "--map-root-user",
            "--kill-child",
            "sh",
            "-ec",
            script,
        ])
        .arg(path("chain"));
    let mut subject = Subject::spawn(command)?;
    let pid = subject.sample()?.pid;
    shell(&format!("framewalk attach {pid}"))?;
    subject.expect_all(&[CHAIN])
}
