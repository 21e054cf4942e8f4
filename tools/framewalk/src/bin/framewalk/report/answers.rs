// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `--peek`, `--list` and `--tags` print.

use super::text::{headline, in_file};
use crate::output::{share, Output, BOLD};
use framewalk::Result;
use framewalk_profile::{
    filter::Regex,
    profile::Profile,
    questions::{self, Detail, Share},
    summary::Totals,
};
use serde::Serialize;
use std::{collections::BTreeMap, path::PathBuf};

#[derive(Serialize)]
struct Functions<'a> {
    #[serde(flatten)]
    totals: Totals<'a>,
    functions: Vec<Detail<'a>>,
}

#[derive(Serialize)]
struct Labels<'a> {
    #[serde(flatten)]
    totals: Totals<'a>,
    labels: BTreeMap<&'a str, Vec<Share<'a>>>,
}

/// A heading, and a line for each of the first `top`.
fn table(heading: &str, rows: &[Share<'_>], all: u64, top: usize) -> String {
    let lines = rows
        .iter()
        .take(top)
        .map(|it| format!("\n{:>7}  {}", share(it.weight, all), it.name));
    match rows.len().saturating_sub(top) {
        _ if rows.is_empty() => String::new(),
        0 => format!("\n{heading}{}", String::from_iter(lines)),
        more => format!(
            "\n{heading}{}\n         and {more} more",
            String::from_iter(lines)
        ),
    }
}

/// Prints the first `top` functions that match, each with what `body` makes of it and of the
/// profile's weight.
fn show_functions(
    profile: &Profile,
    pattern: &Regex,
    sources: &[PathBuf],
    top: usize,
    out: &mut Output,
    body: impl Fn(&Detail<'_>, u64) -> String,
) -> Result {
    let mut functions = questions::details(profile, pattern);
    functions.truncate(top);
    functions.iter_mut().for_each(|it| it.read_source(sources));
    let answer = Functions {
        totals: Totals::of(profile),
        functions,
    };
    out.item(&answer, || {
        let (mut text, all) = (headline(&answer.totals), answer.totals.weight);
        if answer.functions.is_empty() {
            text += "\nno function matches";
        }
        for it in &answer.functions {
            let (file, own, total) = (
                in_file(it.function, it.file),
                share(it.own, all),
                share(it.total, all),
            );
            text += &format!(
                "\n\n{BOLD}{}{BOLD:#}{file}: {own} own, {total} total",
                it.function
            );
            text += &body(it, all);
        }
        text
    })
}

pub fn peek(
    profile: &Profile,
    pattern: &Regex,
    sources: &[PathBuf],
    top: usize,
    out: &mut Output,
) -> Result {
    show_functions(profile, pattern, sources, top, out, |it, all| {
        table("called by", &it.callers, all, top) + &table("calls", &it.callees, all, top)
    })
}

pub fn list(
    profile: &Profile,
    pattern: &Regex,
    sources: &[PathBuf],
    top: usize,
    out: &mut Output,
) -> Result {
    show_functions(profile, pattern, sources, top, out, |function, all| {
        let mut text = String::new();
        for lines in function.lines.chunk_by(|a, b| a.source == b.source) {
            text += &format!("\n    own   total  {}", lines[0].source);
            for it in lines {
                let (own, total, code) =
                    (share(it.own, all), share(it.total, all), it.text.as_deref());
                text += format!(
                    "\n{own:>7} {total:>7} {:>6}  {}",
                    it.line,
                    code.unwrap_or("")
                )
                .trim_end();
            }
        }
        match text.is_empty() {
            true => "\nit has no lines; those take a build with -g or its debug file".into(),
            false => text,
        }
    })
}

pub fn tags(profile: &Profile, top: usize, out: &mut Output) -> Result {
    let answer = Labels {
        totals: Totals::of(profile),
        labels: questions::labels(profile),
    };
    out.item(&answer, || {
        let tables = answer.labels.iter().map(|(key, values)| {
            table(
                &format!("\n{BOLD}{key}{BOLD:#}"),
                values,
                answer.totals.weight,
                top,
            )
        });
        headline(&answer.totals) + &String::from_iter(tables)
    })
}
