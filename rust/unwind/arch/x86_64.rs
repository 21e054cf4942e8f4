// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! x86-64.

use super::{
    address::Address,
    machine::Machine,
    x86::{self, Idiom},
    Arch, Call, Memory, Pattern, Record, SignalContext, Stopped, Trampoline,
};

/// x86-64.
pub enum X86_64 {}

impl Arch for X86_64 {
    const MACHINE: Machine = Machine::X86_64;
    const LEAF_FRAMES: &'static [u64] = &[0, 8];

    /// `mov $__NR_rt_sigreturn, %rax` or `%eax`; `syscall`.
    const TRAMPOLINES: &'static [Trampoline] = &[
        Trampoline {
            code: &[Pattern::new(&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f])],
            stops: &[(0, 40), (7, 40), (9, 40)],
        },
        Trampoline {
            code: &[Pattern::new(&[0xb8, 15, 0, 0, 0, 0x0f, 0x05])],
            stops: &[(0, 40), (5, 40), (7, 40)],
        },
    ];

    /// `struct sigcontext_64`, marked by its cs.
    const SIGNAL: SignalContext = SignalContext {
        slots: &[13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16],
        distances: &[40],
        mark: (144, 0x33),
        record: None,
    };

    /// `mov $__NR_exit, %eax` or `%al`; `syscall`.
    const THREAD_EXITS: &'static [Pattern] = &[
        Pattern::new(&[0xb8, 60, 0, 0, 0, 0x0f, 0x05]),
        Pattern::new(&[0xb0, 60, 0x0f, 0x05]),
    ];
    const ENTRY_ALIGN: u64 = 16;

    fn may_start_function(memory: &impl Memory, entry: Address) -> bool {
        x86::may_start_function(memory, entry)
    }

    fn stopped_in(memory: &impl Memory, at: Stopped) -> Option<Record> {
        const IDIOMS: &[Idiom] = &[
            // ret; rep ret; endbr64 and push %rbp
            (Pattern::new(&[0xc3]), 0),
            (Pattern::new(&[0xf3, 0xc3]), 0),
            (Pattern::new(&[0xf3, 0x0f, 0x1e, 0xfa, 0x55]), 0),
            // sub $8, %rsp; add $8, %rsp; ret: the `_fini` of the crt files
            (Pattern::new(&[0x48, 0x83, 0xec, 8, 0x48, 0x83, 0xc4, 8]), 0),
            (Pattern::new(&[0x48, 0x83, 0xc4, 8, 0xc3]), 1),
            // The kernel's uretprobe trampoline after its system call, where deferred walks start.
            (Pattern::new(&[0x41, 0x5b, 0x59, 0xc3, 0xcc]), 2),
        ];
        const SET_FP: &[Pattern] = &[
            Pattern::new(&[0x48, 0x89, 0xe5]),
            Pattern::new(&[0x48, 0x8b, 0xec]),
        ];
        // The same place in the trampoline of an optimised uprobe, which skips the red zone.
        const UPROBE: Pattern = Pattern::new(&[0x58, 0x41, 0x5b, 0x59, 0xc2, 0x80, 0x00, 0xcc]);

        if UPROBE.starts(memory.read_u64(at.pc)?) {
            return Some(Record {
                ra: at.sp.plus(24),
                fp: None,
                cfa: at.sp.plus(32 + 128),
            });
        }
        x86::stopped_in::<Self>(memory, at, IDIOMS, SET_FP)
    }

    fn call_before(memory: &impl Memory, ra: Address) -> Option<Call> {
        x86::call_before(memory, ra, Self::MACHINE)
    }

    fn is_plt_entry(memory: &impl Memory, target: Address) -> bool {
        x86::is_plt_entry(memory, target)
    }
}
