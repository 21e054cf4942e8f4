// SPDX-License-Identifier: GPL-2.0

//! Counting the judge's findings.

use super::step::Step;
use crate::code::Codes;
use anyhow::{ensure, Result};
use framewalk::{Address, End};
use std::{collections::BTreeMap, fmt, ops::AddAssign};

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub exact: u64,
    /// True as far as they go.
    pub short: u64,
    /// With a false frame.
    pub wrong: u64,
    /// Of the short and the wrong: those that were said to be complete.
    pub falsely_complete: u64,
    /// Those where the stock walker had the true stack.
    pub stock_right: u64,
    /// Those where it had more true frames, whether or not it had all.
    pub stock_further: u64,
}

impl Counts {
    pub fn all(&self) -> u64 {
        self.exact + self.short + self.wrong
    }

    /// The share that is exact, in per cent.
    pub fn percent(&self) -> f64 {
        self.share(self.exact)
    }

    /// The share of `steps`, in per cent.
    pub fn share(&self, steps: u64) -> f64 {
        100.0 * steps as f64 / self.all() as f64
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.exact += other.exact;
        self.short += other.short;
        self.wrong += other.wrong;
        self.falsely_complete += other.falsely_complete;
        self.stock_right += other.stock_right;
        self.stock_further += other.stock_further;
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
    /// Left out because the true stack cannot be known, as in Go's scheduler.
    pub unknown: u64,
    /// The times that Go's scheduler was left out as a whole, without a step.
    pub skipped: u64,
    /// Mid-run windows that began in a caller of the point that was aimed at.
    pub early: u64,
    /// By function: the misses, and the file offset of the first.
    pub misses: BTreeMap<String, (Counts, u64)>,
    /// The first misses in full, one for each address that is to blame and each end.
    pub examples: Vec<((Address, End), String)>,
}

impl Verdict {
    /// Counts a step, and describes it if there are fewer than `examples`.
    pub(super) fn count(&mut self, step: Step, codes: &Codes, examples: usize) {
        let mut counts = Counts {
            exact: 1,
            ..Counts::default()
        };
        if let Some(miss) = step.miss {
            counts = Counts {
                exact: 0,
                short: (!miss.has_false_frame()).into(),
                wrong: miss.has_false_frame().into(),
                falsely_complete: (miss.end == End::Complete).into(),
                stock_right: miss.stock_is_right(codes).into(),
                stock_further: miss.stock_goes_further().into(),
            };
            let (function, offset) = miss.blame(codes);
            self.blame(function, counts, offset);
            let culprit = (miss.culprit(), miss.end);
            if self.examples.len() < examples && self.examples.iter().all(|e| e.0 != culprit) {
                self.examples.push((culprit, miss.describe(codes)));
            }
        }
        self.overall += counts;
        if step.covered {
            self.covered += counts;
        }
        if step.by_leaf {
            self.by_leaf += counts;
        }
    }

    fn blame(&mut self, function: String, counts: Counts, offset: u64) {
        let first = (Counts::default(), offset);
        self.misses.entry(function).or_insert(first).0 += counts;
    }

    pub fn merge(&mut self, other: Self) {
        self.overall += other.overall;
        self.covered += other.covered;
        self.by_leaf += other.by_leaf;
        self.left_out += other.left_out;
        self.unknown += other.unknown;
        self.skipped += other.skipped;
        self.early += other.early;
        self.examples.extend(other.examples);
        for (function, (counts, offset)) in other.misses {
            self.blame(function, counts, offset);
        }
    }

    /// Checks what holds for any program: `complete` is false at under 0.01% of the steps, and at
    /// none is the stock walker right where we are not.
    pub fn check_promises(&self) -> Result<()> {
        let all = &self.overall;
        ensure!(
            all.share(all.falsely_complete) < 0.01 && all.stock_right == 0,
            "of {} steps, {} were falsely complete, and at {} only the stock walker was right",
            all.all(),
            all.falsely_complete,
            all.stock_right
        );
        Ok(())
    }

    /// Checks that the stock walker never had more true frames. Where a library without frame
    /// pointers keeps it from ever being right, as under Node, only this can show a loss.
    pub fn check_nothing_is_lost(&self) -> Result<()> {
        let steps = self.overall.stock_further;
        ensure!(steps == 0, "the stock walker went further at {steps} steps");
        Ok(())
    }

    /// Checks what holds for code without unwind sections: at least 95% of the steps are exact, and
    /// at most 0.5% have a false frame.
    pub fn check_without_tables(&self) -> Result<()> {
        let (exact, wrong) = (
            self.overall.percent(),
            self.overall.share(self.overall.wrong),
        );
        ensure!(
            exact >= 95.0 && wrong <= 0.5,
            "{exact:.3}% of the steps were exact, and {wrong:.3}% had a false frame"
        );
        Ok(())
    }

    /// The figures, without the culprits.
    pub fn summary(&self) -> String {
        let all = &self.overall;
        let mut text = format!("{} steps, {:.4}% exact", all.all(), all.percent());
        if self.covered.all() != 0 {
            text += &format!(" ({:.4}% with CFI)", self.covered.percent());
        }
        text += &format!(
            ", {} cut short, {} wrong ({:.4}%), {} falsely complete; stock right at {}, further at \
             {}; left out {} in jumps, {} unknown; leaf method used {} times, {} wrong",
            all.short,
            all.wrong,
            all.share(all.wrong),
            all.falsely_complete,
            all.stock_right,
            all.stock_further,
            self.left_out,
            self.unknown,
            self.by_leaf.all(),
            self.by_leaf.wrong
        );
        if self.skipped != 0 {
            text += &format!("; Go's scheduler left out {} times", self.skipped);
        }
        if self.early != 0 {
            text += &format!("; {} began early", self.early);
        }
        text
    }
}

/// The summary and the worst culprits, or with `{:#}` all of them.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.summary())?;
        let mut misses: Vec<_> = self.misses.iter().collect();
        misses.sort_by_key(|(_, (counts, _))| {
            std::cmp::Reverse((counts.stock_right + counts.falsely_complete, counts.all()))
        });
        let shown = if f.alternate() { misses.len() } else { 12 };
        for (function, (counts, offset)) in misses.iter().take(shown) {
            write!(f, "\n  {} short, {} wrong", counts.short, counts.wrong)?;
            for (count, what) in [
                (counts.falsely_complete, "falsely complete"),
                (counts.stock_right, "stock right"),
                (counts.stock_further, "stock further"),
            ] {
                if count != 0 {
                    write!(f, ", {count} {what}")?;
                }
            }
            write!(f, ": {function}, first at offset {offset:#x}")?;
        }
        match misses.len().saturating_sub(shown) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more functions"),
        }
    }
}
