// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rules: what every format is decoded into, and what a table stores.

use super::machine::{Machine, Reg};

/// A format from which rules come, numbered as in the ioctl ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// DWARF CFI in `.eh_frame`.
    EhFrame,
    /// SFrame.
    SFrame,
    /// DWARF CFI in `.debug_frame`.
    DebugFrame,
    /// ARM's exception tables.
    Ehabi,
}

impl Format {
    /// Every format, the most exact first. SFrame restores no callee-saved register but the frame
    /// pointer, BOLT leaves `.debug_frame` stale, and EHABI ignores prologues and epilogues.
    pub const ALL: [Self; 4] = [Self::EhFrame, Self::SFrame, Self::DebugFrame, Self::Ehabi];

    /// The name that users know.
    pub const fn name(self) -> &'static str {
        match self {
            Self::EhFrame => "eh_frame",
            Self::SFrame => "sframe",
            Self::DebugFrame => "debug_frame",
            Self::Ehabi => "ehabi",
        }
    }

    /// The format's bit in a set of formats.
    pub const fn bit(self) -> u32 {
        1u32.wrapping_shl(self as u32)
    }
}

/// What an [`Expr`] starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Base {
    /// The frame's CFA.
    Cfa,
    /// A register of the frame that is being unwound.
    Reg(Reg),
    /// Its pc, which for all but the running frame is a return address.
    Pc,
}

/// The term of an [`Expr`] that is scaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Index {
    /// 0.
    None,
    /// A register, or [`Reg::VG`].
    Reg(Reg),
    /// 1 from this byte of a 16-byte PLT entry on, and 0 before it.
    PcAtLeast(u8),
}

/// The closed form to which DWARF expressions are reduced:
///
/// ```text
/// value = ((base + bias) & -(1 << align)) + index * scale + offset
/// if load   { value = *value }
/// value += addend
/// if reload { value = *value + tail }
/// ```
///
/// # Invariants
///
/// `bias` is 0 unless `align` is not. `addend` is 0 and `reload` false unless `load` is true.
/// `tail` is 0 unless `reload` is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the formula says it all")]
pub struct Expr {
    pub base: Base,
    pub bias: i16,
    pub align: u8,
    pub index: Index,
    pub scale: i16,
    pub offset: i32,
    pub load: bool,
    pub addend: i32,
    pub reload: bool,
    pub tail: i32,
}

impl Expr {
    /// `base + offset`.
    #[inline]
    pub const fn new(base: Base, offset: i32) -> Self {
        Self {
            base,
            bias: 0,
            align: 0,
            index: Index::None,
            scale: 0,
            offset,
            load: false,
            addend: 0,
            reload: false,
            tail: 0,
        }
    }

    /// `reg + offset`.
    #[inline]
    pub const fn reg(reg: Reg, offset: i32) -> Self {
        Self::new(Base::Reg(reg), offset)
    }

    /// The word at `CFA + offset`.
    #[inline]
    pub const fn saved_at(offset: i32) -> Self {
        Self {
            load: true,
            ..Self::new(Base::Cfa, offset)
        }
    }

    /// Whether this is just `base + offset`, or the word there.
    #[inline]
    pub fn is_simple(&self) -> bool {
        self.align == 0 && self.index == Index::None && self.addend == 0 && !self.reload
    }

    /// The value plus a constant, if the form can say that.
    pub fn plus(mut self, constant: i64) -> Option<Self> {
        let term = match (self.load, self.reload) {
            (false, _) => &mut self.offset,
            (true, false) => &mut self.addend,
            (true, true) => &mut self.tail,
        };
        *term = term.checked_add(constant.try_into().ok()?)?;
        Some(self)
    }

    /// The word at the value, if the form can say that.
    pub fn deref(mut self) -> Option<Self> {
        if self.reload {
            return None;
        }
        self.reload = self.load;
        self.load = true;
        Some(self)
    }
}

/// How to get a register of the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restore {
    /// The frame has not changed it. For the stack pointer: it is the CFA.
    Same,
    /// There is no way.
    Lost,
    /// By an expression.
    By(Expr),
}

/// How to get the caller's registers from a frame's. Its bytes may all be zero.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// The canonical frame address. Its base is a register.
    pub cfa: Expr,
    /// The return address.
    pub ra: Expr,
    /// The frame is a signal's, so `ra` is the next instruction to run, and follows no call.
    pub signal: bool,
    saved: u32,
    lost: u32,
    /// Meaningful only for the registers in `saved`.
    exprs: [Expr; Reg::COUNT],
}

impl Rule {
    pub(super) const BLANK: Self = Self::new(Expr::reg(Reg(0), 0), Expr::saved_at(0));

    /// A rule that leaves all other registers as they are.
    pub const fn new(cfa: Expr, ra: Expr) -> Self {
        Self {
            cfa,
            ra,
            signal: false,
            saved: 0,
            lost: 0,
            exprs: [ra; Reg::COUNT],
        }
    }

    /// Whether its CFA starts from the stack pointer.
    #[inline]
    pub fn needs_sp(&self, machine: Machine) -> bool {
        self.cfa.base == Base::Reg(machine.sp())
    }

    /// How to get `reg`.
    #[inline]
    pub fn get(&self, reg: Reg) -> Restore {
        match self.exprs.get(usize::from(reg.0)) {
            Some(expr) if self.saved & reg.bit() != 0 => Restore::By(*expr),
            Some(_) if self.lost & reg.bit() == 0 => Restore::Same,
            _ => Restore::Lost,
        }
    }

    /// Says how to get `reg`.
    #[inline(always)]
    pub fn set(&mut self, reg: Reg, restore: Restore) {
        let Some(slot) = self.exprs.get_mut(usize::from(reg.0)) else {
            return;
        };
        self.saved &= !reg.bit();
        self.lost &= !reg.bit();
        match restore {
            Restore::Same => {}
            Restore::Lost => self.lost |= reg.bit(),
            Restore::By(expr) => {
                *slot = expr;
                self.saved |= reg.bit();
            }
        }
    }

    /// Makes the registers in the set `lost` lost, and all others the same.
    #[inline]
    pub fn reset(&mut self, lost: u32) {
        self.saved = 0;
        self.lost = lost;
    }

    /// Becomes equal to `Rule::new(cfa, ra)`, and writes no more than it takes.
    #[inline]
    pub fn begin(&mut self, cfa: Expr, ra: Expr) {
        (self.cfa, self.ra, self.signal) = (cfa, ra, false);
        self.reset(0);
    }

    /// Makes the registers in the set `lost` lost too.
    #[inline]
    pub fn lose(&mut self, lost: u32) {
        self.saved &= !lost;
        self.lost |= lost;
    }

    /// The set of registers that have an expression.
    #[inline]
    pub fn saved(&self) -> u32 {
        self.saved
    }

    /// The set of registers that are lost.
    #[inline]
    pub fn lost(&self) -> u32 {
        self.lost
    }

    /// The expressions of [`Self::saved`], in ascending order of register.
    #[inline]
    pub fn saves(&self) -> impl Iterator<Item = (Reg, &Expr)> {
        Reg::each(self.saved).filter_map(|reg| Some((reg, self.exprs.get(usize::from(reg.0))?)))
    }

    /// Becomes equal to `other`, and copies no more than it takes.
    #[inline]
    pub fn assign(&mut self, other: &Self) {
        (self.cfa, self.ra, self.signal) = (other.cfa, other.ra, other.signal);
        (self.saved, self.lost) = (other.saved, other.lost);
        for (reg, expr) in other.saves() {
            if let Some(slot) = self.exprs.get_mut(usize::from(reg.0)) {
                *slot = *expr;
            }
        }
    }
}

impl Default for Rule {
    #[inline]
    fn default() -> Self {
        Self::BLANK
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        (self.cfa, self.ra, self.signal, self.lost)
            == (other.cfa, other.ra, other.signal, other.lost)
            && self.saves().eq(other.saves())
    }
}
