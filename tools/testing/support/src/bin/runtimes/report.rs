// SPDX-License-Identifier: GPL-2.0

//! The results: a line of KTAP for each goal, and the table.

use crate::{
    measure::{Score, Scores},
    options::Walker,
    rows::Row,
};

/// How many points the share that is called complete may be from the share that is right.
const CANDOUR: f64 = 2.0;

#[derive(Default)]
pub struct Report {
    checks: usize,
    pub failures: usize,
    lines: Vec<String>,
}

fn percent(count: usize, score: &Score) -> f64 {
    100.0 * count as f64 / score.samples as f64
}

/// Up to the bar, it is a row of the table in the manual.
fn line([name, goal, ours, complete, stock, dwarf, counts]: [&str; 7]) -> String {
    format!("# {name:14}  {goal:4}  {ours:12}  {complete:12}  {stock:14}  {dwarf:12} | {counts}")
}

impl Report {
    pub fn check(&mut self, holds: bool, what: &str) {
        self.checks += 1;
        self.failures += usize::from(!holds);
        let not = if holds { "" } else { "not " };
        println!("{not}ok {} runtimes.{what}", self.checks);
    }

    pub fn skip(&mut self, row: &Row, why: &str) {
        self.check(true, &format!("{} # SKIP {why}", row.name));
    }

    fn check_goals(&mut self, row: &Row, scores: &Scores) {
        let (name, Some(ours)) = (row.name, scores.get(&Walker::Framewalk)) else {
            return;
        };
        let (right, complete) = (percent(ours.right, ours), percent(ours.complete, ours));
        if let Some(goal) = row.goal {
            let what = format!("{name}.right # {right:.1}%, at least {goal}%");
            self.check(right >= goal, &what);
        }
        let wrong = percent(ours.falsely_complete, ours);
        self.check(
            wrong < 0.1,
            &format!("{name}.falsely_complete # {wrong:.2}%, under 0.1%"),
        );
        if let Some(points) = ours.disagreement {
            self.check(
                points <= 1.0,
                &format!("{name}.report # {points:.1} points from the counters"),
            );
        }
        if row.candid {
            let what = format!("{name}.complete # {complete:.1}%, within {CANDOUR} of {right:.1}%");
            self.check((complete - right).abs() <= CANDOUR, &what);
        }
    }

    pub fn add(&mut self, row: &Row, scores: &Scores) {
        self.check_goals(row, scores);
        let cell = |walker| {
            scores.get(&walker).map_or("-".into(), |score| {
                let (right, part) = (
                    percent(score.right, score),
                    percent(score.reach_loop, score),
                );
                match score.reach_loop > score.right {
                    true => format!("{right:.1} ({part:.1})"),
                    false => format!("{right:.1}"),
                }
            })
        };
        let ours = scores.get(&Walker::Framewalk);
        let complete = ours.map(|ours| format!("{:.1}", percent(ours.complete, ours)));
        let counts = (scores.values().next()).map(|first| {
            let elsewhere = first
                .elsewhere
                .map_or("-".into(), |count| count.to_string());
            format!("{}, {elsewhere}, {}", first.samples, first.left_out)
        });
        self.lines.push(line([
            &format!("``{}``", row.name),
            &row.goal.map_or("-".into(), |goal| goal.to_string()),
            &cell(Walker::Framewalk),
            complete.as_deref().unwrap_or("-"),
            &cell(Walker::FramePointers),
            &cell(Walker::Dwarf),
            &counts.unwrap_or_default(),
        ]));
    }

    pub fn finish(&self) {
        println!("#\n# Right stacks in percent. In brackets, right as far as the main loop.\n#");
        let counts = "samples, in other threads, ticks left out";
        let heads = [
            "",
            "goal",
            "framewalk",
            "complete",
            "frame pointers",
            "dwarf",
            counts,
        ];
        println!("{}\n{}", line(heads), self.lines.join("\n"));
        println!("1..{}", self.checks);
    }
}
