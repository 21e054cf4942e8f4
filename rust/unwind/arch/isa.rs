// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What each instruction set must tell.

use super::{
    address::Address,
    machine::{Machine, Reg},
    memory::{Memory, Peek},
};

/// Up to eight bytes of code.
#[derive(Clone, Copy)]
pub struct Pattern {
    bytes: u64,
    mask: u64,
}

impl Pattern {
    pub(crate) const fn new(mut code: &[u8]) -> Self {
        let (mut bytes, mut mask) = (0, 0);
        while let [rest @ .., last] = code {
            (bytes, mask) = ((bytes << 8) | *last as u64, (mask << 8) | 0xff);
            code = rest;
        }
        Self { bytes, mask }
    }

    /// Whether eight bytes of code start with the pattern.
    pub fn starts(&self, code: u64) -> bool {
        code & self.mask == self.bytes
    }
}

/// The code to which a signal handler returns.
pub struct Trampoline {
    /// Its spellings.
    pub code: &'static [Pattern],
    /// Each place in it where a task can stop, with the distance from sp to the saved registers.
    /// The first is its start.
    pub stops: &'static [(u8, u16)],
}

/// How the kernel lays out the registers of the code that a signal interrupted.
pub struct SignalContext {
    /// For each register by DWARF number, and then the pc: the index of its word.
    pub slots: &'static [u8],
    /// The distances that [`Trampoline::stops`] has, each once.
    pub distances: &'static [u16],
    /// Where there is a 32-bit constant, and what it is.
    pub mark: (u16, u32),
    /// The distance from sp in the trampoline to the frame record that the kernel makes, if any.
    pub record: Option<u16>,
}

/// Where a frame has its caller's pc, sp and frame pointer.
#[derive(Clone, Copy)]
pub struct Record {
    /// The return address's slot.
    pub ra: Address,
    /// The frame pointer's slot, if it is saved.
    pub fp: Option<Address>,
    /// The caller's sp, or a lower bound for it.
    pub cfa: Address,
}

impl Record {
    /// A frame that ends with the return address at `ra`, and has not saved the frame pointer.
    #[inline]
    pub fn of_call<A: Arch>(ra: Address) -> Self {
        Self {
            ra,
            fp: None,
            cfa: ra.plus(A::WORD),
        }
    }
}

/// The registers of a running function: one that was interrupted, and waits for no call to return.
#[derive(Clone, Copy)]
pub struct Stopped {
    /// The next instruction.
    pub pc: Address,
    /// The stack pointer.
    pub sp: Address,
    /// The frame pointer, if it is known.
    pub fp: Option<u64>,
}

/// A call instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    /// To this address.
    Direct(Address),
    /// To somewhere unknown.
    Indirect,
}

/// An instruction set.
pub trait Arch {
    /// The machine whose tables serve it.
    const MACHINE: Machine;
    /// Bytes in an address.
    const WORD: u64 = Self::MACHINE.word() as u64;
    /// The low bits that are the same in all instructions' addresses.
    const CODE_ALIGN_BITS: u32 = 0;
    /// The frame pointer of Thumb code, where there is such a thing. Code addresses then have the
    /// state in their lowest bit.
    const THUMB_FP: Option<Reg> = None;
    /// Whether a frame record tells the caller's sp, and not just a lower bound.
    const RECORD_GIVES_SP: bool = true;
    /// How much a function without a rule may have pushed, for its caller still to be looked for.
    const LEAF_FRAMES: &'static [u64];
    /// The signal trampolines.
    const TRAMPOLINES: &'static [Trampoline];
    /// The signal frame.
    const SIGNAL: SignalContext;
    /// The ways to make the system call that ends a thread.
    const THREAD_EXITS: &'static [Pattern];
    /// Compilers start functions at multiples of this.
    const ENTRY_ALIGN: u64;

    /// Reads an address.
    #[inline]
    fn read_word(memory: &impl Memory, address: Address) -> Option<u64> {
        match Self::WORD {
            4 => memory.read_u32(address).map(u64::from),
            _ => memory.read_u64(address),
        }
    }

    /// Peeks at an address.
    #[inline(always)]
    fn peek_word(memory: &impl Peek, address: Address) -> u64 {
        Self::MACHINE.truncate(memory.peek(address))
    }

    /// Peeks at two addresses in a row.
    #[inline(always)]
    fn peek_pair(memory: &impl Peek, address: Address) -> [u64; 2] {
        if Self::WORD == 8 {
            return memory.peek_twice(address);
        }
        let both = memory.peek(address);
        [both & 0xffff_ffff, both >> 32]
    }

    /// The frame record to which `fp` points. `holds_code` tells whether a slot has a code address.
    fn record(fp: Address, _holds_code: impl FnMut(Address) -> bool) -> Record {
        Record {
            ra: fp.plus(Self::WORD),
            fp: Some(fp),
            cfa: fp.plus(Self::WORD).plus(Self::WORD),
        }
    }

    /// The frame of a function that is stopped, if the instructions there give it away.
    fn stopped_in(_memory: &impl Memory, _at: Stopped) -> Option<Record> {
        None
    }

    /// With a link register: whether a function runs the instruction at `pc` only before it has a
    /// frame, or after.
    fn has_no_frame_at(_memory: &impl Memory, _pc: Address) -> bool {
        false
    }

    /// The call that ends at `ra`, which has its Thumb bit. `None` also if it cannot be read.
    fn call_before(memory: &impl Memory, ra: Address) -> Option<Call>;

    /// Whether the code at `entry`, which has its Thumb bit, looks like the start of a prologue.
    fn may_start_function(memory: &impl Memory, entry: Address) -> bool;

    /// Whether the code at `target` is a PLT entry.
    fn is_plt_entry(_memory: &impl Memory, _target: Address) -> bool {
        false
    }

    /// What the PLT's header has pushed, if it has just jumped to the running function.
    fn left_by_plt(_memory: &impl Memory, _at: Stopped, _get: impl Fn(Reg) -> Option<u64>) -> u64 {
        0
    }

    /// The distance from the frame record of the function at `entry` to its CFA, if its first
    /// instructions tell.
    fn record_to_cfa(_memory: &impl Memory, _entry: Address) -> Option<u64> {
        None
    }

    /// Whether the registers of a signal frame are those of Thumb code.
    fn interrupted_thumb(_memory: &impl Memory, _pc_slot: Address) -> bool {
        false
    }
}
