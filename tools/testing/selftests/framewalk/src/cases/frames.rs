// SPDX-License-Identifier: GPL-2.0

//! Frames that are hard to unwind, and walks that must stop.

use crate::{
    chain::{SIGNAL, START},
    kernel,
    subject::{attached, check, command, nested, Subject, PROBE},
    walks::{traced, uses},
    ARM, ARM64, X86,
};
use anyhow::Result;
use framewalk::{Device, End, Method};
use framewalk_testing::perf::Mode;

tests![
    realigned_stack,
    megabytes,
    longjmp_and_last_call,
    through_libc,
    lazy_binding,
    exception_in_flight,
    cfa_in_any_register,
    return_address_in_a_register,
    expressions,
    linked_stacks,
    nested_signals,
    alternate_signal_stacks,
    signal_at_first_instruction,
    vdso,
    signals_of_32_bits,
    fiber,
    jit_stub,
    bare_leaf,
    nothing_is_invented,
    a_read_of_the_stack_faults,
    code_that_has_gone_is_no_caller,
    depth,
    tracepoint,
];

fn by_both_compilers(case: &str, expected: &[&str]) -> Result<()> {
    check(&format!("frames {case}"), expected)?;
    check(&format!("frames-clang {case}"), expected)
}

fn realigned_stack() -> Result<()> {
    by_both_compilers("realigned", &["leaf with_alloca realigned …"])?;
    check("frames-32 realigned", &["leaf with_alloca realigned …"])
}

fn megabytes() -> Result<()> {
    by_both_compilers("megabytes", &["leaf megabytes …"])
}

fn longjmp_and_last_call() -> Result<()> {
    by_both_compilers(
        "jumps",
        &["never_returns ends_in_call jumps …", "leaf jumps …"],
    )
}

fn through_libc() -> Result<()> {
    check(
        "frames through_libc libc_syscall",
        &["compare libc through_libc …", "libc libc_syscall …"],
    )
}

fn lazy_binding() -> Result<()> {
    by_both_compilers("lazy_binding", &["resolver ld.so lazy_binding …"])
}

fn exception_in_flight() -> Result<()> {
    // GCC moves what runs only for an exception to a function of its own.
    let mut subject = Subject::start("throw")?;
    for expected in ["leaf thrower catcher …", "leaf catcher …"] {
        crate::chain::assert_chain(&subject.next()?.replace(".cold", ""), expected)?;
    }
    subject.finish()
}

fn cfa_in_any_register() -> Result<()> {
    check(
        "assembly registers",
        &["leaf clobbers cfa_in_registers registers …"; 6],
    )
}

fn return_address_in_a_register() -> Result<()> {
    check(
        "assembly return_address",
        &["leaf clobbers ra_in_register return_address …"],
    )
}

fn expressions() -> Result<()> {
    check(
        "assembly indexed masked",
        &[
            "leaf clobbers indexed_cfa indexed …",
            "leaf masked_save over_masked_save masked …",
        ],
    )
}

fn linked_stacks() -> Result<()> {
    check(
        "assembly other_stacks",
        &["leaf on_other_stack other_stacks …"; 2],
    )
}

fn nested_signals() -> Result<()> {
    by_both_compilers("nested_signals", &[&nested(SIGNAL, SIGNAL)])
}

fn alternate_signal_stacks() -> Result<()> {
    let chain = |case: &str| format!("leaf handler {SIGNAL} interrupted on_stack {case} …");
    check(
        "frames stack_above stack_below",
        &[&chain("stack_above"), &chain("stack_below")],
    )
}

fn signal_at_first_instruction() -> Result<()> {
    by_both_compilers(
        "first_instruction",
        &[&format!(
            "never_returns escaping_handler {SIGNAL} faults_at_once first_instruction …"
        )],
    )
}

fn vdso() -> Result<()> {
    let trampoline = if ARM64 { "" } else { "libc " };
    check(
        "frames in_vdso",
        &[&format!(
            "never_returns escaping_handler {trampoline}[vdso] libc in_vdso …"
        )],
    )?;
    match X86 {
        true => check("frames-32 libc_syscall", &["[vdso] libc libc_syscall …"]),
        false => Ok(()),
    }
}

/// The first signal has the old layout, and the second that with `siginfo`.
fn signals_of_32_bits() -> Result<()> {
    let trampoline = if X86 { "[vdso]" } else { "libc" };
    check(
        "frames-32 nested_signals",
        &[&nested(trampoline, trampoline)],
    )?;
    check(
        "frames-32-static nested_signals",
        &[&nested(trampoline, trampoline)],
    )
}

fn fiber() -> Result<()> {
    by_both_compilers("fiber", &["leaf fiber_entry libc"])?;
    assert_eq!(Subject::start("frames fiber")?.sample()?.user.len(), 3);
    Ok(())
}

fn jit_stub() -> Result<()> {
    let expected = ["leaf [anonymous] jit_stub …"];
    uses(Method::FramePointer, 2 * kernel::mode_count(), || {
        by_both_compilers("jit_stub", &expected)
    })?;
    check("frames-32 jit_stub", &expected)
}

fn bare_leaf() -> Result<()> {
    uses(Method::Leaf, kernel::mode_count(), || {
        check("assembly bare", &["bare_leaf bare …"])
    })
}

/// Checks the stacks of a case that must stop, and why they do.
fn stops(case: &str, expected: &[&str], end: End) -> Result<()> {
    let before = Device::open()?.stats()?;
    check(&format!("assembly {case}"), expected)?;
    let walked = Device::open()?.stats()?.since(&before);
    assert_eq!(
        (walked.ended(end), walked.all_walks()),
        (
            kernel::mode_count() * expected.len() as u64,
            walked.ended(end)
        ),
        "{walked:?}"
    );
    Ok(())
}

fn nothing_is_invented() -> Result<()> {
    stops("no_evidence", &["bare_frame"], End::NoRule)?;
    stops("unsupported", &["leaf irreducible"], End::UnsupportedRule)?;
    // No kernel address, context marker or mere data gets into a callchain.
    stops("forged", &["leaf forged_return"; 4], End::BadPc)
}

/// The stride reads by assembly of its own, whose entry in the exception table must suit the
/// kernel.
fn a_read_of_the_stack_faults() -> Result<()> {
    let whole = "shut_off big_frame big_frame big_frame big_frame forbidden_stack …";
    // On arm64, a return address is at the bottom of its frame.
    let short = format!(
        "shut_off big_frame{}",
        if ARM64 { " big_frame" } else { "" }
    );
    let mut subject = Subject::start("loader forbidden_stack")?;
    subject.expect(whole)?;
    assert_eq!(subject.next()?, short);
    assert_eq!(Device::open()?.stats()?.ended(End::UnreadableStack), 1);
    Ok(())
}

/// Walks remember mappings, and neither of these calls maps anything.
fn code_that_has_gone_is_no_caller() -> Result<()> {
    for how in ["munmap", "mremap"] {
        let mut command = command("loader first vanishes");
        command.env("HOW", how);
        let mut subject = Subject::spawn(attached(command)?)?;
        let before = subject.sample()?.user;
        let after = subject.sample()?.user;
        assert!(
            before.len() > 3 && !after.contains(&before[1]),
            "{how}: {before:x?}, {after:x?}"
        );
    }
    Ok(())
}

fn depth() -> Result<()> {
    let sample = |depth: usize, mode| {
        let mut command = command("frames deep");
        command.env("DEPTH", depth.to_string());
        let mut subject = Subject::sampled(attached(command)?, PROBE, mode)?;
        let sample = subject.sample()?;
        Ok::<_, anyhow::Error>((sample.user.len(), crate::subject::name(&sample)?))
    };
    // Below the recursion are `deep`, `main`, two frames of libc and `_start`.
    assert_eq!(
        sample(1018, Mode::Immediate)?,
        (1024, format!("{}deep {START}", "recurse ".repeat(1019)))
    );
    assert_eq!(Device::open()?.stats()?.ended(End::Complete), 1);
    assert_eq!(sample(1019, Mode::Immediate)?.0, 1024);
    assert_eq!(Device::open()?.stats()?.ended(End::DepthLimit), 1);
    if kernel::has("deferred") {
        // The deferred mode has one page for its entries.
        assert_eq!(sample(1019, Mode::Deferred)?.0, 510);
        assert_eq!(Device::open()?.stats()?.ended(End::DepthLimit), 2);
    }
    Ok(())
}

fn tracepoint() -> Result<()> {
    let (program, frames) = match ARM {
        true => ("mixed-32", "12 methods=deffadfaddaa"),
        false => ("mixed", "8 methods=esfeseee"),
    };
    let (last, trace) = traced(program)?;
    let expected = format!("framewalk_walk: end=complete frames={frames} ip={last:#x} offset=0x");
    assert!(
        trace.contains(&expected) && trace.ends_with(&format!("/subjects/{program}\n")),
        "{trace}"
    );
    Ok(())
}
