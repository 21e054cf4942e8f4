// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whether the user part of a stack is whole, and who says so.

use framewalk_unwind::End;
use std::hash::{Hash, Hasher};

/// How far a stack can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    /// It reaches the outermost frame.
    Whole,
    /// It looks whole, but frames may be missing.
    Uncertain,
    /// It is deeper than the callchain may be.
    Cut,
    /// It ends at a frame that could not be unwound.
    Broken,
}

impl Verdict {
    pub fn of(end: End) -> Self {
        match end {
            End::Complete => Self::Whole,
            End::Uncertain => Self::Uncertain,
            End::DepthLimit => Self::Cut,
            _ => Self::Broken,
        }
    }

    /// The frame under which the outputs gather such stacks.
    pub fn root(self) -> Option<&'static str> {
        match self {
            Self::Whole => None,
            Self::Uncertain => Some("[uncertain stacks]"),
            Self::Cut => Some("[cut stacks]"),
            Self::Broken => Some("[broken stacks]"),
        }
    }
}

/// What became of the user part of a stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Walk {
    /// The unwinder has said why it ended.
    Ended(End),
    /// The stack is judged by where it ends.
    Guessed(Verdict),
    /// There was none, as for a kernel thread, or nothing is known of it, as in another
    /// profiler's pprof file.
    #[default]
    Unknown,
}

impl Hash for Walk {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.verdict().hash(state);
    }
}

impl Walk {
    pub fn verdict(self) -> Option<Verdict> {
        match self {
            Self::Ended(end) => Some(Verdict::of(end)),
            Self::Guessed(verdict) => Some(verdict),
            Self::Unknown => None,
        }
    }

    /// The outermost frame of the outputs, unless the stack is whole.
    pub fn root(self) -> Option<&'static str> {
        self.verdict()?.root()
    }

    /// The frame that stands for the missing callers of a broken stack, such as `[no_rule]`.
    pub fn reason(self) -> Option<&'static str> {
        static FRAMES: std::sync::LazyLock<[String; End::ALL.len()]> =
            std::sync::LazyLock::new(|| End::ALL.map(|end| format!("[{}]", end.name())));
        match self {
            Self::Ended(end) if Verdict::of(end) == Verdict::Broken => Some(&FRAMES[end as usize]),
            _ => None,
        }
    }
}
