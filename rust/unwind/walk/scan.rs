// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Searching stack and registers for return addresses, each of which may be a frame that a frame
//! pointer would skip.

use super::{
    address::Address, arch::Arch, budget::cost, frame::Frame, machine::Reg, record::LOWEST_STACK,
    runtime::hotspot, view::View, Task,
};
use core::ops::Range;

/// The most words that are searched.
const WORDS: u64 = 256;
/// A word this near to sp points into the stack.
const NEAR: u64 = 4096;

/// Whether `word`, which was found near `sp`, is a return address, or there is no budget to tell.
#[inline(never)]
fn may_be_return_address<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    word: u64,
    sp: Address,
) -> bool {
    let task = view.task();
    let is_plausible = word >= LOWEST_STACK && word.abs_diff(sp.0) >= NEAR;
    let cost = if is_plausible {
        cost::MAPPING
    } else {
        cost::WORD
    };
    if view.meter.afford(task, cost).is_none() {
        return true;
    }
    let code = is_plausible
        .then(|| view.regions.resolve(word, sp).ok())
        .flatten();
    code.is_some_and(|code| {
        A::call_before(task, code).is_some() || hotspot::is_return_entry::<A>(task, code)
    })
}

#[inline(never)]
pub(super) fn stack_may_hold_one<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    stack: Range<Address>,
) -> bool {
    let (task, words) = (
        view.task(),
        stack.end.since(stack.start) >> A::WORD.trailing_zeros(),
    );
    let word = |index: u64| A::read_word(task, stack.start.plus(index.wrapping_mul(A::WORD)));
    words > WORDS
        || (0..words)
            .map(word)
            .any(|word| word.is_none_or(|word| may_be_return_address(view, word, stack.end)))
}

/// Whether the return address of `frame` may be in an unusual register. Runtimes take it off the
/// stack to move their arguments, or hand it to the code that grows the stack.
#[inline(never)]
pub(super) fn register_may_hold_one<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
) -> bool {
    let (task, link) = (view.task(), A::MACHINE.link());
    let others = (0..A::MACHINE.pc_number())
        .map(Reg)
        .filter(|&it| Some(it) != link);
    let mut words = others.filter_map(|reg| task.register(reg));
    task.register(A::MACHINE.sp()) == Some(frame.sp.0)
        && words.any(|word| may_be_return_address(view, word, frame.sp))
}
