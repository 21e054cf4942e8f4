// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The slow path's choice: the first source whose proposal passes.

use super::{
    arch::Arch,
    frame::Frame,
    proposal::Proposal,
    rule::{Format, Rule},
    runtime::{go, luajit, v8},
    source::{code, entry, frame_pointer, idiom, leaf, lost_sp, outermost, table},
    table::Found,
    trial,
    verify::{verify, Verified},
    view::View,
    End, Task,
};

/// The sources other than tables and signal frames.
#[derive(Clone, Copy)]
enum Source {
    LostSp,
    HotSpot,
    V8,
    JavaScript,
    Code,
    LuaJit,
    Idiom,
    Go,
    Entry,
    Leaf,
    OwnRecord,
    AnyRecord,
}

use Source::*;

/// For a frame that has no rule, or one that needs an sp which is not known.
const WITHOUT_RULE: &[Source] = &[
    LostSp, HotSpot, V8, JavaScript, Code, LuaJit, Idiom, Go, Entry, Leaf, OwnRecord, AnyRecord,
];
/// For a frame whose rule leads to no code.
const AFTER_WRONG_RULE: &[Source] = &[Code, LuaJit, Entry, Leaf, OwnRecord];
/// For a frame whose rule leads to code, but to no call.
const BEFORE_SUSPECT_RULE: &[Source] = &[Code, LuaJit, Entry];

impl Source {
    /// No source is inlined, so that its locals are off the stack under the others.
    #[inline(always)]
    fn propose<A: Arch, T: Task>(
        self,
        view: &mut View<'_, A, T>,
        frame: &Frame,
        rule: &mut Rule,
    ) -> Option<Proposal> {
        match self {
            LostSp => lost_sp::propose(view, frame, rule),
            HotSpot => frame_pointer::propose_interpreted(view, frame, rule),
            V8 => v8::propose(view, frame, rule),
            JavaScript => frame_pointer::propose_javascript(view, frame, rule),
            Code => code::propose(view, frame, rule),
            LuaJit => luajit::propose(view, frame, frame.rule_address(), rule),
            Idiom => idiom::propose(view, frame, rule),
            Go => go::propose(view, frame, rule),
            Entry => entry::propose(view, frame, rule),
            Leaf => leaf::propose(view, frame, rule),
            OwnRecord => frame_pointer::propose_own(view, frame, rule),
            AnyRecord => frame_pointer::propose_any(view, frame, rule),
        }
    }
}

/// The way out of `frame`, whose rule is left in `rule`, or why there is none.
#[inline(always)]
pub(super) fn way_out<A: Arch, T: Task>(
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Result<Verified, End> {
    // EHABI describes a function's body, and a running frame may be in its prologue or epilogue.
    let is_ehabi = A::THUMB_FP.is_some()
        && frame.pc_is_exact
        && view.regions.find(frame.pc, rule) == Found::Rule(Format::Ehabi);
    let better: &[Source] = match is_ehabi {
        true => &[Code],
        false if view.checks_table_rules && table::leads_to_no_call(view, frame, rule) => {
            BEFORE_SUSPECT_RULE
        }
        false => &[],
    };
    if let Some(found) = first_to_pass(better, view, frame, rule) {
        return found;
    }
    let (lack, sources) = match trial::exact_way_out(view, frame, rule) {
        Err(end @ (End::NoRule | End::UnsupportedRule)) => {
            match go::end_at::<A>(view.task(), frame) {
                Some(end) => return Err(end),
                None => (end, WITHOUT_RULE),
            }
        }
        Err(end @ (End::BadPc | End::BadSp)) => (end, AFTER_WRONG_RULE),
        result => return result,
    };
    first_to_pass(sources, view, frame, rule)
        .unwrap_or_else(|| Err(outermost::end_at(view, frame, lack, rule)))
}

#[inline(never)]
fn first_to_pass<A: Arch, T: Task>(
    sources: &[Source],
    view: &mut View<'_, A, T>,
    frame: &Frame,
    rule: &mut Rule,
) -> Option<Result<Verified, End>> {
    for source in sources {
        match source
            .propose(view, frame, rule)
            .map(|proposal| verify(view, frame, proposal, rule))
        {
            Some(Ok(verified)) => return Some(Ok(verified)),
            // The walk will come back with all registers.
            Some(Err(End::LostRegister)) if frame.has_skipped_registers => {
                return Some(Err(End::LostRegister))
            }
            _ => {}
        }
    }
    None
}
