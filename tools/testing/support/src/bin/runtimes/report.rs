// SPDX-License-Identifier: GPL-2.0

//! The results: a line of KTAP for each goal, and the figures.

use crate::{
    measure::{Score, Scores},
    options::Walker,
    rows::Row,
};
use framewalk_testing::{figure::cell, module};

/// How many points the share that is called complete may be from the share that is right.
const CANDOUR: f64 = 2.0;

#[derive(Default)]
pub struct Report {
    checks: usize,
    pub failures: usize,
}

fn percent(count: usize, score: &Score) -> f64 {
    100.0 * count as f64 / score.samples as f64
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
        let figure = |column| cell("runtimes", format!("``{}``", row.name), column);
        for (walker, score) in scores {
            let (right, part) = (
                percent(score.right, score),
                percent(score.reach_loop, score),
            );
            let text = match score.reach_loop > score.right {
                true => format!("{right:.1} ({part:.1})"),
                false => format!("{right:.1}"),
            };
            match walker {
                Walker::Framewalk => figure(module::kernel()).says(text),
                Walker::FramePointers => figure("Frame pointers").says(text),
                Walker::Dwarf => figure("Dwarf mode").says(text),
            }
        }
        if let Some(ours) = scores.get(&Walker::Framewalk) {
            figure("``complete``").says(format!("{:.1}", percent(ours.complete, ours)));
            let elsewhere = ours.elsewhere.map_or("some".into(), |it| it.to_string());
            println!(
                "# {elsewhere} samples in other threads, {} ticks left out",
                ours.left_out
            );
        }
    }

    pub fn finish(&self) {
        println!("1..{}", self.checks);
    }
}
