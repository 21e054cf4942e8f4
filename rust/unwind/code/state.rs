// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What registers and stack slots hold along a path, in terms of the registers at its start.

use super::{
    abi,
    arch::Arch,
    instruction::{set, Effect, Transfer},
    machine::Reg,
};

/// `base + offset`, or with one load `*(base + offset) + addend`, or with two the word there.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Value {
    /// A register, or one of the constants below.
    pub(super) base: u8,
    pub(super) loads: u8,
    pub(super) addend: i16,
    pub(super) offset: i32,
}

/// From here up, bases stand for what sp became by an amount that is not in the code.
const FIRST_MOVED: u8 = 32;
/// The base of a constant.
const ZERO: u8 = 0xfd;

impl Value {
    pub(super) const UNKNOWN: Self = Self::at(0xff, 0);
    /// Unknown too, but from a variable or a field, as a pointer to a function would be.
    pub(super) const FETCHED: Self = Self::at(0xfe, 0);

    pub(super) const fn at(base: u8, offset: i32) -> Self {
        Self {
            base,
            loads: 0,
            addend: 0,
            offset,
        }
    }

    pub(super) fn is_known(self) -> bool {
        self.base <= ZERO
    }

    /// The register from which it can be worked out.
    pub(super) fn register(self) -> Option<Reg> {
        (self.base < FIRST_MOVED).then_some(Reg(self.base))
    }

    fn constant(self) -> Option<i32> {
        (self.base == ZERO).then_some(self.offset)
    }

    pub(super) fn plus(self, amount: i32) -> Self {
        let sum = match self.loads {
            _ if amount == 0 => Some(self),
            0 if self.is_known() => {
                (self.offset.checked_add(amount)).map(|offset| Self { offset, ..self })
            }
            1 => (i32::from(self.addend).checked_add(amount))
                .and_then(|addend| addend.try_into().ok())
                .map(|addend| Self { addend, ..self }),
            _ => None,
        };
        sum.unwrap_or(Self::UNKNOWN)
    }

    /// How far it is above `other`, if they differ by a constant.
    pub(super) fn above(self, other: Self) -> Option<i32> {
        match self.loads {
            _ if (self.base, self.loads) != (other.base, other.loads) || !self.is_known() => None,
            0 => self.offset.checked_sub(other.offset),
            1 if self.offset == other.offset => {
                i32::from(self.addend).checked_sub(other.addend.into())
            }
            _ => None,
        }
    }

    /// The address from which it was loaded.
    pub(super) fn source(self) -> Option<Self> {
        let loads = self.loads.checked_sub(1)?;
        (loads != 0 || self.addend == 0).then_some(Self { loads, ..self })
    }
}

/// A word that the path has stored.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Slot {
    pub(super) address: Value,
    pub(super) value: Value,
}

#[repr(C)]
pub(super) struct State {
    registers: [Value; Reg::COUNT],
    slots: [Slot; 32],
    used: u8,
    /// The next base for a stack that has moved.
    moved: u8,
}

impl State {
    pub(super) const EMPTY: Self = Self {
        registers: [Value::at(0, 0); Reg::COUNT],
        slots: [Slot {
            address: Value::at(0, 0),
            value: Value::at(0, 0),
        }; 32],
        used: 0,
        moved: 0,
    };

    pub(super) fn reset<A: Arch>(&mut self) {
        for (value, number) in self.registers.iter_mut().zip(0..=A::MACHINE.pc_number()) {
            let is_pc = number == A::MACHINE.pc_number();
            *value = if is_pc {
                Value::UNKNOWN
            } else {
                Value::at(number, 0)
            };
        }
        (self.used, self.moved) = (0, FIRST_MOVED);
    }

    pub(super) fn get(&self, reg: Reg) -> Value {
        let value = self.registers.get(usize::from(reg.0));
        value.copied().unwrap_or(Value::UNKNOWN)
    }

    /// The slots, oldest first.
    pub(super) fn slots(&self) -> &[Slot] {
        self.slots.get(..self.used.into()).unwrap_or(&[])
    }

    pub(super) fn set<A: Arch>(&mut self, reg: Reg, value: Value) {
        if reg == A::MACHINE.sp() {
            self.set_sp::<A>(value);
        } else if let Some(register) = self.registers.get_mut(usize::from(reg.0)) {
            *register = value;
        }
    }

    #[inline(never)]
    fn set_sp<A: Arch>(&mut self, mut sp: Value) {
        if sp.base >= ZERO && self.moved < ZERO {
            // What is stored on a realigned stack can still be found there again.
            sp = Value::at(self.moved, 0);
            self.moved = self.moved.wrapping_add(1);
        }
        let Some(register) = self.registers.get_mut(usize::from(A::MACHINE.sp().0)) else {
            return;
        };
        let old = core::mem::replace(register, sp);
        if sp.above(old).is_some_and(|grown| grown <= 0) {
            return;
        }
        let mut kept = 0u8;
        for index in 0..self.used {
            let slot = self.slots.get(usize::from(index)).copied();
            let slot = slot.filter(|slot| slot.address.above(sp).is_none_or(|above| above >= 0));
            if let (Some(slot), Some(place)) = (slot, self.slots.get_mut(usize::from(kept))) {
                *place = slot;
                kept = kept.wrapping_add(1);
            }
        }
        self.used = kept;
    }

    #[inline]
    pub(super) fn clobber<A: Arch>(&mut self, registers: u32) {
        for reg in Reg::each(registers) {
            self.set::<A>(reg, Value::UNKNOWN);
        }
    }

    /// A call that has returned.
    pub(super) fn call<A: Arch>(&mut self) {
        let all = u32::MAX.wrapping_shr(32u32.wrapping_sub(A::MACHINE.pc_number().into()));
        self.clobber::<A>(all & !(abi::preserved(A::MACHINE) | A::MACHINE.sp().bit()));
    }

    pub(super) fn load(&self, address: Value) -> Value {
        match self.slots().iter().find(|slot| slot.address == address) {
            Some(slot) => slot.value,
            None if address.register().is_none() || address.loads > 1 => Value::FETCHED,
            None => Value {
                loads: address.loads.wrapping_add(1),
                ..address
            },
        }
    }

    /// Fails if there is no room for a word that may matter.
    fn store<A: Arch>(&mut self, address: Value, reg: Reg, pushes: bool) -> Option<()> {
        let (machine, value) = (A::MACHINE, self.get(reg));
        let mut slots = self.slots.iter_mut().take(self.used.into());
        if let Some(slot) = slots.find(|slot| slot.address == address) {
            slot.value = value;
            return Some(());
        }
        // There is no room for every spill. Saves matter, and copies of sp.
        let sp = self.get(machine.sp());
        let on_stack = address.above(sp).is_some()
            || address.base == machine.sp().0 && address.loads == 0
            || address.base == machine.fp().0 && address.loads == 0 && value.base != address.base;
        let is_save = set(reg) & abi::link(machine) != 0
            || set(reg) & abi::preserved(machine) != 0 && (pushes || value.register().is_some());
        let is_older_sp = value.base == machine.sp().0 && value.loads == 0 && sp.base != value.base;
        // A return address can be moved, by `mov` or by `push`.
        let has_room = self.used < 16 && value.is_known();
        let is_on_top = (address == sp || pushes && has_room) && machine.link().is_none();
        if on_stack && (is_save || is_older_sp || is_on_top) {
            match self.slots.get_mut(usize::from(self.used)) {
                Some(slot) => *slot = Slot { address, value },
                None => return (!pushes).then_some(()),
            }
            self.used = self.used.wrapping_add(1);
        }
        Some(())
    }

    fn transfer<A: Arch>(&mut self, transfer: &Transfer, loads: bool) -> Option<()> {
        let base = self.get(transfer.base);
        let mut address = base.plus(transfer.offset);
        let mut steps = transfer.step != 0;
        // A load of sp waits, since it makes the slots below it dead.
        let mut sp = None;
        for reg in transfer.registers() {
            if !loads {
                self.store::<A>(address, reg, steps && transfer.base == A::MACHINE.sp())?;
            } else if reg == A::MACHINE.sp() {
                sp = Some(self.load(address));
            } else {
                self.set::<A>(reg, self.load(address));
                steps &= reg != transfer.base;
            }
            address = address.plus(A::WORD as i32);
        }
        if steps {
            self.set::<A>(transfer.base, base.plus(transfer.step));
        }
        if let Some(sp) = sp {
            self.set_sp::<A>(sp);
        }
        Some(())
    }

    #[inline(never)]
    pub(super) fn apply<A: Arch>(&mut self, effect: &Effect) -> Option<()> {
        let (sp, fp) = (A::MACHINE.sp(), A::MACHINE.fp());
        let moved = |from, amount: Option<i32>| amount.map(|amount| self.get(from).plus(amount));
        let (to, value) = match *effect {
            Effect::None => return Some(()),
            Effect::Load(ref transfer) => return self.transfer::<A>(transfer, true),
            Effect::Store(ref transfer) => return self.transfer::<A>(transfer, false),
            Effect::Add(to, from, amount) => (to, moved(from, Some(amount))),
            Effect::Sum(to, from, other) => (to, moved(from, self.get(other).constant())),
            Effect::Difference(to, from, other) => (
                to,
                moved(from, self.get(other).constant().and_then(i32::checked_neg)),
            ),
            Effect::Constant(to, value) => (to, Some(Value::at(ZERO, value))),
            Effect::Upper(to, upper) => {
                let lower = self
                    .get(to)
                    .constant()
                    .filter(|&lower| lower >= 0 && upper < 0x8000);
                let whole =
                    |lower: i32| Value::at(ZERO, (lower & 0xffff) | (i32::from(upper) << 16));
                (to, lower.map(whole))
            }
            Effect::Fetch(to, _) => (to, Some(Value::FETCHED)),
            Effect::Leave => {
                let record = self.get(fp);
                self.set::<A>(fp, self.load(record));
                (sp, Some(record.plus(A::WORD as i32)))
            }
        };
        self.set::<A>(to, value.unwrap_or(Value::UNKNOWN));
        Some(())
    }
}
