// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Recognising a signal's trampoline, and the frame that the kernel has made for it.

use super::{address::Address, isa::Arch, memory::Memory};

#[inline(always)]
fn is_marked<A: Arch>(memory: &impl Memory, context: Address) -> bool {
    let (at, mark) = A::SIGNAL.mark;
    memory.read_u32(context.plus(at.into())) == Some(mark)
}

/// Where sp may be in a trampoline. If the handler has left it unknown, `fp` is given: the kernel's
/// frame record finds the signal frame then.
#[inline(always)]
pub(crate) fn stack_pointers<A: Arch>(
    sp: Address,
    fp: Option<u64>,
) -> impl Iterator<Item = Address> {
    let by_record = Option::zip(fp, A::SIGNAL.record);
    let by_record = by_record.map(|(fp, below)| Address(fp).minus(below.into()));
    core::iter::once(sp).chain(by_record)
}

/// A cheap test, which fails for nearly every frame that is not a signal trampoline's.
#[inline(always)]
pub(crate) fn may_be_at<A: Arch>(memory: &impl Memory, sp: Address, fp: Option<u64>) -> bool {
    stack_pointers::<A>(sp, fp).any(|sp| {
        A::SIGNAL
            .distances
            .iter()
            .any(|&distance| is_marked::<A>(memory, sp.plus(distance.into())))
    })
}

/// Whether the code at `pc` is the start of a trampoline.
pub(crate) fn starts_trampoline<A: Arch>(memory: &impl Memory, pc: Address) -> bool {
    let mut patterns = A::TRAMPOLINES.iter().flat_map(|it| it.code);
    (memory.read_u64(pc)).is_some_and(|code| patterns.any(|pattern| pattern.starts(code)))
}

/// Where the interrupted registers are, if `pc` is in a signal trampoline and `sp` at its frame.
pub(crate) fn context<A: Arch>(
    memory: &impl Memory,
    pc: Address,
    sp: Address,
    pc_is_exact: bool,
) -> Option<Address> {
    A::TRAMPOLINES.iter().find_map(|trampoline| {
        let stops = trampoline.stops.iter();
        let mut stops = stops.take(if pc_is_exact { usize::MAX } else { 1 });
        stops.find_map(|&(into, distance)| {
            let context =
                Some(sp.plus(distance.into())).filter(|&at| is_marked::<A>(memory, at))?;
            // A trampoline that has never run may not be in memory. The mark must do then.
            let found = match memory.read_u64(pc.minus(into.into())) {
                Some(code) => trampoline.code.iter().any(|pattern| pattern.starts(code)),
                None => into == 0,
            };
            found.then_some(context)
        })
    })
}
