// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What other tools, and a later `report`, can make of the files that are written.

use crate::{place::Place, recording::Recording};
use serde_json::Value;

const SOURCE: &str = "volatile int sink;
    static inline void burn(void)
    {
        sink = 1;
    }
    void work(void)
    {
        burn();
    }
    int main(void) {}";

/// It has a sample in `burn`, which is inlined in `work`. `app` is stripped, and `whole` is not.
fn recorded(flags: &str) -> Place {
    let place = Place::new();
    place.write("app.c", SOURCE);
    place.output(&format!(
        "gcc -O2 -g -fcf-protection=none {flags} -o whole app.c; strip -o app whole"
    ));
    let (app, whole) = (place.program("app"), place.program("whole"));
    let mut recording = Recording::running(&app);
    recording.sample(&[whole.at("work") - 1, whole.at("_start")]);
    recording.list_build_id(&app);
    recording.save(&place, "perf.data");
    place
}

#[test]
fn pprof_names_and_disassembles_a_stripped_profile() {
    for flags in ["", "-no-pie", "-fuse-ld=lld"] {
        let place = recorded(flags);
        place.output("framewalk report --pprof a.pb.gz");
        let pprof = |what| {
            place.output(&format!(
                "go tool pprof -symbolize=force {what} whole a.pb.gz"
            ))
        };
        let top = pprof("-top -lines");
        assert!(top.contains("/app.c:4"), "{flags}: {top}");
        let code = pprof("-disasm=work");
        let is_sampled =
            |line: &str| line.trim_start().starts_with("1ns") && line.contains("MOVL $0x1,");
        assert!(code.lines().any(is_sampled), "{flags}: {code}");
    }
}

#[test]
fn a_stored_profile_gets_the_lines_of_a_later_debug_file() {
    let place = recorded("");
    // Not even the stripped file is there when the first is made.
    place.output(
        "mv app away; framewalk report --pprof gone.pb.gz; mv away app
        framewalk report --pprof stripped.pb.gz
        framewalk report --no-inline --debug-file whole --pprof named.pb.gz",
    );
    let answer = |input| {
        place.report(&format!("--debug-file whole --list 'work|burn' {input}"))["functions"]
            .to_string()
    };
    assert!(answer("perf.data").contains("sink = 1;"));
    for input in ["gone.pb.gz", "stripped.pb.gz", "named.pb.gz"] {
        assert_eq!(answer(input), answer("perf.data"), "{input}");
    }
    assert_eq!(place.leaves("named.pb.gz"), ["work 1"]);
}

#[test]
fn functions_have_their_start_lines() {
    // With the last two, a function is described in another unit than its calls.
    for (flags, then) in [
        ("", ""),
        ("-flto -rdynamic", ""),
        ("", "cp whole twin; dwz -m common -M $PWD/common whole twin"),
    ] {
        let place = recorded(flags);
        let raw = place.output(&format!(
            "{then}
            framewalk report --debug-file whole --pprof a.pb.gz; go tool pprof -raw a.pb.gz"
        ));
        assert!(
            raw.contains("app.c:4:0 s=2") && raw.contains("app.c:8:0 s=6"),
            "{flags}{then}: {raw}"
        );
    }
}

#[test]
#[ignore = "it builds Go's runtime anew"]
fn go_optimises_by_a_profile() {
    let place = Place::new();
    let source = "package main
        var sink int
        func large(n int) { for i := 0; i < n; i++ { println(i); STEPS } }
        func main() {
            large(sink)
        }";
    place.write(
        "main.go",
        source.replace("STEPS", &"sink += sink * i / n;".repeat(20)),
    );
    let call = place.output("go build -o app main.go; go tool objdump -s '^main.main$' app | awk '/CALL main.large/ { print $2 }'");
    let app = place.program("app");
    let call = crate::place::BASE + u64::from_str_radix(&call.trim()[2..], 16).unwrap();
    let mut recording = Recording::running(&app);
    recording.sample(&[app.at("main.large"), call + 5]);
    recording.list_build_id(&app);
    recording.save(&place, "perf.data");
    place.output("strip app; framewalk report --pprof a.pb.gz");
    let inlines = |pgo| {
        place
            .output(&format!(
                "go build -pgo={pgo} -gcflags=-m -o next main.go 2>&1"
            ))
            .contains("inlining call to large")
    };
    assert_eq!(["off", "a.pb.gz"].map(inlines), [false, true]);
}

#[test]
fn the_firefox_file_has_files_and_lines() {
    let place = recorded("");
    let written = place.output("framewalk report --debug-file whole --firefox -");
    let thread = &serde_json::from_str::<Value>(&written).unwrap()["threads"][0];
    let row = |column: &Value, index: &Value| column[index.as_u64().unwrap() as usize].clone();
    let stack = &thread["samples"]["stack"][0];
    let described = [stack, &row(&thread["stackTable"]["prefix"], stack)].map(|stack| {
        let frame = row(&thread["stackTable"]["frame"], stack);
        let [function, line] = ["func", "line"].map(|it| row(&thread["frameTable"][it], &frame));
        let [name, file, start] =
            ["name", "fileName", "lineNumber"].map(|it| row(&thread["funcTable"][it], &function));
        let [name, file] = [name, file].map(|it| row(&thread["stringArray"], &it));
        assert_eq!(file.as_str(), place.path("app.c").to_str());
        format!("{name} from {start} at {line}")
    });
    assert_eq!(
        described,
        [r#""burn" from 2 at 4"#, r#""work" from 6 at 8"#]
    );
}
