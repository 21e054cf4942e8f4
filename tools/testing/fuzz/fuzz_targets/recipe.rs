// SPDX-License-Identifier: GPL-2.0

//! The machine for recipes: any operations on any memory must end, and send only what they name.

#![no_main]

use framewalk_unwind::{
    arch::Memory,
    recipe::{run, Code, Names, Op, Stack, Thread, Workspace, MAX_NAME_WORDS, UNREADABLE},
    walk::Place,
    Address, Reg,
};
use std::collections::HashSet;

const START: u64 = 0x10000;

/// These bytes repeat throughout 64 KiB.
struct Pattern(Vec<u8>);

impl Memory for Pattern {
    fn read_u32(&self, address: Address) -> Option<u32> {
        self.read_u64(address).map(|word| word as u32)
    }

    fn read_u64(&self, address: Address) -> Option<u64> {
        let offset = address.0.checked_sub(START).filter(|&it| it <= 0xfff8)? as usize;
        let byte = |index| self.0.get((offset + index) % self.0.len().max(1)).copied();
        Some(u64::from_le_bytes(std::array::from_fn(|index| {
            byte(index).unwrap_or(0)
        })))
    }
}

impl Thread for Pattern {
    fn register(&self, reg: Reg) -> Option<u64> {
        (reg.0 < 16).then_some(START)
    }

    fn offset(&self, address: Address) -> u64 {
        address.0
    }
}

#[derive(Default)]
struct Sent(HashSet<u64>);

impl Names for Sent {
    fn is_known(&self, hash: u64) -> bool {
        self.0.contains(&hash)
    }

    fn send(&mut self, hash: u64, mut words: &[u64]) {
        assert!(hash > UNREADABLE && words.len() <= MAX_NAME_WORDS && self.0.insert(hash));
        while let [length, rest @ ..] = words {
            words = &rest[length.div_ceil(8) as usize..];
        }
    }
}

/// A code, three registers and an immediate.
type RawOp = (u8, u8, u8, u8, i32);

libfuzzer_sys::fuzz_target!(|input: (Vec<RawOp>, Vec<u8>)| {
    let op = |(code, to, a, b, immediate): RawOp| Op {
        code: Code::ALL[usize::from(code) % Code::ALL.len()],
        a,
        b,
        to: to.into(),
        immediate: immediate as u64,
    };
    let ops: Vec<_> = input.0.into_iter().map(op).collect();
    let stack = Stack {
        pc: Address(START),
        callers: &[START + 8, 0, u64::MAX],
        places: &[Place {
            sp: START,
            fp: START + 64,
        }; 2],
        origin: Address(START),
        thread_pointer: START + 4090,
        process: [1, 2],
    };
    let (memory, mut sent) = (Pattern(input.1), Sent::default());
    let mut space = Box::new(Workspace::EMPTY);
    for _ in 0..2 {
        run((&ops, 1), &memory, &stack, &mut sent, &mut space);
    }
});
