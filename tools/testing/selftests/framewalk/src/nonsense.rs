// SPDX-License-Identifier: GPL-2.0

//! Damaged bytes and damaged requests, from a seed.

use crate::raw::{request, Arena, Raw};
use fastrand::Rng;
use framewalk::abi::*;
use framewalk_testing::cfi::EhFrame;
use rustix::ioctl::Direction;

/// Overwrites a few places in `bytes`, often with values at the edge of a range.
pub fn damage(bytes: &mut [u8], random: &mut Rng) {
    for _ in 0..random.usize(1..6) {
        let (at, any) = (random.usize(..bytes.len()), random.u8(..));
        let value = random
            .choice([
                0,
                0xff,
                0x7f,
                0x80,
                any,
                any,
                any,
                bytes[at] ^ (1 << (any % 8)),
            ])
            .unwrap();
        bytes[at..]
            .iter_mut()
            .take(random.choice([1, 1, 1, 2, 4, 8]).unwrap())
            .for_each(|byte| *byte = value);
    }
}

/// One damaged request, and its errno.
pub fn random_ioctl(raw: &Raw, arena: &Arena, random: &mut Rng) -> i32 {
    let start = arena.start + random.u64(..4000);
    let mut section = EhFrame::native()
        .fde(start, 64, b"\x41\x0e\x10\x86\x02\x0a\x43\x0d\x06\x48\x0b")
        .bytes;
    if random.bool() {
        damage(&mut section, random);
    }
    let good = request(
        start,
        random.u64(1..200),
        random.choice([1, 1, 1, 0, 3, 4]).unwrap(),
        &section,
    );
    // SAFETY: The request is integers without padding.
    let mut bytes: [u8; size_of::<framewalk_set_sections>()] = unsafe { std::mem::transmute(good) };
    if random.u8(..3) == 0 {
        damage(&mut bytes[..random.choice([8, 32, 224]).unwrap()], random);
    }

    let (number, direction, size) = random
        .choice([
            (1, Direction::Write, 224),
            (1, Direction::Write, 224),
            (2, Direction::Write, 24),
            (3, Direction::Write, 8),
            (4, Direction::Write, 8),
        ])
        .unwrap();
    let (number, direction, size) = match random.u8(..8) {
        0 => (
            random.u32(..9),
            random
                .choice([Direction::None, Direction::Read, Direction::Write])
                .unwrap(),
            random.usize(..=224),
        ),
        1 => {
            // A listing into buffers that cannot be written.
            bytes[8..24].copy_from_slice(
                &[
                    arena.start.to_le_bytes(),
                    random.u64(1 << 63..).to_le_bytes(),
                ]
                .concat(),
            );
            bytes[24..36].copy_from_slice(
                &[random.u32(60..90), random.u32(..3), random.u32(..)]
                    .map(u32::to_le_bytes)
                    .concat(),
            );
            (FRAMEWALK_NR_LIST_TABLES, Direction::ReadWrite, 40)
        }
        _ => (number, direction, size),
    };
    // SAFETY: Only `bytes` can be written.
    unsafe { raw.call(direction, number, size, bytes.as_mut_ptr() as usize) }
}
