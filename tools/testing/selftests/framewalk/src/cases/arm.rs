// SPDX-License-Identifier: GPL-2.0

//! What only arm64 has.

use crate::{
    chain::SIGNAL,
    note,
    subject::{attached, check, command, nested, path, Subject},
    walks::uses,
    Skip, OPTIONS,
};
use anyhow::Result;
use framewalk::{Device, End, Method};
use framewalk_testing::{
    judge::{judge, Start, Unwinder},
    module,
    perf::{Mode, Trigger},
    shell,
};

tests![
    pointer_authentication,
    sve_frames,
    every_instruction_of_32_bits,
    every_instruction_with_ehabi,
    every_instruction_without_tables,
    pmu_samples_in_nmi,
    perf_adds_a_leafs_caller
];

fn pointer_authentication() -> Result<()> {
    if !std::fs::read_to_string("/proc/cpuinfo")?.contains(" paca") {
        return Err(Skip("a processor with pointer authentication").into());
    }
    for variant in ["a", "b", "a-fp", "b-fp"] {
        let expected = [
            "leaf with_alloca realigned …",
            "compare libc through_libc …",
            &nested(SIGNAL, SIGNAL),
        ];
        check(
            &format!("frames-key-{variant} realigned through_libc nested_signals"),
            &expected,
        )?;
    }
    let chain = "last key_b_debug_frame key_b_frame_pointer unsigned_link key_a_sframe …";
    uses(Method::FramePointer, crate::kernel::mode_count(), || {
        check("mixed-keys", &[chain])
    })?;

    // With frame pointers alone, the kernel's record leads through a signal.
    module::reload("unwinder=frame_pointer code=0")?;
    let chain = Subject::start("frames-key-b-fp stack_below")?.next()?;
    assert!(
        chain.contains("[vdso] interrupted") && chain.ends_with("stack_below main libc _start"),
        "{chain}"
    );
    Ok(())
}

fn sve_frames() -> Result<()> {
    if !std::fs::read_to_string("/proc/cpuinfo")?.contains(" sve") {
        return Err(Skip("a processor with SVE").into());
    }
    ["sve 16", "sve 64", "sve-clang 16", "sve-clang 64"]
        .into_iter()
        .try_for_each(|line| check(line, &["leaf scalable …"]))
}

fn is_exact(line: &str, percent: f64) -> Result<()> {
    let steps = if OPTIONS.long { 50_000 } else { 3000 };
    let verdict = judge(
        &mut command(line),
        Unwinder::Kernel,
        Start::MidRun(1000),
        steps,
    )?;
    note(format!("{line}: {verdict}"));
    assert!(verdict.overall.all() * 10 > steps * 9 && verdict.overall.percent() >= percent);
    Ok(())
}

fn every_instruction_of_32_bits() -> Result<()> {
    is_exact("mixed-32 loop", 99.5)
}

/// EHABI says nothing of prologues and epilogues.
fn every_instruction_with_ehabi() -> Result<()> {
    is_exact("busy-arm-ehabi", 99.5).and(is_exact("busy-thumb-ehabi", 99.5))
}

/// As Debian builds C.
fn every_instruction_without_tables() -> Result<()> {
    is_exact("busy-arm", 99.0).and(is_exact("busy-thumb", 99.0))
}

fn pmu_samples_in_nmi() -> Result<()> {
    if !shell("dmesg")?.contains("counters available, using NMIs") {
        return Err(Skip("nmi").into());
    }
    let mut subject = Subject::sampled(
        attached(command("chain 100000"))?,
        Trigger::Cycles(5_000_000),
        Mode::Immediate,
    )?;
    drop(subject.child.stdin.take());
    while !subject.next()?.starts_with("inner") {}
    let before = Device::open()?.stats()?;
    for _ in 0..50 {
        let chain = subject.next()?;
        assert!(
            "inner middle outer main libc _start".ends_with(&chain),
            "{chain}"
        );
    }
    let walked = Device::open()?.stats()?.since(&before);
    assert_eq!(walked.ended(End::Complete), walked.all_walks());
    Ok(())
}

/// Stock perf adds a leaf's caller to a stack that has it already, which a patch of the
/// series mends. The deferred mode is right with either.
fn perf_adds_a_leafs_caller() -> Result<()> {
    let script = |mode: &str| {
        shell(&format!(
            "framewalk run -- perf record -q -N -o perf.data -e raw_syscalls:sys_enter \
                --filter 'id == 4000' {mode} {} </dev/null
            perf script -F ip,sym | awk '$2 == \"inner\" {{ on = 1 }} on && n++ < 4 {{ \
            print $2 }}' | xargs",
            path("chain").display()
        ))
    };
    if crate::kernel::has("deferred") {
        assert_eq!(
            script("--call-graph fp,defer")?,
            "inner middle outer main\n"
        );
    }
    let immediate = script("-g")?;
    note(format!("perf record -g: {immediate}"));
    let doubled = format!("inner {}outer\n", "middle ".repeat(2));
    assert!([&*doubled, "inner middle outer main\n"].contains(&&*immediate));
    Ok(())
}
