// SPDX-License-Identifier: GPL-2.0

//! Figures from profiles, by perf and by `framewalk report`.

use anyhow::Result;
use framewalk_testing::shell;
use serde_json::Value;

/// The samples in a file and the sum of their periods, as `perf report` has them.
pub fn recorded(file: &str) -> Result<(u64, u64)> {
    let rows = shell(&format!(
        "perf report -i {file} --stdio -q -g none --no-children --no-inline -F sample,period,comm"
    ))?;
    let row = |row: &str| {
        let mut numbers = row.split_whitespace().map(str::parse::<u64>);
        numbers.next()?.ok().zip(numbers.next()?.ok())
    };
    Ok(rows
        .lines()
        .filter_map(row)
        .fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1)))
}

/// The samples and their weight in JSON.
pub fn totals(report: &Value) -> (u64, u64) {
    let number = |name: &str| report[name].as_u64().unwrap();
    (number("samples"), number("weight"))
}

/// The folded stacks that `framewalk report` gives with these arguments.
pub fn fold(arguments: &str) -> Result<String> {
    shell(&format!("framewalk report --folded - {arguments}"))
}

/// The weight of the folded stacks that have some text.
pub fn weight_of(folded: &str, part: &str) -> u64 {
    let lines = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    lines
        .filter(|it| it.0.contains(part))
        .map(|it| it.1.parse::<u64>().unwrap())
        .sum()
}
