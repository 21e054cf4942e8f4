// SPDX-License-Identifier: GPL-2.0

//! Walks that start deep in the kernel's own stack.

use crate::subject::{attached, command, Subject, CHAIN};
use anyhow::Result;
use framewalk::{Device, End};
use framewalk_testing::{
    module,
    perf::{Mode, Trigger},
};

tests![samples_inside_a_build, a_walk_stops_for_want_of_it];

/// Each allocation takes a sample. A program's table is built while its pc is at the entry of ld.so,
/// which has no rule, so the deep paths of the build and of the walk are on one stack.
fn samples_inside_a_build() -> Result<()> {
    let walks_so_far = || {
        let trigger = Trigger::Tracepoint("kmem/kmalloc", None);
        let mut subject = Subject::sampled(attached(command("chain"))?, trigger, Mode::Immediate)?;
        drop(subject.child.stdin.take());
        subject.finish()?;
        let stats = Device::open()?.stats()?;
        assert_eq!(stats.ended(End::DepthLimit), 0);
        anyhow::Ok(stats.all_walks())
    };
    let with_build = walks_so_far()?;
    let without = walks_so_far()? - with_build;
    assert!(with_build > without + 20, "{with_build}, then {without}");
    Ok(())
}

/// No stack has a megabyte. Common frames need no room, and a signal's does.
fn a_walk_stops_for_want_of_it() -> Result<()> {
    module::reload("min_stack_kb=1024")?;
    Subject::start("chain")?.expect(CHAIN)?;
    let cut = || anyhow::Ok(Device::open()?.stats()?.ended(End::DepthLimit));
    assert_eq!(cut()?, 0);

    let expected = format!("leaf handler {}", super::frames::SIGNAL);
    Subject::start("frames stack_above")?.expect(&expected)?;
    assert_eq!(cut()?, 1);
    Ok(())
}
