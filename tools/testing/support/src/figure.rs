// SPDX-License-Identifier: GPL-2.0

//! A measured figure, and its place in the manual.
//!
//! A benchmark prints each as a line, which is also a comment in KTAP. The program `figures` reads
//! those lines, and writes each figure into its table.

use std::fmt::Display;

const START: &str = "# figure: ";
const BAR: &str = " | ";

/// A cell of the table that follows the comment `.. figures: TABLE` in the manual.
#[derive(Debug, PartialEq)]
pub struct Cell {
    pub table: String,
    /// The text in the row's first column.
    pub row: String,
    /// The column's heading.
    pub column: String,
}

pub fn cell(table: &str, row: impl Display, column: impl Display) -> Cell {
    Cell {
        table: table.into(),
        row: row.to_string(),
        column: column.to_string(),
    }
}

/// Three digits or so, with commas between the thousands.
fn rounded(value: f64) -> String {
    match value.abs() {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        ..999.5 => format!("{value:.0}"),
        _ => {
            let whole = value.round();
            let thousands = (whole / 1000.0).trunc();
            let rest = (whole % 1000.0).abs();
            match thousands.abs() < 1000.0 {
                true => format!("{thousands},{rest:03}"),
                false => format!("{},{rest:03}", rounded(thousands)),
            }
        }
    }
}

impl Cell {
    pub fn says(&self, text: impl Display) {
        let Self { table, row, column } = self;
        println!("{START}{table}{BAR}{row}{BAR}{column}{BAR}{text}");
    }

    pub fn is(&self, value: f64) {
        self.says(rounded(value));
    }

    pub fn at_least(&self, value: f64, target: f64) {
        self.against(value, value >= target, format!("at least {target}"));
    }

    pub fn at_most(&self, value: f64, target: f64) {
        self.against(value, value <= target, format!("at most {target}"));
    }

    fn against(&self, value: f64, is_met: bool, target: String) {
        let missed = if is_met { "" } else { ", missed" };
        self.says(format!("{}{missed}{BAR}{target}", rounded(value)));
    }

    /// The cell and its text, if `line` is one that [`Self::says`] has printed.
    pub fn parse(line: &str) -> Option<(Self, &str)> {
        let mut parts = line.strip_prefix(START)?.split(BAR);
        let cell = cell(parts.next()?, parts.next()?, parts.next()?);
        Some((cell, parts.next()?))
    }
}

#[test]
fn numbers_are_rounded_and_grouped() {
    let values = [0.884, -1.974, 9.996, 18.64, 999.6, 4624.4, 1_068_092.0];
    let texts = [
        "0.88",
        "-1.97",
        "10.0",
        "18.6",
        "1,000",
        "4,624",
        "1,068,092",
    ];
    assert_eq!(values.map(rounded), texts);
}
