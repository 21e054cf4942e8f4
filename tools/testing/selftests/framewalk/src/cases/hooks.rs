// SPDX-License-Identifier: GPL-2.0

//! Attaching to a stock kernel, when that goes wrong, and leaving it.

use crate::{
    kernel::{self, FTRACE_ENABLED as ENABLED},
    subject::{command, path, Subject, CHAIN},
    tables::tables_of,
};
use anyhow::{Context, Result};
use framewalk_testing::{
    module,
    perf::{Event, Scope, Trigger},
    shell,
};
use std::{fs, process::Stdio, thread::sleep, time::Duration};

tests![
    a_live_patch_holds_a_function,
    ftrace_is_off,
    a_function_is_missing,
    beside_the_function_tracer,
    unloading_under_sampling,
    vdso_of_a_running_32_bit_task
];

/// The functions that ftrace has patched, the kprobes, and the device.
fn footprint() -> Result<String> {
    shell(
        "cat /sys/kernel/tracing/enabled_functions /sys/kernel/debug/kprobes/list; \
        grep -c framewalk /proc/misc || true",
    )
}

/// Checks that `load` fails, logs `message`, and leaves nothing behind.
fn assert_refused(load: impl FnOnce() -> Result<()>, message: &str) -> Result<()> {
    let before = footprint()?;
    assert!(load().is_err());
    let logged = shell("dmesg | grep 'framewalk: cannot' | tail -n 1")?;
    assert!(logged.contains(message), "{logged}");
    assert_eq!(footprint()?, before);
    Ok(())
}

/// Loads a module that claims `function` as a live patch would.
fn hold(function: &str) -> Result<String> {
    let holder = path("../holder.ko");
    shell(&format!("insmod {} function={function}", holder.display()))
}

fn a_live_patch_holds_a_function() -> Result<()> {
    kernel::require("ftrace_hooks")?;
    kernel::require("ftrace_stacks")?;
    module::unload()?;
    hold("stack_trace_save_user")?;
    let message = "cannot hook stack_trace_save_user: a live patch";
    let refused = assert_refused(|| module::reload(""), message);
    let said = shell("! framewalk run -- true 2>&1");
    shell("rmmod holder")?;
    refused?;
    assert!(said?.contains("`dmesg | grep framewalk` names the cause"));

    // A function that is only watched can be shared.
    hold("perf_callchain_user")?;
    let shared = module::reload("").and_then(|()| Subject::start("chain")?.expect(CHAIN));
    shell("rmmod holder")?;
    shared
}

fn ftrace_is_off() -> Result<()> {
    kernel::require("ftrace_hooks")?;
    kernel::require("ftrace_switch")?;
    assert!(kernel::Setting::new(ENABLED, "0").is_err());
    Subject::start("chain")?.expect(CHAIN)?;

    module::unload()?;
    fs::write(ENABLED, "0")?;
    let message = ": ftrace is off";
    let refused = assert_refused(|| module::reload(""), message);
    fs::write(ENABLED, "1")?;
    refused
}

/// A copy of the module asks for a function that no kernel has.
fn a_function_is_missing() -> Result<()> {
    kernel::require("ftrace_hooks")?;
    module::unload()?;
    shell("LC_ALL=C sed s/uprobe_dup_mmap/uprobe_dup_gone/g $(modinfo -n framewalk) > other.ko")?;
    let message = "cannot hook uprobe_dup_gone: it is inlined";
    assert_refused(|| module::load_file("other.ko", ""), message)
}

/// ftrace then calls the hooks in another way.
fn beside_the_function_tracer() -> Result<()> {
    kernel::require("ftrace_hooks")?;
    let instance = "/sys/kernel/tracing/instances/functions";
    shell(&format!(
        "mkdir {instance}; cd {instance}
        sed 's/ .*//' ../../enabled_functions | xargs > set_ftrace_filter; \
        echo function > current_tracer"
    ))?;
    let checked = crate::subject::check("loader first forked", &["leaf plugin call forked …"]);
    let traced = shell(&format!("cat {instance}/trace; rmdir {instance}"))?;
    assert!(traced.contains("perf_callchain_user <-"), "{traced}");
    checked
}

fn unloading_under_sampling() -> Result<()> {
    kernel::require("ftrace_hooks")?;
    let stock_chain = || Subject::spawn(command("chain-frame-pointers"))?.next();
    module::unload()?;
    let before = (footprint()?, stock_chain()?);

    let mut busy = Subject::spawn(command("chain 100000000"))?;
    let scope = Scope::Thread(busy.child.id());
    let open = |mode| Event::open(Trigger::Timer(1_000_000), scope, mode);
    let mut events = kernel::modes().map(open).collect::<Result<Vec<_>>>()?;
    drop(busy.child.stdin.take());
    for _ in 0..5 {
        module::reload("")?;
        framewalk::Device::open()?.attach(&busy.process()?)?;
        while framewalk::Device::open()?.stats()?.all_walks() < 50 {
            sleep(Duration::from_millis(10));
            events.iter_mut().for_each(|event| drop(event.take()));
        }
        module::unload().context("rmmod")?;
    }
    assert_eq!((footprint()?, stock_chain()?), before);
    Ok(())
}

/// No stock kernel exports it, so it is found in a process that maps it.
fn vdso_of_a_running_32_bit_task() -> Result<()> {
    let vdsos = || tables_of("[vdso]");
    let all = kernel::KERNEL.machines.len();
    module::unload()?;
    let mut subject = Subject::spawn(command("chain-32"))?;
    subject.sample()?;
    module::reload("")?;
    assert_eq!(vdsos()?, all);
    subject.finish()?;

    module::reload("")?;
    command("chain-32").stdin(Stdio::null()).status()?;
    assert_eq!(vdsos()?, all);
    Ok(())
}
