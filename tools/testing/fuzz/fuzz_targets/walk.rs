// SPDX-License-Identifier: GPL-2.0

//! The walk, over arbitrary tables, registers and memory.

#![no_main]

use framewalk_unwind::{
    arch::{Arm, Arm64, Memory, X86, X86_64},
    hosted::Hosted,
    rule::Rule,
    walk::{Cache, Epoch, Fallbacks, Placed, Region},
    Address, End, FileOffset, Machine, Reg, SectionKind, Table, Task,
};

const CODE_END: u64 = framewalk_fuzz::CODE.size;
/// The input ends with the task's state: memory, which repeats throughout the address space, a bit
/// for each four bytes of it, and registers of two bytes each.
const MEMORY: usize = 512;
const REGISTERS_AT: usize = MEMORY + MEMORY / 32;
const STATE: usize = 640;

struct Made<'a> {
    table: &'a Table<Hosted>,
    state: &'a [u8],
    has_room: bool,
    /// With a process, readings are kept.
    process: Option<u64>,
}

impl Made<'_> {
    fn word(&self, index: u64) -> u64 {
        let at = REGISTERS_AT + index as usize * 2;
        u16::from_le_bytes([self.state[at], self.state[at + 1]]).into()
    }

    fn describe(&self) -> String {
        let (machine, mut rule) = (self.table.machine(), Rule::default());
        let found = self.table.find(FileOffset(self.pc().0), &mut rule);
        let [sp, fp] = [machine.sp(), machine.fp()].map(|reg| self.register(reg));
        format!("{machine:?} {found:?} sp {sp:?} fp {fp:?} {:?}", rule.cfa)
    }

    fn flag(&self, bit: u32) -> bool {
        self.word(50) & (1 << bit) != 0
    }
}

impl Memory for Made<'_> {
    fn read_u32(&self, address: Address) -> Option<u32> {
        self.read_u64(address).map(|word| word as u32)
    }

    /// An aligned word is cut short, so that it makes an address, unless its bit says that it is
    /// any bytes, as code is.
    fn read_u64(&self, address: Address) -> Option<u64> {
        let at = address.0 as usize % MEMORY;
        let word = u64::from_le_bytes(std::array::from_fn(|i| self.state[(at + i) % MEMORY]));
        let whole = at % 4 != 0 || self.state[MEMORY + at / 32] & (1 << (at / 4 % 8)) != 0;
        (address.0 < 1 << 20).then_some(if whole { word } else { word & 0xffff })
    }
}

impl Task for Made<'_> {
    type Env = Hosted;

    fn pc(&self) -> Address {
        Address(self.word(48))
    }

    fn register(&self, reg: Reg) -> Option<u64> {
        // No stack is in the first page.
        let is_sp = reg == self.table.machine().sp();
        Some(self.word(reg.0.into()) | (u64::from(is_sp) << 12))
    }

    fn mapping(&self, address: Address) -> Option<Region<'_, Hosted>> {
        let tables = [
            Some(Placed {
                table: self.table,
                origin: Address(0),
            }),
            None,
        ];
        (address.0 < CODE_END).then_some(Region {
            code: Address(0)..Address(CODE_END),
            tables,
        })
    }

    fn epoch(&self) -> Option<Epoch> {
        let (process, changes) = ([1, self.process?], 0);
        Some(Epoch { process, changes })
    }

    fn is_constant(&self, _address: Address) -> bool {
        self.flag(4)
    }

    fn initial_sp(&self) -> Option<Address> {
        Some(Address(self.word(49)))
    }

    fn code_mask(&self) -> u64 {
        u64::MAX >> (16 * u32::from(self.flag(0)))
    }

    fn at_function_start(&self) -> bool {
        self.flag(1)
    }

    fn has_room(&self) -> bool {
        self.has_room
    }
}

fn walk(task: &Made<'_>, cache: Option<&mut Cache>) -> (Vec<u64>, End) {
    let mut entries = [0; 64];
    let walk = match task.table.machine() {
        Machine::X86_64 => framewalk_unwind::walk::<X86_64, _>,
        Machine::X86 => framewalk_unwind::walk::<X86, _>,
        Machine::Arm64 => framewalk_unwind::walk::<Arm64, _>,
        Machine::Arm => framewalk_unwind::walk::<Arm, _>,
    };
    let fallbacks = Fallbacks {
        frame_pointer: !task.flag(3),
        leaf: !task.flag(5),
    };
    let (count, end) = walk(task, fallbacks, cache, &mut entries, &mut ());
    (entries[..count].to_vec(), end)
}

thread_local! {
    static PROCESSES: std::cell::Cell<u64> = 0.into();
    /// It outlives each table, and must never serve a rule from one that has gone.
    static CACHE: std::cell::RefCell<Box<Cache>> = Box::new(Cache::EMPTY).into();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (section, state) = input.split_at(input.len().saturating_sub(STATE));
    let built = framewalk_fuzz::section(section, SectionKind::EhFrame)
        .and_then(|(machine, sections)| framewalk_fuzz::build(machine, &sections));
    if let Some(table) = &built {
        let mut task = Made {
            table,
            state,
            has_room: true,
            process: None,
        };
        let plain = walk(&task, None);
        assert!(plain.0.iter().all(|&address| address < CODE_END));
        task.has_room = !task.flag(2);
        for _ in 0..2 {
            match CACHE.with_borrow_mut(|cache| walk(&task, Some(cache))) {
                (chain, End::DepthLimit) if !task.has_room => assert!(plain.0.starts_with(&chain)),
                cached => assert_eq!(cached, plain, "{}", task.describe()),
            }
        }
        // A kept rule may have lost registers, and may have been verified with another frame.
        task.process = Some(PROCESSES.replace(PROCESSES.get() + 1));
        for _ in 0..3 {
            let (chain, _) = CACHE.with_borrow_mut(|cache| walk(&task, Some(cache)));
            assert!(chain.iter().all(|&address| address < CODE_END));
        }
    }
});
