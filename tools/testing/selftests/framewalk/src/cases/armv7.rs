// SPDX-License-Identifier: GPL-2.0

//! What only a 32-bit ARM kernel has. It cannot step a program, so these tests sample.

use crate::{
    chain::{words, START},
    note,
    subject::{attached, command, Subject},
    OPTIONS,
};
use anyhow::{ensure, Result};
use framewalk::{Device, Method};
use framewalk_testing::{
    code::Codes,
    perf::{Event, Mode, Scope, Trigger},
};
use std::collections::BTreeMap;

tests![
    known_chain_with_ehabi,
    known_chain_with_debug_frame,
    known_chain_with_neither,
    go_is_read
];

/// A right stack of the `known` subjects is the end of this, from one of its functions on.
const KNOWN: &str = "fifth fourth third second first";

fn is_right(stack: &str) -> bool {
    format!(" {KNOWN} {START}").ends_with(&format!(" {stack}")) && stack.ends_with(START)
}

/// Checks that 99% of a subject's samples are right, and that `method` has had its share in that.
fn sample(subject: &str, method: Method) -> Result<()> {
    let mut running = Subject::spawn(attached(command(subject))?)?;
    running.sample()?;
    running.resume()?;
    let (device, mut codes) = (Device::open()?, Codes::default());
    codes.refresh(&running.process()?)?;

    let before = device.stats()?;
    let timer = Trigger::Timer(1_000_000);
    let mut event = Event::open(timer, Scope::Thread(running.child.id()), Mode::Immediate)?;
    let (wanted, mut samples) = (if OPTIONS.long { 10_000 } else { 1000 }, Vec::new());
    crate::eventually("there are samples", || {
        samples.extend(event.take());
        Ok(samples.len() >= wanted)
    })?;
    drop(event);

    let mut stacks = BTreeMap::<_, usize>::new();
    for sample in &samples {
        *stacks.entry(words(&codes, &sample.user)).or_default() += 1;
    }
    let right = stacks.iter().filter(|(stack, _)| is_right(stack));
    let (leaves, right) = (right.clone().count(), right.map(|(_, n)| n).sum::<usize>());
    note(format!("{subject}: {right} of {} right", samples.len()));
    ensure!(
        right * 100 >= samples.len() * 99 && leaves >= 4,
        "{stacks:#?}"
    );
    let walked = device.stats()?.since(&before);
    ensure!(walked.unwound(method) >= 2 * right as u64, "{walked:?}");
    Ok(())
}

fn in_both_states(rules: &str, method: Method) -> Result<()> {
    let in_state = |state| sample(&format!("known-{state}-{rules}"), method);
    in_state("arm").and(in_state("thumb"))
}

fn known_chain_with_ehabi() -> Result<()> {
    in_both_states("ehabi", Method::Ehabi)
}

fn known_chain_with_debug_frame() -> Result<()> {
    in_both_states("debug", Method::DebugFrame)
}

fn known_chain_with_neither() -> Result<()> {
    in_both_states("bare", Method::Code)
}

/// It has no frame pointers here. No call leads to the last frame, which is therefore left out.
fn go_is_read() -> Result<()> {
    let chain = Subject::start("pure-go")?.next()?;
    let expected = "syscall.RawSyscall main.inner main.outer main.main runtime.main";
    ensure!(chain.ends_with(expected), "{chain}");
    Ok(())
}
