// SPDX-License-Identifier: GPL-2.0

//! In the guest: `bench-attached SUBJECTS [PART]` measures what being attached costs programs that
//! nobody profiles. Under `-icount`, a nanosecond is an instruction.

use anyhow::{ensure, Result};
use framewalk::{Device, Process, Stats};
use framewalk_testing::{figure::cell, large_library, module, output, shell};
use std::{
    collections::HashMap,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::Instant,
};

/// The nanoseconds for which this process's finished children have run.
fn children_time() -> f64 {
    // SAFETY: The struct is plain integers, and the call fills it in.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let times = [usage.ru_utime, usage.ru_stime].into_iter();
    times
        .map(|time| time.tv_sec as f64 * 1e9 + time.tv_usec as f64 * 1e3)
        .sum()
}

/// The nanoseconds for which each of the workers that can build tables has run.
fn workers_time() -> Result<HashMap<u32, f64>> {
    let time = |pid: u32| {
        let mut clock = 0;
        // SAFETY: The struct is plain integers, and the pointers are to locals.
        unsafe {
            let mut time: libc::timespec = std::mem::zeroed();
            let found = libc::clock_getcpuclockid(pid as i32, &mut clock) == 0;
            (found && libc::clock_gettime(clock, &mut time) == 0)
                .then_some((pid, time.tv_sec as f64 * 1e9 + time.tv_nsec as f64))
        }
    };
    let is_worker = |process: &Process| process.name().as_bytes().starts_with(b"kworker/u");
    let workers = Process::all()?.filter(is_worker);
    Ok(workers.filter_map(|worker| time(worker.pid())).collect())
}

/// The time for which the processes of a script have run, and that with the workers' time. The
/// clock itself would not do, since it also runs while the guest waits for the host's files.
fn cost(script: &str) -> Result<(f64, f64)> {
    let (before, workers) = (children_time(), workers_time()?);
    shell(script)?;
    let own = children_time() - before;
    let more = |(pid, time): (u32, f64)| time - workers.get(&pid).unwrap_or(&0.0);
    Ok((
        own,
        own + workers_time()?.into_iter().map(more).sum::<f64>(),
    ))
}

fn attach_all(parameters: &str) -> Result<Device> {
    module::reload(parameters)?;
    let device = Device::open()?;
    device.attach_all()?;
    Ok(device)
}

/// Prints what the builds have taken since `before`, in a workload that takes `own` without them.
/// The manual keeps the figures of the last kernel.
fn report_cold(name: &str, device: &Device, before: &Stats, own: f64, more: f64) -> Result<()> {
    let done = device.stats()?.since(before);
    let cold = |column| cell("cold", name, column);
    cold("Its own").is(own / 1e6);
    cold("The builds'").is(more / 1e6);
    cold("Builds").says(done.builds);
    cold("Tables, MiB").is(done.table_bytes as f64 / 1024.0 / 1024.0);
    cold("Peak, MiB").is(done.peak_bytes as f64 / 1024.0 / 1024.0);
    Ok(())
}

fn workloads() -> Result<()> {
    shell("for n in 1 2 3 4; do echo 'int f(int x) { return x * x / 7; }' > unit$n.c; done")?;
    let build =
        "ls unit?.c | xargs -P 4 -n 1 gcc -O2 -fPIC -c; gcc -shared -z muldefs -o units.so unit?.o";
    let workloads = [
        ("a parallel C build", "gcc", build),
        (
            "1,000 short commands",
            "sh",
            "sh -c 'for n in $(seq 1000); do /bin/true; done'",
        ),
        ("a start of node", "node", "node -e 0"),
    ];
    for (name, program, script) in workloads {
        if shell(&format!("command -v {program}")).is_err() {
            println!("\n{name}: skipped, since this guest has no {program}");
            continue;
        }
        module::unload_when_idle()?;
        let (_, without) = (cost(script)?, cost(script)?);
        let device = attach_all("")?;
        let (_, warm) = (cost(script)?, cost(script)?);
        let more = 100.0 * (warm.0 / without.0 - 1.0);
        cell("idle", format!("Attached: {name}"), module::kernel()).at_most(more, 1.0);
        // The files are in memory now, but the tables are to be built again.
        drop(device);
        let device = attach_all("")?;
        let (before, cold) = (device.stats()?, cost(script)?);
        report_cold(name, &device, &before, without.0, cold.1 - warm.1)?;
    }
    Ok(())
}

fn herd() -> Result<()> {
    let script = format!(
        "for n in $(seq 32); do FIRST={} ./loader first & done; wait",
        large_library()
    );
    module::unload_when_idle()?;
    let (_, without) = (cost(&script)?, cost(&script)?);
    // This brings the unwind sections into memory.
    attach_all("").and_then(|_| cost(&script))?;
    let device = attach_all("")?;
    let (before, cold) = (device.stats()?, cost(&script)?);
    let name = "32 that map libLLVM at once";
    report_cold(name, &device, &before, without.1, cold.1 - without.1)
}

fn changed_metadata() -> Result<()> {
    if shell("cp $(gcc -print-prog-name=cc1) cc1").is_err() {
        println!("\nA start of cc1: skipped, since this guest has no gcc");
        return Ok(());
    }
    // The sleep lets workers finish that the program has not waited for.
    let start = |change| {
        shell(change)?;
        anyhow::Ok(cost("./cc1 -quiet /dev/null -o /dev/null; sleep 0.5")?.1)
    };
    module::unload_when_idle()?;
    let (_, without) = (start(":")?, start(":")?);
    let device = attach_all("")?;
    start(":")?;
    let mut most = f64::MIN;
    for who in ["attached", "not attached"] {
        for change in ["ln -f cc1 link; rm link", "chmod 755 cc1", "touch cc1"] {
            let name = change.split(' ').next().unwrap_or_default();
            let more = (start(change)? - without) / 1e6;
            println!("cc1, {who}, after {name}: {more:.1} million more");
            most = most.max(more);
        }
        device.detach_all()?;
    }
    let row = "cc1 after ln, chmod or touch: most millions more";
    cell("costs", row, module::kernel()).at_most(most, 30.0);
    Ok(())
}

fn mappings() -> Result<()> {
    shell("head -c 100000 /dev/zero > no-elf")?;
    let mut most = 0f64;
    for (name, operation, file, parameters) in [
        ("a JIT's, 10,000 pages", "jit", "no-elf", ""),
        (
            "of a file that is refused for its contents",
            "mmap-code",
            "no-elf",
            "",
        ),
        (
            "of a file that is refused for quota",
            "mmap-code",
            "python3",
            "max_user_kb=64",
        ),
    ] {
        let timed = || -> Result<f64> {
            let mut timed = Command::new("./timed");
            Ok(output(timed.args([operation, "10000"]).env("FIRST", file))?
                .trim()
                .parse()?)
        };
        module::reload(parameters)?;
        let (unattached, device) = (timed()?, Device::open()?);
        // At a quota it is attached all the same.
        let _ = device.attach(&Process::current());
        let attached = timed()?;
        ensure!(device.stats()?.failed_builds > 0);
        println!("An executable mmap, {name}: {:.2}", attached / unattached);
        most = most.max(attached / unattached);
    }
    let row = "mmap of a file with no table, in times not attached";
    cell("costs", row, module::kernel()).at_most(most, 1.5);
    Ok(())
}

fn sweeps() -> Result<()> {
    let sweep = |threads: u32| {
        let mut crowd = Command::new("./timed")
            .args(["threads", &threads.to_string()])
            .env("FIRST", "no-elf")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        BufReader::new(crowd.stdout.as_mut().unwrap()).read_line(&mut String::new())?;
        let device = attach_all("")?;
        let start = Instant::now();
        device.attach_all()?;
        let took = start.elapsed().as_nanos() as f64;
        ensure!(crowd.wait()?.success());
        Ok(took)
    };
    let (few, many) = (sweep(1000)?, sweep(10_000)?);
    let cost = |row| cell("costs", row, module::kernel());
    cost("Attaching a machine of 1,000 threads: instructions").is(few);
    cost("The same with 10,000, in times that").at_most(many / few, 10.0);
    Ok(())
}

fn main() -> Result<()> {
    let subjects = std::env::args().nth(1).unwrap_or_default();
    // Where things land decides how many page tables a fork has to copy.
    std::fs::write("/proc/sys/kernel/randomize_va_space", "0")?;
    std::env::set_current_dir("/tmp")?;
    shell(&format!(
        "cp {subjects}/timed {subjects}/loader /usr/bin/python3 ."
    ))?;
    let parts = [
        ("mappings", mappings as fn() -> _),
        ("sweeps", sweeps),
        ("workloads", workloads),
        ("metadata", changed_metadata),
        ("herd", herd),
    ];
    let only = std::env::args().nth(2);
    let is_wanted = |name: &str| only.as_ref().is_none_or(|only| only == name);
    parts
        .into_iter()
        .filter(|(name, _)| is_wanted(name))
        .try_for_each(|(_, part)| part())
}
