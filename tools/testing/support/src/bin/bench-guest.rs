// SPDX-License-Identifier: GPL-2.0

//! In the guest: `bench-guest SUBJECTS [ratios]` measures what the module costs, or only its walks
//! against the stock walker. `bench-guest` alone measures the size of perf.data.
//! Under `-icount`, a nanosecond is an instruction.

use anyhow::{ensure, Context, Result};
use framewalk::{Address, Device, End, Process};
use framewalk_testing::{
    cfi::EhFrame,
    figure::{cell, Cell},
    judge::workloads::PYTHON,
    module, output,
    perf::{Event, Mode, Scope, Trigger},
    pin,
    profile::Profile,
    shell,
};
use std::{process::Command, time::Instant};

/// The nanoseconds that the subject `program` prints for an operation, in the root in memory.
fn timed(program: &str, operation: &str, count: u32) -> Result<f64> {
    let mut command = Command::new("chroot");
    Ok(output(
        command
            .args([
                "/tmp",
                &format!("/{program}"),
                operation,
                &count.to_string(),
            ])
            .env("FIRST", "/first.so"),
    )?
    .trim()
    .parse()?)
}

fn probes(mode: Mode) -> Result<Event> {
    let probe = Trigger::Tracepoint("raw_syscalls/sys_enter", Some("id == 4000"));
    Event::open(probe, Scope::Children { cpu: 0 }, mode)
}

/// What a user stack adds to a sample.
fn walk(program: &str, operation: &str, count: u32) -> Result<f64> {
    let sampled = |mode, operation, count| {
        let mut event = probes(mode)?;
        event.pause_output()?;
        timed(program, operation, count)
    };
    Ok(sampled(Mode::Immediate, operation, count)?
        - sampled(
            Mode::Without,
            if operation == "fresh" {
                operation
            } else {
                "walk"
            },
            32,
        )?)
}

fn load_and_attach() -> Result<()> {
    module::reload("")?;
    Ok(Device::open()?.attach(&Process::current())?)
}

/// A row of the manual's table of other costs.
fn cost(row: &str) -> Cell {
    cell("costs", row, module::kernel())
}

/// Keeps the patched kernel's figure in the shared directory, and holds a stock kernel's against
/// it.
fn compare_kernels(depth: u32, ours: f64, column: &str) -> Result<()> {
    let file = format!("/share/walk-{}-{depth}", std::env::consts::ARCH);
    if !Device::open()?.info()?.stock {
        std::fs::write(file, ours.to_string())?;
    } else if let Ok(patched) = std::fs::read_to_string(file) {
        let ratio = ours / patched.parse::<f64>()?;
        cell("kernel", "CFI alone, against the patched kernel", column).at_most(ratio, 1.1);
    }
    Ok(())
}

/// The ways to walk `timed`: a name, its build, whether it is attached, and the target against the
/// stock walker.
const WALKS: [(&str, &str, bool, Option<f64>); 5] = [
    (
        "Frame pointers, not attached",
        "timed-frame-pointers",
        false,
        Some(1.1),
    ),
    (
        "Frame pointers without CFI",
        "timed-no-cfi",
        true,
        Some(1.25),
    ),
    (
        "Frame pointers and CFI",
        "timed-frame-pointers",
        true,
        Some(1.25),
    ),
    ("CFI alone", "timed", true, Some(2.0)),
    (
        "Neither, once the code is read",
        "timed-no-rules",
        true,
        None,
    ),
];

fn ratios() -> Result<()> {
    let (mut costs, mut afresh) = (Vec::new(), Vec::new());
    for depth in [32, 100] {
        let column = format!("{}, {depth}", module::kernel());
        module::unload()?;
        let stock = walk("timed-frame-pointers", "walk", depth)?;
        cell("kernel", "The stock walker's instructions", &column).is(stock);
        for (name, program, is_attached, target) in WALKS {
            match is_attached {
                true => load_and_attach()?,
                false => module::reload("")?,
            }
            let (ours, fresh) = (
                walk(program, "walk", depth)?,
                walk(program, "fresh", depth)?,
            );
            // Without tables the walk ends in libc, as the stock walker's does.
            let stats = Device::open()?.stats()?;
            ensure!(stats.frames.values().sum::<u64>() >= stats.all_walks() * u64::from(depth - 2));
            ensure!(stats.all_walks() > 0);
            ensure!(
                !is_attached || stats.ended(End::Complete) == stats.all_walks(),
                "{name}: {stats:?}"
            );
            match target {
                Some(target) => cell("kernel", name, &column).at_most(ours / stock, target),
                None => cell("kernel", name, &column).is(ours / stock),
            }
            if program == "timed" {
                compare_kernels(depth, ours, &column)?;
            }
            costs.push(ours);
            afresh.push(fresh - ours);
        }
    }
    let per_frame = |index: usize| costs[WALKS.len() + index] - costs[index];
    cost("A frame whose code was read, in times a table's")
        .at_most(per_frame(4) / per_frame(3), 2.0);
    cost("A walk after a change of mappings: instructions more").is(afresh[3]);
    cost("The same where code is read").is(afresh[4]);
    Ok(())
}

/// What a process can make its own samples cost.
fn hostile_code() -> Result<()> {
    load_and_attach()?;
    let mut costs = Vec::new();
    for kind in shell("/tmp/costly")?.lines() {
        let mut event = probes(Mode::Immediate)?;
        event.pause_output()?;
        let figures = output(Command::new("chroot").args(["/tmp", "/costly", kind]))?;
        let (longest, share) = figures.trim().split_once(' ').context("no figures")?;
        costs.push((
            longest.parse::<u64>()?,
            share.parse::<f64>()?,
            kind.to_owned(),
        ));
    }
    for (longest, share, kind) in &costs {
        println!("{kind:32} {longest:9} instructions {share:6.1}%");
    }
    let most = costs.iter().map(|it| it.1).fold(0.0, f64::max);
    cost("Hostile code: the largest % of a CPU").is(most);
    let longest = costs.iter().map(|it| it.0).max().context("no kinds")?;
    cost("Hostile code: the longest sample's instructions").is(longest as f64);
    Ok(())
}

fn scaling() -> Result<()> {
    load_and_attach()?;
    for kind in ["mappings", "tables", "processes"] {
        let growth = walk("timed", kind, 10_000)? / walk("timed", kind, 10)?;
        cost(&format!("A walk among 10,000 {kind}, in times among 10")).is(growth);
    }
    Ok(())
}

fn overheads() -> Result<()> {
    let operations = ["fork", "exec", "mmap", "mmap-code"];
    let all = || {
        operations
            .iter()
            .map(|operation| timed("timed", operation, 0))
            .collect::<Result<Vec<_>>>()
    };
    module::unload()?;
    let without = all()?;
    module::reload("")?;
    let loaded = all()?;
    let target = if Device::open()?.info()?.stock {
        2.0
    } else {
        1.0
    };
    let more = |row: &str, with: f64, without: f64, target| {
        cell("idle", row, module::kernel()).at_most(100.0 * (with / without - 1.0), target);
    };
    for (i, operation) in operations.iter().enumerate() {
        let row = format!("Not attached: {}", operation.replace('-', " of "));
        more(&row, loaded[i], without[i], target);
    }
    load_and_attach()?;
    more(
        "Attached: exec",
        timed("timed", "exec", 0)?,
        without[1],
        2.0,
    );
    Ok(())
}

fn jit_ranges() -> Result<()> {
    let (device, me, memory) = (Device::open()?, Process::current(), vec![0u8; 1 << 20]);
    let mut count = 0;
    for (goal, among) in [(10, "10"), (10_000, "10,000")] {
        let mut times = Vec::new();
        while count < goal {
            let at = Address(memory.as_ptr() as u64 + 64 * count);
            let section = EhFrame::native().fde(at.0, 64, b"\x44\x0e\x10");
            let start = Instant::now();
            device.set_sections(&me, at..at.plus(64), None, &section.sections())?;
            times.push(start.elapsed().as_nanos());
            count += 1;
        }
        // The clock also runs for other tasks, so a few calls take far longer than they cost.
        times.sort();
        let row = format!("Registering a JIT's range among {among}: instructions");
        cost(&row).is(times[times.len() / 2] as f64);
    }
    Ok(())
}

fn sample_size() -> Result<()> {
    std::fs::write(
        "/tmp/work.py",
        PYTHON.replace("while True", "for _ in range(600)"),
    )?;
    let size = |column, prefix, mode| {
        let profile = Profile::record(prefix, mode, "python3 -S /tmp/work.py")?;
        cell("size", "Stacks that reach the start, %", column).is(profile.percent_whole());
        cell("size", "Bytes of perf.data a sample", column).says(profile.bytes_per_sample());
        anyhow::Ok(profile.bytes_per_sample() as f64)
    };
    let ours = size("framewalk", "framewalk run --", "-g")?;
    module::unload_when_idle()?;
    size("Frame pointers", "", "-g")?;
    let dwarf = size("Dwarf mode", "", "--call-graph dwarf")?;
    cell("size", "Times smaller than dwarf mode", "framewalk").at_least(dwarf / ours, 30.0);
    Ok(())
}

fn main() -> Result<()> {
    let Some(subjects) = std::env::args().nth(1) else {
        return sample_size();
    };
    pin(0)?;
    // Where things land decides how many page tables a fork has to copy.
    std::fs::write("/proc/sys/kernel/randomize_va_space", "0")?;
    // The programs get a root in memory. A wait for the host's files would count as instructions.
    shell(&format!(
        "cd {subjects}; cp costly timed timed-* first.so /tmp
        cp --parents $(LD_TRACE_LOADED_OBJECTS=1 ./timed | grep -o '/[^ ]*') /tmp"
    ))?;
    ratios()?;
    hostile_code()?;
    if std::env::args().nth(2).is_some() {
        return Ok(());
    }
    overheads()?;
    scaling()?;
    jit_ranges()
}
