// SPDX-License-Identifier: GPL-2.0

//! Recipes as the module runs them: who gets what they read, and what hostile ones can do.

use crate::{
    raw::Raw,
    subject::{command, nobody_before_exec, path, Subject, PROBE},
    user::{as_user, NOBODY},
    OPTIONS,
};
use anyhow::Result;
use framewalk::{abi, Device, Error, Listed, Note, Process};
use framewalk_testing::{
    perf::{Event, Mode, Scope},
    shell,
};
use framewalk_unwind::recipe::{input, Code, Op, Outcome, MAX_OPS, UNREADABLE};
use std::{fs::File, os::unix::process::CommandExt};

tests![
    names_are_sent_once_and_follow_the_memory,
    frames_go_to_the_holder_alone,
    access_is_checked_at_each_sample,
    none_runs_after_a_setuid_exec,
    a_changed_file_loses_its_recipe,
    their_number_is_bounded,
    endless_and_random_recipes,
    bad_requests,
];

fn op(code: Code, to: u32, a: u8, b: u8, immediate: u64) -> Op {
    Op {
        code,
        a,
        b,
        to,
        immediate,
    }
}

/// One frame, whose name is the bytes at an address that is so far from the register `base`.
fn reading(base: u8, distance: u64, length: u64) -> [Op; 4] {
    [
        op(Code::Add, 5, base, 0, distance),
        op(Code::Text, 0, 5, 0, length),
        op(Code::Frame, 0, 0, 0, 0),
        op(Code::End, 0, 0, 0, 0),
    ]
}

fn with_recipe(file: impl AsRef<std::path::Path>, recipe: &[Op]) -> Result<Device> {
    let device = Device::open()?;
    device.start_notes(1 << 20)?;
    device.set_recipe(&File::open(file)?, recipe, 7, 1)?;
    Ok(device)
}

type Parts = Vec<u8>;

/// What has been listed for each walk, and the parts of the names that have been sent.
fn read(device: &Device) -> Result<(Vec<Option<Listed>>, Vec<Parts>)> {
    let (mut walks, mut names) = (Vec::new(), Vec::new());
    device.read_all_notes(|note| match note {
        Note::Walk(_, listed) => walks.push(listed),
        Note::Name { parts, .. } => names.push(parts.into()),
    })?;
    Ok((walks, names))
}

fn has_frames(device: &Device) -> Result<Vec<bool>> {
    Ok(read(device)?.0.iter().map(Option::is_some).collect())
}

/// Has the calling thread's stack walked.
fn probe() {
    // SAFETY: There is no such system call.
    unsafe { libc::syscall(4000) };
}

/// A file whose recipe runs for this process, and the event that lets [`probe`] work.
fn on_ourselves(recipe: &[Op]) -> Result<(Device, Event)> {
    let event = Event::open(PROBE, Scope::Thread(0), Mode::Immediate)?;
    let device = with_recipe("/proc/self/exe", recipe)?;
    device.attach_with_memory(Some(&Process::current()))?;
    Ok((device, event))
}

fn names_are_sent_once_and_follow_the_memory() -> Result<()> {
    let mut text = *b"the first name";
    let (device, _event) = on_ourselves(&reading(0, text.as_ptr() as u64, 14))?;
    probe();
    probe();
    std::hint::black_box(&mut text).copy_from_slice(b"and the second");
    probe();
    let (walks, names) = read(&device)?;
    let hashes = Vec::from_iter(walks.iter().flatten().map(|it| (it.tag, it.frames[0].name)));
    assert!(
        hashes[0] == hashes[1] && hashes[1] != hashes[2] && hashes[0].0 == 7,
        "{walks:?}"
    );
    let part = |text: &[u8]| [&14u64.to_le_bytes(), text, &[0; 2]].concat();
    // A name is sent again when a period ends, which can be between two samples.
    let names = std::collections::BTreeSet::from_iter(names);
    assert_eq!(names, [part(b"the first name"), part(&text)].into());

    // The kernel's own memory, and a page that is not mapped.
    for address in [u64::MAX - (2 << 30), 0xffff_8000_8000_0000, 1 << 16] {
        device.set_recipe(
            &File::open("/proc/self/exe")?,
            &reading(0, address, 64),
            7,
            1,
        )?;
        probe();
        let (walks, names) = read(&device)?;
        assert_eq!(
            (walks[0].as_ref().unwrap().frames[0].name, names.len()),
            (UNREADABLE, 0)
        );
    }
    Ok(())
}

/// The start of the subject's code is always in memory, since it is running.
fn reading_the_pc() -> Vec<Op> {
    [&[op(Code::Pc, 6, 0, 0, 0)], &reading(6, 0, 1)[..]].concat()
}

fn frames_go_to_the_holder_alone() -> Result<()> {
    let mut subject = Subject::start(&format!("loader{}", " leaf".repeat(3)))?;
    let (plain, process) = (subject.sample()?.user, subject.process()?);
    let [holder, without_right, without_recipe] = [path("loader"), path("loader"), path("chain")]
        .map(|file| with_recipe(file, &reading_the_pc()).unwrap());
    holder.attach_with_memory(Some(&process))?;
    without_right.attach_while_open(Some(&process))?;
    without_recipe.attach_with_memory(Some(&process))?;

    assert_eq!(subject.sample()?.user.len(), plain.len());
    let heard = [&holder, &without_right, &without_recipe].map(|it| has_frames(it).unwrap());
    assert_eq!(heard, [[true], [false], [false]]);
    Ok(())
}

fn access_is_checked_at_each_sample() -> Result<()> {
    // Its own user can run the copy but not read it, so the process is not dumpable.
    shell(&format!(
        "install -m 111 {} hidden",
        path("chain").display()
    ))?;
    let mut subject = nobody_before_exec("./hidden")?;
    let (process, nobodys) = (subject.process()?, Device::open()?);
    let roots = with_recipe("hidden", &reading_the_pc())?;
    roots.attach_with_memory(Some(&process))?;
    as_user(NOBODY, || nobodys.start_notes(1 << 16))?;
    for file in [path("loader"), "hidden".into()] {
        nobodys.set_recipe(&File::open(file)?, &reading_the_pc(), 0, 0)?;
    }
    for (user, target) in [(NOBODY - 1, Some(&process)), (NOBODY, None)] {
        let refused = as_user(user, || nobodys.attach_with_memory(target));
        assert!(
            matches!(refused, Err(Error::Permission { .. })),
            "{refused:?}"
        );
    }
    as_user(NOBODY, || nobodys.attach_with_memory(Some(&process)))?;

    subject.sample()?;
    subject.sample()?;
    assert_eq!(
        [has_frames(&nobodys)?, has_frames(&roots)?],
        [[true, false], [false, true]]
    );
    Ok(())
}

/// The program has its user's ids again and is dumpable, but can still hold what it read as root.
fn none_runs_after_a_setuid_exec() -> Result<()> {
    for (mode, may_read) in [("755", true), ("4755", false)] {
        let copy = format!("./loader-{mode}");
        shell(&format!("install -m {mode} {:?} {copy}", path("loader")))?;
        let mut command = command("loader leaf executes");
        command
            .env("PROGRAM", &copy)
            .env("ARGUMENT", "drops_rights");
        command.uid(NOBODY).gid(NOBODY);
        let mut subject = Subject::watched_by_cpu(command)?;
        subject.sample()?;
        let (process, device) = (subject.process()?, Device::open()?);
        as_user(NOBODY, || {
            device.start_notes(1 << 16)?;
            device.attach_with_memory(Some(&process))
        })?;
        device.set_recipe(&File::open(copy)?, &reading_the_pc(), 0, 0)?;
        subject.sample()?;
        assert_eq!(has_frames(&device)?, [may_read], "{mode}");
    }
    Ok(())
}

fn a_changed_file_loses_its_recipe() -> Result<()> {
    shell(&format!("cp {} program", path("chain").display()))?;
    let device = with_recipe("program", &reading_the_pc())?;
    device.attach_with_memory(Some(&Process::current()))?;
    for is_the_same in [true, false] {
        let mut subject = Subject::spawn(std::process::Command::new("./program"))?;
        subject.sample()?;
        assert_eq!(has_frames(&device)?.last(), Some(&is_the_same));
        drop(subject);
        shell(&format!("cat {} >program", path("chain-bare").display()))?;
    }
    Ok(())
}

fn their_number_is_bounded() -> Result<()> {
    let device = Device::open()?;
    device.start_notes(1 << 16)?;
    let set = |number: u32| {
        let file = File::open(number.to_string()).unwrap();
        device.set_recipe(&file, &reading_the_pc(), number, 0)
    };
    (0..=256).try_for_each(|number| std::fs::write(number.to_string(), "code"))?;
    (0..256).try_for_each(set)?;
    let refused = set(256);
    assert!(
        matches!(
            refused,
            Err(Error::Refused {
                errno: libc::EDQUOT,
                ..
            })
        ),
        "{refused:?}"
    );
    // One that replaces another takes no more room.
    Ok(set(0)?)
}

fn endless_and_random_recipes() -> Result<()> {
    let (device, _event) = on_ourselves(&[op(Code::IfEqual, 0, 0, 0, 0)])?;
    let outcome = || {
        probe();
        read(&device)
            .unwrap()
            .0
            .pop()
            .flatten()
            .map(|it| it.outcome)
    };
    assert_eq!(outcome(), Some(Outcome::OutOfBudget));

    let (file, mut random) = (File::open("/proc/self/exe")?, fastrand::Rng::with_seed(1));
    let mut seen = Vec::new();
    for _ in 0..if OPTIONS.long { 20_000 } else { 500 } {
        let mut any = || {
            let code = *random.choice(&Code::ALL[2..]).unwrap();
            let numbers = [
                0,
                1,
                8,
                random.u64(..5000),
                random.u64(..),
                random.u64(..64).wrapping_neg(),
            ];
            let registers = [(); 2].map(|()| random.u8(..=input::NATIVES + 3));
            let to = [random.u32(1..7), random.u32(..24)][usize::from(code.jumps())];
            let new = op(
                code,
                to,
                registers[0],
                registers[1],
                random.choice(numbers).unwrap(),
            );
            if new.is_valid(24) {
                new
            } else {
                Op { to: 0, ..new }
            }
        };
        let mut recipe = [(); 24].map(|()| any());
        recipe[23] = op(Code::End, 0, 0, 0, 0);
        device.set_recipe(&file, &recipe, 0, 0)?;
        seen.extend(outcome());
    }
    assert!(seen.contains(&Outcome::Whole), "{seen:?}");
    Ok(())
}

fn bad_requests() -> Result<()> {
    let raw = Raw::open()?;
    let end = abi::framewalk_op {
        code: Code::End as u8,
        ..Default::default()
    };
    let set = |ops: &[abi::framewalk_op], change: fn(&mut abi::framewalk_set_recipe)| {
        let mut request = abi::framewalk_set_recipe {
            address: bad_requests as usize as u64,
            ops: ops.as_ptr() as u64,
            count: ops.len() as u32,
            ..Default::default()
        };
        change(&mut request);
        raw.send(abi::FRAMEWALK_NR_SET_RECIPE, &request)
    };
    assert_eq!(set(&[end], |_| {}), libc::ENODATA);
    let notes = abi::framewalk_start_notes {
        flags: 0,
        size: 4096,
    };
    assert_eq!(raw.send(abi::FRAMEWALK_NR_START_NOTES, &notes), 0);
    assert_eq!(set(&[end; MAX_OPS], |_| {}), 0);
    assert_eq!(set(&[end; MAX_OPS + 1], |_| {}), libc::EFBIG);
    assert_eq!(set(&[], |_| {}), libc::EINVAL);
    assert_eq!(set(&[end], |it| it.flags = 1), libc::EINVAL);
    assert_eq!(set(&[end], |it| it.ops = 8), libc::EFAULT);
    assert_eq!(set(&[end], |it| it.address = 0), libc::ENXIO);
    let [add, jump] = [Code::Add as u8, Code::IfEqual as u8];
    for (code, a, to, reserved) in [
        (99, 0, 0, 0),
        (add, 32, 1, 0),
        (add, 0, 0, 0),
        (add, 0, 32, 0),
        (jump, 0, 1, 0),
        (add, 0, 1, 1),
    ] {
        let bad = abi::framewalk_op {
            code,
            a,
            to,
            reserved,
            ..end
        };
        assert_eq!(set(&[bad], |_| {}), libc::EINVAL, "{bad:?}");
    }
    let lasting = abi::framewalk_target {
        pidfd: abi::FRAMEWALK_SELF,
        flags: abi::FRAMEWALK_MEMORY,
    };
    assert_eq!(raw.send(abi::FRAMEWALK_NR_ATTACH, &lasting), libc::EINVAL);
    Ok(())
}
