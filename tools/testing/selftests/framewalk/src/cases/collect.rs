// SPDX-License-Identifier: GPL-2.0

//! `framewalk collect`.

pub mod collector;
mod pprof;
mod pushing;
mod pyroscope;

use crate::{
    cgroup::Cgroup,
    eventually,
    profiles::{fold, weight_of},
    script::{assert_outcome, json, subject_line},
    subject::command,
    Skip,
};
use anyhow::{ensure, Result};
use collector::{busy, samples, stored, Collector, Running};
use framewalk_testing::shell;
use pprof::{store_version_1, PERIOD};
use pushing::*;
use std::{fs, process::Command, time::Duration};

tests![
    profiles_and_spans,
    cgroups_and_containers,
    cap_and_sigkill,
    full_disk,
    version_1_opens_and_grows,
    only_the_caller_may_read,
    cpu_goes_and_comes_back,
    the_unit,
    push,
    push_within_the_servers_limits,
    push_passes_what_cannot_be_read,
    push_waits_within_the_cap,
    push_keeps_credentials_from_a_proxy
];

const HOUR: Duration = Duration::from_secs(3600);

fn profiles_and_spans() -> Result<()> {
    let (_older, mut collector) = (busy()?, Collector::start("-F 49")?);
    collector.next()?;
    assert_outcome(
        "framewalk collect -d profiles",
        1,
        &["another `framewalk collect`"],
    );
    // This one, and its file, are gone before the profile is written.
    shell(&format!(
        "cp {} brief; ./brief second=700 jit=500; rm brief",
        subject_line("profiled").replace("</dev/null", "")
    ))?;
    let counters = collector.stop()?;
    let names = stored()?;
    assert_eq!(
        (names.len() as u64, counters["dropped_unwritten"]),
        (counters["written"], 0)
    );
    assert_eq!(
        fs::read_to_string("profiles/format")?,
        "framewalk profiles 1\n"
    );
    assert_eq!(
        json("framewalk status --json")?["module"]["all_attached"],
        false
    );

    let host = shell("uname -n")?;
    let folded = fold(&format!("profiles --only 'host={}'", host.trim()))?;
    let brief = fold("profiles --no-inline --only process=brief --only thread=brief")?;
    // The collector reads no DWARF, so the inlined function is found from a stored address.
    assert!(
        weight_of(&folded, ";main;shop::work<1>;shop::leaf<1>;shop::count") > 0,
        "{folded}"
    );
    for part in [
        "brief;_start;",
        ";main;shop::work<2>;shop::leaf<2>",
        ";main;jit;generated",
    ] {
        assert!(
            weight_of(&brief, part) > 0 && !brief.contains("leaf<1>"),
            "{part} in {brief}"
        );
    }

    let each = names
        .iter()
        .map(|name| samples(&format!("profiles/{name}")));
    let each = each.collect::<Result<Vec<_>>>()?;
    assert_eq!(samples("profiles --since 1h")?, each.iter().sum::<u64>());
    let times = names[1]
        .trim_end_matches(".pb.gz")
        .split('-')
        .map(str::parse::<f64>);
    let middle = times.sum::<Result<f64, _>>()? / 2000.0;
    let middle = shell(&format!("date -u -d @{middle:.3} +%FT%T.%3NZ"))?;
    assert_eq!(
        samples(&format!("profiles --until {middle}"))?,
        each[0] + each[1]
    );
    assert_eq!(
        samples(&format!("profiles --since {middle}"))?,
        each[1..].iter().sum::<u64>()
    );
    assert_outcome(
        "framewalk report profiles --until 1h",
        1,
        &["no samples of that time"],
    );
    assert_outcome(
        "echo framewalk profiles 2 > profiles/format; framewalk report profiles",
        1,
        &["its format is"],
    );
    Ok(())
}

fn cgroups_and_containers() -> Result<()> {
    let symbols = fs::read_to_string("/proc/kallsyms")?;
    symbols
        .contains(" perf_cgroup_css_alloc")
        .then_some(())
        .ok_or(Skip("CONFIG_CGROUP_PERF"))?;
    let (older, id) = (Cgroup::new("old.service")?, "c0".repeat(32));
    let _busy = Running(older.holding(command("profiled first=1000000"))?.spawn()?);
    let mut collector = Collector::start("-F 49")?;
    collector.next()?;
    let newer = Cgroup::new(&format!("docker-{id}.scope"))?;
    let mut inside = Command::new("unshare");
    let script = "mount -t tmpfs none /root; cp $0 /root/app; /root/app second=1000";
    inside
        .args(["-m", "sh", "-ec", script])
        .arg(crate::subject::path("profiled"));
    ensure!(
        newer.holding(inside)?.status()?.success(),
        "the container has failed"
    );
    drop(newer);
    collector.stop()?;

    let contained = fold(&format!(
        "profiles --no-inline --only container={id} --only cgroup=/docker-{id}.scope"
    ))?;
    assert!(
        weight_of(&contained, ";shop::leaf<2>") > 0 && !contained.contains("leaf<1>"),
        "{contained}"
    );
    let service = fold("profiles --no-inline --only cgroup=/old.service")?;
    assert!(
        weight_of(&service, ";shop::leaf<1>") > 0 && !service.contains("leaf<2>"),
        "{service}"
    );
    Ok(())
}

fn cap_and_sigkill() -> Result<()> {
    shell("mkdir profiles; echo mine > profiles/filler")?;
    let mut collector = Collector::start("--max-size 12KiB")?;
    collector.until("expired", 1)?;
    drop(collector);
    assert!((1..=3).contains(&stored()?.len()));

    // The kernel kills it in the middle of a write, as abruptly as by SIGKILL.
    let (before, _busy) = (stored()?, busy()?);
    let limited = "ulimit -c 0; prlimit --fsize=100 framewalk collect -d profiles \
        --interval 1 --duration 60 >/dev/null; exit $?";
    assert_outcome(limited, 128 + libc::SIGXFSZ, &[]);
    assert_eq!(stored()?, before);

    let mut collector = Collector::start("--max-size 12KiB")?;
    collector.next()?;
    let counters = collector.stop()?;
    assert_eq!(
        counters["written"] - counters["expired"],
        stored()?.len() as u64
    );
    let sizes = stored()?
        .into_iter()
        .map(|name| fs::metadata(format!("profiles/{name}")).unwrap().len());
    assert!(sizes.sum::<u64>() <= 12 << 10 && fs::exists("profiles/filler")?);
    Ok(())
}

fn full_disk() -> Result<()> {
    shell("mkdir profiles; mount -t tmpfs -o size=256k none profiles")?;
    let test = || {
        let old = (1..=6).map(|hours| store_version_1(hours * HOUR, "", &[("app;main", 1)]));
        let old = old.collect::<Result<Vec<_>>>()?;
        shell("! cat /dev/zero > profiles/filler")?;
        // New profiles take the place of the oldest.
        let mut collector = Collector::start("")?;
        collector.until("written", 1)?;
        let counters = collector.stop()?;
        assert_eq!(counters["dropped_unwritten"], 0);
        assert!(!fs::exists(&old[5])? && counters["expired"] > 0);
        assert_eq!(
            stored()?.len() as u64,
            6 + counters["written"] - counters["expired"]
        );
        assert_eq!(
            json("cat profiles/counters.json")?["written"],
            counters["written"]
        );

        // Only when none is left is a new one dropped.
        shell("rm profiles/*.gz; ! cat /dev/zero >> profiles/filler")?;
        let mut collector = Collector::start("")?;
        collector.until("dropped_unwritten", 1)?;
        fs::remove_file("profiles/filler")?;
        collector.until("written", counters["written"] + 1)?;
        let counters = collector.stop()?;
        assert!(fs::read_to_string("said")?.contains("No space left on device"));
        assert_eq!(
            json("cat profiles/counters.json")?["dropped_unwritten"],
            counters["dropped_unwritten"]
        );
        Ok(())
    };
    let result = test();
    shell("umount -l profiles").and(result)
}

fn version_1_opens_and_grows() -> Result<()> {
    let stacks = [
        ("app;_start;main;work", 5),
        ("app;[broken stacks];lost;read_[k]", 2),
        ("kworker/0:1;kthread_[k];worker_[k]", 1),
    ];
    store_version_1(2 * HOUR, "", &stacks)?;
    store_version_1(HOUR, ".unsent", &stacks)?;
    fs::write(
        "profiles/counters.json",
        r#"{"written":7,"expired":5,"waiting":1}"#,
    )?;
    let old = || -> Result<Vec<String>> {
        let mut lines = Vec::from_iter(fold("profiles --only host=old")?.lines().map(String::from));
        lines.sort();
        Ok(lines)
    };
    let expected = [
        format!("[broken stacks];app;lost;read {}", 4 * PERIOD),
        format!("app;_start;main;work {}", 10 * PERIOD),
        format!("kworker/0:1;kthread;worker {}", 2 * PERIOD),
    ];
    assert_eq!(old()?, expected);

    let (_busy, mut collector) = (busy()?, Collector::start("")?);
    let first = collector.next()?["samples"].as_u64().unwrap();
    let counters = collector.stop()?;
    assert_eq!((counters["expired"], counters["waiting"]), (5, 1));
    assert_eq!(stored()?.len() as u64, counters["written"] - 5);
    assert_eq!(old()?, expected);
    assert!(first > 0 && samples("profiles")? >= 16 + first);
    assert_eq!(shell("stat -c %a profiles/*.gz | sort -u")?, "600\n");
    Ok(())
}

fn only_the_caller_may_read() -> Result<()> {
    shell(
        "umask 0; mkdir roots; for to in roots new/profiles; do
        SUDO_UID=7 SUDO_GID=8 framewalk collect -d $to --duration 1; done",
    )?;
    let modes = |files| shell(&format!("stat -c '%a %u:%g' {files} | sort -u"));
    assert_eq!(modes("roots/*")?, "600 0:0\n");
    assert_eq!(modes("new/profiles/*")?, "600 7:8\n");
    assert_eq!(modes("new new/profiles")?, "700 7:8\n");
    Ok(())
}

fn cpu_goes_and_comes_back() -> Result<()> {
    let online = "/sys/devices/system/cpu/cpu1/online";
    ensure!(
        fs::exists(online)?,
        Skip("a second CPU that can go offline")
    );
    let collector = Collector::start("-F 99 --interval 1h")?;
    eventually("it samples", || Ok(collector.has_events()))?;
    shell(&format!("echo 0 > {online}; echo 1 > {online}"))?;
    // It is started where the collector is blind for a moment.
    shell(&format!(
        "taskset -c 1 {}",
        subject_line("profiled first=1500 second=300")
    ))?;
    collector.stop()?;
    let folded = fold("profiles --no-inline --only process=profiled")?;
    assert!(weight_of(&folded, ";main;shop::work<2>") > 0, "{folded}");
    Ok(())
}

fn the_unit() -> Result<()> {
    let unit = include_str!("../../../../../framewalk/system/framewalk-collect.service");
    let setting = |name| {
        unit.lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
    };
    let start = setting("ExecStart=").replace("@BINDIR@/", "");
    let state = format!("/var/lib/{}", setting("StateDirectory="));
    let script = format!("mount -t tmpfs none /var; {start}; stat -c %a {state}; ls {state}");
    let said = shell(&format!(
        "OPTIONS='--duration 1' unshare -m sh -ec '{script}'"
    ))?;
    assert!(
        said.contains("1 written") && said.contains("\n700\n") && said.contains(".pb.gz"),
        "{said}"
    );
    Ok(())
}
