// SPDX-License-Identifier: GPL-2.0

//! Seeded nonsense. The kernel's log is checked after every test.

use crate::{
    nonsense::{damage, random_ioctl},
    note,
    raw::{Arena, Raw},
    subject::{path, Subject, CHAIN, PROBE},
    OPTIONS,
};
use anyhow::Result;
use fastrand::Rng;
use framewalk::{Address, Binary, Device, Process, SectionKind};
use framewalk_testing::{
    perf::{Event, Mode, Scope},
    pin,
};
use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

tests![random_ioctls, damaged_files];

fn random_ioctls() -> Result<()> {
    let (raw, arena, mut random) = (Raw::open()?, Arena::new(8192), Rng::with_seed(7));
    let mut errnos = BTreeMap::<_, u32>::new();
    for _ in 0..20_000 {
        *errnos
            .entry(random_ioctl(&raw, &arena, &mut random))
            .or_default() += 1;
    }
    note(format!("by errno: {errnos:?}"));
    assert!(errnos.len() >= 10 && errnos[&0] > 1000);
    Subject::start("chain")?.expect(CHAIN)
}

/// One process maps each file executable, and is sampled with a return address in it.
fn damaged_files() -> Result<()> {
    pin(0)?;
    let device = Device::open()?;
    device.attach(&Process::current())?;
    let names = [
        "first.so",
        "chain-both",
        "chain-debug",
        "chain-no-sections",
        "chain-32",
        "assembly",
        "assembly-sframe2",
        "mixed-32",
    ];
    let has_sframe = |name: &str| matches!(name, "chain-both" | "assembly-sframe2");
    let names =
        (names.into_iter()).filter(|name| crate::kernel::has("sframe") || !has_sframe(name));
    let read = |name| Ok((Binary::open(&path(name))?, fs::read(path(name))?));
    let originals = names.map(read).collect::<Result<Vec<_>>>()?;

    let mut event = Event::open(PROBE, Scope::Children { cpu: 0 }, Mode::Immediate)?;
    let mut child = crate::subject::command("assembly inside_files")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut input, mut output) = (
        child.stdin.take().unwrap(),
        BufReader::new(child.stdout.take().unwrap()),
    );
    let (mut random, count, before) = (
        Rng::with_seed(11),
        if OPTIONS.long { 10_000 } else { 300 },
        device.stats()?,
    );
    for _ in 0..count {
        let (binary, original) = &originals[random.usize(..originals.len())];
        let mut bytes = original.clone();
        let sections = binary.sections()?;
        let section = &sections.get(random.choice(SectionKind::ALL).unwrap()).bytes;
        let section_at = original
            .windows(section.len().max(1))
            .position(|window| window == section);
        let part = match (random.u8(..4), section_at) {
            (1.., Some(at)) => at..at + section.len(),
            (0, _) => bytes.len() - 1000..bytes.len(),
            _ => 0..700,
        };
        damage(&mut bytes[part], &mut random);
        bytes.truncate(if random.u8(..20) == 0 {
            random.usize(1..bytes.len())
        } else {
            bytes.len()
        });
        let _ = fs::remove_file("damaged");
        fs::write("damaged", bytes)?;

        let code = binary.code()[0];
        writeln!(input, "{}", code.offset.0 + random.u64(1..code.size))?;
        output.read_line(&mut String::new())?;
        let chain = event.take().pop().unwrap().user;
        let mappings = Process::open(child.id())?.mappings()?;
        let is_code = |&at: &u64| {
            mappings
                .iter()
                .any(|mapping| mapping.executable && mapping.addresses.contains(&Address(at)))
        };
        assert!(chain.len() >= 3 && chain.iter().all(is_code), "{chain:x?}");
    }
    drop(input);
    assert!(child.wait()?.success());
    let done = device.stats()?.since(&before);
    note(format!(
        "{count} files: {} tables built, {} refused; walks {:?}",
        done.builds, done.failed_builds, done.walks
    ));
    assert!(done.builds > count / 2 && done.failed_builds > 0 && done.all_walks() == count);
    Ok(())
}
