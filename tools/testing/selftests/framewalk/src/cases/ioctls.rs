// SPDX-License-Identifier: GPL-2.0

//! The ABI, and what it refuses.

use crate::{
    raw::{request, Arena, Raw},
    subject::{command, Subject, CHAIN},
    ARM, ARM64, X86,
};
use anyhow::Result;
use framewalk::{abi::*, Address, DebugFiles, Device, Process, Supply};
use framewalk_testing::{cfi::EhFrame, output};
use libc::*;
use rustix::{
    ioctl::Direction,
    process::{pidfd_open, Pid, PidfdFlags},
};
use std::{
    os::fd::{AsRawFd, OwnedFd},
    process::Child,
};

tests![
    info,
    layout_for_64_and_32_bits,
    bad_arguments,
    bad_sections_keep_the_old_table,
    structs_grow,
    many_ranges
];

fn info() -> Result<()> {
    let info = Device::open()?.info()?;
    let ehabi = (!X86).then_some("ehabi");
    let methods: Vec<_> = ["eh_frame", "sframe", "debug_frame"]
        .into_iter()
        .filter(|&format| format != "sframe" || crate::kernel::has("sframe"))
        .chain(ehabi)
        .chain(["signal", "code", "leaf", "frame_pointer"])
        .collect();
    assert_eq!(
        (info.abi_version, info.all_attached, info.methods),
        (1, false, methods)
    );
    let machines: &[&str] = match (X86, ARM64) {
        (true, _) => &["x86-64", "i386"],
        (_, true) => &["arm64", "arm"],
        _ => &["arm"],
    };
    assert_eq!(info.machines, machines);
    // Other tests are skipped, or ask for less, where the module says that the kernel lacks these.
    assert!(crate::kernel::has("vdso_rules") || !X86);
    assert!(crate::kernel::has("deferred") || info.stock || ARM);

    let memory = addressable_memory()?;
    let section = if ARM { memory / 32 } else { 256 << 20 };
    assert_eq!(
        ["max_section_bytes", "max_user_bytes", "max_total_bytes"].map(|name| info.limits[name]),
        [
            section,
            (memory / 16).min(512 << 20),
            (memory / 4).min(2 << 30)
        ]
    );
    Ok(())
}

/// The least of the machine's memory, its low memory and its vmalloc space.
fn addressable_memory() -> Result<u64> {
    let all = std::fs::read_to_string("/proc/meminfo")?;
    let bytes = |name: &str| {
        let line = all.lines().find_map(|line| line.strip_prefix(name))?;
        Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
    };
    let sizes = ["MemTotal:", "LowTotal:", "VmallocTotal:"].map(bytes);
    Ok(sizes.into_iter().flatten().min().unwrap())
}

fn layout_for_64_and_32_bits() -> Result<()> {
    output(&mut command("abi"))?;
    output(&mut command("abi-32")).map(drop)
}

fn pidfd_of(child: &Child) -> Result<OwnedFd> {
    Ok(pidfd_open(Pid::from_child(child), PidfdFlags::empty())?)
}

fn bad_arguments() -> Result<()> {
    let (raw, arena) = (Raw::open()?, Arena::new(4096));
    let section = EhFrame::native().fde(arena.start, 16, b"");
    let good = request(arena.start, 64, FRAMEWALK_SECTION_EH_FRAME, &section.bytes);
    let mut gone = command("chain")
        .stdin(std::process::Stdio::null())
        .spawn()?;
    let pidfd = pidfd_of(&gone)?;
    gone.wait()?;

    let changed = |change: &dyn Fn(&mut framewalk_set_sections)| {
        let mut request = good;
        change(&mut request);
        raw.set(&request)
    };
    assert_eq!(changed(&|r| r.flags = 1), EINVAL);
    assert_eq!(changed(&|r| r.reserved = 1), EINVAL);
    assert_eq!(changed(&|r| r.end = r.start), EINVAL);
    assert_eq!(changed(&|r| r.sections = Default::default()), EINVAL);
    assert_eq!(changed(&|r| r.sections[7] = r.sections[1]), EINVAL);
    assert_eq!(changed(&|r| r.sections[0].address = 1), EINVAL);
    assert_eq!(changed(&|r| r.sections[1].bytes = 8), EFAULT);
    assert_eq!(changed(&|r| r.sections[1].bytes = u64::MAX - 8), EFAULT);
    assert_eq!(changed(&|r| r.sections[1].length = 1 << 40), EFBIG);
    // Nothing is cut to 32 bits.
    assert_eq!(changed(&|r| r.sections[1].bytes ^= 1 << 32), EFAULT);
    assert_eq!(changed(&|r| r.sections[1].length += 1 << 32), EFBIG);
    assert_eq!(
        changed(&|r| (r.start, r.end) = (r.start ^ (1 << 32), r.end ^ (1 << 32))),
        ENXIO
    );
    assert_eq!(changed(&|r| r.end = u64::MAX), EFBIG);
    assert_eq!(changed(&|r| r.machine = EM_MIPS.into()), ENOEXEC);
    assert_eq!(changed(&|r| (r.start, r.end) = (4096, 8192)), ENXIO);
    assert_eq!(changed(&|r| r.start += 32), ENODATA);
    assert_eq!(changed(&|r| r.pidfd = 1), EBADF);
    assert_eq!(changed(&|r| r.pidfd = pidfd.as_raw_fd()), ESRCH);
    assert_eq!(raw.set(&good), 0);

    let clear = framewalk_clear_sections {
        pidfd: FRAMEWALK_SELF,
        flags: 0,
        start: good.start,
        end: good.end,
    };
    assert_eq!(
        raw.send(
            FRAMEWALK_NR_CLEAR_SECTIONS,
            &framewalk_clear_sections { flags: 1, ..clear }
        ),
        EINVAL
    );
    assert_eq!(raw.send(FRAMEWALK_NR_CLEAR_SECTIONS, &clear), 0);
    assert_eq!(raw.send(FRAMEWALK_NR_CLEAR_SECTIONS, &clear), ENOENT);
    assert_eq!(
        raw.send(
            FRAMEWALK_NR_ATTACH,
            &framewalk_target { pidfd: 0, flags: 4 }
        ),
        EINVAL
    );
    assert_eq!(
        raw.send(
            FRAMEWALK_NR_ATTACH,
            &framewalk_target {
                pidfd: 3,
                flags: FRAMEWALK_ALL
            }
        ),
        EINVAL
    );
    assert_eq!(raw.send(0x7f, &clear), ENOTTY);
    assert_eq!(
        raw.send(FRAMEWALK_NR_GET_INFO, &framewalk_info::default()),
        ENOTTY
    );
    Ok(())
}

fn bad_sections_keep_the_old_table() -> Result<()> {
    let (device, raw) = (Device::open()?, Raw::open()?);
    let mut subject = Subject::spawn(command("chain"))?;
    let pc = subject.sample()?.user[0];
    let process = subject.process()?;
    framewalk::register(
        &device,
        &process,
        &DebugFiles::default(),
        Supply::Everything,
    )?
    .for_each(drop);
    let pidfd = pidfd_of(&subject.child)?;

    let good = EhFrame::native().fde(pc, 16, b"").bytes;
    let sframe = |version: u8, abi: u8, functions: u8| {
        [
            &[0xe2, 0xde, version, 0, abi, 0, 0, 0, functions][..],
            &[0; 19],
        ]
        .concat()
    };
    let abi = if ARM64 { 2 } else { 3 };
    let bad_cie_pointer = EhFrame::native().fde_of(2, pc, 16, b"").bytes;
    let of_sframe = |errno| if ARM { EOPNOTSUPP } else { errno };
    let of_exidx = match (X86, ARM64) {
        (true, _) => EOPNOTSUPP,
        (_, true) => ENOEXEC,
        _ => ENODATA,
    };
    for (kind, bytes, errno) in [
        (FRAMEWALK_SECTION_EH_FRAME, &good[..good.len() - 1], EBADMSG),
        (FRAMEWALK_SECTION_EH_FRAME, &bad_cie_pointer, EBADMSG),
        (FRAMEWALK_SECTION_DEBUG_FRAME, &good, EBADMSG),
        (FRAMEWALK_SECTION_SFRAME, &good, of_sframe(EBADMSG)),
        (
            FRAMEWALK_SECTION_SFRAME,
            &sframe(2, abi, 1),
            of_sframe(EBADMSG),
        ),
        (
            FRAMEWALK_SECTION_SFRAME,
            &sframe(9, abi, 0),
            of_sframe(EPROTONOSUPPORT),
        ),
        (
            FRAMEWALK_SECTION_SFRAME,
            &sframe(2, 4, 0),
            of_sframe(ENOEXEC),
        ),
        (FRAMEWALK_SECTION_EXIDX, &good, of_exidx),
    ] {
        let pidfd = pidfd.as_raw_fd();
        assert_eq!(
            raw.set(&framewalk_set_sections {
                pidfd,
                ..request(pc, 16, kind, bytes)
            }),
            errno,
            "{bytes:x?}"
        );
    }
    subject.expect_all(&[CHAIN])
}

fn structs_grow() -> Result<()> {
    let raw = Raw::open()?;
    assert_eq!(raw.send(FRAMEWALK_NR_DETACH, &[FRAMEWALK_SELF, 0, 0, 0]), 0);
    assert_eq!(
        raw.send(FRAMEWALK_NR_DETACH, &[FRAMEWALK_SELF, 0, 0, 1]),
        E2BIG
    );
    assert_eq!(raw.send(FRAMEWALK_NR_DETACH, &FRAMEWALK_SELF), EINVAL);

    let mut info = [0xffu8; 128];
    // SAFETY: The buffer has that size.
    assert_eq!(
        unsafe {
            raw.call(
                Direction::Read,
                FRAMEWALK_NR_GET_INFO,
                128,
                info.as_mut_ptr() as usize,
            )
        },
        0
    );
    assert_eq!((&info[..4], &info[96..]), (&[1, 0, 0, 0][..], &[0; 32][..]));
    Ok(())
}

/// Random overlapping registrations and clears leave what a plain list would hold.
fn many_ranges() -> Result<()> {
    let (device, me, arena) = (Device::open()?, Process::current(), Arena::new(1 << 20));
    let (mut random, mut model) = (fastrand::Rng::with_seed(1), Vec::<(u64, u64)>::new());
    for round in 0..3000 {
        let start = arena.start + random.u64(..60_000);
        let end = start + random.u64(1..if round % 50 == 0 { 3000 } else { 60 });
        let before = model.len();
        model.retain(|&(a, b)| b <= start || end <= a);
        if random.u8(..4) == 0 {
            assert_eq!(
                device
                    .clear_sections(&me, Address(start)..Address(end))
                    .is_ok(),
                model.len() < before
            );
        } else {
            device.set_sections(
                &me,
                Address(start)..Address(end),
                None,
                &EhFrame::native().fde(start, 1, b"").sections(),
            )?;
            model.push((start, end));
        }
    }
    model.sort();
    let listed = device
        .tables(&me)?
        .tables
        .into_iter()
        .filter(|table| table.private);
    assert_eq!(
        listed
            .map(|table| (table.start, table.end))
            .collect::<Vec<_>>(),
        model
    );
    Ok(())
}
