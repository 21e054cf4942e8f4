// SPDX-License-Identifier: GPL-2.0

//! Everything at once, under heavy sampling, while the module comes and goes.

use super::hostile::random_ioctl;
use crate::{
    note,
    raw::{Arena, Raw},
    subject::{command, path, Subject, CHAIN},
    ARM64, OPTIONS,
};
use anyhow::Result;
use fastrand::Rng;
use framewalk::{DebugFiles, Device, Process, Supply};
use framewalk_testing::{
    module,
    perf::{Event, Mode, Scope, Trigger},
    shell,
};
use std::{
    fs,
    io::Write,
    ops::Range,
    process::Stdio,
    sync::{
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        Mutex, RwLock,
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

tests![storm];

/// Above all user addresses.
const USER_END: u64 = 1 << 56;
const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";

#[derive(Default)]
struct Storm {
    over: AtomicBool,
    /// Held for writing while the module is reloaded, which an open device would prevent.
    device: RwLock<()>,
    /// Where the module's code is.
    text: Mutex<Range<u64>>,
    samples: AtomicU64,
    nmis: AtomicU64,
    /// The NMIs that interrupted the module.
    nested: AtomicU64,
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
            "{} s: {:?} samples, {:?} in NMI, {:?} of those inside the module; {:?} reloads, {:?} programs",
            start.elapsed().as_secs(),
            self.samples,
            self.nmis,
            self.nested,
            self.cycles,
            self.programs
        ));
    }

    fn sample(&self) -> Result<()> {
        // Emulation makes a sample slow, and a debug kernel slower still.
        let period = if fs::exists(KMEMLEAK)? {
            1_000_000
        } else {
            500_000
        };
        let nmi = if ARM64 {
            Trigger::Cycles(period * 4)
        } else {
            Trigger::Tracepoint("nmi/nmi_handler", None)
        };
        let kinds = [
            (Trigger::Timer(period), Mode::Immediate),
            (Trigger::Timer(period * 7), Mode::Deferred),
            (nmi, Mode::WithKernel),
            (Trigger::ContextSwitch, Mode::Immediate),
        ];
        let cpus = 0..thread::available_parallelism()?.get() as i32;
        let events = cpus.flat_map(|cpu| {
            kinds.map(|(trigger, mode)| Event::open(trigger, Scope::Cpu(cpu), mode))
        });
        let mut events = events.collect::<Result<Vec<_>>>()?;
        self.repeat(50, || {
            let text = self.text.lock().unwrap().clone();
            for sample in events
                .iter_mut()
                .flat_map(Event::take)
                .filter(|sample| !sample.user.is_empty())
            {
                self.samples.fetch_add(1, Relaxed);
                self.nmis
                    .fetch_add((!sample.kernel.is_empty()).into(), Relaxed);
                self.nested.fetch_add(
                    sample
                        .kernel
                        .iter()
                        .any(|address| text.contains(address))
                        .into(),
                    Relaxed,
                );
            }
            Ok(())
        });
        Ok(())
    }

    /// The guest has a port through which it can ask QEMU for NMIs.
    fn inject_nmis(&self) -> Result<()> {
        let port =
            shell("dirname $(grep -lx nmi /sys/class/virtio-ports/*/name) 2>/dev/null || true")?;
        if let Some(name) = port
            .trim()
            .rsplit('/')
            .next()
            .filter(|name| !name.is_empty() && !ARM64)
        {
            let mut port = fs::OpenOptions::new()
                .write(true)
                .open(format!("/dev/{name}"))?;
            self.repeat(10, || Ok(port.write_all(b"\n")?));
        }
        Ok(())
    }

    /// mmap, mremap, mprotect, dlopen, fork, threads, exec and exit, on files that come and go.
    fn run_programs(&self, name: &str) {
        let cases = "first call moved forked threaded protected call rewritten call in_memfd call in_archive dlopened executes";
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
            match random.u8(..10) {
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
                _ => device.attach_all()?,
            }
            Ok(())
        });
    }

    fn reload(&self) -> Result<()> {
        let _exclusive = self.device.write().unwrap();
        // Most of a cycle is the building of tables, so some cycles go without.
        for parameters in ["", "", "attach_all=1"] {
            // A task that is building a table pins the module.
            Device::open()?.detach_all()?;
            while module::unload().is_err() {
                sleep(Duration::from_millis(5));
            }
            module::reload(parameters)?;
            self.cycles.fetch_add(1, Relaxed);
        }
        let modules = fs::read_to_string("/proc/modules")?;
        let fields: Vec<_> = modules
            .lines()
            .find(|line| line.starts_with("framewalk "))
            .unwrap()
            .split(' ')
            .collect();
        let start = u64::from_str_radix(&fields[5][2..], 16)?;
        *self.text.lock().unwrap() = start..start + fields[1].parse::<u64>()?;
        Ok(())
    }
}

fn storm() -> Result<()> {
    let (storm, start) = (&Storm::default(), Instant::now());
    let mut busy = Subject::spawn(command("chain 100000000"))?;
    drop(busy.child.stdin.take());
    let process = busy.process()?;
    rustix::process::setpriority_process(Some(rustix::process::Pid::from_child(&busy.child)), 10)?;
    // On a debug kernel, the samples' reader and the reloading need more than an eighth of the time.
    thread::scope(|scope| {
        scope.spawn(|| {
            rustix::process::setpriority_process(None, -15).unwrap();
            storm.sample().unwrap()
        });
        scope.spawn(|| storm.inject_nmis().unwrap());
        scope.spawn(|| storm.run_programs("one.so"));
        scope.spawn(|| storm.run_programs("two.so"));
        scope.spawn(|| storm.use_device(&process));
        scope.spawn(|| {
            rustix::process::setpriority_process(None, -15).unwrap();
            storm.repeat(1500, || storm.reload())
        });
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
    assert!(samples > 1000 && nmis > 0 && cycles > 0 && programs > 0);
    Subject::start("chain")?.expect(CHAIN)?;

    if fs::exists(KMEMLEAK)? {
        module::unload()?;
        let leaks = shell(&format!(
            "for scan in 1 2; do sleep 6; echo scan > {KMEMLEAK}; done; cat {KMEMLEAK}"
        ))?;
        assert!(leaks.is_empty(), "{leaks}");
        note("kmemleak found nothing");
    }
    Ok(())
}
