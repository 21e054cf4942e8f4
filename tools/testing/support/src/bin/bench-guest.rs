// SPDX-License-Identifier: GPL-2.0

//! In the guest: `bench-guest SUBJECTS [ratios]` measures what the module costs, or only its walks
//! against the stock walker. `bench-guest` alone measures the size of perf.data.
//! Under `-icount`, a nanosecond is an instruction.

use anyhow::{ensure, Context, Result};
use framewalk::{Address, Device, End, Process};
use framewalk_testing::{
    cfi::EhFrame,
    judge::workloads::PYTHON,
    module, output,
    perf::{Event, Mode, Scope, Trigger},
    pin,
    profile::Profile,
    shell,
    target::{at_least, at_most},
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

/// Keeps the patched kernel's figure in the shared directory, and holds a stock kernel's against it.
fn compare_kernels(depth: u32, ours: f64) -> Result<()> {
    let file = format!("/share/walk-{}-{depth}", std::env::consts::ARCH);
    if !Device::open()?.info()?.stock {
        std::fs::write(file, ours.to_string())?;
    } else if let Ok(patched) = std::fs::read_to_string(file) {
        let more = 100.0 * (ours / patched.parse::<f64>()? - 1.0);
        at_most("against the patched kernel's last: % more", more, 10.0);
    }
    Ok(())
}

/// The ways to walk `timed`: a name, its build, whether it is attached, and the target against the
/// stock walker.
const WALKS: [(&str, &str, bool, Option<f64>); 5] = [
    (
        "frame pointers, not attached",
        "timed-frame-pointers",
        false,
        Some(1.1),
    ),
    (
        "frame pointers without CFI",
        "timed-no-cfi",
        true,
        Some(1.25),
    ),
    (
        "frame pointers and CFI",
        "timed-frame-pointers",
        true,
        Some(1.25),
    ),
    ("CFI alone", "timed", true, Some(2.0)),
    ("neither", "timed-no-rules", true, None),
];

fn ratios() -> Result<()> {
    let mut costs = Vec::new();
    for depth in [32, 100] {
        module::unload()?;
        let stock = walk("timed-frame-pointers", "walk", depth)?;
        println!("\n{depth} frames: the stock walker {stock:.0}");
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
            println!("  {name}: {ours:.0}, and {fresh:.0} after a change of the mappings");
            if let Some(target) = target {
                at_most("against the stock walker", ours / stock, target);
            }
            if program == "timed" {
                compare_kernels(depth, ours)?;
            }
            costs.push(ours);
        }
    }
    let per_frame = |index: usize| costs[WALKS.len() + index] - costs[index];
    at_most(
        "a cached frame of the code method against a table's",
        per_frame(4) / per_frame(3),
        2.0,
    );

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
    println!(
        "\nOf {} kinds of hostile code at 1 kHz: the longest sample, and % of the CPU",
        costs.len()
    );
    costs.sort_by_key(|it| it.0);
    let longest = costs.last().cloned();
    costs.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (longest, share, kind) in costs.iter().take(4).chain(&longest) {
        println!("  {kind:32} {longest:9} {share:6.1}");
    }
    Ok(())
}

fn scaling() -> Result<()> {
    load_and_attach()?;
    println!("\nA walk of 32 frames among 10 and among 10,000");
    for kind in ["mappings", "tables", "processes"] {
        println!(
            "  {kind:10} {:6.0} {:6.0}",
            walk("timed", kind, 10)?,
            walk("timed", kind, 10_000)?
        );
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
    println!(
        "\nWithout the module: {:.0?}",
        operations.iter().zip(&without).collect::<Vec<_>>()
    );
    for (i, operation) in operations.iter().enumerate() {
        at_most(
            &format!("{operation}, loaded and attached to nothing: % more"),
            100.0 * (loaded[i] / without[i] - 1.0),
            target,
        );
    }
    load_and_attach()?;
    at_most(
        "exec of a program whose tables exist: % more",
        100.0 * (timed("timed", "exec", 0)? / without[1] - 1.0),
        2.0,
    );
    Ok(())
}

fn jit_ranges() -> Result<()> {
    let (device, me, memory) = (Device::open()?, Process::current(), vec![0u8; 1 << 20]);
    println!("\nRegistering one more JIT range");
    let mut count = 0;
    for goal in [10, 100, 1000, 10_000] {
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
        println!(
            "  up to {goal:>6}: the median {}, the mean {}, the longest {}",
            times[times.len() / 2],
            times.iter().sum::<u128>() / times.len() as u128,
            times[times.len() - 1]
        );
    }
    Ok(())
}

fn sample_size() -> Result<()> {
    std::fs::write(
        "/tmp/work.py",
        PYTHON.replace("while True", "for _ in range(600)"),
    )?;
    let size = |mode| {
        Profile::record("framewalk run --", mode, "python3 -S /tmp/work.py")
            .map(|profile| profile.bytes_per_sample())
    };
    let (ours, dwarf) = (size("-g")?, size("--call-graph dwarf")?);
    println!("\nperf.data of python3: {ours} bytes a sample, and {dwarf} in dwarf mode");
    at_least("times fewer bytes", dwarf as f64 / ours as f64, 30.0);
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
