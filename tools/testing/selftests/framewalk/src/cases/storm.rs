// SPDX-License-Identifier: GPL-2.0

//! Everything at once, under heavy sampling, while the module comes and goes.

use crate::{
    kernel,
    nonsense::random_ioctl,
    note,
    raw::{Arena, Raw},
    subject::{command, fresh_chain, path, Subject, CHAIN, PROBE},
    ARM, OPTIONS, X86,
};
use anyhow::Result;
use fastrand::Rng;
use framewalk::{DebugFiles, Device, Process, Supply, WalkLog};
use framewalk_testing::{
    module,
    perf::{Event, Mode, Scope, Trigger},
    pin, shell,
};
use rustix::process::configure_performance_counters;
use std::{
    fs,
    hint::black_box,
    io::Write,
    process::Stdio,
    sync::{
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        RwLock,
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

tests![storm, nmi_inside_a_walk];

/// Above all user addresses.
const USER_END: u64 = 1 << 56;
/// How often the samples are read.
const ROUND_MS: u64 = 50;
const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";

/// What fires in an NMI, if there are any: the PMU every `period` cycles, or one that QEMU injects.
pub fn nmi(period: u64) -> Trigger<'static> {
    if !X86 {
        Trigger::Cycles(period)
    } else {
        Trigger::Tracepoint("nmi/nmi_handler", None)
    }
}

#[derive(Default)]
struct Storm {
    over: AtomicBool,
    /// Held for writing while the module is reloaded, which an open device would prevent.
    device: RwLock<()>,
    samples: AtomicU64,
    nmis: AtomicU64,
    cycles: AtomicU64,
    programs: AtomicU64,
}

impl Storm {
    fn repeat(&self, pause: u64, mut f: impl FnMut() -> Result<()>) {
        while !self.over.load(Relaxed) {
            if let Err(error) = f() {
                self.over.store(true, Relaxed);
                panic!("{error:#}");
            }
            sleep(Duration::from_millis(pause));
        }
    }

    fn report(&self, start: Instant) {
        note(format!(
            "{} s: {:?} samples, {:?} in NMI; {:?} reloads, {:?} programs",
            start.elapsed().as_secs(),
            self.samples,
            self.nmis,
            self.cycles,
            self.programs
        ));
    }

    fn sample(&self) -> Result<()> {
        // Emulation makes a sample slow, and a debug kernel slower still.
        let period = if fs::exists(KMEMLEAK)? {
            800_000
        } else {
            500_000
        };
        // QEMU gives an ARMv7 machine neither NMIs nor a PMU.
        let first = if ARM {
            Trigger::Timer(period * 4)
        } else {
            nmi(period * 4)
        };
        // None has a kernel stack: x86's own walker warns when an NMI lands in a task switch.
        let kinds = [
            (first, Mode::Immediate),
            (Trigger::Timer(period), Mode::Immediate),
            (Trigger::Timer(period * 7), kernel::modes().last().unwrap()),
            (Trigger::ContextSwitch, Mode::Immediate),
        ];
        let cpus = 0..thread::available_parallelism()?.get() as i32;
        let events = cpus.flat_map(|cpu| {
            kinds.map(|(trigger, mode)| Event::open(trigger, Scope::Cpu(cpu), mode))
        });
        let mut events = events.collect::<Result<Vec<_>>>()?;
        let mut round = Instant::now();
        self.repeat(ROUND_MS, || {
            for (index, event) in events.iter_mut().enumerate() {
                let count = event.take().iter().filter(|s| !s.user.is_empty()).count() as u64;
                self.samples.fetch_add(count, Relaxed);
                if index % kinds.len() == 0 && !ARM {
                    self.nmis.fetch_add(count, Relaxed);
                }
            }
            // On a busy host, an emulated sample can outlast its period, and no program gets to
            // run. The events then rest for as long as the round was late.
            let late = round
                .elapsed()
                .saturating_sub(Duration::from_millis(2 * ROUND_MS));
            if !late.is_zero() {
                configure_performance_counters(false)?;
                sleep(late);
                configure_performance_counters(true)?;
            }
            round = Instant::now();
            Ok(())
        });
        Ok(())
    }

    /// The guest has a port through which it can ask QEMU for NMIs. It is found without starting a
    /// program, which takes seconds under a storm, and a short one has few.
    fn inject_nmis(&self) -> Result<()> {
        let ports = fs::read_dir("/sys/class/virtio-ports")
            .into_iter()
            .flatten();
        let is_nmi = |port: &fs::DirEntry| {
            fs::read(port.path().join("name")).is_ok_and(|name| name == b"nmi\n")
        };
        if let Some(port) = ports.flatten().find(is_nmi).filter(|_| X86) {
            let path = std::path::Path::new("/dev").join(port.file_name());
            let mut port = fs::OpenOptions::new().write(true).open(path)?;
            self.repeat(10, || Ok(port.write_all(b"\n")?));
        }
        Ok(())
    }

    /// mmap, mremap, mprotect, dlopen, fork, threads, exec and exit, on files that come and go.
    fn run_programs(&self, name: &str) {
        let cases = "first call moved forked threaded protected call rewritten call \
            in_memfd call in_archive dlopened jit_pages executes";
        self.repeat(0, || {
            let _ = fs::remove_file(name);
            fs::copy(path("first.so"), name)?;
            let mut program = command(&format!("loader {cases}"));
            program
                .env("FIRST", fs::canonicalize(name)?)
                .env("PROGRAM", path("chain-32"))
                .env("ARGUMENT", "1");
            anyhow::ensure!(program.stdin(Stdio::null()).status()?.success());
            self.programs.fetch_add(1, Relaxed);
            Ok(())
        });
    }

    fn use_device(&self, busy: &Process) {
        let (arena, mut random) = (Arena::new(8192), Rng::with_seed(3));
        self.repeat(5, || {
            let _shared = self.device.read().unwrap();
            let (device, raw) = (Device::open()?, Raw::open()?);
            for _ in 0..20 {
                random_ioctl(&raw, &arena, &mut random);
            }
            match random.u8(..12) {
                0 => {
                    framewalk::register(&device, busy, &DebugFiles::default(), Supply::Everything)?
                        .for_each(drop)
                }
                1 => drop(
                    device
                        .clear_sections(busy, framewalk::Address(0)..framewalk::Address(USER_END)),
                ),
                2 => device.detach_all()?,
                3 => drop(device.drop_unused()?),
                4 => drop(device.shared_tables()?),
                5 => device.detach(busy)?,
                6 => device.attach(busy)?,
                7 => device.attach_while_open(None)?,
                8 => device.attach_while_open(Some(busy))?,
                _ => device.attach_all()?,
            }
            Ok(())
        });
    }

    fn reload(&self) -> Result<()> {
        let _exclusive = self.device.write().unwrap();
        // Most of a cycle is the building of tables, so some cycles go without.
        for parameters in ["", "", "", "", "attach_all=1"] {
            // A build pins the module.
            Device::open()?.detach_all()?;
            module::reload(parameters)?;
            self.cycles.fetch_add(1, Relaxed);
        }
        Ok(())
    }
}

/// On a debug kernel, the samples' reader and the reloading need more than an eighth of the time.
fn urgently(f: impl FnOnce()) {
    rustix::process::setpriority_process(None, -15).unwrap();
    f()
}

/// Changes the times of a running program, and runs it once more.
fn touch(program: &str) -> Result<()> {
    fs::File::open(program)?.set_modified(std::time::SystemTime::now())?;
    let mut again = std::process::Command::new(format!("./{program}"));
    anyhow::ensure!(again.stdin(Stdio::null()).status()?.success());
    Ok(())
}

fn storm() -> Result<()> {
    let (storm, start) = (&Storm::default(), Instant::now());
    let _numa = kernel::has("numa_balancing")
        .then(kernel::eager_numa_balancing)
        .transpose()?;
    let mut busy = fresh_chain("busy")?;
    busy.arg("100000000");
    let mut busy = Subject::spawn(busy)?;
    drop(busy.child.stdin.take());
    let process = busy.process()?;
    rustix::process::setpriority_process(Some(rustix::process::Pid::from_child(&busy.child)), 10)?;
    thread::scope(|scope| {
        scope.spawn(|| urgently(|| storm.sample().unwrap()));
        scope.spawn(|| storm.inject_nmis().unwrap());
        scope.spawn(|| storm.run_programs("one.so"));
        scope.spawn(|| storm.run_programs("two.so"));
        scope.spawn(|| storm.use_device(&process));
        scope.spawn(|| storm.repeat(200, || touch("busy")));
        scope.spawn(|| urgently(|| storm.repeat(1500, || storm.reload())));
        scope.spawn(|| storm.repeat(4000, || Ok(fs::write("/proc/sys/vm/drop_caches", "2")?)));
        let mut minutes = 0;
        storm.repeat(100, || {
            if start.elapsed().as_secs() / 60 > minutes {
                minutes += 1;
                storm.report(start);
            }
            storm
                .over
                .fetch_or(start.elapsed().as_secs() >= OPTIONS.storm, Relaxed);
            Ok(())
        });
    });
    drop(busy);

    storm.report(start);
    let [samples, nmis, cycles, programs] =
        [&storm.samples, &storm.nmis, &storm.cycles, &storm.programs].map(|n| n.load(Relaxed));
    assert!(samples > 1000 && (nmis > 0 || ARM) && cycles > 0 && programs > 0);
    Subject::start("chain")?.expect(CHAIN)?;

    if fs::exists(KMEMLEAK)? {
        module::unload_when_idle()?;
        let leaks = shell(&format!(
            "for scan in 1 2; do sleep 6; echo scan > {KMEMLEAK}; done; cat {KMEMLEAK}"
        ))?;
        assert!(leaks.is_empty(), "{leaks}");
        note("kmemleak found nothing");
    }
    Ok(())
}

/// Has this thread's stack walked again and again, until 50 NMIs have asked for the same stack.
/// Returns how many of them were inside a walk.
fn walk_under_nmis() -> Result<u64> {
    pin(0)?;
    let open = |trigger| Event::open(trigger, Scope::Thread(0), Mode::Immediate);
    let (device, mut log) = (Device::open()?, WalkLog::start(false)?);
    device.attach(&Process::current())?;
    let before = device.stats()?.all_walks();
    let (mut probes, mut nmis) = (open(PROBE)?, open(nmi(2_000_000))?);
    let (mut same, start) = (0, Instant::now());
    while same < 50 {
        assert!(start.elapsed().as_secs() < 90, "{same} NMIs");
        for _ in 0..black_box(200) {
            // SAFETY: There is no such system call.
            unsafe { libc::syscall(4000) };
        }
        let probes = probes.take();
        let chain = &probes[0].user;
        assert!(chain.len() > 4 && probes.iter().all(|probe| probe.user == *chain));
        same += nmis.take().iter().filter(|nmi| nmi.user == *chain).count() as u64;
        log.poll()?;
    }
    drop((probes, nmis));

    // The tracepoint does not fire for a walk that has interrupted another.
    let nested = device.stats()?.all_walks() - before - log.take()?.walks.values().sum::<u64>();
    note(format!("{nested} of {same} NMIs were inside a walk"));
    assert!(nested <= same);
    Ok(nested)
}

/// Runs `f` in a thread of its own, while NMIs are injected.
pub fn under_nmis(f: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    kernel::require("nmi")?;
    let storm = &Storm::default();
    thread::scope(|scope| {
        scope.spawn(|| storm.inject_nmis().unwrap());
        let result = scope.spawn(f).join();
        storm.over.store(true, Relaxed);
        result.unwrap()
    })
}

fn nmi_inside_a_walk() -> Result<()> {
    // Where an NMI lands is a matter of chance.
    under_nmis(|| {
        for _ in 0..30 {
            if walk_under_nmis()? != 0 {
                return Ok(());
            }
        }
        anyhow::bail!("no NMI was inside a walk")
    })
}
