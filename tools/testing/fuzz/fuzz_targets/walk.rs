// SPDX-License-Identifier: GPL-2.0

//! The walk, over arbitrary tables, registers and memory.

#![no_main]

use framewalk_unwind::{
    arch::{Arm, Arm64, Memory, X86, X86_64},
    hosted::Hosted,
    walk::{Cache, Fallbacks, Mapping, Placed},
    Address, End, Machine, Reg, SectionKind, Table, Task,
};

const CODE_END: u64 = framewalk_fuzz::CODE.size;
/// The input's last bytes. Each pair is a register, and at every address also a word of memory.
const STATE: usize = 512;

struct Made<'a> {
    table: &'a Table<Hosted>,
    state: &'a [u8],
}

impl Made<'_> {
    fn word(&self, index: u64) -> u64 {
        let at = index as usize % (STATE / 2) * 2;
        u16::from_le_bytes([self.state[at], self.state[at + 1]]).into()
    }
}

impl Memory for Made<'_> {
    fn read_u32(&self, address: Address) -> Option<u32> {
        self.read_u64(address).map(|word| word as u32)
    }

    /// Aligned words are small, so that they make addresses. Others are any bytes, as code is.
    fn read_u64(&self, address: Address) -> Option<u64> {
        let word = self.word(address.0 / 4);
        let bytes = || (0..4).fold(0, |value, i| value | (self.word(address.0 + i) << (16 * i)));
        (address.0 < 1 << 20).then(|| {
            if address.0 % 4 == 0 && word % 64 != 63 {
                word
            } else {
                bytes()
            }
        })
    }
}

impl Task for Made<'_> {
    type Env = Hosted;

    fn pc(&self) -> Address {
        Address(self.word(40))
    }

    fn register(&self, reg: Reg) -> Option<u64> {
        Some(self.word(reg.0.into()))
    }

    fn mapping(&self, address: Address) -> Option<Mapping<'_, Hosted>> {
        let tables = [
            Some(Placed {
                table: self.table,
                origin: Address(0),
            }),
            None,
        ];
        (address.0 < CODE_END).then_some(Mapping {
            code: Address(0)..Address(CODE_END),
            tables,
        })
    }

    fn initial_sp(&self) -> Option<Address> {
        Some(Address(self.word(41)))
    }
}

fn walk(task: &Made<'_>, cache: Option<&mut Cache>) -> (Vec<u64>, End) {
    let mut entries = [0; 64];
    let walk = match task.table.machine() {
        Machine::X86_64 => |task, cache, entries| {
            framewalk_unwind::walk::<X86_64, Made<'_>>(
                task,
                Fallbacks::ALL,
                cache,
                entries,
                &mut (),
            )
        },
        Machine::X86 => |task, cache, entries| {
            framewalk_unwind::walk::<X86, Made<'_>>(task, Fallbacks::ALL, cache, entries, &mut ())
        },
        Machine::Arm64 => |task, cache, entries| {
            framewalk_unwind::walk::<Arm64, Made<'_>>(task, Fallbacks::ALL, cache, entries, &mut ())
        },
        Machine::Arm => |task, cache, entries| {
            framewalk_unwind::walk::<Arm, Made<'_>>(task, Fallbacks::ALL, cache, entries, &mut ())
        },
    };
    let (count, end) = walk(task, cache, &mut entries[..]);
    (entries[..count].to_vec(), end)
}

thread_local! {
    /// It outlives each table, and must never serve a rule from one that has gone.
    static CACHE: std::cell::RefCell<Box<Cache>> = Box::new(Cache::EMPTY).into();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (section, state) = input.split_at(input.len().saturating_sub(STATE));
    let built = framewalk_fuzz::section(section, SectionKind::EhFrame)
        .and_then(|(machine, sections)| framewalk_fuzz::build(machine, &sections));
    if let Some(table) = &built {
        let task = Made { table, state };
        let plain = walk(&task, None);
        assert!(plain.0.iter().all(|&address| address < CODE_END));
        CACHE.with_borrow_mut(|cache| {
            (0..2).for_each(|_| assert_eq!(walk(&task, Some(cache)), plain))
        });
    }
});
