// SPDX-License-Identifier: GPL-2.0

//! The rule cache, where more call sites want one slot than it has neighbours.

use framewalk_testing::{
    cfi::{EhFrame, ALL_CODE},
    snapshot::{Bytes, Region, Snapshot},
    tracee::Registers,
};
use framewalk_unwind::{walk::Cache, Address, End, Machine};

#[test]
fn colliding_call_sites_keep_their_own_rules() {
    let (mut random, mut cache) = (fastrand::Rng::with_seed(1), Box::new(Cache::EMPTY));
    // Each round has another table for the same addresses, and the cache stays.
    for count in 1..24 {
        let sites: Vec<_> = (1..=count)
            .map(|i| ((i << 20) + 8 + random.u64(..2), 8 * random.u8(1..16)))
            .collect();
        let add =
            |section: EhFrame, &(pc, size): &(u64, u8)| section.fde(pc - 8, 16, &[0x0e, size]);
        let section = sites.iter().fold(EhFrame::new(Machine::X86_64), add);
        let table = section.table(Machine::X86_64).unwrap();

        let frames: Vec<_> = (0..200).map(|_| *random.choice(&sites).unwrap()).collect();
        let callers: Vec<_> = frames[1..].iter().map(|frame| frame.0).collect();
        let mut memory = Bytes {
            start: Address(1 << 40),
            bytes: Vec::new(),
        };
        for ((_, size), ra) in frames.iter().zip(callers.iter().chain(&[0])) {
            memory.bytes.extend(vec![0xee; usize::from(size - 8)]);
            memory.bytes.extend(ra.to_le_bytes());
        }
        let mut general = [0xee; 32];
        general[usize::from(Machine::X86_64.sp().0)] = memory.start.0;
        let task = Snapshot {
            registers: &Registers {
                machine: Machine::X86_64,
                general,
                pc: Address(frames[0].0),
                thumb: false,
            },
            memory: &memory,
            regions: &[Region {
                code: ALL_CODE.address..ALL_CODE.end(),
                origin: Address(0),
                table: Some(&table),
            }],
            initial_sp: None,
            epoch: Some(count),
        };

        let mut entries = [0; 256];
        let (depth, end) = task.walk(Some(&mut cache), &mut entries, &mut ());
        assert_eq!((&entries[..depth], end), (&callers[..], End::BadPc));
    }
}
