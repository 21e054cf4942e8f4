// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running a recipe on a sampled thread.

use super::{
    address::Address,
    arch::Memory,
    isa::Reg,
    name::{self, Name, Names, UNREADABLE},
    op::{input, Code, Op, REGISTERS},
    text::{self, LineFeeds},
    walk::Place,
};

/// The most frames that a recipe can give.
pub const MAX_FRAMES: usize = 2048;

/// The fuel of one run. An operation takes 1, and so do two words of text.
const FUEL: u64 = 200_000;
/// What a page fault takes, and the look-up of a mapping.
const FAULT: u64 = 200;
const MAPPING: u64 = 20;
/// The values that [`Code::Keep`] has room for.
const KEPT: usize = 2048;

/// The thread that was sampled.
pub trait Thread: Memory {
    /// One of its general registers.
    fn register(&self, reg: Reg) -> Option<u64>;

    /// What [`Code::Offset`] gives.
    fn offset(&self, address: Address) -> u64;
}

/// What the native walk has found, and what else a recipe is told.
pub struct Stack<'a> {
    /// The sampled pc.
    pub pc: Address,
    /// The return addresses, innermost first.
    pub callers: &'a [u64],
    /// For the sampled frame and then for each caller, as far as they are known.
    pub places: &'a [Place],
    /// As in [`input::ORIGIN`].
    pub origin: Address,
    /// The thread pointer.
    pub thread_pointer: u64,
    /// Names the address space, and never another.
    pub process: [u64; 2],
}

impl Stack<'_> {
    fn pc(&self, index: usize) -> u64 {
        match index.checked_sub(1) {
            None => self.pc.0,
            Some(caller) => self.callers.get(caller).copied().unwrap_or(0),
        }
    }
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
    registers: [u64; REGISTERS],
    name: Name,
    count: usize,
    frames: [Frame; MAX_FRAMES],
    /// Each is a key and its value. They last from run to run.
    kept: [[u64; 2]; KEPT],
}

impl Workspace {
    /// One that has not been used.
    pub const EMPTY: Self = Self {
        registers: [0; REGISTERS],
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
    /// What has been spent beside the operations themselves, since the loop last looked.
    spent: u64,
    /// The key of the last [`Code::Fetch`].
    fetched: u64,
}

impl<T: Thread, N: Names> Machine<'_, T, N> {
    fn spend(&mut self, fuel: u64) {
        self.spent = self.spent.saturating_add(fuel);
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

    /// Carries out one of the rarer operations. Returns what `to` becomes, or for
    /// [`Code::Recall`] whether to jump.
    #[inline(never)]
    fn special(&mut self, op: &Op, a: u64, value: u64) -> Result<Option<u64>, Outcome> {
        let (stack, index) = (self.stack, usize::try_from(value).unwrap_or(usize::MAX));
        let place = || stack.places.get(index).copied().unwrap_or_default();
        match op.code {
            Code::Text => self.space.name.add_text(a, value),
            Code::Number => self.space.name.add_number(value),
            Code::Recall => {
                let key = self.key(a, value);
                self.space.name.key = key;
                return Ok(self.names.is_known(key).then_some(0));
            }
            Code::Frame => {
                let name = self.take_name();
                self.space.push(name, a, value)?;
            }
            Code::Mark => {
                self.spend(stack.callers.len() as u64 / 4);
                let pcs = Iterator::chain([&stack.pc.0].into_iter(), stack.callers);
                for (index, pc) in (0..u64::MAX).zip(pcs) {
                    if pc.wrapping_sub(a) <= value {
                        self.space.push(0, 0, index)?;
                    }
                }
            }
            Code::Fetch => {
                let key = self.key(a, value);
                self.fetched = key;
                let slot = self.kept().filter(|slot| slot[0] == key);
                return Ok(Some(slot.map_or(0, |slot| slot[1])));
            }
            Code::Keep => {
                let key = self.fetched;
                self.kept()
                    .into_iter()
                    .for_each(|slot| *slot = [key, value]);
            }
            Code::Pc => return Ok(Some(stack.pc(index))),
            Code::Sp => return Ok(Some(place().sp)),
            Code::Fp => return Ok(Some(place().fp)),
            Code::Offset => {
                self.spend(MAPPING);
                return Ok(Some(self.thread.offset(Address(a))));
            }
            Code::Register => {
                let reg = u8::try_from(value).ok().map(Reg);
                return Ok(Some(
                    reg.and_then(|it| self.thread.register(it)).unwrap_or(0),
                ));
            }
            Code::Lines => {
                let count = value.wrapping_sub(op.immediate);
                return self.lines(a, count, op.immediate == 2).map(Some);
            }
            Code::End => return Err(Outcome::Whole),
            _ => return Err(Outcome::Failed),
        }
        Ok(None)
    }

    #[inline(always)]
    fn run(&mut self, ops: &[Op]) -> Result<core::convert::Infallible, Outcome> {
        let (mut next, mut fuel) = (0, FUEL);
        loop {
            fuel = fuel.checked_sub(1).ok_or(Outcome::OutOfBudget)?;
            let op: &Op = ops.get(next).ok_or(Outcome::Failed)?;
            next = next.wrapping_add(1);
            let get = |number: u8| self.space.registers.get(usize::from(number) % REGISTERS);
            let a = get(op.a).copied().unwrap_or(0);
            let value = get(op.b).copied().unwrap_or(0).wrapping_add(op.immediate);

            // A kernel's indirect jumps are slow or forbidden, so the codes are told apart by range.
            let code = op.code as u8;
            let result = if (Code::Load1 as u8..=Code::Load8 as u8).contains(&code) {
                let size = 1u64.wrapping_shl(code.wrapping_sub(Code::Load1 as u8).into());
                let address = a.wrapping_add(value);
                text::load(self.thread, address, size).unwrap_or_else(|| {
                    fuel = fuel.saturating_sub(FAULT);
                    0
                })
            } else if (Code::IfEqual as u8..=Code::IfNotBelow as u8).contains(&code) {
                let jumps = match op.code {
                    Code::IfEqual => a == value,
                    Code::IfNotEqual => a != value,
                    Code::IfBelow => a < value,
                    _ => a >= value,
                };
                next = if jumps { op.to as usize } else { next };
                continue;
            } else {
                match op.code {
                    Code::Add => a.wrapping_add(value),
                    Code::Subtract => a.wrapping_sub(value),
                    Code::And => a & value,
                    Code::Multiply => a.wrapping_mul(value),
                    Code::ShiftLeft => a.wrapping_shl(value as u32),
                    Code::ShiftRight => a.wrapping_shr(value as u32),
                    _ => {
                        let result = self.special(op, a, value)?;
                        fuel = fuel.saturating_sub(core::mem::take(&mut self.spent));
                        match result {
                            Some(_) if op.code == Code::Recall => next = op.to as usize,
                            Some(result) => self.set(op.to, result),
                            None => {}
                        }
                        continue;
                    }
                }
            };
            self.set(op.to, result);
        }
    }

    #[inline(always)]
    fn set(&mut self, number: u32, value: u64) {
        if let Some(register) = self.space.registers.get_mut(number as usize % REGISTERS) {
            *register = value;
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
    space.registers.fill(0);
    space.name.clear();
    space.count = 0;
    let mut machine = Machine {
        thread,
        stack,
        names,
        seed,
        space,
        spent: 0,
        fetched: 0,
    };
    machine.set(input::ORIGIN.into(), stack.origin.0);
    machine.set(input::THREAD.into(), stack.thread_pointer);
    machine.set(
        input::NATIVES.into(),
        (stack.callers.len() as u64).wrapping_add(1),
    );
    let Err(outcome) = machine.run(ops);
    let count = match outcome {
        Outcome::Whole | Outcome::Cut => space.count,
        Outcome::Failed | Outcome::OutOfBudget => 0,
    };
    (outcome, space.frames.get(..count).unwrap_or_default())
}
