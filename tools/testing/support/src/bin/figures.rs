// SPDX-License-Identifier: GPL-2.0

//! `figures PAGE...` copies a benchmark's output, and writes the figures in it into those pages of
//! the manual. It fails if a figure has no cell there, so neither side can change without the
//! other.

use anyhow::{ensure, Context, Result};
use framewalk_testing::figure::Cell;
use std::{fs, io};

/// The rows of a simple table of reStructuredText, whose first and last lines are `lines`' own.
fn rows(lines: &[&str]) -> Vec<Vec<String>> {
    let border = lines[0];
    let mut starts = vec![0];
    starts.extend(border.match_indices(" =").map(|(at, _)| at + 1));
    let cells = |line: &&str| {
        let ends = starts[1..].iter().chain([&usize::MAX]);
        let text = |(&start, &end)| String::from_iter(line.chars().take(end).skip(start));
        let cells = starts.iter().zip(ends).map(text);
        cells.map(|text| text.trim().to_owned()).collect()
    };
    let rows = lines.iter().filter(|&&line| line != border);
    rows.map(cells).collect()
}

/// The lines of a table whose first row has the headings.
fn layout(rows: &[Vec<String>]) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len()).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let pad = |(text, &width)| format!("{text:width$}");
        let cells = Vec::from_iter(row.iter().zip(&widths).map(pad));
        cells.join("  ").trim_end().to_owned()
    };
    let border = line(&widths.iter().map(|&width| "=".repeat(width)).collect());
    let mut lines = vec![border.clone(), line(&rows[0]), border.clone()];
    lines.extend(rows[1..].iter().map(line).chain([border]));
    lines
}

/// `page` with `text` in `cell`, or `None` if it does not have that table.
fn written(page: &str, cell: &Cell, text: &str) -> Result<Option<String>> {
    let lines: Vec<_> = page.lines().collect();
    let mark = format!(".. figures: {}", cell.table);
    let Some(first) = lines.iter().position(|&line| line == mark).map(|at| at + 2) else {
        return Ok(None);
    };
    let mut borders = (first..lines.len()).filter(|&at| lines[at] == lines[first]);
    let last = borders.nth(2).context("no table follows its mark")?;

    let mut rows = rows(&lines[first..=last]);
    let column = rows[0].iter().position(|heading| *heading == cell.column);
    let row = rows[1..].iter_mut().find(|row| row[0] == cell.row);
    row.context("no such row")?[column.context("no such column")?] = text.into();
    let parts = [
        lines[..first].join("\n"),
        layout(&rows).join("\n"),
        lines[last + 1..].join("\n"),
    ];
    Ok(Some(parts.join("\n").trim_end().to_owned() + "\n"))
}

fn write(paths: &[String], cell: &Cell, text: &str) -> Result<()> {
    for path in paths {
        if let Some(page) = written(&fs::read_to_string(path)?, cell, text)? {
            return Ok(fs::write(path, page)?);
        }
    }
    anyhow::bail!("no such table")
}

fn main() -> Result<()> {
    let paths: Vec<_> = std::env::args().skip(1).collect();
    let mut failures = 0;
    for line in io::stdin().lines() {
        let line = line?;
        println!("{line}");
        let Some((cell, text)) = Cell::parse(&line) else {
            continue;
        };
        // The benchmark runs on, since its other figures take long to get.
        if let Err(error) = write(&paths, &cell, text) {
            eprintln!("error: {error}: {cell:?}");
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} figures are not in the manual");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = "Before.

.. figures: walk

======  =====  ======
Stacks  Speed  Target
======  =====  ======
hot     5.1    5
a × b
======  =====  ======

After.
";

    fn page_after(line: &str) -> Result<Option<String>> {
        let (cell, text) = Cell::parse(line).unwrap();
        written(PAGE, &cell, text)
    }

    #[test]
    fn a_figure_replaces_its_cell_and_nothing_else() {
        let page = page_after("# figure: walk | hot | Speed | 4.70, missed | at least 5");
        let expected = "Before.

.. figures: walk

======  ============  ======
Stacks  Speed         Target
======  ============  ======
hot     4.70, missed  5
a × b
======  ============  ======

After.
";
        assert_eq!(page.unwrap().unwrap(), expected);
        let page = page_after("# figure: walk | a × b | Target | 3");
        assert_eq!(
            page.unwrap().unwrap(),
            PAGE.replace("a × b", "a × b          3")
        );
    }

    #[test]
    fn a_figure_without_a_cell_is_not_written() {
        assert!(page_after("# figure: walk | cold | Speed | 1").is_err());
        assert!(page_after("# figure: walk | hot | Size | 1").is_err());
        assert_eq!(page_after("# figure: w | hot | Speed | 1").unwrap(), None);
    }
}
