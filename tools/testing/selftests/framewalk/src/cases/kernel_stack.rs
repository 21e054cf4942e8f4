// SPDX-License-Identifier: GPL-2.0

//! Walks that start deep in the kernel's own stack.

use crate::{
    chain::SIGNAL,
    subject::{attached, command, Subject, CHAIN},
};
use anyhow::Result;
use framewalk::{Device, End, Process};
use framewalk_testing::{
    module,
    perf::{Event, Mode, Scope, Trigger},
};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

tests![
    samples_while_asking_for_tables,
    a_walk_stops_for_want_of_it,
    on_the_stack_of_an_interrupt,
    on_the_stack_of_an_nmi
];

/// Each allocation takes a sample. A program's table is asked for while its pc is at the entry of
/// ld.so, which has no rule, so the deep paths of that request and of the walk are on one stack.
fn samples_while_asking_for_tables() -> Result<()> {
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
    // Each of the three new files takes at least an entry and a job.
    assert!(
        with_build >= without + 3 * 2,
        "{with_build}, then {without}"
    );
    Ok(())
}

/// No stack has a megabyte. Common frames need no room, and a signal's does.
fn a_walk_stops_for_want_of_it() -> Result<()> {
    module::reload("min_stack_kb=1024")?;
    let cut = || anyhow::Ok(Device::open()?.stats()?.ended(End::DepthLimit));
    if crate::ARM {
        // With two frame pointers, no frame is a common one.
        Subject::start("chain")?.expect("inner")?;
        assert_eq!(cut()?, 1);
        return Ok(());
    }
    Subject::start("chain")?.expect(CHAIN)?;
    assert_eq!(cut()?, 0);

    let expected = format!("leaf handler {SIGNAL}");
    Subject::start("frames stack_above")?.expect(&expected)?;
    assert_eq!(cut()?, 1);
    Ok(())
}

/// Samples a thread that makes system calls in a signal handler, and returns the share of its walks
/// that crossed the signal's frame.
fn share_past_a_signal(trigger: Trigger<'static>) -> Result<f64> {
    static ENTERED: AtomicBool = AtomicBool::new(false);
    static RELEASED: AtomicBool = AtomicBool::new(false);
    extern "C" fn handler(_: i32) {
        ENTERED.store(true, Relaxed);
        while !RELEASED.load(Relaxed) {
            rustix::thread::sched_yield();
        }
    }

    let device = Device::open()?;
    device.attach(&Process::current())?;
    ENTERED.store(false, Relaxed);
    RELEASED.store(false, Relaxed);
    let (sender, tid) = std::sync::mpsc::channel();
    let thread = std::thread::spawn(move || {
        framewalk_testing::pin(0).unwrap();
        sender.send(rustix::thread::gettid()).unwrap();
        // SAFETY: The handler only uses atomics and a system call.
        unsafe {
            libc::signal(libc::SIGUSR2, handler as usize);
            libc::raise(libc::SIGUSR2);
        }
    });
    let scope = Scope::Thread(tid.recv()?.as_raw_nonzero().get() as u32);
    crate::eventually("the handler runs", || Ok(ENTERED.load(Relaxed)))?;
    let event = Event::open(trigger, scope, Mode::Immediate)?;
    let sampled = crate::eventually("there are samples", || {
        Ok(device.stats()?.all_walks() >= 100)
    });
    drop(event);
    RELEASED.store(true, Relaxed);
    thread.join().unwrap();

    let stats = sampled.and(Ok(device.stats()?))?;
    let (whole, cut) = (stats.ended(End::Complete), stats.ended(End::DepthLimit));
    assert!((whole + cut) * 10 >= stats.all_walks() * 9, "{stats:?}");
    Ok(whole as f64 / (whole + cut) as f64)
}

/// Most of the samples interrupt the kernel, and so are taken on the interrupt's own stack.
fn on_the_stack_of_an_interrupt() -> Result<()> {
    assert_eq!(share_past_a_signal(Trigger::Timer(2_000_000))?, 1.0);
    // No stack has more than 16 KiB, so none has as much free.
    module::reload("min_stack_kb=16")?;
    assert_eq!(share_past_a_signal(Trigger::Timer(2_000_000))?, 0.0);
    Ok(())
}

fn on_the_stack_of_an_nmi() -> Result<()> {
    super::storm::under_nmis(|| {
        let nmi = super::storm::nmi(2_000_000);
        assert_eq!(share_past_a_signal(nmi)?, 1.0);
        if crate::X86 {
            // A task's stack has that much, and the 8 KiB of an NMI have not.
            module::reload("min_stack_kb=10")?;
            assert!(share_past_a_signal(nmi)? < 0.9);
        }
        Ok(())
    })
}
