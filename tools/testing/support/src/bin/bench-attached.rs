// SPDX-License-Identifier: GPL-2.0

//! In the guest: `bench-attached SUBJECTS [PART]` measures what being attached costs programs that
//! nobody profiles. Under `-icount`, a nanosecond is an instruction.

use anyhow::{ensure, Result};
use framewalk::{Device, Process};
use framewalk_testing::{large_library, module, output, shell, target::at_most};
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

fn report_cold(device: &Device, before: &framewalk::Stats, more: f64) -> Result<()> {
    let done = device.stats()?.since(before);
    println!(
        "  cold: {:.0} million more, for {} builds; {} KiB of tables, {} KiB at the peak",
        more / 1e6,
        done.builds,
        done.table_bytes >> 10,
        done.peak_bytes >> 10
    );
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
        println!(
            "\n{name}: {:.0} million without the module",
            without.0 / 1e6
        );
        at_most(
            "attached, and the tables exist: % more",
            100.0 * (warm.0 / without.0 - 1.0),
            1.0,
        );
        // The files are in memory now, but the tables are to be built again.
        drop(device);
        let device = attach_all("")?;
        let (before, cold) = (device.stats()?, cost(script)?);
        report_cold(&device, &before, cold.1 - warm.1)?;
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
    println!(
        "\n32 processes that map libLLVM at once: {:.0} million without the module",
        without.1 / 1e6
    );
    report_cold(&device, &before, cold.1 - without.1)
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
    println!(
        "\nA start of cc1, with its workers: {:.0} million without the module",
        without / 1e6
    );
    let device = attach_all("")?;
    start(":")?;
    for who in ["attached", "not attached"] {
        for change in ["ln -f cc1 link; rm link", "chmod 755 cc1", "touch cc1"] {
            let name = change.split(' ').next().unwrap_or_default();
            let more = (start(change)? - without) / 1e6;
            at_most(&format!("{who}, after {name}: million more"), more, 30.0);
        }
        device.detach_all()?;
    }
    Ok(())
}

fn mappings() -> Result<()> {
    shell("head -c 100000 /dev/zero > no-elf")?;
    println!("\nAn executable mmap, in times what it costs a process that is not attached");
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
        at_most(name, attached / unattached, 1.5);
    }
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
    println!("\nAttaching the machine, whose tables exist: {few:.0} with 1,000 threads, {many:.0} with 10,000");
    at_most("times as long for 10 times the threads", many / few, 10.0);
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
