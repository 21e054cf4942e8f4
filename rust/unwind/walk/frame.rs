// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A frame's registers, and expressions over them.

use super::{
    address::Address,
    arch::Arch,
    machine::Reg,
    rule::{Base, Expr, Index},
    End, Task,
};

/// A value, or where it can be read. Most saved registers are never needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lazy {
    Value(u64),
    At(Address),
}

impl Lazy {
    pub(super) fn read<A: Arch>(self, task: &impl Task) -> Result<u64, End> {
        match self {
            Self::Value(value) => Ok(value),
            Self::At(slot) => A::read_word(task, slot).ok_or(End::UnreadableStack),
        }
    }
}

/// A frame's pc, sp and fp, which are all that the fast path follows.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) pc: Address,
    pub(super) sp: Address,
    /// Where fp is saved, since few frames need its value. If 0, the value is in `fp`.
    pub(super) fp_slot: Address,
    pub(super) fp: Option<u64>,
    /// As in [`Frame`].
    pub(super) pc_is_exact: bool,
    pub(super) reached_by_record: bool,
    /// `sp` is the end of the callee's frame record, which is at `fp_slot`.
    pub(super) sp_is_lower_bound: bool,
}

impl Cursor {
    #[inline]
    pub(super) fn top<A: Arch>(task: &impl Task) -> Self {
        Self {
            pc: task.pc(),
            sp: Address(task.register(A::MACHINE.sp()).unwrap_or(0)),
            fp_slot: Address(0),
            fp: task.register(A::MACHINE.fp()),
            pc_is_exact: true,
            reached_by_record: false,
            sp_is_lower_bound: false,
        }
    }

    #[inline(always)]
    pub(super) fn fp<A: Arch>(&self, task: &impl Task) -> Option<u64> {
        match self.fp_slot.0 {
            0 => self.fp,
            _ => A::read_word(task, self.fp_slot),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) pc: Address,
    /// The frame was running or interrupted: its pc is the next instruction, not a return address.
    pub(super) pc_is_exact: bool,
    pub(super) is_innermost: bool,
    pub(super) thumb: bool,
    pub(super) sp: Address,
    /// If `sp` is only a lower bound: the callee's frame record, by which this frame was reached.
    pub(super) callee_record: Option<Address>,
    /// Its callee has no table, and has a frame record.
    pub(super) reached_by_record: bool,
    /// Registers may be missing only because the fast path did not follow them.
    pub(super) has_skipped_registers: bool,
    /// Where the walk last went down to another stack, and how often it has.
    pub(super) last_switch: Address,
    pub(super) switches: u8,
    /// Disjoint sets of registers: as in the task, with a value in `regs`, with a slot in `regs`.
    untouched: u32,
    values: u32,
    slots: u32,
    regs: [u64; Reg::COUNT],
}

impl Frame {
    pub(super) const BLANK: Self = Self {
        pc: Address(0),
        pc_is_exact: false,
        is_innermost: false,
        thumb: false,
        sp: Address(0),
        callee_record: None,
        reached_by_record: false,
        has_skipped_registers: false,
        last_switch: Address(0),
        switches: 0,
        untouched: 0,
        values: 0,
        slots: 0,
        regs: [0; Reg::COUNT],
    };

    /// Becomes the task's innermost frame.
    #[inline(never)]
    pub(super) fn restart<A: Arch>(&mut self, task: &impl Task) {
        let cursor = Cursor::top::<A>(task);
        *self = Self::BLANK;
        (self.sp, self.untouched) = (cursor.sp, u32::MAX);
        (self.pc_is_exact, self.is_innermost) = (true, true);
        self.set_pc::<A>(cursor.pc);
    }

    /// Takes an address that may have a Thumb bit.
    pub(super) fn set_pc<A: Arch>(&mut self, pc: Address) {
        self.thumb = A::THUMB_FP.is_some() && pc.0 & 1 != 0;
        self.pc = pc.minus(self.thumb.into());
    }

    /// The pc with its Thumb bit.
    pub(super) fn address(&self) -> Address {
        self.pc.plus(self.thumb.into())
    }

    /// The address whose rule applies. A call can be the last instruction of its function.
    pub(super) fn rule_address(&self) -> Address {
        self.pc.minus((!self.pc_is_exact).into())
    }

    /// The register that the frame's code has for its frame pointer.
    pub(super) fn fp<A: Arch>(&self) -> Reg {
        A::THUMB_FP
            .filter(|_| self.thumb)
            .unwrap_or(A::MACHINE.fp())
    }

    /// The frame for the fast path, if that can take it.
    pub(super) fn cursor<A: Arch>(&self) -> Option<Cursor> {
        let fp = A::MACHINE.fp();
        let stored = self.regs.get(usize::from(fp.0)).copied()?;
        let in_slot = self.slots & fp.bit() != 0;
        let is_plain = |record: Address| in_slot && record.0 == stored;
        self.callee_record.is_none_or(is_plain).then_some(Cursor {
            pc: self.pc,
            pc_is_exact: self.pc_is_exact,
            reached_by_record: self.reached_by_record,
            sp_is_lower_bound: self.callee_record.is_some(),
            sp: self.sp,
            fp_slot: Address(if in_slot { stored } else { 0 }),
            fp: (self.values & fp.bit() != 0).then_some(stored),
        })
    }

    /// Becomes the frame that the fast path has reached from this one.
    pub(super) fn catch_up<A: Arch>(&mut self, cursor: &Cursor) {
        let fp = A::MACHINE.fp();
        (self.pc, self.sp, self.pc_is_exact) = (cursor.pc, cursor.sp, cursor.pc_is_exact);
        (self.is_innermost, self.has_skipped_registers) = (false, true);
        self.reached_by_record = cursor.reached_by_record;
        self.callee_record = cursor.sp_is_lower_bound.then_some(cursor.fp_slot);
        self.lose(!fp.bit());
        if cursor.fp_slot.0 != 0 {
            self.set(fp, Lazy::At(cursor.fp_slot));
        }
    }

    pub(super) fn lose(&mut self, set: u32) {
        self.untouched &= !set;
        self.values &= !set;
        self.slots &= !set;
    }

    pub(super) fn set(&mut self, reg: Reg, to: Lazy) {
        self.lose(reg.bit());
        let (set, word) = match to {
            Lazy::Value(value) => (&mut self.values, value),
            Lazy::At(slot) => (&mut self.slots, slot.0),
        };
        if let Some(stored) = self.regs.get_mut(usize::from(reg.0)) {
            *stored = word;
            *set |= reg.bit();
        }
    }

    pub(super) fn get<A: Arch>(&self, task: &impl Task, reg: Reg) -> Result<u64, End> {
        match self.regs.get(usize::from(reg.0)) {
            _ if reg == A::MACHINE.sp() => Ok(self.sp.0),
            Some(&value) if self.values & reg.bit() != 0 => Ok(value),
            Some(&slot) if self.slots & reg.bit() != 0 => Lazy::At(Address(slot)).read::<A>(task),
            Some(_) if self.untouched & reg.bit() == 0 => Err(End::LostRegister),
            // The vector length is the same in all frames.
            _ => task.register(reg).ok_or(End::LostRegister),
        }
    }

    /// The frame pointer's value.
    pub(super) fn fp_value<A: Arch>(&self, task: &impl Task) -> Result<u64, End> {
        self.get::<A>(task, self.fp::<A>())
    }

    /// Evaluates `expr` with `sp` for the frame's, all but its last load.
    pub(super) fn evaluate<A: Arch>(
        &self,
        task: &impl Task,
        expr: &Expr,
        sp: Address,
        cfa: Address,
    ) -> Result<Lazy, End> {
        let base = match expr.base {
            Base::Cfa => cfa.0,
            Base::Reg(reg) if reg == A::MACHINE.sp() => sp.0,
            Base::Reg(reg) => self.get::<A>(task, reg)?,
            Base::Pc => self.address().0,
        };
        let index = match expr.index {
            Index::None => 0,
            Index::Reg(reg) => self.get::<A>(task, reg)?,
            Index::PcAtLeast(byte) => (self.pc.0 as u8 & 15 >= byte).into(),
        };
        let aligned =
            base.wrapping_add_signed(expr.bias.into()) & u64::MAX.wrapping_shl(expr.align.into());
        let indexed = aligned.wrapping_add(index.wrapping_mul(i64::from(expr.scale) as u64));
        let plus =
            |value: u64, term: i32| A::MACHINE.truncate(value.wrapping_add_signed(term.into()));

        let (mut value, mut load) = (plus(indexed, expr.offset), expr.load);
        if expr.addend != 0 || expr.reload {
            value = plus(Lazy::At(Address(value)).read::<A>(task)?, expr.addend);
            load = expr.reload;
        }
        if expr.tail != 0 {
            value = plus(Lazy::At(Address(value)).read::<A>(task)?, expr.tail);
            load = false;
        }
        Ok(if load {
            Lazy::At(Address(value))
        } else {
            Lazy::Value(value)
        })
    }
}
