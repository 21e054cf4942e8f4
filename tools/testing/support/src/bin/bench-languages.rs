// SPDX-License-Identifier: GPL-2.0

//! What `framewalk record` takes from the throughput of each language's runtime, with its own work
//! and perf's. Under `-icount` the guest has one CPU, and a nanosecond is an instruction.
//!
//! With the argument `java`, it prints that program, for a compiler.

use anyhow::{ensure, Result};
use framewalk::{Device, Process};
use framewalk_testing::{
    figure::cell,
    languages::{Language, Running, Runtime, JAVA, JAVASCRIPT, PYTHON},
    module, pace,
    perf::{Event, Mode, Scope, Trigger},
};
use rustix::process::{kill_process, Pid, Signal};
use std::{
    process::{Command, Stdio},
    time::Duration,
};

/// In Hz: the rate that has targets, and perf's default.
const LOW_RATE: u32 = 99;
const HIGH_RATE: u32 = 4000;

/// The median of three paces, since a JIT compiles something now and then. Each spans the periods
/// of the command's own work.
fn steady_pace(running: &mut Running, rate: u32) -> Result<f64> {
    let time = Duration::from_millis(if rate == LOW_RATE { 1000 } else { 200 });
    let paces = (0..3).map(|_| pace(&mut running.output, time));
    let mut paces = paces.collect::<Result<Vec<_>>>()?;
    paces.sort_by(f64::total_cmp);
    Ok(paces[1])
}

/// The pace while the kernel takes native stacks, and nobody reads them.
fn walked(running: &mut Running, rate: u32) -> Result<f64> {
    let device = Device::open()?;
    device.attach_while_open(Some(&Process::open(running.child.id())?))?;
    let timer = Trigger::Timer(1_000_000_000 / u64::from(rate));
    let _event = Event::open(timer, Scope::Cpu(0), Mode::Immediate)?;
    steady_pace(running, 0)
}

/// The pace while `record` runs, the pace while only the kernel does its work, and its summary.
fn recorded(running: &mut Running, rate: u32) -> Result<(f64, f64, serde_json::Value)> {
    let (device, pid) = (Device::open()?, running.child.id());
    let before = device.stats()?.all_walks();
    let options = format!("record --json -q -N --no-bpf-event -e cpu-clock -F {rate} -p {pid}");
    let mut command = Command::new("framewalk");
    let record = command
        .args(options.split(' '))
        .stdout(Stdio::piped())
        .spawn()?;
    while device.stats()?.all_walks() < before + 50 {
        pace(&mut running.output, Duration::from_millis(100))?;
    }
    let sampled = steady_pace(running, rate)?;
    kill_process(Pid::from_child(&record), Signal::STOP)?;
    let in_kernel = steady_pace(running, 0)?;
    kill_process(Pid::from_child(&running.child), Signal::STOP)?;
    kill_process(Pid::from_child(&record), Signal::CONT)?;
    kill_process(Pid::from_child(&record), Signal::INT)?;
    let summary = serde_json::from_slice(&record.wait_with_output()?.stdout)?;
    kill_process(Pid::from_child(&running.child), Signal::CONT)?;
    Ok((sampled, in_kernel, summary))
}

fn measure(runtime: &Runtime) -> Result<()> {
    let mut running = runtime.start(".".as_ref())?;
    // It is warm once its pace has stopped rising.
    let mut before = 0.0;
    while std::mem::replace(&mut before, steady_pace(&mut running, 0)?) * 1.002 < before {}
    for rate in [LOW_RATE, HIGH_RATE] {
        let walked = walked(&mut running, rate)?;
        let (sampled, in_kernel, summary) = recorded(&mut running, rate)?;
        let after = steady_pace(&mut running, 0)?;
        let [lost, to_kernel, to_walks] =
            [sampled, in_kernel, walked].map(|it| 100.0 * (1.0 - 2.0 * it / (before + after)));
        println!(
            "\n{} at {rate} Hz: {lost:.2}% lost, {to_kernel:.2}% to the kernel, {to_walks:.2}% with no recipe; {}",
            runtime.label, summary["languages"]
        );
        ensure!(
            summary["languages"]["listed"].as_u64() > Some(0),
            "{summary}"
        );
        if rate == LOW_RATE {
            let has_jit = [JAVA.program, JAVASCRIPT.program].contains(&runtime.language.program);
            let target = if has_jit { 3.0 } else { 1.0 };
            cell("languages", runtime.language.program, module::kernel()).at_most(lost, target);
        }
        before = after;
    }
    Ok(())
}

fn main() -> Result<()> {
    if std::env::args().any(|it| it == "java") {
        print!("{}", JAVA.source());
        return Ok(());
    }
    std::env::set_current_dir("/tmp")?;
    module::reload("")?;
    for language in Language::ALL {
        let is_installed = [PYTHON.program, JAVASCRIPT.program].contains(&language.program);
        let installed = is_installed.then(|| Runtime::installed(language));
        let mut all = installed.into_iter().chain(Runtime::others(language));
        all.next().iter().try_for_each(measure)?;
    }
    Ok(())
}
