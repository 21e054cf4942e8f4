// SPDX-License-Identifier: GPL-2.0

//! What real machines do: NUMA balancing, NMIs in the entry code, and CPUs that come and go.

use crate::{
    chain::{assert_chain, words, START},
    eventually,
    kernel::{self, Setting, SECOND_CPU},
    note,
    subject::{command, Subject, CHAIN, PROBE},
    user::{as_user, NOBODY},
};
use anyhow::{Context, Result};
use framewalk::{Device, End, Process};
use framewalk_testing::{
    code::Codes,
    module,
    perf::{Event, Mode, Scope, Trigger},
    pin,
};
use rustix::process::{kill_process, Pid, Signal};
use std::{fs, os::unix::process::CommandExt};

tests![
    pages_hidden_by_numa_balancing,
    samples_while_mappings_change,
    forbidden_pages_stay_unread,
    protection_keys_are_obeyed,
    a_stack_at_the_highest_addresses,
    #[cfg(target_arch = "aarch64")]
    stacks_with_memory_tags,
    #[cfg(target_arch = "x86_64")]
    nmis_in_the_entry_code,
    device_memory_is_not_code,
    main_thread_has_ended,
    memory_is_for_online_cpus,
    a_cpu_that_comes_online_is_served,
];

/// The number after `name` in a file such as `/proc/meminfo`.
fn figure(path: &str, name: &str) -> Result<i64> {
    let text = fs::read_to_string(path)?;
    let (_, rest) = text
        .split_once(name)
        .with_context(|| format!("{path} has no {name}"))?;
    let mut words = rest.split_whitespace();
    words
        .find_map(|word| word.parse().ok())
        .context("no number")
}

fn codes_of(subject: &Subject) -> Result<Codes> {
    let mut codes = Codes::default();
    codes.refresh(&subject.process()?)?;
    Ok(codes)
}

/// The subject fails unless the page of its outer frames was still hidden after the samples.
fn pages_hidden_by_numa_balancing() -> Result<()> {
    kernel::require("numa_balancing")?;
    let _numa = kernel::eager_numa_balancing()?;
    let expected = "spin far_frame spinner libc";
    let mut subject = Subject::start("machine idle_outer_frames")?;
    subject.expect(expected)?;
    subject.resume()?;
    let thread = subject.process()?.threads().max().unwrap();
    let scans = || figure(&format!("/proc/{thread}/sched"), "numa_scan_seq");
    let before = scans()?;
    eventually("its memory has been scanned", || Ok(scans()? >= before + 3))?;

    let nodes = fs::read_to_string("/sys/devices/system/node/online")?;
    note(format!("with the nodes {nodes}"));
    let codes = codes_of(&subject)?;
    for mode in kernel::modes() {
        let mut event = Event::open(Trigger::Timer(2_000_000), Scope::Thread(thread), mode)?;
        let mut samples = Vec::new();
        eventually("there are samples", || {
            samples.extend(event.take());
            Ok(samples.len() >= 300)
        })?;
        let whole = samples
            .iter()
            .filter(|it| words(&codes, &it.user) == expected)
            .count();
        note(format!("{mode:?}: {whole} of {} are whole", samples.len()));
        assert!(whole * 100 >= samples.len() * 98);
    }
    kill_process(Pid::from_child(&subject.child), Signal::USR1)?;
    subject.finish()
}

/// Most samples interrupt the kernel while it changes the tree of mappings. A walk that waited for
/// that to end would hang the machine.
fn samples_while_mappings_change() -> Result<()> {
    let mut subject = Subject::start("machine remaps")?;
    subject.sample()?;
    let (codes, thread) = (codes_of(&subject)?, Scope::Thread(subject.child.id()));
    subject.resume()?;
    let mut event = Event::open(Trigger::Timer(1_000_000), thread, Mode::Immediate)?;
    let mut samples = Vec::new();
    eventually("there are samples", || {
        samples.extend(event.take());
        Ok(samples.len() >= 3000)
    })?;
    drop(event);
    let end = format!("remaps {START}");
    let chains = samples.iter().map(|it| words(&codes, &it.user));
    let short: Vec<_> = chains.filter(|it| !it.ends_with(&end)).collect();
    note(format!(
        "{} of {} are not whole",
        short.len(),
        samples.len()
    ));
    assert!(short.len() * 1000 <= samples.len() * 5, "{short:?}");
    Ok(())
}

/// `PROT_NONE` makes the same entries in the page tables as NUMA balancing.
fn forbidden_pages_stay_unread() -> Result<()> {
    ends_at_the_guard("machine guarded")
}

fn protection_keys_are_obeyed() -> Result<()> {
    if !fs::read_to_string("/proc/cpuinfo")?.contains(" ospke") {
        return Err(crate::Skip("protection_keys").into());
    }
    ends_at_the_guard("machine with_key guarded")
}

fn a_stack_at_the_highest_addresses() -> Result<()> {
    crate::subject::check("machine high_stack", &["leaf high_thread libc"])
}

/// The subject would die of a signal if a walk's read with the wrong tag counted as its own.
#[cfg(target_arch = "aarch64")]
fn stacks_with_memory_tags() -> Result<()> {
    if !fs::read_to_string("/proc/cpuinfo")?.contains(" mte") {
        return Err(crate::Skip("memory_tags").into());
    }
    let whole = "leaf retag tagged_thread libc";
    crate::subject::check("machine tagged_stack", &[whole, "leaf retag", whole, whole])
}

fn ends_at_the_guard(line: &str) -> Result<()> {
    let mut subject = Subject::start(line)?;
    subject.expect("leaf forbid below_guard within_guard guarded …")?;
    let found = subject.next()?;
    // On arm64 a frame's return address is at its bottom, and so outside the guard.
    let readable = [
        "leaf forbid below_guard",
        "leaf forbid below_guard within_guard",
    ];
    assert!(readable.contains(&&*found), "{found}");
    assert_eq!(Device::open()?.stats()?.ended(End::UnreadableStack), 1);
    subject.finish()
}

/// The entry code is longest with KPTI, which the guest has with `SERVER=1`.
#[cfg(target_arch = "x86_64")]
fn nmis_in_the_entry_code() -> Result<()> {
    use super::storm::{nmi, under_nmis};
    use crate::{chain::START, OPTIONS};

    let mut subject = Subject::start("machine system_calls")?;
    subject.expect("system_calls …")?;
    subject.resume()?;
    let (codes, device) = (codes_of(&subject)?, Device::open()?);
    let mut event = Event::open(nmi(0), Scope::Thread(subject.child.id()), Mode::Immediate)?;
    let nmis = || figure("/proc/interrupts", "NMI:");
    let (first, wanted) = (nmis()?, if OPTIONS.long { 2000 } else { 300 });
    let mut samples = Vec::new();
    under_nmis(|| {
        eventually("there are NMIs", || {
            samples.extend(event.take());
            Ok(nmis()? >= first + wanted)
        })
    })?;
    subject.child.kill()?;
    samples.extend(event.take());

    let possible =
        ["a", "b", "c"].map(|path| format!(" {path}_inner {path}_outer system_calls {START}"));
    let is_possible = |stack: &String| {
        stack.contains("system_calls")
            && possible
                .iter()
                .any(|whole| whole.ends_with(&format!(" {stack}")))
    };
    let stacks = samples.iter().map(|sample| words(&codes, &sample.user));
    let (short, stacks): (Vec<_>, Vec<_>) = stacks.partition(String::is_empty);
    let wrong: Vec<_> = stacks.iter().filter(|stack| !is_possible(stack)).collect();
    note(format!(
        "{} NMIs gave {} samples: {} have no stack, and {} a wrong one",
        nmis()? - first,
        samples.len(),
        short.len(),
        wrong.len()
    ));
    assert!(wrong.is_empty(), "{:?}", wrong.first());
    assert!(stacks.len() as i64 >= wanted / 2 && short.len() * 20 < samples.len());
    assert_eq!(device.stats()?.ended(End::KernelEntry), short.len() as u64);
    Ok(())
}

fn device_memory_is_not_code() -> Result<()> {
    kernel::require("dev_mem")?;
    Subject::start("machine returns_to_device")?.expect_all(&["leaf returns_to_device"])
}

fn main_thread_has_ended() -> Result<()> {
    for user in [0, NOBODY] {
        module::reload("")?;
        let mut command = command("machine main_thread_ends");
        command.uid(user).gid(user);
        let mut subject = Subject::watched_by_cpu(command)?;
        subject.sample()?;
        let (device, process) = (Device::open()?, subject.process()?);
        eventually("its main thread is a zombie", || {
            Ok(fs::read_to_string(format!("/proc/{}/stat", process.pid()))?.contains(") Z "))
        })?;

        // procfs lets anybody open the files of a thread that has no memory.
        let refused = as_user(NOBODY - 1, || device.attach(&process));
        assert!(refused.is_err() && !device.tables(&process)?.attached);
        as_user(user, || device.attach(&process))?;
        assert!(device.tables(&process)?.attached);
        subject.expect_all(&["leaf survivor libc"])?;
    }
    Ok(())
}

/// The KiB that the kernel has set aside for the code and data of all modules. On x86, Linux 7.3
/// takes them 2 MiB at a time.
fn pool_for_modules() -> Result<i64> {
    let areas = fs::read_to_string("/proc/vmallocinfo")?;
    let pages = areas
        .lines()
        .filter(|area| area.contains(" execmem_"))
        .filter_map(|area| {
            area.split_once("pages=")?
                .1
                .split(' ')
                .next()?
                .parse::<i64>()
                .ok()
        });
    Ok(pages.sum::<i64>() * rustix::param::page_size() as i64 / 1024)
}

/// What loading the module takes, in KiB. Others allocate meanwhile, so it is the least of three.
fn memory_of_module() -> Result<i64> {
    let used = || -> Result<i64> {
        // What has been freed is counted for a grace period more.
        std::thread::sleep(std::time::Duration::from_millis(300));
        let names = ["VmallocUsed:", "SUnreclaim:", "Percpu:"];
        let figures = names.into_iter().map(|name| figure("/proc/meminfo", name));
        Ok(figures.sum::<Result<i64>>()? - pool_for_modules()?)
    };
    let mut least = i64::MAX;
    for _ in 0..3 {
        module::unload_when_idle()?;
        let before = used()?;
        module::reload("")?;
        least = least.min(used()? - before);
    }
    let share_of_pool = figure("/sys/module/framewalk/coresize", "")? / 1024;
    Ok(least + share_of_pool)
}

/// The guest has 255 possible CPUs with `CPUS=255 ONLINE=2`.
fn memory_is_for_online_cpus() -> Result<()> {
    let cpus = |kind| fs::read_to_string(format!("/sys/devices/system/cpu/{kind}"));
    let (online, possible) = (cpus("online")?, cpus("possible")?);
    if online != "0-1\n" {
        return Err(crate::Skip("two CPUs").into());
    }
    let kilobytes = memory_of_module()?;
    note(format!(
        "{kilobytes} KiB, with the possible CPUs {possible}"
    ));
    assert!(kilobytes < 2048);
    Ok(())
}

fn a_cpu_that_comes_online_is_served() -> Result<()> {
    kernel::require("hotplug")?;
    let offline = Setting::new(SECOND_CPU, "0")?;
    module::reload("")?;
    let device = Device::open()?;
    device.attach(&Process::current())?;
    drop(offline);

    // It is served again after it has been offline, and its counters last meanwhile.
    let mut counted = 0;
    for _ in 0..2 {
        pin(1)?;
        let mut event = Event::open(PROBE, Scope::Thread(0), Mode::Immediate)?;
        // SAFETY: There is no such system call.
        unsafe { libc::syscall(4000) };
        assert!(event.take()[0].user.len() > 4);
        drop(event);
        let so_far = device.stats()?.ended(End::Complete);
        assert!(so_far > counted);
        counted = so_far;
        pin(0)?;
        let _offline = Setting::new(SECOND_CPU, "0")?;
        assert_eq!(device.stats()?.ended(End::Complete), counted);
    }
    assert_chain(&Subject::start("chain")?.next()?, CHAIN)
}
