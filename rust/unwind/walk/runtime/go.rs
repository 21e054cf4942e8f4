// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Go, which lends frame records to its block copies, and runs its runtime on another stack.

use super::{
    address::Address,
    arch::{Arch, Pattern, Record},
    code::{
        self,
        instruction::{Effect, Flow},
    },
    frame::Frame,
    machine::{Machine, Reg},
    proposal::{Evidence, Proposal},
    reading::Text,
    rule::{Base, Rule},
    view::View,
    End, Task,
};

/// A record this little below sp is not on another stack.
const DEAD_ZONE: u64 = 4096;
/// Code that has called a function on another stack is back within so many instructions.
const SWITCH_DISTANCE: usize = 10;
/// The register that has the running goroutine's descriptor on AArch64.
const G: Reg = Reg(28);
/// The call in `mcall`: push %rax; mov (%rdx), %r12; call *%r12
const MCALL: Pattern = Pattern::new(b"\x50\x4c\x8b\x22\x41\xff\xd4");
/// The switch in `morestack`, which then may set the frame pointer: mov offset(%rbx), %rsp
const LOAD_SP: Pattern = Pattern::new(b"\x48\x8b\x63");

/// Whether a caller has made `record` below its own sp, for a callee that makes none. It links to
/// the caller's own. On AArch64 half of any record is below sp, so it is the end that counts.
pub(in super::super) fn is_lent(frame: &Frame, record: &Record) -> bool {
    frame.sp.since(record.cfa) <= DEAD_ZONE
}

/// Whether the code that gave `rule` takes a lent record off the chain, as the callee's step may
/// have done already.
pub(in super::super) fn takes_back_record<A: Arch>(frame: &Frame, rule: &Rule) -> bool {
    rule.cfa.base == Base::Reg(frame.fp::<A>()) && (rule.cfa.load, rule.cfa.offset) == (true, 0)
}

/// If the code at `frame` soon takes its sp from elsewhere: the frame pointer that it loads, if
/// any.
#[inline(never)]
fn way_back<A: Arch, T: Task>(view: &mut View<'_, A, T>, frame: &Frame) -> Option<Option<Address>> {
    let (task, sp, fp) = (view.task(), A::MACHINE.sp(), frame.fp::<A>());
    (frame.fp_value::<A>(task) == Ok(0) && view.may_read(frame.pc)).then_some(())?;
    // All Go code of a thread leads from its descriptor to the same goroutine.
    let mut g = task.register(G).filter(|_| A::MACHINE == Machine::Arm64);
    let (mut other, mut has_switched) = ((G, g), false);
    let mut text = Text::new(&mut view.regions, frame.pc)?;
    for instruction in code::instructions::<A>(&mut text, frame.address()).take(SWITCH_DISTANCE) {
        match (instruction.flow, instruction.effect) {
            (_, Effect::Add(to, from, _)) if to == sp => match from != sp && from != fp {
                true => has_switched = true,
                false => break,
            },
            (_, Effect::Load(load)) => {
                let base = if load.base == G {
                    g
                } else {
                    other.1.filter(|_| load.base == other.0)
                };
                let value = base
                    .and_then(|base| A::read_word(task, Address(base).offset(load.offset.into())));
                match load.first {
                    to if to == fp && has_switched => return Some(value.map(Address)),
                    to if to == sp => has_switched = true,
                    G => g = value,
                    to => other = (to, value),
                }
            }
            (Flow::Next | Flow::Padding | Flow::Call(_), _) => {}
            _ => break,
        }
    }
    has_switched.then_some(None)
}

/// Whether `frame`, whose frame pointer is null, is not the outermost for all that.
pub(in super::super) fn goes_back_to_another_stack<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
) -> bool {
    way_back(view, frame).is_some()
}

/// How a walk ends at `frame`, if that is `mcall` or `morestack` on x86-64. They go to the thread's
/// own stack and never return. What lies above them is stale, and so is their frame pointer: its
/// goroutine may be running on another thread.
#[inline(never)]
pub(in super::super) fn end_at<A: Arch>(task: &impl Task, frame: &Frame) -> Option<End> {
    (A::MACHINE == Machine::X86_64 && !frame.pc_is_exact).then_some(())?;
    let code = |at: Address| task.read_u64(at).unwrap_or(0);
    if MCALL.starts(code(frame.pc.minus(7))) {
        return Some(End::Complete);
    }
    // `morestack` goes on with a call of `abort` and a return. It may be growing the stack of a
    // goroutine, whose frames are then missing.
    let loads_sp = |back| LOAD_SP.starts(code(frame.pc.minus(back)));
    let aborts = code(frame.pc) & 0xff00_0000_00ff == 0xc300_0000_00e8;
    (aborts && (9..=16).any(loads_sp)).then_some(End::Uncertain)
}

/// For `systemstack` on AArch64, which clears the frame pointer, and has the goroutine's in its
/// descriptor.
#[inline(never)]
pub(in super::super) fn propose<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Proposal> {
    (A::MACHINE == Machine::Arm64 && view.fallbacks.frame_pointer).then_some(())?;
    let fp = way_back(view, frame)?.filter(|fp| fp.0 != 0)?;
    Some(Proposal::of_record::<A>(
        frame,
        (fp, A::record(fp, |_| false)),
        Evidence::Instructions,
        rule,
    ))
}
