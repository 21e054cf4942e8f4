// SPDX-License-Identifier: GPL-2.0

//! The names that `record`, `report` and `collect` give to frames.

use crate::{
    profiles::{fold, weight_of},
    script::{outcome, subject_line, QUICKLY},
    subject::path,
    user::AS_NOBODY,
    Skip, OPTIONS,
};
use anyhow::Result;
use framewalk_testing::shell;

tests![
    generated_code,
    a_planted_map,
    a_jitdump,
    collect_sees_programs_change,
    libraries_without_paths,
    bpf_programs
];

/// Records a script. Returns what a later `report` folds of it, when no perf map is left.
fn folded(options: &str, script: &str) -> Result<String> {
    std::fs::write("script", script)?;
    shell(&format!(
        "export PERF_BUILDID_DIR=$PWD/cache; rm -f /tmp/perf-*.map
        framewalk record --no-bpf-event -e cpu-clock:u -F 199 {options} -- bash script >&2
        rm -f /tmp/perf-*.map; framewalk report --no-inline --interpreter-frames --folded -"
    ))
}

/// Each of the two functions of `renaming reuse` has samples, and none of the other's.
fn assert_reuse_is_told(folded: &str) {
    let weight = |stack| weight_of(folded, stack);
    assert!(
        weight(";before;older") > 0 && weight(";after;newer") > 0,
        "{folded}"
    );
    assert_eq!(
        weight(";before;newer") + weight(";after;older"),
        0,
        "{folded}"
    );
}

fn generated_code() -> Result<()> {
    let renaming = path("renaming");
    let script = format!(
        "cp {renaming:?} forker; cp {renaming:?} boxed; {renaming:?} reuse; ./forker fork
        unshare -pfm sh -c 'exec 3< boxed; mount -t tmpfs none /tmp
            cp /dev/fd/3 /tmp/boxed; chmod +x /tmp/boxed; exec /tmp/boxed once'"
    );
    let folded = folded(QUICKLY, &script)?;
    assert_reuse_is_told(&folded);
    for process in ["forker;", "boxed;"] {
        let own: Vec<_> = folded.lines().filter(|it| it.contains(process)).collect();
        assert!(
            weight_of(&own.join("\n"), ";older") > 0,
            "{process} in {folded}"
        );
    }
    Ok(())
}

fn a_jitdump() -> Result<()> {
    OPTIONS.long.then_some(()).ok_or(Skip("--long"))?;
    let script = "node --perf-prof -e '
        function hot(n) { for (let i = 0; i < 1e5; i++) n = (n * 31 + i) | 0; return n }
        for (let i = 0; i < 1000; i++) hot(i)'";
    shell(&format!(
        "framewalk collect -d kept -F 99 --interval 1 --interpreter-frames > said &
        trap 'kill $!; wait' EXIT
        until [ -s said ]; do sleep 0.1; done; {script}"
    ))?;
    let recorded = folded(QUICKLY, &format!("{script}; rm jit-*.dump"))?;
    for folded in [recorded, fold("kept")?] {
        assert!(weight_of(&folded, "hot [eval]") > 0, "{folded}");
    }
    Ok(())
}

fn a_planted_map() -> Result<()> {
    let script = format!(
        "{AS_NOBODY} sh -c \"echo 0 ffffffffffff planted > /tmp/perf-$$.map\"
        exec {}",
        subject_line("renaming once")
    );
    std::fs::write("script", script)?;
    let (_, said) = outcome(&format!(
        "framewalk record {QUICKLY} -e cpu-clock:u -F 99 --folded - -- bash script
        rm /tmp/perf-*.map"
    ))?;
    assert!(
        said.contains(";[unknown] ") && said.contains("is another user's"),
        "{said}"
    );
    assert!(
        !said.contains("planted") && !said.contains("older"),
        "{said}"
    );
    Ok(())
}

fn collect_sees_programs_change() -> Result<()> {
    let [early, later] = ["spinner-early", "spinner-later"].map(path);
    // The second copy keeps the inode, and the processes have their names from the links.
    shell(&format!(
        "rm -f /tmp/perf-*.map; cp {early:?} app; ln -s app first; ln -s app second
        framewalk collect --json -d kept -F 99 --interval 1 > said & trap 'kill $!; wait' EXIT
        next() {{ n=$(wc -l < said); until [ $(wc -l < said) -gt $n ]; do sleep 0.1; done; }}
        sleep 0.1; next; ./first; next; cp {later:?} app; ./second; {}",
        subject_line("renaming reuse")
    ))?;
    let of = |process| fold(&format!("--no-inline --only process={process} kept"));
    for (process, own, other) in [
        ("first", ";early", ";later"),
        ("second", ";later", ";early"),
    ] {
        let folded = of(process)?;
        assert!(
            weight_of(&folded, own) > 0 && !folded.contains(other),
            "{folded}"
        );
    }
    assert_reuse_is_told(&of("renaming")?);
    Ok(())
}

fn libraries_without_paths() -> Result<()> {
    OPTIONS.long.then_some(()).ok_or(Skip("--long"))?;
    let (renaming, library) = (path("renaming"), path("spinner.so"));
    let script = format!(
        "cp {library:?} gone.so; cp {renaming:?} unlinker
        ./unlinker unlink ./gone.so; {renaming:?} memfd {library:?}"
    );
    // With these, perf itself reads no build id, and no file is copied into its cache.
    let folded = folded("-q -B -N --no-buildid-mmap", &script)?;
    for process in ["unlinker;", "renaming;"] {
        let is_named =
            |line: &str| line.starts_with(process) && line.contains(";call_library;in_library ");
        assert!(folded.lines().any(is_named), "{process} in {folded}");
    }
    Ok(())
}

fn bpf_programs() -> Result<()> {
    OPTIONS.long.then_some(()).ok_or(Skip("--long"))?;
    // The program is gone before the recording is read.
    shell(&format!(
        "framewalk record {QUICKLY} -a -e cpu-clock -F 999 -- \
        bpftrace -e 'tracepoint:raw_syscalls:sys_enter {{ @[kstack] = count(); }}' \
        -c '/usr/bin/dd if=/dev/zero of=/dev/null bs=1 count=30000 status=none' > /dev/null"
    ))?;
    let report = shell("framewalk report --no-inline --top 0 --only process=dd")?;
    assert!(report.contains("bpf_prog_"), "{report}");
    Ok(())
}
