// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands that need no module. The others are tested in the guest.

use serde_json::Value;
use std::{fs, process::Command};

/// The status and all the output of a script, in a directory with the program `app`.
fn run(script: &str) -> (i32, String) {
    let directory = tempfile::tempdir().unwrap();
    let source = "__attribute__((noipa)) int covered(int n) { volatile int a[64]; return a[n]; }
        asm(\".text; .type bare, @function; bare: .fill 5000, 1, 0xc3; .size bare, 5000\");
        int main(int n) { return covered(n); }";
    fs::write(directory.path().join("app.c"), source).unwrap();
    let script = format!(
        "exec 2>&1; gcc -O2 -mno-red-zone -o app app.c; framewalk() {{ \"$0\" \"$@\"; }}; {script}"
    );
    let output = Command::new("bash")
        .args(["-c", &script, env!("CARGO_BIN_EXE_framewalk")])
        .current_dir(&directory)
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

fn objects(script: &str) -> Vec<Value> {
    run(script)
        .1
        .lines()
        .map(|line| serde_json::from_str(line).expect(line))
        .collect()
}

#[test]
fn check_reports_coverage_and_gaps() {
    let [app] = &objects("framewalk check --json app")[..] else {
        panic!()
    };
    assert_eq!(
        (&app["formats"], &app["machine"]),
        (&serde_json::json!(["eh_frame"]), &"x86-64".into())
    );
    assert_eq!(
        (&app["gaps"][0]["symbol"], &app["gaps"][0]["bytes"]),
        (&"bare".into(), &5000.into())
    );
    assert!(app["coverage"].as_f64().unwrap() < 10.0 && app["table_bytes"].as_u64().unwrap() > 0);
    let (status, text) = run("framewalk check app");
    assert!(
        status == 0 && text.contains("4.88 KiB  bare at 0x") && !text.contains('\x1b'),
        "{text}"
    );
}

#[test]
fn check_takes_every_architecture() {
    let libraries =
        "/usr/{lib/x86_64-linux-gnu,lib32,aarch64-linux-gnu/lib,arm-linux-gnueabihf/lib}/libc.so.6";
    let all = objects(&format!("framewalk check --json {libraries}"));
    assert_eq!(
        all.iter()
            .map(|one| one["machine"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["x86-64", "i386", "arm64", "arm"]
    );
    assert!(
        all[..3]
            .iter()
            .all(|one| one["coverage"].as_f64().unwrap() > 99.0),
        "{all:?}"
    );
    assert_eq!(all[3]["formats"][0], "ehabi");
}

#[test]
fn check_is_a_gate() {
    assert_eq!(run("framewalk check --min-coverage 1 app").0, 0);
    assert_eq!(
        run("framewalk check --min-coverage 99 /usr/bin/gzip app").0,
        1
    );
    assert_eq!(
        run("set -o pipefail; framewalk check --min-coverage 99 /usr/bin/gzip app | true").0,
        1
    );
    assert_eq!(run("framewalk check --min-coverage 101 app").0, 2);
}

#[test]
fn check_finds_debug_frames() {
    let script = "gcc -O2 -g -gz -fno-asynchronous-unwind-tables -o app app.c; framewalk check --json app
        objcopy --only-keep-debug app away; strip app; framewalk check --json app; framewalk check --json app --debug-file away";
    let has_it = |one: &Value| {
        one["formats"]
            .as_array()
            .unwrap()
            .contains(&"debug_frame".into())
    };
    assert_eq!(
        objects(script).iter().map(has_it).collect::<Vec<_>>(),
        [true, false, true]
    );
}

#[test]
fn bad_files_are_named_with_the_cause() {
    for (script, status, cause) in [
        ("framewalk check app.c", 6, "app.c: not an ELF file"),
        (
            ": > empty; framewalk dump empty",
            6,
            "empty: not an ELF file",
        ),
        (
            "head -c 5000 app > cut; framewalk check cut",
            6,
            "cut: truncated file",
        ),
        (
            "head -c 30 app > cut; framewalk check cut",
            6,
            "cut: truncated file",
        ),
        ("gcc -c app.c; framewalk check app.o", 6, "link it first"),
        (
            r"printf '\363' | dd of=app bs=1 seek=18 conv=notrunc status=none; framewalk check app",
            6,
            "wrong architecture",
        ),
        ("framewalk check missing", 1, "missing: No such file"),
        (
            "mkfifo fifo; framewalk check fifo",
            1,
            "fifo: not a regular file",
        ),
        (
            "framewalk check app --debug-file app.c",
            6,
            "app.c: not an ELF file",
        ),
        ("framewalk dump app 0", 1, "no rule for 0x0"),
    ] {
        let found = run(script);
        assert!(
            found.0 == status && found.1.contains(cause),
            "{script}: {found:?}"
        );
    }
    // The other files are still checked, and each has its line.
    let all = objects("framewalk check --json app.c app 2>/dev/null");
    assert!(all[0]["error"].is_string() && all[1]["rows"].is_u64());
}

#[test]
fn odd_paths_stay_text() {
    let copy = r"name=$'a b\n\e[1m\xff'; cp app ./$'a b\n\e[1m\xff';";
    assert!(run(&format!("{copy} framewalk check \"$name\""))
        .1
        .starts_with(r"a b\n\u{1b}[1m\xff (x86-64)"));
    assert_eq!(
        objects(&format!("{copy} framewalk check --json \"$name\""))[0]["path"],
        "a b\n\x1b[1m\u{fffd}"
    );
}

#[test]
fn dump_has_readelfs_rows() {
    let (_, theirs) = run("readelf -wF /usr/bin/gzip");
    let (_, ours) = run("framewalk dump /usr/bin/gzip");
    let rows = |text: &str| -> std::collections::HashSet<(String, String)> {
        let fields = text
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>());
        let rows =
            fields.filter(|row| row.len() > 2 && row[0].len() == 16 && row[1].starts_with('r'));
        rows.map(|row| (row[0].into(), row[1].into())).collect()
    };
    let (ours, theirs) = (rows(&ours), rows(&theirs));
    // readelf shows no row for a function that keeps its CIE's, and we none for a row that changes
    // nothing.
    assert!(ours.len() > 500 && ours.intersection(&theirs).count() * 10 > theirs.len() * 8);
    assert!(ours
        .iter()
        .all(|row| theirs.contains(row) || theirs.iter().all(|other| other.0 != row.0)));
}

#[test]
fn dump_of_one_address() {
    let address = "$(printf %x $((0x$(nm app | awk '$3 == \"covered\" { print $1 }') + 8)))";
    let [function] = &objects(&format!("framewalk dump --json app {address}"))[..] else {
        panic!()
    };
    assert_eq!(
        (&function["symbol"], &function["rows"][0]["ra"]),
        (&"covered".into(), &"c-8".into())
    );
    assert!(
        function["rows"][0]["cfa"]
            .as_str()
            .unwrap()
            .starts_with("rsp+2"),
        "{function}"
    );
}

#[test]
fn a_closed_pipe_is_quiet() {
    assert_eq!(
        run(
            "framewalk dump /usr/lib/x86_64-linux-gnu/libc.so.6 | head -c 0; exit ${PIPESTATUS[0]}"
        ),
        (0, String::new())
    );
}

#[test]
fn help_version_completions_and_manual() {
    for command in [
        "", "run", "attach", "detach", "register", "record", "status", "stats", "check", "dump",
        "prune", "report", "collect", "doctor",
    ] {
        assert!(
            run(&format!("framewalk {command} --help"))
                .1
                .contains("Example"),
            "{command}"
        );
    }
    assert_eq!(
        run("framewalk --version").1,
        format!("framewalk {}\n", env!("CARGO_PKG_VERSION"))
    );
    assert!(
        run("source <(framewalk completions bash) && complete -p framewalk")
            .1
            .contains("_framewalk")
    );
    assert!(run("framewalk man . && cat framewalk-check.1")
        .1
        .contains(".TH framewalk-check 1"));
    assert_eq!(run("framewalk attach").0, 2);
}

#[test]
fn check_counts_readable_code_apart() {
    let app = &objects("framewalk check --json app")[0];
    let bytes = |name: &str| app[name].as_u64().unwrap();
    let uncovered = bytes("code_bytes") - bytes("covered_bytes");
    assert!(
        (4990..=uncovered).contains(&bytes("readable_bytes")),
        "{app}"
    );
    let (status, text) = run("framewalk check --min-coverage 50 app");
    assert!(status == 1 && text.contains("\n  readable  9"), "{text}");
}

#[test]
fn dump_reads_the_rules_that_the_compiler_would_have_given() {
    let rows = |flags: &str, option: &str| {
        let script = format!(
            "gcc -O2 -mno-red-zone {flags} -o app app.c; framewalk dump --json {option} app"
        );
        let mut functions = objects(&script).into_iter();
        let covered = functions.find(|it| it["symbol"] == "covered").unwrap();
        let rows = covered["rows"].as_array().unwrap().iter();
        rows.map(|row| ["address", "end", "cfa", "ra", "format"].map(|key| row[key].clone()))
            .collect::<Vec<_>>()
    };
    let mut expected = rows("", "");
    expected.iter_mut().for_each(|row| row[4] = "code".into());
    assert_eq!(expected.len(), 3);
    assert_eq!(rows("-fno-asynchronous-unwind-tables", "--code"), expected);

    let (status, text) = run("framewalk dump --code app $(nm app | sed -n 's/ t bare//p')");
    assert!(
        status == 0 && text.ends_with(" rsp+8    c-8   code\n\n"),
        "{text:?}"
    );
    assert_eq!(run("framewalk dump --code app 0").0, 1);
}
