// SPDX-License-Identifier: GPL-2.0

//! Frames such as language runtimes and hand-written libraries make.

use crate::{
    chain::START,
    kernel,
    subject::{attached, check, command, Subject, PROBE},
};
use anyhow::{ensure, Result};
use framewalk::{Device, End};

tests![
    // Go keeps no frame pointer on 32-bit ARM.
    #[cfg(not(target_arch = "arm"))]
    record_below_sp,
    stack_linked_by_a_descriptor,
    // Only x86's C libraries have had such stubs.
    #[cfg(target_arch = "x86_64")]
    return_address_relative_to_the_pc,
    #[cfg(target_arch = "x86_64")]
    gos_scheduler_has_no_caller,
    null_word,
    null_word_in_a_caller,
];

/// As in Go's block copy.
#[cfg(not(target_arch = "arm"))]
fn record_below_sp() -> Result<()> {
    let expected = ["unrolled lends_record block_copy …"; 2];
    check("runtimes-no-cfi block_copy", &expected)?;
    check("runtimes block_copy", &expected)
}

/// As under OCaml's effect handlers.
fn stack_linked_by_a_descriptor() -> Result<()> {
    check("runtimes effects", &["leaf on_child_stack effects …"; 2])
}

/// As in the lock stubs of older glibc.
#[cfg(target_arch = "x86_64")]
fn return_address_relative_to_the_pc() -> Result<()> {
    let expected = [
        "slow_path takes_lock contended …",
        "leaf slow_path takes_lock contended …",
    ];
    check("runtimes contended", &expected)
}

/// The frame pointer in `mcall` is still that of the goroutine that has been parked.
#[cfg(target_arch = "x86_64")]
fn gos_scheduler_has_no_caller() -> Result<()> {
    use framewalk_testing::perf::{Mode, Trigger};

    let epoll_pwait = Trigger::Tracepoint("raw_syscalls/sys_enter", Some("id == 281"));
    let idle = attached(command("idle-go"))?;
    let mut subject = Subject::sampled(idle, epoll_pwait, Mode::Immediate)?;
    let mut stacks = (0..50)
        .map(|_| subject.next())
        .collect::<Result<Vec<_>>>()?;
    stacks.retain(|stack| stack.contains("runtime.schedule runtime.park_m"));
    let ends_there = |stack: &String| stack.ends_with("runtime.park_m runtime.mcall");
    ensure!(
        !stacks.is_empty() && stacks.iter().all(ends_there),
        "{stacks:#?}"
    );
    Ok(())
}

/// Checks that the stack is `frames` and those below, or else a start of it that is not taken for
/// the whole.
fn right_or_known_short(case: &str, frames: &str) -> Result<()> {
    let (device, right) = (Device::open()?, format!("{frames} {case} {START}"));
    for mode in kernel::modes() {
        let before = device.stats()?;
        let command = attached(command(&format!("runtimes {case}")))?;
        let mut subject = Subject::sampled(command, PROBE, mode)?;
        let found = subject.next()?;
        let walked = device.stats()?.since(&before);
        subject.expect_all(&[])?;

        let is_short = right.starts_with(&format!("{found} "));
        let complete = walked.ended(End::Complete);
        ensure!(walked.all_walks() == 1, "{walked:?}");
        ensure!(
            found == right || (is_short && complete == 0),
            "expected: {right}\n   found: {found}, with {complete} complete"
        );
    }
    Ok(())
}

fn null_word() -> Result<()> {
    right_or_known_short("null_on_top", "hides_zero")
}

fn null_word_in_a_caller() -> Result<()> {
    right_or_known_short("null_below", "leaf calls_over_zero")
}
