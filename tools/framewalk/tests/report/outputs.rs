// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The files that `report` writes, and those that it leaves alone.

use crate::recording::with_one_sample;

const OPTIONS: [&str; 4] = ["flamegraph", "folded", "pprof", "firefox"];

#[test]
fn only_a_file_of_the_same_format_is_replaced() {
    let place = with_one_sample();
    place.output(
        "framewalk report --flamegraph flamegraph --folded folded --pprof pprof --firefox firefox
        echo '<svg></svg>' > drawing; echo '{}' > json; gzip < app.c > packed; cp perf.data data
        mkdir before; cp flamegraph folded pprof firefox drawing json packed data app app.c before",
    );
    let others = ["drawing", "json", "packed", "data", "app", "app.c"];
    for option in OPTIONS {
        for file in OPTIONS.into_iter().chain(others).filter(|&it| it != option) {
            let (status, _, errors) = place.run(&format!("framewalk report --{option} {file}"));
            assert!(
                status == 2 && errors.contains("would be written over"),
                "--{option} {file}: {errors}"
            );
            place.output(&format!("cmp {file} before/{file}"));
        }
    }
    for option in OPTIONS {
        place.output(&format!(
            "framewalk report --{option} {option}; : > empty; framewalk report --{option} empty"
        ));
    }
    place.output("framewalk report --firefox a.json.gz; framewalk report --firefox a.json.gz");
}

#[test]
fn a_pattern_loses_no_profile() {
    let place = with_one_sample();
    place.output(
        "mkdir kept loose; echo 'framewalk profiles 1' > kept/format
        for file in kept/1-2 loose/a loose/b loose/c; do framewalk report --pprof $file.pb.gz; done",
    );
    for arguments in [
        "--flamegraph loose/*.pb.gz",
        "--pprof loose/*.pb.gz",
        "--pprof kept/*.pb.gz",
    ] {
        assert_eq!(
            place.run(&format!("framewalk report {arguments}")).0,
            2,
            "{arguments}"
        );
    }
    assert_eq!(place.report("loose/*.pb.gz kept")["samples"], 4);
}

#[test]
fn an_output_is_whole_or_not_there() {
    let place = with_one_sample();
    place.output("mkdir out; framewalk report --flamegraph out/old.svg; cp out/old.svg .");
    for file in ["old.svg", "new.svg"] {
        let script = format!("trap '' XFSZ; ulimit -f 1; framewalk report --flamegraph out/{file}");
        assert_eq!(place.run(&script).0, 1);
    }
    assert_eq!(
        place.output("cmp old.svg out/old.svg; ls -A out"),
        "old.svg\n"
    );
}

#[test]
fn outputs_are_private() {
    let place = with_one_sample();
    for option in OPTIONS {
        let script =
            format!("umask 0; framewalk report --{option} {option} >&2; stat -c %a {option}");
        assert_eq!(place.output(&script), "600\n");
    }
}

#[test]
fn links_and_devices_stay_what_they_are() {
    let place = with_one_sample();
    let written = place.output(
        "mkdir out; ln -s target out/link; mkfifo fifo; exec 3>&1 >&2
        framewalk report --folded out/link; framewalk report --folded out/link
        cat fifo >&3 & framewalk report --folded fifo; wait
        framewalk report --folded /dev/fd/4 4> opened
        [ -L out/link ] && [ -p fifo ] && cat out/target opened >&3",
    );
    assert_eq!(written, "app;_start;one 1\n".repeat(3));
}

#[test]
fn a_file_that_cannot_be_read_is_a_failure() {
    let place = with_one_sample();
    let (status, output, errors) = place.run(
        "mkdir kept; framewalk report --pprof kept/1-2.pb.gz >&2
        head -c 40 kept/1-2.pb.gz > kept/3-4.pb.gz; framewalk report kept",
    );
    assert!(
        output.contains(": 1 samples") && errors.contains("3-4.pb.gz"),
        "{output}{errors}"
    );
    assert_eq!(status, 1);
}
