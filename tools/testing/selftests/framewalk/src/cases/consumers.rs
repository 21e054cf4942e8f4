// SPDX-License-Identifier: GPL-2.0

//! Stock perf, bpftrace, ftrace and uprobes.

use crate::{
    chain::{assert_chain, shape, words, START},
    kernel, note,
    script::framewalk_on,
    subject::{attached, command, name, path, Subject, CHAIN, PROBE},
    ARM, ARM64,
};
use anyhow::{Context, Result};
use framewalk::{Binary, Device, End};
use framewalk_testing::{
    code::Codes,
    judge::workloads::PYTHON,
    perf::{Event, Mode, Scope, Trigger},
    profile::Profile,
    shell,
};
use std::{ffi::CString, fs, os::unix::ffi::OsStrExt, process::Command};

tests![
    perf_on_python,
    perf_on_sframe_alone,
    perf_inside_and_outside_run,
    perf_system_wide,
    off_cpu,
    exec,
    exit,
    sample_after_the_deferred_chain,
    the_same_without_the_module,
    paged_out_stack,
    paged_out_stack_is_faulted_in,
    bpf_get_stackid,
    bpftrace_ustack,
    ftrace,
    uprobes,
];

/// perf's options for the immediate mode and the deferred one.
const MODES: [&str; 2] = ["-g", "--call-graph fp,defer"];

/// Registers a running program, and profiles it in both modes.
fn profile_registered(mut subject: Subject) -> Result<()> {
    subject.sample()?;
    // On 32-bit ARM, Debian's programs have no rules to register.
    framewalk_on(if ARM { "attach" } else { "register" }, &subject)?;
    subject.resume()?;
    for mode in MODES.into_iter().take(kernel::mode_count() as usize) {
        shell(&format!(
            "perf record -q -N -o perf.data -e cpu-clock -F 499 {mode} -p {} -- sleep 4",
            subject.child.id()
        ))?;
        let profile = Profile::read("perf.data")?;
        let (samples, whole, bytes) = (
            profile.stacks.len(),
            profile.reach_main(),
            profile.bytes_per_sample(),
        );
        note(format!(
            "{mode}: {whole} of {samples} samples whole, {bytes} bytes each"
        ));
        assert!(samples >= 200 && whole * 1000 >= samples * 995 && bytes < 400);
    }
    Ok(())
}

fn perf_on_python() -> Result<()> {
    let mut python = Command::new("python3");
    // It stops once all its libraries are loaded.
    let script = PYTHON.replace(
        "while True",
        "import os; os.getpriority(0, 0); input()\nwhile True",
    );
    python.args(["-S", "-c", &script]);
    let filter = format!("id == {}", libc::SYS_getpriority);
    profile_registered(Subject::sampled(
        python,
        Trigger::Tracepoint("raw_syscalls/sys_enter", Some(&filter)),
        Mode::Without,
    )?)
}

fn perf_on_sframe_alone() -> Result<()> {
    crate::kernel::require("sframe")?;
    profile_registered(Subject::spawn(command("chain-sframe 1000000"))?)
}

fn assert_probes_of_chain() -> Result<()> {
    let samples = Profile::read("perf.data")?.stacks;
    assert_eq!(samples.len(), 2);
    for names in samples.iter().map(|stack| stack.join(" ")) {
        // On arm64, stock perf adds the caller of a leaf once more.
        let names = if ARM64 {
            names.replace("middle middle", "middle")
        } else {
            names
        };
        assert!(
            names.contains("inner middle outer main __libc_start_call_main __libc_start_main")
                && names.ends_with(" _start"),
            "{names}"
        );
    }
    Ok(())
}

const RECORD_PROBES: &str =
    "perf record -q -N -o perf.data -g -e raw_syscalls:sys_enter --filter 'id == 4000'";

fn perf_inside_and_outside_run() -> Result<()> {
    let chain = path("chain").display().to_string();
    shell(&format!(
        "cp {chain} one; framewalk run -- {RECORD_PROBES} ./one </dev/null"
    ))?;
    assert_probes_of_chain()?;
    shell(&format!(
        "cp {chain} two; {RECORD_PROBES} -- framewalk run -- ./two </dev/null"
    ))?;
    assert_probes_of_chain()
}

fn perf_system_wide() -> Result<()> {
    shell(&format!(
        "framewalk attach --all; {RECORD_PROBES} -a -- {} </dev/null",
        path("chain").display()
    ))?;
    assert_probes_of_chain()
}

fn off_cpu() -> Result<()> {
    let asleep = Trigger::Tracepoint("sched/sched_switch", Some("prev_state == 1"));
    for mode in kernel::modes() {
        let mut subject = Subject::start("loader leaf sleeps leaf")?;
        subject.sample()?;
        let mut switches = Event::open(asleep, Scope::Thread(subject.child.id()), mode)?;
        subject.sample()?;
        // It also sleeps in the probes, and on some file systems in a page fault.
        let chains = switches
            .take()
            .iter()
            .map(name)
            .collect::<Result<Vec<_>>>()?;
        let chain = chains.iter().find(|it| it.contains("sleeps"));
        assert_chain(chain.context("no sample of the sleep")?, "libc sleeps …")?;
    }
    Ok(())
}

/// A waiting subject that will go on to execute a program that exits at once.
fn about_to_execute() -> Result<Subject> {
    let mut command = command("loader leaf executes");
    command
        .env("PROGRAM", path("loader"))
        .env("ARGUMENT", "exits");
    let mut subject = Subject::spawn(attached(command)?)?;
    subject.sample()?;
    Ok(subject)
}

fn tracepoint(subject: &Subject, name: &str, mode: Mode) -> Result<Event> {
    let thread = Scope::Thread(subject.child.id());
    Event::open(Trigger::Tracepoint(name, None), thread, mode)
}

fn exec() -> Result<()> {
    kernel::require("exec_tracepoint")?;
    let subject = about_to_execute()?;
    let mut codes = Codes::default();
    codes.refresh(&subject.process()?)?;
    // The first has the old address space, the second the new one and the old registers.
    let mut before = tracepoint(&subject, "sched/sched_prepare_exec", Mode::Immediate)?;
    let mut within = tracepoint(&subject, "task/task_rename", Mode::Immediate)?;
    let device = Device::open()?;
    let counted = device.stats()?;
    subject.finish()?;
    assert_eq!(device.stats()?.since(&counted).ended(End::KernelEntry), 1);
    assert_chain(&words(&codes, &before.take()[0].user), "libc executes …")?;
    assert_eq!(within.take()[0].user.len(), 1);
    Ok(())
}

fn exit() -> Result<()> {
    kernel::require("exit_tracepoint")?;
    for mode in kernel::modes() {
        let subject = about_to_execute()?;
        let mut exit = tracepoint(&subject, "sched/sched_process_exit", mode)?;
        subject.finish()?;

        let at_exit = exit.take().pop().context("no sample at exit")?.user;
        let named = Subject::start("loader leaf")?.sample()?.user;
        // On ARM, the C library has one more function to make the system call.
        let inner = 2 + usize::from(ARM);
        assert_eq!(shape(&at_exit[inner..]), shape(&named[1..]), "{mode:?}");
    }
    Ok(())
}

/// The kernel writes one deferred chain for each entry, and does so before it delivers a signal.
fn sample_after_the_deferred_chain() -> Result<()> {
    kernel::require("deferred")?;
    let mut subject = Subject::start("frames realigned nested_signals")?;
    subject.sample()?;

    let open = |name| tracepoint(&subject, name, Mode::Deferred);
    let events = [
        open("signal/signal_generate")?,
        open("signal/signal_deliver")?,
    ];
    subject.sample()?;
    for mut event in events {
        let samples = event.take();
        assert_eq!(samples.len(), 2);
        assert_chain(&name(&samples[0])?, "interrupted nested_signals …")?;
    }
    Ok(())
}

/// The series gives such a late sample its user stack with the kernel's own walker too.
fn the_same_without_the_module() -> Result<()> {
    kernel::require("deferred")?;
    kernel::require("late_samples")?;
    framewalk_testing::module::unload_when_idle()?;
    let text = shell(
        "perf record -q -N -o perf.data --call-graph fp,defer -e syscalls:sys_enter_kill \
            -e signal:signal_deliver -- sh -c 'trap : USR1; kill -USR1 $$'
        perf script -i perf.data -F event,ip,dso",
    )?;
    let samples: Vec<_> = text.trim().split("\n\n").collect();
    let has_user_frames = |sample: &&str| sample.contains("/libc.so.6");
    assert!(
        samples.len() == 2 && samples.iter().all(has_user_frames),
        "{text}"
    );
    Ok(())
}

/// Checks the one sample of a stack whose outer part is in swap, and how its walk ended.
fn check_paged_out(mode: Mode, expected: &str, end: End) -> Result<()> {
    shell("mkswap /dev/vda; swapon /dev/vda")?;
    let chain = Subject::sampled(attached(command("loader paged_out"))?, PROBE, mode)?.next();
    shell("swapoff /dev/vda")?;
    assert_chain(&chain?, expected)?;
    let stats = Device::open()?.stats()?;
    assert_eq!((stats.ended(end), stats.all_walks()), (1, 1));
    Ok(())
}

fn paged_out_stack() -> Result<()> {
    // On arm64, a return address is at the bottom of its frame.
    let expected = if ARM64 {
        "page_out big_frame big_frame"
    } else {
        "page_out big_frame"
    };
    check_paged_out(Mode::Immediate, expected, End::UnreadableStack)
}

fn paged_out_stack_is_faulted_in() -> Result<()> {
    kernel::require("deferred")?;
    let expected = "page_out big_frame big_frame big_frame big_frame paged_out …";
    check_paged_out(Mode::Deferred, expected, End::Complete)
}

/// Names the hexadecimal addresses in `text`, which are from a waiting subject.
fn name_addresses(subject: &Subject, text: &str) -> Result<String> {
    let hexadecimal = text
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| word.len() >= 6);
    let chain: Vec<_> = hexadecimal
        .filter_map(|word| u64::from_str_radix(word, 16).ok())
        .collect();
    let mut codes = Codes::default();
    codes.refresh(&subject.process()?)?;
    Ok(words(&codes, &chain))
}

/// bpftrace's `ustack` calls `bpf_get_stack`.
fn bpftrace_ustack() -> Result<()> {
    use std::io::{BufRead, BufReader, Read};
    let mut subject = Subject::start("chain")?;
    subject.sample()?;
    let program = format!(
        "BEGIN {{ print(\"ready\"); }} tracepoint:raw_syscalls:sys_enter \
        /pid == {} && args.id == 4000/ {{ print(ustack(raw)); exit(); }}",
        subject.child.id()
    );
    // The kernel drops the tracepoint on a CPU where a task was preempted while it read a BPF map.
    let _ = framewalk_testing::pin(1);
    let mut tracer = Command::new("bpftrace")
        .args(["-q", "-B", "line", "-e", &program])
        .stdout(std::process::Stdio::piped())
        .spawn()?;
    let (mut output, mut text) = (BufReader::new(tracer.stdout.take().unwrap()), String::new());
    output.read_line(&mut text)?;
    subject.sample()?;
    output.read_to_string(&mut text)?;
    assert!(tracer.wait()?.success());
    assert_chain(&name_addresses(&subject, &text)?, CHAIN)
}

fn bpf_get_stackid() -> Result<()> {
    let mut subject = Subject::start("chain")?;
    subject.sample()?;
    let stacks = crate::bpf::StackMap::attach(&subject.event)?;
    let pid = subject.child.id();
    subject.sample()?;
    assert_chain(
        &name(&framewalk_testing::perf::Sample {
            pid,
            user: stacks.only_stack()?,
        })?,
        CHAIN,
    )
}

fn ftrace() -> Result<()> {
    kernel::require("ftrace_stacks")?;
    let instance = "cd /sys/kernel/tracing/instances";
    shell(&format!(
        "{instance}; mkdir user; cd user; echo 1 > options/userstacktrace
        echo 'id == 4000' > events/raw_syscalls/sys_enter/filter; \
        echo 1 > events/raw_syscalls/sys_enter/enable"
    ))?;
    let (program, expected) = match ARM {
        true => (
            "mixed-32",
            "last thumb_eh_frame arm_clang_fp thumb_fp arm_ehabi thumb_dwarf arm_fp thumb_ehabi",
        ),
        false => (
            "mixed",
            "last sframe_inner frame_pointer_link eh_frame_link sframe_outer main libc",
        ),
    };
    let mut subject = Subject::start(program)?;
    subject.sample()?;
    let trace = shell(&format!("{instance}; grep '^ *=>' user/trace; rmdir user"))?;
    assert_eq!(trace.lines().count(), 8);
    assert_chain(&name_addresses(&subject, &trace)?, expected)
}

fn uprobe(
    subject: &Subject,
    program: &str,
    function: &str,
    on_return: bool,
    mode: Mode,
) -> Result<Event> {
    let binary = Binary::open(program.as_ref())?;
    let offset = binary
        .offset_of(
            binary
                .symbols()
                .named(function)
                .context("no such function")?
                .start,
        )
        .unwrap();
    let path = CString::new(fs::canonicalize(program)?.as_os_str().as_bytes())?;
    Event::open(
        Trigger::Uprobe(&path, offset.0, on_return),
        Scope::Thread(subject.child.id()),
        mode,
    )
}

fn uprobes() -> Result<()> {
    // The kernel cannot probe Thumb code.
    let usual = if ARM { "chain-arm" } else { "chain" };
    for (program, mode) in [usual, "chain-frame-pointers"]
        .into_iter()
        .flat_map(|p| kernel::modes().map(move |mode| (p, mode)))
    {
        fs::copy(path(program), program)?;
        let mut subject =
            Subject::sampled(attached(Command::new(format!("./{program}")))?, PROBE, mode)?;
        let plain = subject.next()?;
        let mut entry = uprobe(&subject, program, "middle", false, mode)?;
        let _returns = ["inner", "middle", "outer"]
            .map(|function| uprobe(&subject, program, function, true, Mode::Without).unwrap());

        assert_eq!(subject.next()?, plain, "{program}, {mode:?}");
        assert!(plain.ends_with(&format!("outer {START}")), "{plain}");
        let at_entry = name(&entry.take()[0])?;
        assert_chain(&at_entry, "middle outer …")
            .with_context(|| format!("{program}, {mode:?}"))?;
        subject.finish()?;
    }
    Ok(())
}
