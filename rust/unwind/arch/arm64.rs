// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! AArch64.

use super::{
    address::Address,
    machine::{Machine, Reg},
    reader::extend_sign,
    Arch, Call, Memory, Pattern, Record, SignalContext, Stopped, Trampoline,
};

/// AArch64.
pub enum Arm64 {}

/// `stp x29, x30, [sp, #-n]!` and `stp x29, x30, [sp, #n]`, and all of their bits but n.
const PUSH_RECORD: u32 = 0xa980_7bfd;
const STORE_RECORD: u32 = 0xa900_7bfd;
const PAIR_MASK: u32 = 0xffc0_7fff;
/// `stp x16, x30, [sp, #-16]!`, after which the PLT's header has four more instructions.
const PLT_PUSH: u32 = 0xa9bf_7bf0;

fn pair_offset(insn: u32) -> i64 {
    extend_sign((insn >> 15).into(), 7) << 3
}

/// Whether `insn` at `pc` is one of the four of a PLT entry. Those of the PLT's header follow a
/// push.
fn is_inside_plt_entry(memory: &impl Memory, pc: Address, insn: u32) -> bool {
    // adrp x16; ldr x17, [x16, #n]; add x16, x16, #n; br x17
    const ENTRY: [(u64, u32, u32); 4] = [
        (0, 0x9f00_001f, 0x9000_0010),
        (4, 0xffc0_03ff, 0xf940_0211),
        (8, 0xffc0_03ff, 0x9100_0210),
        (12, u32::MAX, 0xd61f_0220),
    ];
    let own = ENTRY.iter().find(|&&(_, mask, bits)| insn & mask == bits);
    own.is_some_and(|&(offset, ..)| {
        let start = pc.minus(offset);
        let is_there = |&(offset, mask, bits): &(u64, u32, u32)| {
            memory.read_u32(start.plus(offset)).map(|insn| insn & mask) == Some(bits)
        };
        ENTRY.iter().all(is_there) && memory.read_u32(start.minus(4)) != Some(PLT_PUSH)
    })
}

impl Arch for Arm64 {
    const MACHINE: Machine = Machine::Arm64;
    const CODE_ALIGN_BITS: u32 = 2;
    /// GCC puts the record at the bottom of the frame, and clang near its top.
    const RECORD_GIVES_SP: bool = false;
    /// The first PLT entry and the crt stubs push one or two pairs.
    const LEAF_FRAMES: &'static [u64] = &[0, 16, 32];

    /// `mov x8, #__NR_rt_sigreturn; svc #0`.
    const TRAMPOLINES: &'static [Trampoline] = &[Trampoline {
        code: &[Pattern::new(&[
            0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4,
        ])],
        stops: &[(0, 312), (4, 312), (8, 312)],
    }];

    /// `struct sigcontext` from `regs` on, marked by `FPSIMD_MAGIC`. The record follows
    /// `struct rt_sigframe`, unless the vector registers overflow that.
    const SIGNAL: SignalContext = SignalContext {
        slots: &[
            0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23,
            24, 25, 26, 27, 28, 29, 30, 31, 32,
        ],
        distances: &[312],
        mark: (280, 0x4650_8001),
        record: Some(4688),
    };

    /// `mov x8, #__NR_exit; svc #0`.
    const THREAD_EXITS: &'static [Pattern] = &[Pattern::new(&[
        0xa8, 0x0b, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4,
    ])];
    const ENTRY_ALIGN: u64 = 4;

    fn may_start_function(memory: &impl Memory, entry: Address) -> bool {
        // A push of a pair or of one register, or sub sp, sp, #n.
        memory.read_u32(entry).is_some_and(|insn| {
            insn & 0xffe0_03e0 == 0xa9a0_03e0
                || insn & 0xfff0_0fe0 == 0xf810_0fe0
                || insn & 0xff80_03ff == 0xd100_03ff
        })
    }

    fn stopped_in(memory: &impl Memory, at: Stopped) -> Option<Record> {
        let follows_push = |&back: &u64| memory.read_u32(at.pc.minus(back)) == Some(PLT_PUSH);
        if [4, 8, 12, 16].iter().any(follows_push) {
            return Some(Record {
                ra: at.sp.plus(8),
                fp: None,
                cfa: at.sp.plus(16),
            });
        }
        // Between pushing the record and `mov x29, sp`.
        let code = memory.read_u64(at.pc.minus(4))?;
        let push = code as u32;
        (push & PAIR_MASK == PUSH_RECORD && code >> 32 == 0x9100_03fd).then(|| Record {
            ra: at.sp.plus(8),
            fp: None,
            cfa: at.sp.plus(pair_offset(push).unsigned_abs()),
        })
    }

    fn has_no_frame_at(memory: &impl Memory, pc: Address) -> bool {
        // bti c, paciasp, pacibsp, autiasp, autibsp, ret
        const OUTSIDE: [u32; 6] = [
            0xd503_245f,
            0xd503_233f,
            0xd503_237f,
            0xd503_23bf,
            0xd503_23ff,
            0xd65f_03c0,
        ];
        let insn = memory.read_u32(pc);
        insn.is_some_and(|insn| {
            OUTSIDE.contains(&insn)
                || insn & PAIR_MASK == PUSH_RECORD
                || is_inside_plt_entry(memory, pc, insn)
        })
    }

    fn call_before(memory: &impl Memory, ra: Address) -> Option<Call> {
        let call = ra.minus(4);
        let insn = memory.read_u32(call)?;
        if insn >> 26 == 0b10_0101 {
            return Some(Call::Direct(call.offset(extend_sign(insn.into(), 26) << 2)));
        }
        // blr, with pointer authentication or without
        (insn & 0xfeff_f000 == 0xd63f_0000).then_some(Call::Indirect)
    }

    fn is_plt_entry(memory: &impl Memory, target: Address) -> bool {
        // adrp x16, after bti or not
        let is_adrp_x16 = |insn: u64| insn & 0x9f00_001f == 0x9000_0010;
        let code = memory.read_u64(target);
        code.is_some_and(|code| is_adrp_x16(code) || is_adrp_x16(code >> 32))
    }

    /// The header pushes a later slot of the GOT than the one in x16, and the link register.
    #[inline(always)]
    fn left_by_plt(memory: &impl Memory, at: Stopped, get: impl Fn(Reg) -> Option<u64>) -> u64 {
        let is_later_slot = |(slot, own): (u64, u64)| slot.wrapping_sub(own) >> 20 == 0;
        let is_there = get(Reg(17)) == Some(at.pc.0)
            && memory.read_u64(at.sp.plus(8)) == get(Reg(30))
            && memory
                .read_u64(at.sp)
                .zip(get(Reg(16)))
                .is_some_and(is_later_slot);
        u64::from(is_there) << 4
    }

    fn record_to_cfa(memory: &impl Memory, entry: Address) -> Option<u64> {
        let mut reserved = 0u64;
        for offset in [0, 4, 8, 12, 16, 20] {
            let insn = memory.read_u32(entry.plus(offset))?;

            match (insn & PAIR_MASK, insn & 0xffc0_03ff) {
                (PUSH_RECORD, _) => return reserved.checked_add(pair_offset(insn).unsigned_abs()),
                (STORE_RECORD, _) => return reserved.checked_sub(pair_offset(insn) as u64),
                // sub sp, sp, #n
                (_, 0xd100_03ff) => reserved = reserved.wrapping_add(((insn >> 10) & 0xfff).into()),
                _ => {}
            }
        }
        None
    }
}
