// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! i386, and what x86-64 has in common with it.

use super::{
    address::Address, machine::Machine, Arch, Call, Memory, Pattern, Record, SignalContext,
    Stopped, Trampoline,
};

/// i386.
pub enum X86 {}

const PUSH_FP: u8 = 0x55;

/// Code at the pc, with the words from sp to the return address.
pub(super) type Idiom = (Pattern, u64);

/// Recognises the instructions around which a function with a frame pointer has no record.
/// `set_fp` are the spellings of the instruction that completes it.
pub(super) fn stopped_in<A: Arch>(
    memory: &impl Memory,
    Stopped { pc, sp, fp }: Stopped,
    idioms: &[Idiom],
    set_fp: &[Pattern],
) -> Option<Record> {
    let code = memory.read_u64(pc)?;
    let sets_fp = |code: u64| set_fp.iter().any(|pattern| pattern.starts(code));
    let pushed_fp = || memory.read_u32(pc.minus(1)).map(|code| code as u8) == Some(PUSH_FP);

    let words = if code as u8 == PUSH_FP && sets_fp(code >> 8) {
        0
    } else if fp.is_some() && A::read_word(memory, sp) == fp && (sets_fp(code) || pushed_fp()) {
        1
    } else {
        idioms.iter().find(|(idiom, _)| idiom.starts(code))?.1
    };
    Some(Record::of_call::<A>(sp.plus(words.wrapping_mul(A::WORD))))
}

/// The eight bytes before `ra` at the start of a mapping, with zeros for those outside.
#[cold]
#[inline(never)]
fn first_bytes_before(memory: &impl Memory, ra: Address) -> Option<u64> {
    let inside = Some(ra.0 % 4096).filter(|inside| (1..8).contains(inside))?;
    let outside = 8u32.wrapping_sub(inside as u32);
    Some((memory.read_u64(ra.minus(inside))?).wrapping_shl(outside.wrapping_mul(8)))
}

pub(super) fn call_before(memory: &impl Memory, ra: Address, machine: Machine) -> Option<Call> {
    let code = (memory.read_u64(ra.minus(8))).or_else(|| first_bytes_before(memory, ra))?;
    if (code >> 24) as u8 == 0xe8 {
        let target = ra.offset(code as i64 >> 32);
        return Some(Call::Direct(Address(machine.truncate(target.0))));
    }

    // Opcode 0xff with 2 in the middle of its ModRM byte, which must imply the right length.
    let is_call = |length: u32| {
        let from = code.wrapping_shr(8u32.wrapping_sub(length).wrapping_mul(8));
        let [opcode, modrm, sib, ..] = from.to_le_bytes();
        let implied = match (modrm >> 6, modrm & 7) {
            (0, 4) if sib & 7 == 5 => 7,
            (0, 4) => 3,
            (0, 5) => 6,
            (1, 4) => 4,
            (1, _) => 3,
            (2, 4) => 7,
            (2, _) => 6,
            _ => 2,
        };
        opcode == 0xff && (modrm >> 3) & 7 == 2 && implied == length
    };
    [2, 3, 4, 6, 7]
        .into_iter()
        .any(is_call)
        .then_some(Call::Indirect)
}

pub(super) fn may_start_function(memory: &impl Memory, entry: Address) -> bool {
    let Some([before, code @ ..]) = memory.read_u64(entry.minus(1)).map(u64::to_le_bytes) else {
        return false;
    };
    // What ends padding, ret, hlt, ud2, or a near jump or call. Then endbr, a push, sub from sp, or
    // the lea with which i386 realigns it.
    matches!(before, 0x00 | 0x90 | 0xcc | 0xc3 | 0xf4 | 0x0b | 0xff)
        && matches!(
            code,
            [0xf3, 0x0f, 0x1e, ..]
                | [0x50 | 0x53 | 0x55..=0x57, ..]
                | [0x41, 0x54..=0x57, ..]
                | [0x48, 0x81 | 0x83, 0xec, ..]
                | [0x81 | 0x83, 0xec, ..]
                | [0x8d, 0x4c, 0x24, 0x04, ..]
        )
}

pub(super) fn is_plt_entry(memory: &impl Memory, target: Address) -> bool {
    let code = memory.read_u64(target).map(u64::to_le_bytes);
    // A jump through memory, after `endbr` and `bnd` or not.
    matches!(
        code,
        Some(
            [0xff, 0x25 | 0xa3, ..]
                | [0xf3, 0x0f, 0x1e, _, 0xff, 0x25 | 0xa3, ..]
                | [0xf3, 0x0f, 0x1e, _, 0xf2, 0xff, 0x25, _]
        )
    )
}

impl Arch for X86 {
    const MACHINE: Machine = Machine::X86;
    /// The ABI's 16-byte alignment takes three words.
    const LEAF_FRAMES: &'static [u64] = &[0, 4, 12];

    const TRAMPOLINES: &'static [Trampoline] = &[
        // pop %eax; mov $__NR_sigreturn, %eax; int $0x80
        Trampoline {
            code: &[Pattern::new(&[0x58, 0xb8, 119, 0, 0, 0, 0xcd, 0x80])],
            stops: &[(0, 4), (1, 0), (6, 0), (8, 0)],
        },
        // mov $__NR_rt_sigreturn, %eax; int $0x80
        Trampoline {
            code: &[Pattern::new(&[0xb8, 173, 0, 0, 0, 0xcd, 0x80])],
            stops: &[(0, 160), (5, 160), (7, 160)],
        },
    ];

    /// `struct sigcontext_32`, marked by its cs.
    const SIGNAL: SignalContext = SignalContext {
        slots: &[11, 10, 9, 8, 7, 6, 5, 4, 14],
        distances: &[0, 4, 160],
        mark: (60, 0x23),
        record: None,
    };

    /// `mov $__NR_exit, %eax`; `int $0x80` or `call *%gs:`.
    const THREAD_EXITS: &'static [Pattern] = &[
        Pattern::new(&[0xb8, 1, 0, 0, 0, 0xcd, 0x80]),
        Pattern::new(&[0xb8, 1, 0, 0, 0, 0x65, 0xff, 0x15]),
    ];
    const ENTRY_ALIGN: u64 = 16;

    fn may_start_function(memory: &impl Memory, entry: Address) -> bool {
        may_start_function(memory, entry)
    }

    fn stopped_in(memory: &impl Memory, at: Stopped) -> Option<Record> {
        const IDIOMS: &[Idiom] = &[
            // ret; rep ret; endbr32 and push %ebp
            (Pattern::new(&[0xc3]), 0),
            (Pattern::new(&[0xf3, 0xc3]), 0),
            (Pattern::new(&[0xf3, 0x0f, 0x1e, 0xfb, PUSH_FP]), 0),
            // mov (%esp), %ebx or %edx; ret: the thunks of the crt files
            (Pattern::new(&[0x8b, 0x1c, 0x24, 0xc3]), 0),
            (Pattern::new(&[0x8b, 0x14, 0x24, 0xc3]), 0),
            // add $8, %esp; pop %ebx; ret: the end of their `_init` and `_fini`
            (Pattern::new(&[0x83, 0xc4, 8, 0x5b, 0xc3]), 3),
            (Pattern::new(&[0x5b, 0xc3]), 1),
        ];
        const SET_FP: &[Pattern] = &[Pattern::new(&[0x89, 0xe5]), Pattern::new(&[0x8b, 0xec])];
        stopped_in::<Self>(memory, at, IDIOMS, SET_FP)
    }

    fn call_before(memory: &impl Memory, ra: Address) -> Option<Call> {
        call_before(memory, ra, Self::MACHINE)
    }

    fn is_plt_entry(memory: &impl Memory, target: Address) -> bool {
        is_plt_entry(memory, target)
    }
}
