// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The supported instruction sets, as far as the formats need to know them.

/// A register, by its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reg(pub u8);

impl Reg {
    /// No machine has more general registers than this.
    pub const COUNT: usize = 32;
    /// AArch64's pseudo-register for the SVE vector length, in 64-bit units.
    pub const VG: Self = Self(46);

    /// The register's bit in a set of general registers.
    #[inline]
    pub const fn bit(self) -> u32 {
        1u32.wrapping_shl(self.0 as u32)
    }

    /// The registers of a set, in ascending order.
    #[inline]
    pub fn each(mut set: u32) -> impl Iterator<Item = Self> {
        core::iter::from_fn(move || {
            let reg = (set != 0).then(|| Self(set.trailing_zeros() as u8));
            set &= set.wrapping_sub(1);
            reg
        })
    }
}

/// An instruction set. All are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// x86-64.
    X86_64,
    /// i386.
    X86,
    /// AArch64.
    Arm64,
    /// AArch32, in ARM or Thumb state.
    Arm,
}

impl Machine {
    /// Every machine.
    pub const ALL: [Self; 4] = [Self::X86_64, Self::X86, Self::Arm64, Self::Arm];

    /// The name that users know.
    pub const fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86-64",
            Self::X86 => "i386",
            Self::Arm64 => "arm64",
            Self::Arm => "arm",
        }
    }

    /// The value of ELF's `e_machine`.
    pub const fn elf_number(self) -> u16 {
        match self {
            Self::X86_64 => 62,
            Self::X86 => 3,
            Self::Arm64 => 183,
            Self::Arm => 40,
        }
    }

    /// The machine with that `e_machine`.
    pub fn from_elf_number(number: u16) -> Option<Self> {
        Self::ALL.into_iter().find(|m| m.elf_number() == number)
    }

    /// Bytes in an address.
    pub const fn word(self) -> u8 {
        match self {
            Self::X86_64 | Self::Arm64 => 8,
            Self::X86 | Self::Arm => 4,
        }
    }

    /// Cuts a value to the size of an address.
    #[inline]
    pub const fn truncate(self, value: u64) -> u64 {
        match self.word() {
            4 => value & 0xffff_ffff,
            _ => value,
        }
    }

    /// The stack pointer.
    pub const fn sp(self) -> Reg {
        Reg(match self {
            Self::X86_64 => 7,
            Self::X86 => 4,
            Self::Arm64 => 31,
            Self::Arm => 13,
        })
    }

    /// The frame pointer. Thumb code has its own.
    pub const fn fp(self) -> Reg {
        Reg(match self {
            Self::X86_64 => 6,
            Self::X86 => 5,
            Self::Arm64 => 29,
            Self::Arm => 11,
        })
    }

    /// The register in which a call leaves the return address, if it does not push it.
    pub const fn link(self) -> Option<Reg> {
        match self {
            Self::X86_64 | Self::X86 => None,
            Self::Arm64 => Some(Reg(30)),
            Self::Arm => Some(Reg(14)),
        }
    }

    /// The DWARF number of the pc, which follows those of the general registers.
    pub const fn pc_number(self) -> u8 {
        match self {
            Self::X86_64 => 16,
            Self::X86 => 8,
            Self::Arm64 => 32,
            Self::Arm => 15,
        }
    }

    /// The general register with a DWARF number.
    #[inline]
    pub fn register(self, number: u64) -> Option<Reg> {
        (number < u64::from(self.pc_number())).then_some(Reg(number as u8))
    }
}
