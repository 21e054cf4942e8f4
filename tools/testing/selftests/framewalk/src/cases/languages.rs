// SPDX-License-Identifier: GPL-2.0

//! The frames of Python, Java, JavaScript, Ruby and PHP, as `record` and `collect` show them.

use crate::{
    note,
    profiles::{fold, weight_of},
    script::{assert_outcome, json, QUICKLY},
    Skip, OPTIONS,
};
use anyhow::{ensure, Result};
use framewalk_profile::{format::pprof, profile::Profile, verdict::Verdict};
use framewalk_testing::{
    languages::{generated_name, Language, Runtime, Tally, JAVA, JAVASCRIPT, PHP, PYTHON, RUBY},
    output, shell,
};
use std::{collections::BTreeSet, fs, io, process::Command};

tests![
    python,
    node,
    ways_to_call_in_python,
    from_the_first_sample,
    collected_in_a_container,
    an_unknown_version_is_named_once,
    other_pythons,
    other_nodes,
    java,
    ruby,
    php,
];

/// The profile of the recording in the current directory.
fn profile() -> Result<Profile> {
    shell("framewalk report --no-inline --pprof profile.pb.gz")?;
    Ok(pprof::read(fs::File::open("profile.pb.gz")?)?)
}

/// Samples a program that is running, and compares each stack with what its names spell.
fn is_right_while_running(runtime: &Runtime) -> Result<()> {
    let mut running = runtime.start(".".as_ref())?;
    running.ignore_output()?;
    let (pid, seconds) = (running.child.id(), if OPTIONS.long { 12 } else { 8 });
    // The program runs in the first thread, but for the JVM, whose other threads have other names.
    let target = if runtime.language.program == "java" {
        "-p"
    } else {
        "-t"
    };
    let status = json(&format!("framewalk status --json {pid}"))?;
    assert_eq!(status["runtimes"][0]["known"], true, "{status}");
    shell(&format!(
        "framewalk record {QUICKLY} -e cpu-clock -F 99 {target} {pid} -- sleep {seconds}"
    ))?;
    drop(running);
    fs::remove_file(runtime.language.file)?;

    let (profile, source, mut tally) = (profile()?, runtime.language.source(), Tally::default());
    let source: Vec<_> = source.lines().collect();
    for (stack, amount) in &profile.stacks {
        if profile
            .owner(stack)
            .is_some_and(|it| it.starts_with(runtime.language.program))
        {
            let frames: Vec<_> = profile.frames_of(stack).collect();
            tally.add(runtime.language, &source, &frames, amount.samples);
        }
    }
    note(format!(
        "{}, {}: {tally}",
        runtime.label, status["runtimes"][0]["name"]
    ));
    let (whole, all) = (
        profile.samples_that(Verdict::Whole),
        profile.total().samples,
    );
    note(format!("{whole} of {all} native stacks are whole"));
    ensure!(whole * 10 >= all * 9, "too few stacks are whole");
    tally.check(runtime.language)
}

/// Has a program print its own backtraces, and compares them with the stacks of those `write()`s.
fn agrees_with_its_backtraces(runtime: &Runtime) -> Result<()> {
    let (program, mut record) = (runtime.command(".".as_ref())?, Command::new("framewalk"));
    let filter = format!("id == {}", libc::SYS_write);
    record.arg("record").args(QUICKLY.split(' '));
    record.args([
        "-e",
        "raw_syscalls:sys_enter",
        "--filter",
        &filter,
        "--",
        "env",
    ]);
    record.args(
        program
            .get_envs()
            .map(|(name, value)| [name, value.unwrap_or_default()].join("=".as_ref())),
    );
    record
        .arg(program.get_program())
        .args(program.get_args())
        .arg("traces");

    let is_generated = |it: &&str| it.starts_with("f0");
    let printed = output(&mut record)?;
    let printed = printed
        .lines()
        .map(|it| Vec::from_iter(it.split(' ').filter(is_generated)).join(" "));
    let profile = profile()?;
    let recorded = profile.stacks.keys().map(|stack| {
        let frames = profile.frames_of(stack);
        Vec::from_iter(frames.filter_map(|it| Some(format!("{}:{}", generated_name(it)?, it.line))))
            .join(" ")
    });
    let printed: BTreeSet<_> = printed.filter(|it| !it.is_empty()).collect();
    let recorded: BTreeSet<_> = recorded.filter(|it| !it.is_empty()).collect();
    ensure!(
        printed.len() == 8 && printed == recorded,
        "{}:\n{printed:#?}\n{recorded:#?}",
        runtime.label
    );
    Ok(())
}

fn check(runtime: &Runtime) -> Result<()> {
    is_right_while_running(runtime).and(agrees_with_its_backtraces(runtime))
}

fn python() -> Result<()> {
    check(&Runtime::installed(&PYTHON))
}

fn node() -> Result<()> {
    check(&Runtime::installed(&JAVASCRIPT))
}

fn check_others(language: &'static Language) -> Result<()> {
    let all = Runtime::others(language);
    ensure!(
        !all.is_empty(),
        Skip("the runtimes of make test-long PARTS=languages")
    );
    let failures: Vec<_> = all.iter().filter_map(|it| check(it).err()).collect();
    ensure!(failures.is_empty(), "{failures:#?}");
    Ok(())
}

fn other_pythons() -> Result<()> {
    check_others(&PYTHON)
}

fn other_nodes() -> Result<()> {
    check_others(&JAVASCRIPT)
}

fn java() -> Result<()> {
    check_others(&JAVA)
}

fn ruby() -> Result<()> {
    check_others(&RUBY)
}

fn php() -> Result<()> {
    check_others(&PHP)
}

fn write_mixed() -> io::Result<()> {
    fs::write("mixed.py", include_str!("languages/mixed.py"))
}

/// For each stack in `spin`: the functions of `mixed.py` without their scopes, `bsearch`, and the
/// number of its samples.
fn callers_of_spin(folded: &str) -> Vec<(String, u64)> {
    let lines = folded
        .lines()
        .filter_map(|it| it.split_once(";spin (mixed.py)"));
    let own = |frame: &'_ str| match frame
        .strip_suffix(" (mixed.py)")
        .or(frame.strip_suffix(" (<string>)"))
    {
        Some(name) => name.rsplit('.').next().map(String::from),
        None => frame.contains("bsearch").then(|| "bsearch".into()),
    };
    let stack = |(callers, rest): (&str, &str)| {
        let weight = rest.rsplit(' ').next().unwrap().parse().unwrap();
        (
            Vec::from_iter(callers.split(';').filter_map(own)).join(" "),
            weight,
        )
    };
    lines.map(stack).collect()
}

fn ways_to_call_in_python() -> Result<()> {
    write_mixed()?;
    let cases = "through_c threads generators coroutines forks replaced odd_names";
    shell(&format!(
        "framewalk record {QUICKLY} -e cpu-clock -F 499 -- python3 mixed.py {cases}; rm mixed.py"
    ))?;
    let folded = fold("--no-inline")?;
    let stacks = callers_of_spin(&folded);
    let mut expected = Vec::from(
        [
            "<module> through_c searches bsearch compare",
            "left",
            "right",
            "<module> generators outer inner",
            "<module> coroutines task awaited",
            "<module> forks child",
            "<module> odd_names größe",
            "<module> odd_names 大小",
            "<module> odd_names 🐍",
            "<module> odd_names a:b\\n<script>\\u{1b}[0m",
        ]
        .map(String::from),
    );
    for stack in &expected {
        assert!(
            stacks.iter().any(|it| it.0 == *stack),
            "no {stack} in {stacks:#?}"
        );
    }
    expected.extend((0..50).map(|it| format!("<module> replaced maker{it} made{it}")));
    let (right, wrong): (Vec<_>, Vec<_>) = stacks.iter().partition(|it| expected.contains(&it.0));
    let [right_weight, wrong_weight] =
        [&right, &wrong].map(|it| it.iter().map(|it| it.1).sum::<u64>());
    note(format!(
        "{} stacks in the true order, and {} not",
        right.len(),
        wrong.len()
    ));
    assert!(wrong_weight * 1000 < right_weight, "{wrong:#?}");

    let in_loop = |folded: &str| weight_of(folded, "_PyEval_EvalFrameDefault;");
    assert!(in_loop(&folded) * 50 < right_weight, "{folded}");
    let all = fold("--no-inline --interpreter-frames")?;
    assert!(in_loop(&all) > right_weight * 9 / 10, "{all}");
    assert_eq!(
        callers_of_spin(&all).iter().map(|it| it.1).sum::<u64>(),
        right_weight + wrong_weight
    );

    let files = "--flamegraph flame.svg --firefox firefox.json";
    shell(&format!(
        "framewalk report --no-inline {files} && grep -q 'spin (mixed.py)' flame.svg"
    ))?;
    shell("! grep -q '<script>' flame.svg && gzip -dcf firefox.json | grep -c 'spin (mixed.py)'")?;
    assert_eq!(
        json("framewalk report --no-inline --json")?["by_own"][0]["function"],
        "spin (mixed.py)"
    );
    Ok(())
}

/// The script lives for about 200 ms, of which it spends 150 in one function.
fn from_the_first_sample() -> Result<()> {
    write_mixed()?;
    let record = format!("framewalk record --json {QUICKLY} -e cpu-clock -F 499");
    // A busy host takes timer ticks from the guest, so enough samples can take several runs.
    let (mut listed, mut spun) = (0, 0);
    for _ in 0..6 {
        let summary = json(&format!("{record} -- python3 -S mixed.py brief"))?;
        let folded = fold("--no-inline")?;
        // Only as the loop is entered or left is there no frame for it.
        assert!(
            weight_of(&folded, "_PyEval_EvalFrameDefault") < 10_000_000,
            "{folded}"
        );
        listed += summary["languages"]["listed"].as_u64().unwrap_or(0);
        spun += weight_of(&folded, "brief (mixed.py);spin (mixed.py)");
        if listed > 40 && spun > 100_000_000 {
            return Ok(());
        }
    }
    anyhow::bail!("{listed} samples have frames, and {spun} ns are in spin")
}

/// The interpreter is a copy in an overlay that only the container sees, and has gone by the
/// report.
fn collected_in_a_container() -> Result<()> {
    write_mixed()?;
    fs::write(
        "container",
        "mkdir box; mount -t tmpfs none box; cd box; mkdir lower upper work root
        cp /usr/bin/python3 lower
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none root
        PYTHONHOME=/usr root/python3 -S ../mixed.py generators forks generators",
    )?;
    shell(
        "coproc { exec framewalk collect -d profiles -F 99 --interval 2s; }; read -ru ${COPROC[0]}
        unshare -pfm sh -e container; kill -INT $COPROC_PID; wait",
    )?;
    let stacks = callers_of_spin(&fold("profiles")?);
    for expected in ["<module> generators outer inner", "<module> forks child"] {
        assert!(stacks.iter().any(|it| it.0 == expected), "{stacks:?}");
    }
    Ok(())
}

fn an_unknown_version_is_named_once() -> Result<()> {
    write_mixed()?;
    let mut bytes = fs::read("/usr/bin/python3")?;
    // The start of the table of offsets.
    let table = bytes.windows(8).rposition(|it| it == b"xdebugpy").unwrap();
    bytes[table] = b'y';
    fs::write("python3", bytes)?;
    let run = "PYTHONHOME=/usr ./python3 -S mixed.py brief";
    let script = format!(
        "chmod +x python3; framewalk record {QUICKLY} -e cpu-clock -F 199 -- \
            sh -c '{run}; {run}' 2>&1 | grep -c 'is CPython 3.13, whose layout is not known'"
    );
    assert_outcome(&format!("test $({script}) = 1"), 0, &[]);
    let folded = fold("--no-inline")?;
    assert!(
        folded.contains("_PyEval_EvalFrameDefault") && !folded.contains("mixed.py"),
        "{folded}"
    );
    Ok(())
}
