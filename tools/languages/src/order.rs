// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Where each frame of a language stands among the native frames of its stack.
//!
//! A JIT's frame says which native frame it is. An interpreter's frames come in groups, one for
//! each call of its loop, which are paired with the native frames of that loop.

use framewalk_unwind::{
    recipe::{Frame, Outcome, NO_NATIVE},
    End,
};

/// What a recipe has listed for one sample.
pub struct List<'a> {
    pub outcome: Outcome,
    /// Innermost first.
    pub frames: &'a [Frame],
    /// The number of native frames, and why there are no more.
    pub natives: u32,
    pub end: End,
    /// The index of the innermost native frame in the runtime's file.
    pub anchor: Option<u32>,
}

/// The frames from the outermost on, each with the number of native frames up to and including its
/// own. One with no name only marks a native frame as the runtime's. Returns `None` for a list that
/// was caught half-updated.
pub fn arrange(list: &List<'_>) -> Option<Vec<(u32, Frame)>> {
    let depth = |native: u32| list.natives.saturating_sub(native);
    let (mut arranged, mut calls, mut loops) = (
        Vec::with_capacity(list.frames.len() + 1),
        Vec::new(),
        Vec::new(),
    );
    let mut call = Vec::new();
    for &frame in list.frames {
        match (frame.name, frame.native) {
            (0, NO_NATIVE) => calls.push(std::mem::take(&mut call)),
            (_, NO_NATIVE) => call.push(frame),
            (name, native) => {
                loops.extend((name == 0).then(|| depth(native)));
                arranged.push((depth(native), frame));
            }
        }
    }
    match list.outcome {
        Outcome::Whole if call.is_empty() => {}
        Outcome::Cut => calls.push(call),
        _ => return None,
    }

    // Both from the innermost on. A call that is starting or ending has only its frames or only its
    // loop, so the pairing starts at the outer end, if both lists reach that.
    loops.sort_by_key(|&it| std::cmp::Reverse(it));
    let is_whole =
        matches!(list.end, End::Complete | End::Uncertain) && list.outcome == Outcome::Whole;
    let innermost = list.anchor.map_or(list.natives, depth);
    for (index, call) in calls.iter().enumerate() {
        let depth = match is_whole {
            true => (index + loops.len())
                .checked_sub(calls.len())
                .map_or(innermost, |it| loops[it]),
            false => loops.get(index).copied().unwrap_or(0),
        };
        arranged.extend(call.iter().map(|&frame| (depth, frame)));
    }
    arranged.extend(list.anchor.map(|it| (depth(it), Frame::default())));
    arranged.reverse();
    arranged.sort_by_key(|it| it.0);
    Some(arranged)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `text` has a letter for each frame, `|` at the end of each call, and a digit for each native
    /// frame of the loop, of which there are 9 in all. The result has each letter and its depth.
    fn arranged(text: &str, end: End) -> Option<String> {
        let frame = |letter: char| Frame {
            name: if letter.is_alphabetic() {
                letter.into()
            } else {
                0
            },
            position: 0,
            native: letter.to_digit(10).unwrap_or(NO_NATIVE),
        };
        let list = List {
            outcome: Outcome::Whole,
            frames: &Vec::from_iter(text.chars().map(frame)),
            natives: 9,
            end,
            anchor: Some(1),
        };
        let named = arrange(&list)?.into_iter().filter(|it| it.1.name != 0);
        let words = named.map(|(depth, it)| format!("{}{depth}", it.name as u8 as char));
        Some(Vec::from_iter(words).concat())
    }

    #[test]
    fn calls_are_paired_from_the_outside() {
        let whole = |text| arranged(text, End::Complete).unwrap();
        assert_eq!(whole("63dc|ba|"), "a3b3c6d6");
        // The loop has been entered, and has no frame yet. Then the other way round.
        assert_eq!(whole("36ba|"), "a3b3");
        assert_eq!(whole("6c|ba|"), "a3b3c8");
    }

    #[test]
    fn a_short_native_stack_pairs_from_the_inside() {
        assert_eq!(arranged("3c|ba|", End::DepthLimit).unwrap(), "a0b0c6");
    }

    #[test]
    fn a_list_that_ends_in_no_call_is_dropped() {
        assert_eq!(arranged("36c|ba", End::Complete), None);
    }
}
