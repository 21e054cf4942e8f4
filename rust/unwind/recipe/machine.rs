// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running a recipe on a sampled thread.

use super::{
    address::Address,
    arch::Memory,
    inner::{Inner, Progress, Registers},
    isa::Reg,
    name::{self, Name, Names, UNREADABLE},
    op::{input, Code, Op, REGISTERS},
    stack::Stack,
    text::{self, LineFeeds},
};

/// The most frames that a recipe can give.
pub const MAX_FRAMES: usize = 2048;

/// The fuel of one run. An operation takes 1, and so do two words of text.
const FUEL: u64 = 200_000;
/// What a page fault takes, and the look-up of a mapping.
const FAULT: u64 = 200;
const MAPPING: u64 = 20;
/// What an operation takes if the inner loop lacks it.
const SLOWER: u64 = 4;
/// The values that [`Code::Keep`] has room for.
const KEPT: usize = 2048;

/// The thread that was sampled.
pub trait Thread: Memory {
    /// One of its general registers.
    fn register(&self, reg: Reg) -> Option<u64>;

    /// What [`Code::Offset`] gives.
    fn offset(&self, address: Address) -> u64;
}

/// A frame of the language, as `struct framewalk_frame`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// The hash of its name, or 0 for none, or [`UNREADABLE`].
    pub name: u64,
    /// Where it is in its function, as the recipe counts.
    pub position: u32,
    /// The index of its native frame, or [`NO_NATIVE`](super::NO_NATIVE).
    pub native: u32,
}

/// How a run has ended. The numbers are the ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Outcome {
    /// The list has all frames.
    Whole,
    /// It has the innermost [`MAX_FRAMES`].
    Cut,
    /// The recipe has given up, and there are no frames.
    Failed,
    /// Its fuel or this CPU's time for recipes is spent, and there are no frames.
    OutOfBudget,
}

/// The memory that a recipe runs in. It may be all zeros.
pub struct Workspace {
    registers: Registers,
    name: Name,
    count: usize,
    frames: [Frame; MAX_FRAMES],
    /// Each is a key and its value. They last from run to run.
    kept: [[u64; 2]; KEPT],
}

impl Workspace {
    /// One that has not been used.
    pub const EMPTY: Self = Self {
        registers: Registers([0; 256]),
        name: Name::EMPTY,
        count: 0,
        frames: [Frame {
            name: 0,
            position: 0,
            native: 0,
        }; MAX_FRAMES],
        kept: [[0; 2]; KEPT],
    };

    fn push(&mut self, name: u64, position: u64, native: u64) -> Result<(), Outcome> {
        *self.frames.get_mut(self.count).ok_or(Outcome::Cut)? = Frame {
            name,
            position: position as u32,
            native: native as u32,
        };
        self.count = self.count.wrapping_add(1);
        Ok(())
    }
}

struct Machine<'a, T, N> {
    thread: &'a T,
    stack: &'a Stack<'a>,
    names: &'a mut N,
    seed: u64,
    space: &'a mut Workspace,
    progress: Progress,
    /// The key of the last [`Code::Fetch`].
    fetched: u64,
}

impl<T: Thread, N: Names> Machine<'_, T, N> {
    fn spend(&mut self, fuel: u64) {
        self.progress.fuel = self.progress.fuel.saturating_sub(fuel);
    }

    /// What stands for two values in this process.
    fn key(&self, a: u64, b: u64) -> u64 {
        let [mm, birth] = self.stack.process;
        name::key(self.seed, [mm, birth, a, b])
    }

    fn kept(&mut self) -> Option<&mut [u64; 2]> {
        self.space
            .kept
            .get_mut((self.fetched >> 32) as usize % KEPT)
    }

    /// Ends the name, and sends it if it is new.
    fn take_name(&mut self) -> u64 {
        let name = &mut self.space.name;
        let mut cost = name.cost() / 2;
        let hash = name.hash(self.thread, self.seed).and_then(|hash| {
            if hash != 0 && !self.names.is_known(hash) {
                cost = name.cost().wrapping_mul(2);
                let words = name.copy(self.thread, self.seed, hash)?;
                // A name that was recalled has no parts, though it may have been forgotten since.
                (!words.is_empty()).then(|| self.names.send(hash, words));
            }
            Some(hash)
        });
        name.clear();
        self.spend(cost.wrapping_add(hash.map_or(FAULT, |_| 0)));
        hash.unwrap_or(UNREADABLE)
    }

    fn lines(&mut self, start: u64, count: u64, is_wide: bool) -> Result<u64, Outcome> {
        let bytes = count.saturating_mul(if is_wide { 2 } else { 1 });
        if bytes / 16 > FUEL {
            return Err(Outcome::OutOfBudget);
        }
        let feeds = text::fold(self.thread, start, bytes, LineFeeds::new(is_wide));
        self.spend((bytes / 16).wrapping_add(FAULT));
        Ok(feeds.map_or(u64::MAX, |feeds| feeds.count))
    }

    /// Carries out an operation at which the inner loop has stopped.
    #[inline(always)]
    fn step(&mut self, op: &Op) -> Result<(), Outcome> {
        let (stack, (a, value)) = (self.stack, self.space.registers.operands(op));
        let result = match op.code {
            Code::Load1 | Code::Load2 | Code::Load4 | Code::Load8 => {
                let size = 1u64.wrapping_shl((op.code as u32).wrapping_sub(Code::Load1 as u32));
                let loaded = text::load(self.thread, a.wrapping_add(value), size);
                self.spend(loaded.map_or(FAULT, |_| 2));
                loaded.unwrap_or(0)
            }
            Code::Recall => {
                self.space.name.key = self.key(a, value);
                if self.names.is_known(self.space.name.key) {
                    self.progress.next = op.to as usize;
                }
                return Ok(());
            }
            Code::Frame => {
                let name = self.take_name();
                return self.space.push(name, a, value);
            }
            Code::Mark => {
                self.spend(stack.callers.len() as u64 / 2);
                let mut marked = (0..=stack.callers.len() as u64)
                    .filter(|&index| stack.pc(index).wrapping_sub(a) <= value);
                return marked.try_for_each(|index| self.space.push(0, 0, index));
            }
            Code::Fetch => {
                let key = self.key(a, value);
                self.fetched = key;
                let slot = self.kept().filter(|slot| slot[0] == key);
                slot.map_or(0, |slot| slot[1])
            }
            Code::Keep => {
                let key = self.fetched;
                self.kept()
                    .into_iter()
                    .for_each(|slot| *slot = [key, value]);
                return Ok(());
            }
            Code::Offset => {
                self.spend(MAPPING);
                self.thread.offset(Address(a))
            }
            Code::Register => {
                let reg = u8::try_from(value).ok().map(Reg);
                reg.and_then(|it| self.thread.register(it)).unwrap_or(0)
            }
            Code::Lines => self.lines(a, value.wrapping_sub(op.immediate), op.immediate == 2)?,
            Code::End => return Err(Outcome::Whole),
            _ => return Err(Outcome::Failed),
        };
        self.space.registers.set(op.to as u8, result);
        Ok(())
    }

    #[inline(never)]
    fn run_inner(&mut self, ops: &[Op]) {
        let inner = Inner {
            ops,
            stack: self.stack,
            registers: &mut self.space.registers,
            name: &mut self.space.name,
            progress: self.progress,
        };
        self.progress = text::peeking(self.thread, inner);
    }

    #[inline(always)]
    fn run(&mut self, ops: &[Op]) -> Result<core::convert::Infallible, Outcome> {
        loop {
            self.run_inner(ops);
            let Progress { next, fuel } = self.progress;
            self.progress = Progress {
                next: next.wrapping_add(1),
                fuel: fuel.checked_sub(SLOWER).ok_or(Outcome::OutOfBudget)?,
            };
            self.step(ops.get(next).ok_or(Outcome::Failed)?)?;
        }
    }
}

/// Runs a recipe, and returns its frames. `seed` starts its hashes, so a recipe that does not know
/// it can neither see nor change what this one keeps.
#[inline(never)]
pub fn run<'a>(
    (ops, seed): (&[Op], u64),
    thread: &impl Thread,
    stack: &Stack<'_>,
    names: &mut impl Names,
    space: &'a mut Workspace,
) -> (Outcome, &'a [Frame]) {
    let natives = (stack.callers.len() as u64).wrapping_add(1);
    space
        .registers
        .0
        .iter_mut()
        .take(REGISTERS)
        .for_each(|it| *it = 0);
    space.registers.set(input::ORIGIN, stack.origin.0);
    space.registers.set(input::THREAD, stack.thread_pointer);
    space.registers.set(input::NATIVES, natives);
    space.name.clear();
    space.count = 0;
    let mut machine = Machine {
        thread,
        stack,
        names,
        seed,
        space,
        progress: Progress {
            next: 0,
            fuel: FUEL,
        },
        fetched: 0,
    };
    let Err(outcome) = machine.run(ops);
    let count = match outcome {
        Outcome::Whole | Outcome::Cut => space.count,
        Outcome::Failed | Outcome::OutOfBudget => 0,
    };
    (outcome, space.frames.get(..count).unwrap_or_default())
}
