// SPDX-License-Identifier: GPL-2.0

//! Code that a JIT makes, and the stacks that runtimes make for their fibers.

use crate::{
    chain::assert_chain,
    kernel,
    subject::{check, command, Subject},
};
use anyhow::{ensure, Result};
use framewalk::{Device, End};
use framewalk_testing::module;

tests![
    records_prove_nothing_of_other_frames,
    writable_code_is_still_code,
    writable_code_of_an_unattached_process,
    data_is_no_frame,
    costly_code_is_read_bit_by_bit,
    a_fiber_that_ends_in_exit,
    a_fiber_that_ends_in_null,
];

/// Checks that every walk so far has been complete, and that there have been so many.
fn all_complete(count: u64) -> Result<()> {
    let stats = Device::open()?.stats()?;
    ensure!(
        (stats.all_walks(), stats.ended(End::Complete)) == (count, count),
        "{stats:?}"
    );
    Ok(())
}

/// After 100 stacks in which all have a record, one of three generated frames has none.
fn records_prove_nothing_of_other_frames() -> Result<()> {
    let mut subject = Subject::start("generated loses_record")?;
    // leaf, the three, the case, main, two of libc and _start
    for _ in 0..100 + 3 {
        assert_eq!(subject.sample()?.user.len(), 9);
    }
    subject.expect_all(&["leaf [anonymous] loses_record …"])?;
    all_complete(104)
}

/// The next stack, with one word for an address that is in no executable mapping.
fn with_writable(subject: &mut Subject) -> Result<String> {
    let found = subject.next()?;
    let words = found.split(' ').map(|word| {
        if word.starts_with("0x") {
            "[writable]"
        } else {
            word
        }
    });
    Ok(words.collect::<Vec<_>>().join(" "))
}

const WRITABLE: &str = "leaf compile [writable] made_writable";

fn writable_code_is_still_code() -> Result<()> {
    let mut subject = Subject::start("generated made_writable")?;
    for _ in 0..2 {
        assert_chain(&with_writable(&mut subject)?, &format!("{WRITABLE} …"))?;
    }
    all_complete(2)
}

fn writable_code_of_an_unattached_process() -> Result<()> {
    let found = with_writable(&mut Subject::spawn(command("generated made_writable"))?)?;
    ensure!(
        found.starts_with(&format!("{WRITABLE} main libc")),
        "{found}"
    );
    Ok(())
}

/// A wrong rule finds a pointer into data, and then one into data that looks like a call.
fn data_is_no_frame() -> Result<()> {
    check(
        "generated into_data",
        &["leaf forged_return into_data …"; 2],
    )?;
    module::reload("code=0 frame_pointer=0")?;
    check("generated into_data", &["leaf forged_return"; 2])
}

/// No one walk may read all of its frames, but each goes on where the last had to stop.
fn costly_code_is_read_bit_by_bit() -> Result<()> {
    let (device, mut subject) = (Device::open()?, Subject::start("generated costly")?);
    let first = subject.sample()?.user;
    assert_eq!(device.stats()?.ended(End::OutOfBudget), 1);
    let mut last = Vec::new();
    while device.stats()?.ended(End::Complete) == 0 {
        last = subject.sample()?.user;
    }
    assert!(
        last.len() == 16 + 6 && last.starts_with(&first),
        "{first:x?} {last:x?}"
    );
    Ok(())
}

/// As Boost.Context's does.
fn a_fiber_that_ends_in_exit() -> Result<()> {
    check("generated fiber_with_exit", &["leaf on_fiber start_fiber"])?;
    all_complete(kernel::mode_count())
}

/// As Ruby's does.
fn a_fiber_that_ends_in_null() -> Result<()> {
    check("generated fiber_with_null", &["leaf on_fiber"])?;
    all_complete(kernel::mode_count())
}
