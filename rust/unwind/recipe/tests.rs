// SPDX-License-Identifier: GPL-2.0-only OR MIT

use super::{
    address::Address, arch::Memory, isa::Reg, run, Code, Frame, Names, Op, Outcome, Stack, Thread,
    Workspace, MAX_FRAMES, UNREADABLE,
};

const PAGE: u64 = 0x10000;

/// One page of memory.
struct Page([u8; 4096]);

impl Memory for Page {
    fn read_u32(&self, _: Address) -> Option<u32> {
        None
    }

    fn read_u64(&self, address: Address) -> Option<u64> {
        let bytes = self
            .0
            .get(usize::try_from(address.0.checked_sub(PAGE)?).ok()?..)?;
        bytes.first_chunk().copied().map(u64::from_le_bytes)
    }
}

impl Thread for Page {
    fn register(&self, _: Reg) -> Option<u64> {
        None
    }

    fn offset(&self, _: Address) -> u64 {
        0
    }
}

impl Names for Vec<(u64, Vec<u64>)> {
    fn is_known(&self, hash: u64) -> bool {
        self.iter().any(|it| it.0 == hash)
    }

    fn send(&mut self, hash: u64, words: &[u64]) {
        self.push((hash, words.into()));
    }
}

type Sent = Vec<(u64, Vec<u64>)>;

fn listed(
    page: &Page,
    process: u64,
    sent: &mut Sent,
    ops: &[(Code, u32, u8, u8, u64)],
) -> (Outcome, Vec<Frame>) {
    let op = |&(code, to, a, b, immediate): &_| Op {
        code,
        a,
        b,
        to,
        immediate,
    };
    let ops: Vec<_> = ops
        .iter()
        .chain(&[(Code::End, 0, 0, 0, 0)])
        .map(op)
        .collect();
    let stack = Stack {
        pc: Address(10),
        callers: &[20, 30, 21],
        places: &[],
        origin: Address(PAGE),
        thread_pointer: 0,
        process: [process, 0],
    };
    let mut space = Box::new(Workspace::EMPTY);
    let (outcome, frames) = run((&ops, 1), page, &stack, sent, &mut space);
    (outcome, frames.into())
}

const FRAME: (Code, u32, u8, u8, u64) = (Code::Frame, 0, 5, 0, 0);

#[test]
fn text_has_one_hash_wherever_it_is() {
    let (text, mut sent) = (b"a name of some length", Sent::new());
    for length in 1..=text.len() {
        for start in [0, 1, 7, 9, 4096 - length] {
            let mut page = Page([0xff; 4096]);
            page.0[start..][..length].copy_from_slice(&text[..length]);
            let ops = [
                (Code::Add, 5, 1, 0, start as u64),
                (Code::Text, 0, 5, 0, length as u64),
                FRAME,
            ];
            let name = listed(&page, 1, &mut sent, &ops).1[0].name;
            assert_eq!((sent.len(), sent[length - 1].0), (length, name));
        }
    }
    assert_eq!(
        sent[8].1,
        [9, u64::from_le_bytes(*b"a name o"), b'f'.into()]
    );
}

#[test]
fn text_that_leaves_its_memory_is_unreadable() {
    for length in [4097, 4104, 1 << 20, u64::MAX] {
        let (mut sent, ops) = (Sent::new(), [(Code::Text, 0, 1, 0, length), FRAME]);
        let name = listed(&Page([1; 4096]), 1, &mut sent, &ops).1[0].name;
        assert_eq!((name, sent.len()), (UNREADABLE, 0));
    }
}

#[test]
fn a_recalled_name_serves_one_process() {
    let (page, mut sent) = (Page([0; 4096]), Sent::new());
    let ops = [
        (Code::Recall, 3, 0, 0, 7),
        (Code::Add, 5, 0, 0, 1),
        (Code::Number, 0, 0, 0, 9),
        FRAME,
    ];
    let frames = [1, 1, 2].map(|process| listed(&page, process, &mut sent, &ops).1[0]);
    assert_eq!(frames.map(|it| it.position), [1, 0, 1]);
    assert_eq!(frames.map(|it| it.name), [sent[0].0, sent[0].0, sent[1].0]);
}

#[test]
fn a_kept_value_serves_one_key() {
    let fetch = |key| (Code::Fetch, 5, 0, 0, key);
    let ops = [
        fetch(1),
        FRAME,
        (Code::Keep, 0, 0, 0, 9),
        fetch(2),
        FRAME,
        fetch(1),
        FRAME,
    ];
    let frames = listed(&Page([0; 4096]), 1, &mut Sent::new(), &ops).1;
    assert_eq!(
        Vec::from_iter(frames.iter().map(|it| it.position)),
        [0, 0, 9]
    );
}

#[test]
fn line_feeds_are_counted_by_character() {
    let mut page = Page([0; 4096]);
    page.0[..22].copy_from_slice(b"\n\0\n\n\0\n\x8a\0\n\0\x0b\0\n\0\n\x01\n\0\n\0\n\0");
    for (count, width, feeds) in [
        (21, 1, 10),
        (20, 1, 9),
        (11, 2, 6),
        (10, 2, 5),
        (5000, 1, u32::MAX),
    ] {
        let ops = [
            (Code::Add, 6, 0, 0, count),
            (Code::Lines, 5, 1, 6, width),
            FRAME,
        ];
        assert_eq!(
            listed(&page, 1, &mut Sent::new(), &ops).1[0].position,
            feeds,
            "{count} of {width}"
        );
    }
}

#[test]
fn native_frames_in_a_range_are_marked() {
    let ops = [(Code::Add, 5, 0, 0, 20), (Code::Mark, 0, 5, 0, 9)];
    let frames = listed(&Page([0; 4096]), 1, &mut Sent::new(), &ops).1;
    assert_eq!(Vec::from_iter(frames.iter().map(|it| it.native)), [1, 3]);
}

#[test]
fn every_run_ends() {
    let again = (Code::IfEqual, 0, 0, 0, 0);
    let end = |ops: &[_]| {
        let (outcome, frames) = listed(&Page([0; 4096]), 1, &mut Sent::new(), ops);
        (outcome, frames.len())
    };
    assert_eq!(end(&[again]), (Outcome::OutOfBudget, 0));
    assert_eq!(end(&[FRAME, again]), (Outcome::Cut, MAX_FRAMES));
    assert_eq!(
        end(&[FRAME, (Code::Fail, 0, 0, 0, 0)]),
        (Outcome::Failed, 0)
    );
}
