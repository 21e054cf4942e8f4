// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! AArch32, in ARM and Thumb state.

use super::{
    address::Address,
    machine::{Machine, Reg},
    reader::extend_sign,
    Arch, Call, Memory, Pattern, Record, SignalContext, Trampoline,
};

/// AArch32.
pub enum Arm {}

const CPSR_THUMB: u32 = 0x20;

/// The system call `$number` in ARM code, and in Thumb code with a short or a long move. Its
/// frame has the registers `$to_registers` above sp.
macro_rules! trampoline {
    ($number:literal, $to_registers:literal) => {
        Trampoline {
            code: &[
                Pattern::new(&[$number, 0x70, 0xa0, 0xe3]),
                Pattern::new(&[$number, 0x27, 0x00, 0xdf]),
                Pattern::new(&[0x4f, 0xf0, $number, 0x07, 0x00, 0xdf]),
            ],
            stops: &[
                (0, $to_registers),
                (2, $to_registers),
                (4, $to_registers),
                (6, $to_registers),
                (8, $to_registers),
            ],
        }
    };
}

impl Arch for Arm {
    const MACHINE: Machine = Machine::Arm;
    const CODE_ALIGN_BITS: u32 = 1;
    const THUMB_FP: Option<Reg> = Some(Reg(7));
    /// A function can push more registers before its record than after it.
    const RECORD_GIVES_SP: bool = false;
    const LEAF_FRAMES: &'static [u64] = &[0, 4, 8];

    /// `sigreturn` and `rt_sigreturn`.
    const TRAMPOLINES: &'static [Trampoline] = &[trampoline!(119, 32), trampoline!(173, 160)];

    /// `struct compat_sigcontext` from r0 on, marked by `VFP_MAGIC`.
    const SIGNAL: SignalContext = SignalContext {
        slots: &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
        distances: &[32, 160],
        mark: (200, 0x5646_5001),
        record: None,
    };

    /// `mov r7, #__NR_exit; svc #0`, as for the trampolines.
    const THREAD_EXITS: &'static [Pattern] = &[
        Pattern::new(&[1, 0x70, 0xa0, 0xe3, 0x00, 0x00, 0x00, 0xef]),
        Pattern::new(&[1, 0x27, 0x00, 0xdf]),
        Pattern::new(&[0x4f, 0xf0, 1, 0x07, 0x00, 0xdf]),
    ];
    const ENTRY_ALIGN: u64 = 2;

    fn may_start_function(memory: &impl Memory, entry: Address) -> bool {
        // A push of lr, with other registers or alone.
        let insn = memory.read_u32(Address(entry.0 & !1)).unwrap_or(0);
        match entry.0 & 3 {
            0 => insn & 0xffff_4000 == 0xe92d_4000 || insn == 0xe52d_e004,
            2 => false,
            _ => insn & 0xff00 == 0xb500 || insn & 0xc000_ffff == 0x4000_e92d,
        }
    }

    fn record(fp: Address, mut holds_code: impl FnMut(Address) -> bool) -> Record {
        let (ra, saved_fp, cfa) = if !holds_code(fp) {
            // clang, and Thumb code: fp points at {fp, lr}.
            (fp.plus(4), fp, fp.plus(8))
        } else if holds_code(fp.minus(4)) {
            // The old APCS: at the end of {fp, sp, lr, pc}.
            (fp.minus(4), fp.minus(12), fp.plus(4))
        } else {
            // GCC: at the end of {fp, lr}.
            (fp, fp.minus(4), fp.plus(4))
        };
        let fp = Some(saved_fp);
        Record { ra, fp, cfa }
    }

    fn call_before(memory: &impl Memory, ra: Address) -> Option<Call> {
        let insn = memory.read_u32(Address(ra.0 & !1).minus(4))?;
        if ra.0 & 1 == 0 {
            return match insn {
                // bl and blx to a label, then blx to a register
                _ if (insn >> 24) & 0xf == 0xb || insn >> 25 == 0x7d => {
                    let distance = extend_sign(insn.into(), 24) << 2;
                    // blx goes to Thumb code, and has a bit for the halfword.
                    let half = if insn >> 28 == 15 {
                        (insn >> 23) & 2
                    } else {
                        0
                    };
                    Some(Call::Direct(ra.plus(4).offset(distance).plus(half.into())))
                }
                _ => (insn & 0x0fff_fff0 == 0x012f_ff30).then_some(Call::Indirect),
            };
        }

        let (first, second) = (insn & 0xffff, insn >> 16);
        if first & 0xf800 == 0xf000 && second & 0xc000 == 0xc000 {
            let sign = (first >> 10) & 1;
            let bit = |at: u32| !(second.wrapping_shr(at) ^ sign) & 1;
            let high = (sign << 24) | (bit(13) << 23) | (bit(11) << 22) | ((first & 0x3ff) << 12);
            let distance = extend_sign((high | ((second & 0x7ff) << 1)).into(), 25);
            // blx goes to ARM code, and so counts from a whole word.
            let from = ra.0 & if second & 0x1000 == 0 { !3 } else { !1 };
            return Some(Call::Direct(Address(from).offset(distance)));
        }
        (second & 0xff87 == 0x4780).then_some(Call::Indirect)
    }

    fn is_plt_entry(memory: &impl Memory, target: Address) -> bool {
        // add ip, pc, #n
        memory
            .read_u32(target)
            .is_some_and(|insn| insn >> 12 == 0xe28fc)
    }

    fn interrupted_thumb(memory: &impl Memory, pc_slot: Address) -> bool {
        memory
            .read_u32(pc_slot.plus(4))
            .is_some_and(|cpsr| cpsr & CPSR_THUMB != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One instruction, wherever it is looked for.
    struct Code(u32);

    impl Memory for Code {
        fn read_u32(&self, _address: Address) -> Option<u32> {
            Some(self.0)
        }

        fn read_u64(&self, _address: Address) -> Option<u64> {
            None
        }
    }

    #[test]
    fn a_call_from_arm_code_can_lead_to_any_halfword() {
        // At 0x1000: bl, then blx forward and back
        for (insn, target) in [
            (0xeb00_0001, 0x100c),
            (0xfa00_0001, 0x100c),
            (0xfb00_0001, 0x100e),
            (0xfbff_fffc, 0x0ffa),
        ] {
            let call = Arm::call_before(&Code(insn), Address(0x1004));
            assert!(call == Some(Call::Direct(Address(target))), "{insn:#x}");
        }
    }
}
