// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A rule that was read from code, in a form that is small enough to keep.

use super::{
    abi,
    machine::{Machine, Reg},
    rule::{Base, Expr, Restore, Rule},
};

/// A [`Restore`] with no index and no mask.
#[derive(Clone, Copy)]
#[repr(C)]
struct PackedRestore {
    /// A register, or one of the constants below.
    base: u8,
    loads: u8,
    addend: i16,
    offset: i32,
}

const CFA: u8 = 0xfd;
const SAME: u8 = 0xfe;
const LOST: u8 = 0xff;

impl PackedRestore {
    const ZEROS: Self = Self {
        base: 0,
        loads: 0,
        addend: 0,
        offset: 0,
    };

    fn new(restore: Restore) -> Option<Self> {
        let mut packed = Self::ZEROS;
        packed.base = match restore {
            Restore::Same => SAME,
            Restore::Lost => LOST,
            Restore::By(expr) => {
                packed.loads = u8::from(expr.load).wrapping_add(expr.reload.into());
                (packed.addend, packed.offset) = (expr.addend as i16, expr.offset);
                match expr.base {
                    Base::Reg(reg) => reg.0,
                    _ => CFA,
                }
            }
        };
        (packed.restore() == restore).then_some(packed)
    }

    fn expr(self) -> Expr {
        let base = match self.base {
            CFA => Base::Cfa,
            number => Base::Reg(Reg(number)),
        };
        Expr {
            load: self.loads > 0,
            addend: self.addend.into(),
            reload: self.loads > 1,
            ..Expr::new(base, self.offset)
        }
    }

    fn restore(self) -> Restore {
        match self.base {
            SAME => Restore::Same,
            LOST => Restore::Lost,
            _ => Restore::By(self.expr()),
        }
    }
}

/// Its bytes may all be zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct PackedRule {
    cfa: PackedRestore,
    ra: PackedRestore,
    fp: PackedRestore,
    /// For each other preserved register, its slot's distance from the CFA, or a constant below.
    slots: [i16; 10],
}

const SLOT_SAME: i16 = i16::MAX;
const SLOT_LOST: i16 = i16::MIN;

fn others(machine: Machine) -> impl Iterator<Item = Reg> {
    Reg::each(abi::preserved(machine) & !machine.fp().bit())
}

impl PackedRule {
    pub(crate) const ZEROS: Self = Self {
        cfa: PackedRestore::ZEROS,
        ra: PackedRestore::ZEROS,
        fp: PackedRestore::ZEROS,
        slots: [0; 10],
    };

    /// A register other than fp that is saved elsewhere than near the CFA becomes lost.
    #[inline(never)]
    pub(crate) fn new(rule: &Rule, machine: Machine) -> Option<Self> {
        let mut slots = [SLOT_LOST; 10];
        for (slot, reg) in slots.iter_mut().zip(others(machine)) {
            *slot = match rule.get(reg) {
                Restore::Same => SLOT_SAME,
                Restore::By(expr) if expr == Expr::saved_at(expr.offset) && expr.offset < 0 => {
                    expr.offset.try_into().unwrap_or(SLOT_LOST)
                }
                _ => SLOT_LOST,
            };
        }
        Some(Self {
            cfa: PackedRestore::new(Restore::By(rule.cfa))?,
            ra: PackedRestore::new(Restore::By(rule.ra))?,
            fp: PackedRestore::new(rule.get(machine.fp()))?,
            slots,
        })
    }

    #[inline(never)]
    pub(crate) fn unpack(&self, machine: Machine, rule: &mut Rule) {
        rule.begin(self.cfa.expr(), self.ra.expr());
        rule.set(machine.fp(), self.fp.restore());
        for (&slot, reg) in self.slots.iter().zip(others(machine)) {
            match slot {
                SLOT_SAME => {}
                SLOT_LOST => rule.set(reg, Restore::Lost),
                _ => rule.set(reg, Restore::By(Expr::saved_at(slot.into()))),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_comes_back_whole() {
        for machine in Machine::ALL {
            let sender_sp = Expr::reg(machine.fp(), -8).deref().unwrap();
            for cfa in [Expr::reg(machine.sp(), 1 << 20), sender_sp] {
                let mut given = Rule::new(cfa, Expr::saved_at(-8));
                let restores = [Restore::Lost, Restore::Same].into_iter();
                let restores = restores.chain((4..).map(|n| Restore::By(Expr::saved_at(-4 * n))));
                for (reg, restore) in Reg::each(abi::preserved(machine)).zip(restores) {
                    given.set(reg, restore);
                }
                let mut found = Rule::default();
                found.set(Reg(0), Restore::Lost);
                (PackedRule::new(&given, machine).unwrap()).unpack(machine, &mut found);
                assert_eq!(found, given);
            }
        }
    }

    #[test]
    fn what_does_not_fit_is_lost_or_refused() {
        let (machine, rbx) = (Machine::X86_64, Reg(3));
        let mut rule = Rule::new(Expr::reg(machine.sp(), 8), Expr::saved_at(-8));
        rule.set(rbx, Restore::By(Expr::saved_at(-40_000)));
        (PackedRule::new(&rule, machine).unwrap()).unpack(machine, &mut rule);
        assert_eq!(rule.get(rbx), Restore::Lost);
        rule.cfa = rule.cfa.deref().unwrap().plus(40_000).unwrap();
        assert!(PackedRule::new(&rule, machine).is_none());
    }
}
