// SPDX-License-Identifier: GPL-2.0

//! In the guest: `demo CHAIN-SUBJECT` profiles some programs three ways, and leaves two flame
//! graphs in the current directory.

use anyhow::Result;
use framewalk_testing::{module, profile::Profile, shell};
use inferno::flamegraph;
use std::fs;

const SCRIPT: &str = r#"
import json, re
def load(): return json.loads(json.dumps([{"n": str(i * i)} for i in range(50)], indent=1))
def clean(word): return re.sub("1+", "-", word["n"])
def rank(words): return sorted(words, key=clean)
for _ in range(300): rank(load())
"#;
const PYTHON: &str = "python3 -S /tmp/words.py";
const SQL: &str =
    "sqlite3 :memory: 'with recursive n(i) as (select 1 union all select i + 1 from n limit 150000)
    select count(distinct i % 977) from n'";

/// What the subject has, in place of `.eh_frame`.
const SUBJECT: &str = match cfg!(target_arch = "arm") {
    true => ".debug_frame",
    false => "SFrame only",
};

fn draw(folded: &str, unit: &str, title: &str, file: &str) -> Result<()> {
    let mut options = flamegraph::Options::default();
    (options.title, options.deterministic, options.min_width) = (title.into(), true, 0.5);
    options.count_name = unit.into();
    Ok(flamegraph::from_lines(
        &mut options,
        folded.lines(),
        fs::File::create(file)?,
    )?)
}

fn main() -> Result<()> {
    let sample = std::env::args().nth(1).unwrap_or_default() + " 150";
    shell("head -c 1500000 /usr/bin/python3 > /tmp/input")?;
    fs::write("/tmp/words.py", SCRIPT)?;
    let programs = [
        ("python3", PYTHON),
        ("gzip", "gzip -9 -c /tmp/input"),
        ("sqlite3", SQL),
        (SUBJECT, &sample),
    ];

    println!("\nWhole stacks, and bytes per sample\n");
    println!(
        "{:12} {:>18} {:>18} {:>18}",
        "", "frame pointers", "dwarf", "framewalk"
    );
    let mut pythons = Vec::new();
    for (name, command) in programs {
        module::unload()?;
        let (stock, dwarf) = (
            Profile::record("", "-g", command)?,
            Profile::record("", "--call-graph dwarf", command)?,
        );
        module::reload("")?;
        let ours = Profile::record("framewalk run --", "-g", command)?;
        let cell = |profile: &Profile| {
            format!(
                "{:.1}% {:>7} B",
                profile.percent_whole(),
                profile.bytes_per_sample()
            )
        };
        println!(
            "{name:12} {:>18} {:>18} {:>18}",
            cell(&stock),
            cell(&dwarf),
            cell(&ours)
        );
        anyhow::ensure!(
            ours.percent_whole() >= 99.0,
            "framewalk has failed on {name}"
        );
        if name == "python3" {
            pythons = vec![("frame pointers", stock), ("framewalk", ours)];
        }
    }

    for (method, profile) in &pythons {
        let stack = profile
            .stacks
            .iter()
            .rev()
            .find(|stack| stack[0] == "_PyEval_EvalFrameDefault");
        println!("\nA sample of python3 with {method}:");
        stack
            .into_iter()
            .flatten()
            .for_each(|function| println!("    {function}"));
    }

    let fold = |stack: &Vec<String>| Vec::from_iter(stack.iter().rev().cloned()).join(";") + " 1";
    let before = Vec::from_iter(pythons[0].1.stacks.iter().map(fold)).join("\n");
    draw(
        &before,
        "samples",
        "python3 under perf record -g",
        "before.svg",
    )?;
    let record = "framewalk record -q -N --no-bpf-event -o /tmp/perf.data -e cpu-clock:u -F 499";
    let after = shell(&format!("{record} --folded - -- {PYTHON}"))?;
    draw(&after, "ns", "python3 under framewalk record", "after.svg")
}
