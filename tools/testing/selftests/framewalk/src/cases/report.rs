// SPDX-License-Identifier: GPL-2.0

//! `framewalk report`, and the formats that it shares with `record`.

use crate::{
    kernel,
    profiles::{fold, recorded, totals, weight_of},
    script::{assert_outcome, json, outcome, subject_line, QUICKLY},
    subject::{path, EXACT_CHAIN},
    user::AS_NOBODY,
    Skip, OPTIONS,
};
use anyhow::{Context, Result};
use framewalk_testing::{module, shell};
use serde_json::Value;
use std::{collections::BTreeMap, fs};

tests![
    every_format_agrees_with_perf,
    own_time_agrees_with_perf_for_every_event,
    pprof_reads_it,
    names,
    broken_stacks,
    containers,
    diff,
    off_cpu,
    wall_time,
    deferred,
    what_only_perf_reads,
    compressed_and_piped,
    damage
];

const PPROF: &str = "/usr/lib/go/pkg/tool/linux_amd64/pprof";
/// The folded stack of the `profiled` subject's step `first`. On arm64, stock perf would have the
/// leaf's caller twice.
const FIRST: &str = ";main;shop::work<1>;shop::leaf<1>;shop::count";

fn record(options: &str, command: &str) -> Result<String> {
    shell(&format!(
        "framewalk record {QUICKLY} -e cpu-clock -F 199 {options} -- {command}"
    ))
}

/// The samples of a Firefox profile as folded stacks.
fn fold_firefox(file: &str) -> Result<String> {
    let (profile, mut folded) = (
        serde_json::from_slice::<Value>(&fs::read(file)?)?,
        String::new(),
    );
    for thread in profile["threads"].as_array().context("no threads")? {
        let cell =
            |table: &str, column: &str, row: u64| thread[table][column][row as usize].as_u64();
        for sample in 0..thread["samples"]["length"].as_u64().unwrap() {
            let stacks = std::iter::successors(cell("samples", "stack", sample), |&it| {
                cell("stackTable", "prefix", it)
            });
            let name = |stack| {
                let function = cell("frameTable", "func", cell("stackTable", "frame", stack)?)?;
                thread["stringArray"][cell("funcTable", "name", function)? as usize].as_str()
            };
            let mut names: Vec<_> = stacks.map(|stack| name(stack).unwrap()).collect();
            names.reverse();
            folded += &format!(
                "{} {}\n",
                names.join(";"),
                cell("samples", "weight", sample).unwrap()
            );
        }
    }
    Ok(folded)
}

fn every_format_agrees_with_perf() -> Result<()> {
    record("", &subject_line("profiled first=600 second=200"))?;
    let (samples, weight) = recorded("perf.data")?;
    let by_perf = shell(
        "perf report --stdio -q -g none --no-children --no-inline -F sample,sym | \
        awk '/shop::leaf<1>/ { print $1 }'",
    )?;
    let in_leaf: u64 = by_perf.trim().parse()?;
    assert!(in_leaf > 20, "{in_leaf} of {samples}");
    let plain = fold("--no-inline")?;
    let entries = [
        ";asm_",
        ";entry_SYSCALL",
        ";el0t_64_sync;",
        ";sys_clock_gettime",
    ];
    assert!(
        entries.iter().any(|it| weight_of(&plain, it) > 0),
        "{plain}"
    );

    let by_sudo = "SUDO_UID=1234 SUDO_GID=567 framewalk report --no-inline --folded given >&2";
    assert_eq!(
        shell(&format!("{by_sudo}; stat -c '%u %g %a' given"))?,
        "1234 567 600\n"
    );

    // It needs no module and no root.
    module::unload_when_idle()?;
    shell("chmod 777 . && chmod 644 perf.data")?;
    let formats = "--folded a.txt --flamegraph a.svg --pprof a.pb.gz --firefox a.json";
    let report = json(&format!("{AS_NOBODY} framewalk report --json {formats}"))?;
    assert_eq!(totals(&report), (samples, weight));
    assert_eq!(
        totals(&json("framewalk report --json a.pb.gz")?),
        (samples, weight)
    );
    let folded = fs::read_to_string("a.txt")?;
    assert_eq!(weight_of(&folded, ""), weight);
    assert_eq!(fold("a.pb.gz")?, folded);
    let title = format!("<title>all ({samples} samples, 100%)");
    assert!(fs::read_to_string("a.svg")?.contains(&title));
    let firefox = fold_firefox("a.json")?;
    assert_eq!(weight_of(&firefox, ""), samples);
    assert_eq!(
        weight_of(&firefox, FIRST) * (weight / samples),
        weight_of(&folded, FIRST)
    );

    let leaf = &json("framewalk report --json --no-inline")?["by_own"][0];
    assert_eq!(
        (&leaf["function"], &leaf["own_samples"]),
        (&"shop::leaf<1>".into(), &in_leaf.into())
    );
    assert_eq!(weight_of(&folded, "shop::work<1>;shop::work<1>"), 0);
    let text = shell("framewalk report")?;
    let parts = [
        "functions by own time",
        "functions by total time",
        "  shop::count  (profiled)\n",
        "profiled: shop::count < shop::leaf<1> < shop::work<1> < main < ",
    ];
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    Ok(())
}

fn own_time_agrees_with_perf_for_every_event() -> Result<()> {
    let events = "-e page-faults/period=7/ -e context-switches/period=1/ -e raw_syscalls:sys_enter";
    record(
        events,
        &subject_line("profiled first=200 nap=1 second=100 nap=1"),
    )?;
    let by_perf = shell(
        "perf report --stdio -g none --no-children --no-inline --no-group -t '|' -F period,dso,sym",
    )?;
    let reports = shell("framewalk report --json --no-inline --top 0")?;
    assert_eq!(reports.lines().count(), 4, "{reports}");
    for report in reports.lines() {
        let report: Value = serde_json::from_str(report)?;
        let heading = format!(" '{}'\n", report["event"].as_str().unwrap());
        let (_, rows) = by_perf
            .split_once(&heading)
            .with_context(|| by_perf.clone())?;
        let rows = rows.split("# Samples").next().unwrap().lines();
        let rows = rows.filter_map(|row| {
            <[&str; 3]>::try_from(Vec::from_iter(row.split('|').map(str::trim))).ok()
        });
        // Of several symbols for one address the two can choose differently, and perf gives an
        // address for a function without one. So each file's weights are compared as sorted lists,
        // with those of no name as one, and names only in the subject.
        let mut sides = [(); 2].map(|()| BTreeMap::<(String, String), u64>::new());
        let mut add = |side: usize, file: &str, function: &str, weight| {
            let file = file.rsplit('/').next().unwrap();
            let file = if file.starts_with('[') && file != "[vdso]" {
                "kernel"
            } else {
                file
            };
            let is_named = !function.starts_with("0x")
                && !function.starts_with('[')
                && !function.ends_with("@plt")
                && file != "[vdso]";
            *sides[side]
                .entry((file.into(), if is_named { function } else { "" }.into()))
                .or_default() += weight;
        };
        for [weight, file, function] in rows.filter(|it| !it[0].starts_with('#')) {
            // Some versions of perf give the whole signature.
            let function = function[4..]
                .trim_start_matches("void ")
                .split('(')
                .next()
                .unwrap();
            add(0, file, function, weight.parse::<u64>()?);
        }
        for it in report["by_own"].as_array().unwrap() {
            add(
                1,
                it["file"].as_str().unwrap(),
                it["function"].as_str().unwrap(),
                it["own"].as_u64().unwrap(),
            );
        }
        let [theirs, ours] = sides.each_ref().map(|side| {
            let rows = side.iter().map(|((file, function), weight)| {
                (file, weight, (file == "profiled").then_some(function))
            });
            let mut rows = Vec::from_iter(rows);
            rows.sort();
            rows
        });
        assert!(!ours.is_empty() && ours == theirs, "{heading}: {sides:#?}");
    }
    Ok(())
}

fn pprof_reads_it() -> Result<()> {
    fs::exists(PPROF)?.then_some(()).ok_or(Skip("pprof"))?;
    record(
        "--all-user --pprof a.pb.gz",
        &subject_line("profiled first=300"),
    )?;
    let (samples, weight) = recorded("perf.data")?;
    for (index, total) in [
        ("samples", samples.to_string()),
        ("cpu-clock -unit=ns", format!("{weight}ns")),
    ] {
        let top = shell(&format!("{PPROF} -top -sample_index={index} a.pb.gz"))?;
        assert!(
            top.contains(&format!(" of {total} total")) && top.contains("shop::count (inline)"),
            "{top}"
        );
    }
    Ok(())
}

fn names() -> Result<()> {
    let odd = "$'a;<b>&\\e\\xff 1'";
    let (words, profiled) = (subject_line("words ever"), path("profiled"));
    fs::write(
        "script",
        format!(
            "cp {profiled:?} {odd}; \
        ./{odd} name=$'JS:*f</title>\\e[1m 7' jit=300; timeout 1 {words}; true"
        ),
    )?;
    record(
        "--all-user --folded a.txt --flamegraph a.svg --firefox a.json --pprof a.pb.gz",
        "bash script",
    )?;
    let folded = fs::read_to_string("a.txt")?;
    for part in [
        r"a:<b>&\u{1b}\xff_1;",
        r";main;jit;JS:*f</title>\u{1b}[1m_7",
        ";words::main;",
        ";alloc::",
    ] {
        assert!(weight_of(&folded, part) > 0, "{part} in {folded}");
    }
    assert!(!folded.contains("_ZN") && !shell("framewalk report a.pb.gz")?.contains('\x1b'));
    assert!(fold_firefox("a.json")?.contains(r";jit;JS:*f</title>\u{1b}[1m 7 1"));
    let titles = shell(
        "python3 -S -c \"import xml.etree.ElementTree as x; \
        print(*x.parse('a.svg').getroot().itertext())\"",
    )?;
    assert!(titles.contains(r"JS:*f</title>\u{1b}[1m_7 ("), "{titles}");
    Ok(())
}

fn broken_stacks() -> Result<()> {
    // With no method for its code, a stack ends in the function that is sampled.
    module::reload("code=0 frame_pointer=0 leaf=0")?;
    let both = format!(
        "sh -c '{}; {}'",
        subject_line("chain-bare 50"),
        subject_line(&format!("{EXACT_CHAIN} 50"))
    );
    record("--all-user --folded a.txt --pprof a.pb.gz", &both)?;
    let folded = fs::read_to_string("a.txt")?;
    for (line, is_broken) in folded
        .lines()
        .map(|line| (line, line.starts_with("[broken stacks];")))
    {
        assert!(
            !line.contains(";inner ") || is_broken == line.contains("chain-bare;"),
            "{line}"
        );
    }
    assert!(
        weight_of(&folded, "[broken stacks];chain-bare;[no_rule];inner") > 0,
        "{folded}"
    );
    assert!(
        weight_of(&folded, ";main;outer;middle;inner") > 0,
        "{folded}"
    );
    assert_eq!(fold("a.pb.gz")?, folded);
    Ok(())
}

fn containers() -> Result<()> {
    crate::kernel::require("build_id_records")?;
    // Outside, another program has the same path.
    shell(&format!("mkdir inside; cp {:?} inside/app", path("chain")))?;
    let enter = |steps: &str| {
        let mounts = "mount -t tmpfs none $PWD/inside; cp $0 inside/app; cd inside; \
            mount -t tmpfs none /tmp";
        format!(
            "unshare -mpf --kill-child sh -ec '{mounts}; exec ./app {steps}' {:?}",
            path("profiled")
        )
    };

    let cache = "PERF_BUILDID_DIR=$PWD/cache";
    let options = "-q --no-bpf-event --buildid-mmap -e cpu-clock:u -F 199 --folded a.txt";
    shell(&format!(
        "{cache} framewalk record {options} -- {}",
        enter("first=1000")
    ))?;
    // The recording has the names, for a user who cannot read that cache.
    assert_eq!(fold("")?, fs::read_to_string("a.txt")?);
    // Without its last byte, it is as perf wrote it.
    shell("truncate -s -1 perf.data")?;
    let folded = fs::read_to_string("a.txt")?;
    assert!(weight_of(&folded, FIRST) > 0, "{folded}");
    assert!(
        weight_of(
            &shell(&format!("{cache} framewalk report --folded -"))?,
            FIRST
        ) > 0
    );
    let (_, said) = outcome("framewalk report --no-inline")?;
    assert!(
        said.contains("inside/app has no names: another file has its path")
            && !said.contains("inner  ("),
        "{said}"
    );
    shell(&format!(
        "mkdir -p root/$PWD/inside; cp {:?} root/$PWD/inside/app",
        path("profiled")
    ))?;
    assert!(weight_of(&fold("--root root")?, FIRST) > 0);

    // One that is still running, recorded by perf itself.
    let folded = shell(&format!(
        "framewalk run -- {} & trap 'kill -9 $!' EXIT
        until pid=$(grep -lx app /proc/[0-9]*/comm 2>/dev/null | cut -d/ -f3); \
        [ -n \"$pid\" ]; do sleep 0.1; done
        perf record {QUICKLY} -B -g -p $pid -e cpu-clock:u -F 199 -o live.data sleep 0.5
        framewalk report --no-inline --folded - live.data",
        enter("jit=1000000")
    ))?;
    assert!(weight_of(&folded, ";main;jit;generated") > 0, "{folded}");
    Ok(())
}

fn diff() -> Result<()> {
    record(
        "--all-user -o old.data",
        &subject_line("profiled first=450 second=150"),
    )?;
    record("--all-user", &subject_line("profiled first=150 second=450"))?;
    let report = json(
        "framewalk report --json --no-inline --diff old.data --folded a.txt \
        --flamegraph a.svg --pprof a.pb.gz",
    )?;
    let change = |name: &str| {
        let mut largest = report["by_own"].as_array().unwrap()[..2].iter();
        largest.find(|it| it["function"] == name).unwrap()["own_change"]
            .as_f64()
            .unwrap()
    };
    assert!(
        change("shop::leaf<1>") < -20.0 && change("shop::leaf<2>") > 20.0,
        "{report}"
    );
    let folded = fs::read_to_string("a.txt")?;
    let old: Vec<_> = folded
        .lines()
        .map(|line| line.rsplit_once(' ').unwrap().0)
        .collect();
    assert_eq!(weight_of(&old.join("\n"), ""), totals(&report["old"]).1);
    assert_eq!(weight_of(&folded, ""), totals(&report["new"]).1);
    let picture = fs::read_to_string("a.svg")?;
    let title = |name: &str| {
        picture
            .split("<title>")
            .find(|it| it.starts_with(name))
            .unwrap()
    };
    assert!(title("shop::leaf&lt;1").contains("%; -") && title("shop::leaf&lt;2").contains("%; +"));
    assert!(
        shell("framewalk report --no-inline --diff old.data")?.contains("the total has changed by")
    );
    Ok(())
}

fn off_cpu() -> Result<()> {
    let steps = subject_line("profiled nap=300 first=500 nap=700");
    let text = shell(&format!("framewalk record {QUICKLY} --off-cpu {steps}"))?;
    assert!(
        text.starts_with("off-cpu: ") && text.contains(" < nap < main < "),
        "{text}"
    );
    let folded = fold("--no-inline --firefox a.json --pprof a.pb.gz")?;
    let mut naps = folded
        .lines()
        .filter(|line| line.contains(";main;nap;") && line.contains("do_nanosleep"));
    let slept = weight_of(naps.next().context("no sleep")?, "") / 1_000_000;
    // Two samples weigh a second. The timer is set before the thread leaves its CPU.
    assert!((950..5000).contains(&slept), "{slept} ms in {folded}");
    assert!(weight_of(&fold_firefox("a.json")?, "do_nanosleep").abs_diff(slept) <= 2);
    let samples = totals(&json("framewalk report --json a.pb.gz")?).0;
    assert_eq!(samples, recorded("perf.data")?.0);
    Ok(())
}

fn wall_time() -> Result<()> {
    OPTIONS.long.then_some(()).ok_or(Skip("--long"))?;
    record("--off-cpu", &subject_line("profiled first=300 nap=500"))?;
    let folded = fold("--no-inline --wall")?;
    let [ran, slept] = [";shop::work<1>", ";nap;"].map(|it| weight_of(&folded, it) / 1_000_000);
    assert!(ran >= 200 && slept >= 450, "{folded}");
    let parts = shell("framewalk report --no-inline --json")?;
    let parts = parts
        .lines()
        .map(|it| totals(&serde_json::from_str(it).unwrap()).1);
    assert_eq!(weight_of(&folded, ""), parts.sum::<u64>());
    Ok(())
}

fn deferred() -> Result<()> {
    kernel::require("deferred")?;
    record(
        "--call-graph fp,defer --folded a.txt",
        &subject_line("profiled first=300"),
    )?;
    let folded = fs::read_to_string("a.txt")?;
    assert!(weight_of(&folded, FIRST) > 0, "{folded}");
    assert_eq!(weight_of(&folded, ""), recorded("perf.data")?.1);
    Ok(())
}

fn what_only_perf_reads() -> Result<()> {
    OPTIONS.long.then_some(()).ok_or(Skip("--long"))?;
    let all = [
        "--call-graph dwarf",
        "--threads",
        "-e '{task-clock,page-faults}:Su'",
    ];
    for options in all {
        let steps = subject_line("profiled first=200");
        shell(&format!(
            "rm -rf perf.data; framewalk record {QUICKLY} -F 99 {options} --folded a.txt {steps}"
        ))?;
        let folded = fs::read_to_string("a.txt")?;
        assert!(
            weight_of(&folded, ";shop::work<1>;shop::leaf<1>") > 0,
            "{options}: {folded}"
        );
    }
    Ok(())
}

fn compressed_and_piped() -> Result<()> {
    OPTIONS.long.then_some(()).ok_or(Skip("--long"))?;
    let steps = subject_line("profiled first=300");
    let report = "framewalk report --json --no-inline";
    record("--all-user -z -o packed.data", &steps)?;
    assert_eq!(
        totals(&json(&format!("{report} packed.data"))?),
        recorded("packed.data")?
    );
    // A tracepoint brings its description into the stream.
    shell(&format!(
        "framewalk record {QUICKLY} -e raw_syscalls:sys_enter --filter 'id == 4000' \
        -o - {} > piped",
        subject_line("chain")
    ))?;
    assert_eq!(totals(&json(&format!("{report} - < piped"))?), (2, 2));
    Ok(())
}

fn damage() -> Result<()> {
    // Another CPU's records would come last, and the program's mappings could be among them.
    framewalk_testing::pin(0)?;
    let report = "framewalk report --json --no-inline";
    record("--all-user", &subject_line("profiled first=300"))?;
    let (all, bytes) = (totals(&json(report)?).0, fs::read("perf.data")?);
    let word = |at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()) as usize;
    let (start, size) = (word(40), word(48));
    let mut killed = bytes[..start + size].to_vec();
    killed[48..56].fill(0);
    let next =
        |&at: &usize| Some(at + usize::from(u16::from_le_bytes([bytes[at + 6], bytes[at + 7]])));
    let records = std::iter::successors(Some(start), next).take_while(|&at| at < start + size);
    let samples: Vec<_> = records.filter(|&at| bytes[at] == 9).collect();
    // One of the last samples becomes an AUXTRACE, with a trace that no memory could hold.
    let (mut traced, at) = (bytes.clone(), samples[samples.len() - 3]);
    traced[at..at + 16].copy_from_slice(&[71 | (48 << 48), 1 << 60].map(u64::to_le_bytes).concat());
    for (left, expected) in [
        (&traced[..], 1..=all - 1),
        (&bytes[..start + size + 20], all..=all),
        (&killed, all..=all),
        (&bytes[..at + 21], 1..=all - 1),
    ] {
        fs::write("cut", left)?;
        assert_outcome(
            "framewalk report --no-inline cut",
            0,
            &[
                "warning: cut: it is truncated",
                "cpu-clock",
                "shop::leaf<1>",
            ],
        );
        assert!(expected.contains(&totals(&json(&format!("{report} cut"))?).0));
    }
    assert_outcome(
        "head -c 60 perf.data > cut; framewalk report cut",
        1,
        &["cut: its header is damaged"],
    );
    assert_outcome(
        "framewalk report /usr/bin/gzip",
        1,
        &["neither a recording"],
    );
    assert_outcome(
        "cp perf.data old; framewalk report --pprof old",
        2,
        &["is a recording, and would be written over"],
    );
    Ok(())
}
