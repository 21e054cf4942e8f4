// SPDX-License-Identifier: GPL-2.0

//! In the guest: the share of frames with names in Debian's own programs, before and after their
//! debug files are installed, and whether those names are perf's.

use anyhow::{ensure, Context, Result};
use clap::Parser;
use framewalk_testing::shell;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Has `report` show the frames that perf does.
const NATIVE: &str = r"--interpreter-frames --hide '\.py$|^<.*>$'";

/// The goal for the frames that are neither named nor told apart as a function, in per cent.
const GOAL: f64 = 1.0;

const PREPARE: &str = r#"mount -t tmpfs none /usr/lib/debug; mkdir -m 777 /tmp/names; cd /tmp/names
    cat /usr/lib/python3*/[a-m]*.py > text; for i in $(seq 300); do cat /etc/profile; done > script"#;

/// Each program, and a script that keeps it busy. `$more` has those that the guest lacks.
const PROGRAMS: [(&str, &str); 7] = [
    ("gzip", "cat text text text | gzip -9"),
    (
        "sqlite3",
        "sqlite3 :memory: 'create table t as select value a, hex(randomblob(9)) b from generate_series(1, 60000);
            create index i on t(b); select count(distinct substr(b, 1, 3)), sum(a) from t'",
    ),
    (
        "python3",
        r#"python3 -S -c 'import json, re
for _ in range(600): re.findall("[a-z]+", json.dumps(json.loads(json.dumps([{"key": i} for i in range(99)]))))'"#,
    ),
    (
        "git",
        "git init -q repo; cd repo; git config user.name a; git config user.email a@example.org
        for key in 1 2 3; do sort -k $key ../text > file; git add file; git commit -qm $key; done; git log -p; git gc -q",
    ),
    (
        "redis-server",
        "$more/bin/redis-server --port 0 --unixsocket socket --save '' & until [ -S socket ]; do sleep 0.1; done
        $more/bin/redis-benchmark -q -s socket -n 20000 -P 20 -r 9999 -t set,get,lpush,zadd,hset; kill $!; wait",
    ),
    (
        "postgres",
        "run=$(echo setpriv --reuid nobody --regid nogroup --clear-groups $more/lib/postgresql/*/bin)
        $run/initdb --no-sync --no-locale db
        echo 'select count(distinct md5(a::text)) from generate_series(1, 50000) a' | $run/postgres --single -D db postgres",
    ),
    ("shfmt", "for i in $(seq 20); do $more/bin/shfmt script; done"),
];

#[derive(Parser)]
struct Options {
    /// The root with the programs that the guest lacks, and with the debug files
    root: String,
}

/// How many of a program's frames have no name, and how many have only their file's, in per cent.
fn unnamed(program: &str) -> Result<String> {
    let folded = shell(&format!(
        "framewalk report --no-inline {NATIVE} --only process={program} --folded - {program}.data"
    ))?;
    let (mut all, mut apart, mut bare) = (0.0, 0.0, 0.0);
    for (stack, weight) in folded.lines().filter_map(|it| it.rsplit_once(' ')) {
        // A stack starts with its thread, and one that is not whole with marks too.
        let is_broken = stack.starts_with("[broken stacks]");
        let roots = 1 + usize::from(stack.starts_with('[')) + usize::from(is_broken);
        for frame in stack.split(';').skip(roots) {
            let weight: f64 = weight.parse()?;
            all += weight;
            match frame.starts_with('[') {
                true if frame.contains("+0x") => apart += weight,
                true => bare += weight,
                false => {}
            }
        }
    }
    let [apart, bare] = [apart, bare].map(|it| 100.0 * it / all);
    let verdict = if bare < GOAL { "" } else { " MISSED" };
    Ok(format!(
        "{apart:.2}% known by their offsets, {bare:.2}% by their files alone{verdict}"
    ))
}

/// For each thread, the functions of each sample from the innermost on.
fn our_stacks(program: &str) -> Result<HashMap<String, Vec<Vec<String>>>> {
    let written = shell(&format!(
        "framewalk report --no-inline {NATIVE} --firefox - {program}.data"
    ))?;
    let (profile, mut threads) = (
        serde_json::from_str::<Value>(&written)?,
        HashMap::<_, Vec<_>>::new(),
    );
    for thread in profile["threads"].as_array().context("no threads")? {
        let cell =
            |table: &str, column: &str, row: u64| thread[table][column][row as usize].as_u64();
        let function = |stack| {
            let function = cell("frameTable", "func", cell("stackTable", "frame", stack)?)?;
            thread["stringArray"][cell("funcTable", "name", function)? as usize]
                .as_str()
                .map(String::from)
        };
        // A thread that has had several names comes once for each, as 7, 7.1 and so on.
        let tid = thread["tid"]
            .as_str()
            .and_then(|it| it.split('.').next())
            .context("no tid")?;
        let samples = thread["samples"]["stack"]
            .as_array()
            .context("no samples")?;
        threads
            .entry(tid.into())
            .or_default()
            .extend(samples.iter().map(|it| {
                let stacks =
                    std::iter::successors(it.as_u64(), |&it| cell("stackTable", "prefix", it));
                stacks.filter_map(function).collect()
            }));
    }
    Ok(threads)
}

/// Whether two symbols have one address in a file or in its debug file.
fn are_aliases(file: &str, names: [&str; 2]) -> Result<bool> {
    let addresses = shell(&format!(
        r#"id=$(readelf -n {file} | sed -n 's|.*Build ID: \(..\)|\1/|p'); debug=/usr/lib/debug/.build-id/$id.debug
        {{ nm -D {file}; [ ! -e $debug ] || nm $debug; }} | sed 's/@.*//' | awk '$3 == "{}" || $3 == "{}"' | cut -d' ' -f1,3 | sort -u | cut -d' ' -f1"#,
        names[0], names[1]
    ))?;
    Ok(BTreeSet::from_iter(addresses.lines()).len() < addresses.lines().count())
}

/// Compares each frame that perf names, and prints those that are of another function.
fn compare_with_perf(program: &str) -> Result<()> {
    let script = shell(&format!(
        "perf script -i {program}.data --no-inline --max-stack 1024 -F tid,ip,sym,dso"
    ))?;
    let mut ours: HashMap<_, _> = our_stacks(program)?
        .into_iter()
        .map(|(tid, it)| (tid, it.into_iter()))
        .collect();
    let (mut named, mut others) = (0, BTreeMap::<_, u64>::new());
    for mut lines in script.split_terminator("\n\n").map(str::lines) {
        let tid = lines.next().context("no sample")?.trim();
        let functions = ours
            .get_mut(tid)
            .and_then(Iterator::next)
            .context("a sample is missing")?;
        for (line, function) in lines.zip(functions) {
            let (_, rest) = line.trim().split_once(' ').context("no symbol")?;
            let (symbol, file) = rest
                .trim_end_matches(')')
                .rsplit_once(" (")
                .context("no file")?;
            let symbol = if symbol.ends_with("@plt") {
                symbol
            } else {
                symbol.split('@').next().unwrap_or(symbol)
            };
            named += u64::from(symbol != "[unknown]");
            if symbol != "[unknown]" && symbol != function {
                *others.entry((file, symbol, function)).or_default() += 1;
            }
        }
    }
    others.retain(|(file, theirs, ours), _| !are_aliases(file, [theirs, ours]).unwrap_or(false));
    println!(
        "  perf names {named} frames, and {} as another function",
        others.values().sum::<u64>()
    );
    for ((file, theirs, ours), count) in others {
        println!("    {count} in {file}: {theirs} by perf, {ours} by report");
    }
    Ok(())
}

fn main() -> Result<()> {
    let Options { root } = Options::parse();
    ensure!(shell("uname -m")?.trim() == "x86_64", "this takes x86-64");
    shell(PREPARE)?;
    std::env::set_current_dir("/tmp/names")?;
    for (program, script) in PROGRAMS {
        std::fs::write("work", format!("export more={root}/usr LD_LIBRARY_PATH=/usr/lib/x86_64-linux-gnu:{root}/usr/lib/x86_64-linux-gnu\n{script}"))?;
        shell(&format!("framewalk record -q -N --no-bpf-event -e cpu-clock:u -F 199 -o {program}.data -- bash -e work"))?;
        println!("{program}: {}", unnamed(program)?);
    }
    println!("With the debug files of the C library and of Python:");
    shell(&format!("mount --bind {root}/usr/lib/debug /usr/lib/debug"))?;
    for (program, _) in PROGRAMS {
        println!("{program}: {}", unnamed(program)?);
        compare_with_perf(program)?;
    }
    Ok(())
}
