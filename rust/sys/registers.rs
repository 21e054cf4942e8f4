// SPDX-License-Identifier: GPL-2.0

//! The start of each architecture's `struct pt_regs`, whose layout is the ABI of ptrace, and its
//! registers by their DWARF numbers.

use crate::unwind::Reg;

/// The bit of the status register that is set in Thumb state.
#[cfg(any(CONFIG_ARM, CONFIG_ARM64))]
const THUMB: usize = 1 << 5;

#[cfg(CONFIG_X86_64)]
#[repr(C)]
pub(super) struct Registers {
    r15: u64,
    r14: u64,
    r13: u64,
    r12: u64,
    bp: u64,
    bx: u64,
    r11: u64,
    r10: u64,
    r9: u64,
    r8: u64,
    ax: u64,
    cx: u64,
    dx: u64,
    si: u64,
    di: u64,
    _orig_ax: u64,
    ip: u64,
    _cs: u64,
    _flags: u64,
    sp: u64,
}

#[cfg(CONFIG_X86_64)]
impl Registers {
    #[inline]
    pub(super) fn pc(&self) -> u64 {
        self.ip
    }

    #[inline]
    pub(super) fn is_thumb(&self, _compat: bool) -> bool {
        false
    }

    #[inline]
    pub(super) fn get(&self, reg: Reg, compat: bool) -> Option<u64> {
        let value = match (compat, reg.0) {
            (_, 0) => self.ax,
            (false, 1) | (true, 2) => self.dx,
            (false, 2) | (true, 1) => self.cx,
            (_, 3) => self.bx,
            (false, 4) | (true, 6) => self.si,
            (false, 5) | (true, 7) => self.di,
            (false, 6) | (true, 5) => self.bp,
            (false, 7) | (true, 4) => self.sp,
            (false, 8) => self.r8,
            (false, 9) => self.r9,
            (false, 10) => self.r10,
            (false, 11) => self.r11,
            (false, 12) => self.r12,
            (false, 13) => self.r13,
            (false, 14) => self.r14,
            (false, 15) => self.r15,
            _ => return None,
        };
        Some(if compat { value & 0xffff_ffff } else { value })
    }
}

#[cfg(CONFIG_ARM64)]
#[repr(C)]
pub(super) struct Registers {
    regs: [u64; 31],
    sp: u64,
    pc: u64,
    pstate: usize,
}

#[cfg(CONFIG_ARM64)]
impl Registers {
    #[inline]
    pub(super) fn pc(&self) -> u64 {
        self.pc
    }

    #[inline]
    pub(super) fn is_thumb(&self, compat: bool) -> bool {
        compat && self.pstate & THUMB != 0
    }

    #[inline]
    pub(super) fn get(&self, reg: Reg, compat: bool) -> Option<u64> {
        let numbered = self.regs.get(usize::from(reg.0)).copied();
        match reg {
            _ if compat => numbered.map(|value| value & 0xffff_ffff),
            Reg(31) => Some(self.sp),
            Reg::VG => {
                // SAFETY: The shim only reads a field of the current task.
                Some(unsafe { super::shim::framewalk_vector_granules() }).filter(|&vg| vg != 0)
            }
            _ => numbered,
        }
    }
}

#[cfg(CONFIG_ARM)]
#[repr(C)]
pub(super) struct Registers {
    regs: [u32; 16],
    cpsr: usize,
}

#[cfg(CONFIG_ARM)]
impl Registers {
    #[inline]
    pub(super) fn pc(&self) -> u64 {
        let [.., pc] = self.regs;
        pc.into()
    }

    #[inline]
    pub(super) fn is_thumb(&self, _compat: bool) -> bool {
        self.cpsr & THUMB != 0
    }

    #[inline]
    pub(super) fn get(&self, reg: Reg, _compat: bool) -> Option<u64> {
        self.regs.get(usize::from(reg.0)).copied().map(u64::from)
    }
}
