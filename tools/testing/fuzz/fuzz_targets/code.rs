// SPDX-License-Identifier: GPL-2.0

//! The search on any bytes. It ends within its budget, and what the work space held is of no
//! account.
//!
//! The input is the machine's index, four bytes that choose the places, and the code.

#![no_main]

use framewalk_fuzz::text::Bytes;
use framewalk_unwind::{
    arch::{Arch, Arm, Arm64, X86, X86_64},
    code::{read, read_from_entry, Scratch, Start, MAX_INSTRUCTIONS},
    rule::{Base, Rule},
    Address,
};

fn search<A: Arch>(flags: u8, places: [u8; 4], code: &[u8]) {
    let origin = [0x10_0000, 0, 0xffff_ff00, u64::MAX - 0xff][usize::from(flags >> 6)];
    let place = |low, high| {
        let offset = u64::from(u16::from_le_bytes([low, high])) % (code.len() as u64 + 1);
        Address(origin).plus(offset >> A::CODE_ALIGN_BITS << A::CODE_ALIGN_BITS)
    };
    let (pc, entry) = (place(places[0], places[1]), place(places[2], places[3]));
    let (thumb, pc_is_exact) = (flags & 4 != 0, flags & 8 != 0);
    let granted = if flags & 16 != 0 {
        places[3].into()
    } else {
        u32::MAX
    };

    let run = |scratch: &mut Scratch, forward: bool| {
        let (text, mut budget, mut rule) = (&mut Bytes(origin, code), granted, Rule::default());
        let reading = if forward {
            read::<A>(
                text,
                Start {
                    pc,
                    thumb,
                    pc_is_exact,
                },
                scratch,
                &mut budget,
                &mut rule,
            )
        } else {
            read_from_entry::<A>(
                text,
                entry.plus(thumb.into()),
                pc,
                scratch,
                &mut budget,
                &mut rule,
            )
        };
        assert!(granted - budget <= MAX_INSTRUCTIONS);
        assert!(reading.is_none() || (rule.cfa.base != Base::Cfa && !rule.signal));
        (reading.map(|reading| (reading, rule)), budget)
    };
    let mut used = Scratch::EMPTY;
    let first = run(&mut used, true);
    assert_eq!(run(&mut used, false), run(&mut { Scratch::EMPTY }, false));
    assert_eq!(run(&mut used, true), first);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[flags, a, b, c, d], code)) = input.split_first_chunk() else {
        return;
    };
    [
        search::<X86_64>,
        search::<X86>,
        search::<Arm64>,
        search::<Arm>,
    ][usize::from(flags & 3)](flags, [a, b, c, d], code);
});
