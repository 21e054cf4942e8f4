// SPDX-License-Identifier: GPL-2.0

//! What `record` and `collect` keep, and whom they let read it.

use super::collect::collector::{Collector, Running};
use crate::{
    eventually,
    profiles::{fold, weight_of},
    script::{assert_outcome, json, outcome, subject_line, QUICKLY},
    subject::command,
};
use anyhow::Result;
use framewalk::{Device, End, Process, Sampler};
use framewalk_testing::{module, shell};
use std::fs;

tests![
    a_mistake_costs_no_recording,
    data_goes_to_the_caller_of_sudo,
    a_linked_file_keeps_its_owner,
    deep_stacks,
    deep_stacks_beside_another_profiler,
    main_thread_has_ended,
    verdicts_are_the_modules
];

const MAX_STACK: &str = "/proc/sys/kernel/perf_event_max_stack";

fn record(rest: &str) -> String {
    format!("framewalk record {QUICKLY} -e cpu-clock:u -F 99 {rest}")
}

fn a_mistake_costs_no_recording() -> Result<()> {
    shell(
        "echo newer > perf.data; echo older > perf.data.old
        echo '#!/no/such/interpreter' > script; chmod +x script",
    )?;
    for (mistake, status) in [("./no-such", 127), ("./script", 255), ("env no-such", 127)] {
        assert_outcome(&record(mistake), status, &[]);
        assert_eq!(
            shell("cat perf.data perf.data.old")?,
            "newer\nolder\n",
            "{mistake}"
        );
    }
    // A program that runs and fails is no mistake.
    assert_outcome(&record("false"), 1, &[]);
    assert_eq!(
        shell("head -c 8 perf.data; cat perf.data.old*")?,
        "PERFILE2newer\n"
    );
    Ok(())
}

fn data_goes_to_the_caller_of_sudo() -> Result<()> {
    let line = record(&format!("--folded out {}", subject_line("nested 100 1")));
    shell(&format!("umask 0; SUDO_UID=7 SUDO_GID=8 {line}"))?;
    assert_eq!(
        shell("stat -c '%a %u:%g' perf.data out")?,
        "600 7:8\n600 7:8\n"
    );
    assert_eq!(fold("perf.data")?, fs::read_to_string("out")?);
    Ok(())
}

/// perf writes into an empty file in place, and that can be a link to any of root's.
fn a_linked_file_keeps_its_owner() -> Result<()> {
    let line = record("true");
    shell(&format!(
        ": > roots; ln roots perf.data; SUDO_UID=7 SUDO_GID=8 {line}"
    ))?;
    assert_eq!(
        shell("head -c 8 roots; stat -c ' %u:%g' roots")?,
        "PERFILE2 0:0\n"
    );
    Ok(())
}

/// Runs a test with the kernel's own limit on the depth, which the other tests have raised.
fn at_the_default_depth(test: fn() -> Result<()>) -> Result<()> {
    let set = |value: &str| {
        eventually("the limit is set", || {
            Ok(fs::write(MAX_STACK, value).is_ok())
        })
    };
    let before = fs::read_to_string(MAX_STACK)?;
    set("127")?;
    let result = std::panic::catch_unwind(test);
    set(&before)?;
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn limit_is(value: &str) -> Result<bool> {
    Ok(fs::read_to_string(MAX_STACK)?.trim() == value)
}

/// Checks that all stacks in the recursion are whole, and that each depth has some.
fn assert_depths(folded: &str, depths: &[usize]) {
    let whole = |&depth| weight_of(folded, &format!(";main{};spin", ";recurse".repeat(depth)));
    let weights = Vec::from_iter(depths.iter().map(whole));
    assert!(!weights.contains(&0), "{weights:?}");
    assert_eq!(weights.iter().sum::<u64>(), weight_of(folded, ";spin"));
    let mut spinning = folded.lines().filter(|line| line.contains(";spin"));
    assert!(spinning.all(|line| line.starts_with("nested;_start;")));
}

fn deep_stacks() -> Result<()> {
    at_the_default_depth(|| {
        let nested = subject_line("nested 200 50 200 1000");
        shell(&record(&nested))?;
        assert!(limit_is("127")?);
        assert_depths(&fold("perf.data")?, &[50, 200, 1000]);

        let mut collector = Collector::start("-F 49")?;
        collector.next()?;
        shell(&nested)?;
        collector.stop()?;
        assert!(limit_is("127")?);
        assert_depths(
            &fold("profiles --no-inline --only process=nested")?,
            &[50, 200, 1000],
        );

        // The limit also comes back after a kill, and once a profiler that came later has ended.
        let mut collector = Collector::start("")?;
        collector.next()?;
        let other = Sampler::start(1)?;
        drop(collector);
        assert!(limit_is("1024")?);
        drop(other);
        eventually("the limit is back", || limit_is("127"))
    })
}

fn deep_stacks_beside_another_profiler() -> Result<()> {
    at_the_default_depth(|| {
        let _other = Sampler::start(1)?;
        let (status, said) = outcome(&record(&subject_line("nested 200 200")))?;
        let cure = [
            "cut at 127 frames",
            "another profiler",
            "kernel.perf_event_max_stack=1024",
        ];
        assert!(
            status == 0 && cure.iter().all(|it| said.contains(it)),
            "{said}"
        );
        let folded = fold("perf.data")?;
        let mut spinning = folded
            .lines()
            .filter(|line| line.contains(";spin"))
            .peekable();
        assert!(
            spinning.peek().is_some() && spinning.all(|line| line.starts_with("[cut stacks];"))
        );

        let _deep = Running(command("nested 100000 200").spawn()?);
        assert_outcome("framewalk collect -d profiles -F 49 --duration 1", 0, &cure);
        Ok(())
    })
}

fn main_thread_has_ended() -> Result<()> {
    let subject = Running(command("nested 1000000 thread").spawn()?);
    let pid = subject.0.id();
    eventually("the main thread ends", || {
        Ok(Process::open(pid)?.surviving_thread().is_some())
    })?;
    for (script, data) in [
        (record(&format!("-p {pid} -- sleep 0.5")), "perf.data"),
        (record("-a -- sleep 0.5"), "perf.data"),
        (
            "framewalk collect -d profiles -F 49 --duration 1".into(),
            "profiles",
        ),
    ] {
        // Without tables from an earlier round, and without the reading of code to make up for
        // them.
        module::reload(if crate::ARM { "" } else { "code=0" })?;
        shell(&script)?;
        let folded = fold(&format!("{data} --no-inline --only process=nested"))?;
        let whole = weight_of(&folded, ";start_thread;survivor;recurse;spin");
        assert!(
            whole > 0 && whole == weight_of(&folded, ";spin"),
            "{script}: {folded}"
        );
        assert!(
            !folded
                .lines()
                .any(|it| it.starts_with('[') && it.contains(";spin")),
            "{folded}"
        );
    }
    module::reload("")?;
    shell(&format!("framewalk attach {pid}"))?;
    let status = json(&format!("framewalk status --json {pid}"))?;
    assert!(
        status["attached"] == true && status["tables"].to_string().contains("/nested"),
        "{status}"
    );
    Ok(())
}

/// Checks that `report` has each verdict for the same share of samples as `stats` since the load.
fn assert_agreement(data: &str) -> Result<()> {
    let (stats, report) = (
        Device::open()?.stats()?,
        json(&format!("framewalk report --json --no-inline {data}"))?,
    );
    crate::note(format!("{data}: {:?}", stats.walks));
    let counts = End::ALL.map(|end| report["walks"][end.name()].as_u64().unwrap_or(0));
    let all = counts.iter().sum::<u64>() + report["guessed_samples"].as_u64().unwrap();
    for (end, count) in End::ALL.into_iter().zip(counts) {
        let shares = [
            count as f64 / all as f64,
            stats.ended(end) as f64 / stats.all_walks() as f64,
        ];
        assert!(
            (shares[0] - shares[1]).abs() <= 0.01,
            "{}: {shares:?}",
            end.name()
        );
    }
    let whole = stats.ended(End::Complete);
    assert!(
        all > 100 && whole > 10 && whole + 10 < all,
        "{whole} of {all}"
    );
    Ok(())
}

fn verdicts_are_the_modules() -> Result<()> {
    let programs = ["chain 120", "chain-frame-pointers 120", "chain-bare 120"];
    let programs = programs.map(subject_line).join("; ") + "; " + &subject_line("profiled jit=600");
    module::reload("code=0")?;
    shell(&record(&format!("-F 499 sh -c '{programs}'")))?;
    assert_agreement("perf.data")?;

    module::reload("code=0")?;
    let mut collector = Collector::start("-F 199")?;
    collector.next()?;
    shell(&programs)?;
    collector.stop()?;
    assert_agreement("profiles")
}
