// SPDX-License-Identifier: GPL-2.0

//! Counting the judge's findings.

use crate::code::Codes;
use framewalk::Address;
use std::{collections::BTreeMap, fmt, ops::AddAssign};

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub exact: u64,
    /// True as far as they go.
    pub short: u64,
    pub wrong: u64,
}

impl Counts {
    pub fn all(&self) -> u64 {
        self.exact + self.short + self.wrong
    }

    /// The share that is exact, in per cent.
    pub fn percent(&self) -> f64 {
        100.0 * self.exact as f64 / self.all() as f64
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.exact += other.exact;
        self.short += other.short;
        self.wrong += other.wrong;
    }
}

/// The finding at one instruction.
pub(super) struct Step {
    counts: Counts,
    covered: bool,
    by_leaf: bool,
    /// For a miss: the function that was unwound wrongly, and where in its file.
    culprit: Option<(String, u64)>,
}

impl Step {
    pub(super) fn is_miss(&self) -> bool {
        self.counts.short + self.counts.wrong != 0
    }

    /// `truth` is the whole stack if `whole`, and else its innermost frames.
    pub(super) fn new(
        truth: &[u64],
        chain: &[u64],
        whole: bool,
        covered: bool,
        by_leaf: bool,
        codes: &Codes,
    ) -> Self {
        let agreed = truth.iter().zip(chain).take_while(|(a, b)| a == b).count();
        let exact = agreed == truth.len() && (!whole || agreed == chain.len());
        let short = !exact && agreed == chain.len();
        let culprit = (!exact).then(|| {
            let address = Address(truth[agreed.saturating_sub(1)]);
            codes.at(address).map_or(("?".into(), address.0), |code| {
                let function = code.function(address).unwrap_or("?".into());
                let rule = if code.has_rule(address.minus((agreed > 1).into())) {
                    ""
                } else {
                    ", which has no CFI"
                };
                (
                    format!("{function} in {}{rule}", code.file()),
                    code.offset(address).0,
                )
            })
        });
        let counts = Counts {
            exact: exact.into(),
            short: short.into(),
            wrong: (!exact && !short).into(),
        };
        Self {
            counts,
            covered,
            by_leaf,
            culprit,
        }
    }
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub overall: Counts,
    /// At instructions that have a rule.
    pub covered: Counts,
    /// Where the leaf method was used.
    pub by_leaf: Counts,
    /// Inside `longjmp` and an exception's final jump, where the CFI describes the destination.
    pub left_out: u64,
    /// By function: the misses, and the file offset of the first.
    pub misses: BTreeMap<String, (Counts, u64)>,
}

impl Verdict {
    pub(super) fn count(&mut self, step: Step) {
        self.overall += step.counts;
        if step.covered {
            self.covered += step.counts;
        }
        if step.by_leaf {
            self.by_leaf += step.counts;
        }
        if let Some((function, offset)) = step.culprit {
            self.misses
                .entry(function)
                .or_insert((Counts::default(), offset))
                .0 += step.counts;
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.overall += other.overall;
        self.covered += other.covered;
        self.by_leaf += other.by_leaf;
        self.left_out += other.left_out;
        for (function, (counts, offset)) in other.misses {
            self.misses
                .entry(function)
                .or_insert((Counts::default(), offset))
                .0 += counts;
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            overall,
            covered,
            by_leaf,
            left_out,
            misses,
        } = self;
        write!(
            f,
            "{} steps, {:.4}% exact ({:.4}% with CFI), ",
            overall.all(),
            overall.percent(),
            covered.percent()
        )?;
        write!(
            f,
            "{} cut short, {} wrong, {left_out} left out; ",
            overall.short, overall.wrong
        )?;
        write!(
            f,
            "leaf method used {} times, {} wrong",
            by_leaf.all(),
            by_leaf.wrong
        )?;
        misses.iter().try_for_each(|(function, (counts, offset))| {
            write!(
                f,
                "\n  {} short, {} wrong: {function}, first at offset {offset:#x}",
                counts.short, counts.wrong
            )
        })
    }
}
