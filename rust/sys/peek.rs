// SPDX-License-Identifier: GPL-2.0

//! Reading a user stack on x86-64 without a call for each word, as `unsafe_get_user()` does in C.
//!
//! objtool checks that nothing is called while user memory is open. Debug assertions would be, so
//! a kernel that has those goes without this.

use crate::unwind::{
    arch::{Peek, Peeker, PREFETCH_DISTANCE},
    Address,
};
use core::arch::asm;

/// The kernel's own macros leave string literals side by side.
macro_rules! join {
    ($($part:literal)*) => { concat!($($part),*) };
}

include!(concat!(env!("FRAMEWALK_GENERATED"), "/peek_generated.rs"));

/// # Invariants
///
/// User memory is open, page faults are off, and an address under `mask` is a user's. A mask also
/// holds while the processor speculates.
struct Open {
    mask: u64,
}

impl Peek for Open {
    #[inline(always)]
    fn peek(&self, address: Address) -> u64 {
        let mut word = 0;
        // SAFETY: By the type invariants it reads user memory, and a fault skips the load. The last
        // page is never mapped, so no load reaches beyond it.
        unsafe {
            asm!(
                "2: movq ({at}), {word}",
                on_fault_at_2_go_to_3!(),
                "3:",
                at = in(reg) address.0 & self.mask,
                word = inout(reg) word,
                options(att_syntax, nostack, preserves_flags, readonly),
            );
        }
        word
    }

    #[inline(always)]
    fn peek_twice(&self, address: Address) -> [u64; 2] {
        let (mut first, mut second) = (0, 0);
        // SAFETY: By the type invariants both loads read user memory, and a fault skips the rest.
        // The last page is never mapped, so no load reaches beyond it.
        unsafe {
            asm!(
                "2: movq ({at}), {first}",
                on_fault_at_2_go_to_3!(),
                "2: movq 8({at}), {second}",
                on_fault_at_2_go_to_3!(),
                "3:",
                at = in(reg) address.0 & self.mask,
                first = inout(reg) first,
                second = inout(reg) second,
                options(att_syntax, nostack, preserves_flags, readonly),
            );
        }
        [first, second]
    }

    #[inline(always)]
    fn prefetch(&self, address: Address) {
        // SAFETY: A prefetch never faults, and by the type invariants this one is of user memory.
        unsafe {
            asm!(
                "prefetcht0 {distance}({at})",
                distance = const PREFETCH_DISTANCE,
                at = in(reg) address.0 & self.mask,
                options(att_syntax, nostack, preserves_flags, readonly),
            );
        }
    }
}

/// Fails every read.
pub(super) struct Closed;

impl Peek for Closed {
    #[inline(always)]
    fn peek(&self, _: Address) -> u64 {
        0
    }
}

/// # Safety
///
/// Page faults are off, and `mask` is a `peek_mask` from the shim that is not 0.
#[inline(always)]
pub(super) unsafe fn run<P: Peeker>(mask: u64, peeker: P) -> P::Output {
    // SAFETY: It only sets a flag, which interrupts and exceptions keep.
    unsafe { asm!(open_user_memory!(), options(att_syntax, nostack)) };
    // INVARIANT: By that and the safety requirements.
    let output = peeker.run(&Open { mask });
    // SAFETY: It clears the flag again.
    unsafe { asm!(close_user_memory!(), options(att_syntax, nostack)) };
    output
}
