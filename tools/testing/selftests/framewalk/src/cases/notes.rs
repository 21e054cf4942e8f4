// SPDX-License-Identifier: GPL-2.0

//! Notes beside the callchain: who gets them, what they say, and what a full ring does.

use crate::{
    kernel,
    raw::Raw,
    subject::{command, nobody_before_exec, path, Subject, PROBE},
    user::{as_user, as_user_with, NOBODY},
};
use anyhow::Result;
use framewalk::{abi, Device, End, Process, WalkNote};
use framewalk_testing::{
    perf::{Event, Mode, Scope},
    pin, shell,
};
use rustix::{
    ioctl::Direction,
    thread::{gettid, CapabilitySet},
    time::{clock_gettime, ClockId},
};
use std::{
    sync::{
        atomic::{AtomicUsize, Ordering::SeqCst},
        Barrier,
    },
    thread,
};

tests![
    a_note_for_each_walk,
    only_for_what_the_file_has_attached,
    none_of_a_setuid_child,
    none_of_a_thread_with_capabilities,
    ids_are_those_of_the_readers_namespace,
    a_full_ring_counts_its_losses,
    writers_beside_the_reader,
    bad_requests,
    the_number_of_rings_is_bounded,
];

const SMALL: u32 = abi::FRAMEWALK_NOTES_MIN_BYTES;

/// A file that listens to a process, or to the machine.
fn listening(process: Option<&Process>) -> Result<Device> {
    let device = Device::open()?;
    device.start_notes(SMALL)?;
    device.attach_while_open(process)?;
    Ok(device)
}

/// The notes that have come, and how many have been lost in all.
fn read(device: &Device) -> Result<(Vec<WalkNote>, u64)> {
    let mut notes = Vec::new();
    let lost = device.read_notes(|note| notes.push(note))?;
    Ok((notes, lost))
}

fn tids(device: &Device) -> Result<Vec<u32>> {
    Ok(read(device)?.0.iter().map(|note| note.tid).collect())
}

fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Lets [`probe`] work. Opening it causes walks too, so do that before listening.
fn probes() -> Result<Event> {
    Event::open(PROBE, Scope::Thread(0), Mode::Immediate)
}

/// Has the calling thread's stack walked so many times.
fn probe(count: usize) {
    for _ in 0..count {
        // SAFETY: There is no such system call.
        unsafe { libc::syscall(4000) };
    }
}

fn a_note_for_each_walk() -> Result<()> {
    for mode in kernel::modes() {
        let mut subject = Subject::sampled(command("loader leaf leaf"), PROBE, mode)?;
        subject.sample()?;
        let (device, start) = (listening(Some(&subject.process()?))?, now());
        let frames = subject.sample()?.user.len() as u32;
        let (notes, lost) = read(&device)?;
        let [note] = notes[..] else {
            panic!("{mode:?}: {notes:?}")
        };
        assert_eq!(
            (note.tid, note.frames, note.end, lost),
            (subject.child.id(), frames, End::Complete, 0)
        );
        assert!((start..now()).contains(&note.time), "{note:?}");
        assert_eq!(read(&device)?, (vec![], 0));
    }

    let mut subject = Subject::spawn(command("machine guarded"))?;
    subject.sample()?;
    let device = listening(Some(&subject.process()?))?;
    let frames = subject.sample()?.user.len() as u32;
    let note = read(&device)?.0[0];
    assert_eq!((note.frames, note.end), (frames, End::UnreadableStack));
    Ok(())
}

fn only_for_what_the_file_has_attached() -> Result<()> {
    let mut one = Subject::spawn(command("loader leaf first leaf forked leaf"))?;
    let mut other = Subject::spawn(command("loader leaf leaf"))?;
    one.sample()?;
    other.sample()?;
    let (of_one, of_all) = (listening(Some(&one.process()?))?, listening(None)?);
    let lasting = Device::open()?;
    lasting.start_notes(SMALL)?;
    lasting.attach(&other.process()?)?;

    let pids = [one.sample()?.pid, one.sample()?.pid, other.sample()?.pid];
    assert_ne!(pids[0], pids[1]);
    assert_eq!(tids(&of_one)?, pids[..2]);
    assert_eq!(tids(&of_all)?, pids);
    assert_eq!(tids(&lasting)?.len(), 0);
    Ok(())
}

fn none_of_a_setuid_child() -> Result<()> {
    shell(&format!(
        "install -m 4755 {} setuid",
        path("chain").display()
    ))?;
    let mut subject = nobody_before_exec("./setuid")?;
    let (process, nobodys) = (subject.process()?, Device::open()?);
    as_user(NOBODY, || {
        nobodys.start_notes(SMALL)?;
        nobodys.attach_while_open(Some(&process))
    })?;
    let roots = listening(Some(&process))?;

    subject.sample()?;
    subject.sample()?;
    assert_eq!((tids(&nobodys)?.len(), tids(&roots)?.len()), (1, 2));
    Ok(())
}

/// It has the reader's ids, as after the exec of a program with file capabilities.
fn none_of_a_thread_with_capabilities() -> Result<()> {
    let _event = Event::open(PROBE, Scope::Cpu(0), Mode::Immediate)?;
    pin(0)?;
    let device = Device::open()?;
    as_user(NOBODY, || device.start_notes(SMALL))?;
    device.attach_while_open(Some(&Process::current()))?;
    for (kept, notes) in [(CapabilitySet::empty(), 1), (CapabilitySet::NET_RAW, 0)] {
        as_user_with(NOBODY, kept, || probe(1));
        assert_eq!(tids(&device)?.len(), notes, "{kept:?}");
    }
    Ok(())
}

fn ids_are_those_of_the_readers_namespace() -> Result<()> {
    let device = Device::open()?;
    device.attach_while_open(Some(&Process::current()))?;
    let _event = Event::open(PROBE, Scope::Cpu(0), Mode::Immediate)?;
    pin(0)?;
    // SAFETY: It only changes the namespace of this thread's children.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWPID) }, 0);
    // SAFETY: The child only makes system calls.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let started = device.start_notes(SMALL);
            probe(1);
            libc::_exit(started.is_err().into());
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    probe(1);
    assert_eq!(tids(&device)?, [1, 0]);
    Ok(())
}

fn a_full_ring_counts_its_losses() -> Result<()> {
    let _probes = probes()?;
    let device = listening(Some(&Process::current()))?;
    let before = device.stats()?.all_walks();
    let room = SMALL as usize / size_of::<abi::framewalk_walk_note>();
    // The second time, notes wrap around the ring's end.
    for round in 1..=2 {
        probe(room + 30);
        let (notes, lost) = read(&device)?;
        assert_eq!((notes.len(), lost), (room, 30 * round));
        assert!(notes.is_sorted_by_key(|note| note.time));
        assert!(notes.iter().all(|note| note.end == End::Complete));
    }
    assert_eq!(device.stats()?.all_walks() - before, 2 * (room as u64 + 30));
    Ok(())
}

fn writers_beside_the_reader() -> Result<()> {
    const EACH: usize = 3000;
    let (device, barrier) = (Device::open()?, Barrier::new(4));
    device.attach_while_open(Some(&Process::current()))?;
    let (finished, mut notes) = (AtomicUsize::new(0), Vec::new());
    let write = || {
        let probed = probes();
        barrier.wait();
        barrier.wait();
        probe(EACH);
        finished.fetch_add(1, SeqCst);
        probed
            .map(|_| gettid().as_raw_nonzero().get() as u32)
            .unwrap()
    };
    let writers = thread::scope(|scope| {
        let writers = [(); 3].map(|()| scope.spawn(write));
        barrier.wait();
        device.start_notes(SMALL).unwrap();
        barrier.wait();
        while finished.load(SeqCst) < writers.len() {
            notes.extend(read(&device).unwrap().0);
        }
        writers.map(|writer| writer.join().unwrap())
    });
    let (rest, lost) = read(&device)?;
    notes.extend(rest);
    assert_eq!(notes.len() + lost as usize, writers.len() * EACH);
    let is_sound = |note: &WalkNote| {
        writers.contains(&note.tid) && (note.frames, note.end) == (notes[0].frames, End::Complete)
    };
    assert!(notes.iter().all(is_sound));
    Ok(())
}

fn start(raw: &Raw, flags: u32, size: u32) -> i32 {
    raw.send(
        abi::FRAMEWALK_NR_START_NOTES,
        &abi::framewalk_start_notes { flags, size },
    )
}

fn bad_requests() -> Result<()> {
    let (raw, mut buffer) = (Raw::open()?, [0u64; 8]);
    let read = |buffer: u64, size, flags| {
        let mut request = abi::framewalk_read_notes {
            buffer,
            size,
            flags,
            lost: 0,
        };
        let (length, at) = (size_of_val(&request), &raw mut request as usize);
        // SAFETY: The request is ours, and its buffer is ours or is not mapped.
        let errno = unsafe {
            raw.call(
                Direction::ReadWrite,
                abi::FRAMEWALK_NR_READ_NOTES,
                length,
                at,
            )
        };
        if errno == 0 {
            Ok(request.size)
        } else {
            Err(errno)
        }
    };
    let good = buffer.as_mut_ptr() as u64;
    assert_eq!(read(good, 64, 0), Err(libc::ENODATA));
    for (flags, size) in [(2, SMALL), (0, 0), (0, SMALL / 2), (0, 3 * SMALL)] {
        assert_eq!(start(&raw, flags, size), libc::EINVAL, "{flags} {size}");
    }
    assert_eq!(
        start(&raw, 0, 2 * abi::FRAMEWALK_NOTES_MAX_BYTES),
        libc::EFBIG
    );
    assert_eq!(
        [start(&raw, 0, SMALL), start(&raw, 0, SMALL)],
        [0, libc::EBUSY]
    );

    let _probes = probes()?;
    let target = abi::framewalk_target {
        pidfd: abi::FRAMEWALK_SELF,
        flags: abi::FRAMEWALK_WHILE_OPEN,
    };
    assert_eq!(raw.send(abi::FRAMEWALK_NR_ATTACH, &target), 0);
    probe(3);
    // None of these takes a note out of the ring.
    assert_eq!(read(good, 64, 1), Err(libc::EINVAL));
    assert_eq!(read(good, 23, 0), Err(libc::EOVERFLOW));
    assert_eq!(read(8, 64, 0), Err(libc::EFAULT));
    assert_eq!(
        [64; 3].map(|size| read(good, size, 0)),
        [Ok(48), Ok(24), Ok(0)]
    );
    Ok(())
}

fn the_number_of_rings_is_bounded() -> Result<()> {
    let mut files = (0..70)
        .map(|_| Raw::open())
        .collect::<Result<Vec<_>, _>>()?;
    let started = |files: &[Raw]| files.iter().filter(|raw| start(raw, 0, SMALL) == 0).count();
    assert_eq!(as_user(NOBODY, || started(&files)), 48);
    assert_eq!(started(&files), 16);
    files.drain(..3);
    assert_eq!(started(&files), 3);
    Ok(())
}
