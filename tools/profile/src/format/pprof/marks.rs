// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How a pprof file holds the verdicts. `collect` stores such files, so these must stay readable.
//!
//! A stack that is not whole starts with the frames of [`Walk::root`] and [`Walk::reason`], which
//! every viewer shows. In a file with the comment [`HAS_VERDICTS`], the others are whole by the
//! unwinder's word, unless they are the kernel's alone or have one of two numeric labels.

use crate::{
    profile::Frame,
    verdict::{Verdict, Walk},
};
use framewalk_unwind::End;

/// pprof does not show a comment that starts with `#`.
pub const HAS_VERDICTS: &str = "#framewalk verdicts 1";
const GUESSED: &str = "framewalk::guessed";
const UNKNOWN: &str = "framewalk::unjudged";

/// Who has written a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    Framewalk,
    /// A release whose verdicts were all guesses.
    GuessingFramewalk,
    Other,
}

/// The key of the numeric label that a stack needs, given its outermost frame.
pub fn label(walk: Walk, outermost: Option<&Frame>) -> Option<&'static str> {
    match walk {
        Walk::Guessed(_) => Some(GUESSED),
        Walk::Unknown if outermost.is_some_and(|it| !it.is_kernel()) => Some(UNKNOWN),
        _ => None,
    }
}

/// The walk of a stack, and how many of its two outermost frames only stand for that.
pub fn walk(
    author: Author,
    outermost: [Option<&Frame>; 2],
    has_label: impl Fn(&str) -> bool,
) -> (Walk, usize) {
    let [root, reason] = outermost.map(|frame| frame.map(|it| &*it.function));
    let is_guess = author != Author::Framewalk || has_label(GUESSED);
    let ended = End::ALL.map(Walk::Ended).into_iter();
    let mut marked = ended.filter(|it| root.is_some() && it.root() == root);
    if let Some(walk) = marked
        .clone()
        .find(|it| reason.is_some() && it.reason() == reason)
    {
        return (walk, 2);
    }
    match marked.next() {
        Some(walk) if !is_guess && walk.reason().is_none() => (walk, 1),
        Some(walk) => (walk.verdict().map_or(walk, Walk::Guessed), 1),
        None if author == Author::Other || has_label(UNKNOWN) => (Walk::Unknown, 0),
        None if outermost[0].is_none_or(Frame::is_kernel) => (Walk::Unknown, 0),
        None if is_guess => (Walk::Guessed(Verdict::Whole), 0),
        None => (Walk::Ended(End::Complete), 0),
    }
}
