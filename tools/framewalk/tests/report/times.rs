// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Taking the samples of a span of time.

use crate::{
    place::Place,
    recording::{Recording, CPU_CLOCK, SECOND},
};

/// 2026-01-01T00:00:00Z.
const NEW_YEAR: u64 = 1_767_225_600 * SECOND;

/// It has a sample in `one`, then one in `two` a minute later, and then one in `three`.
fn three_minutes(has_date: bool) -> Place {
    let place = Place::new();
    let app = place.program("app");
    let mut recording = Recording::of(&[("cpu-clock", CPU_CLOCK)]);
    (recording.time, recording.has_date) = (NEW_YEAR, has_date);
    recording.exec(&app);
    recording.list_build_id(&app);
    for function in ["one", "two", "three"] {
        recording.sample(&[app.at(function), app.at("_start")]);
        recording.time += 60 * SECOND;
    }
    recording.save(&place, "perf.data");
    place
}

const MIDDLE: &str = "--since 2026-01-01T00:00:30Z --until 2026-01-01T00:01:30Z";

#[test]
fn a_span_cuts_a_recording() {
    let place = three_minutes(true);
    assert_eq!(place.leaves(MIDDLE), ["two 1"]);
    assert_eq!(
        place.run("framewalk report --since 2026-01-01T00:02:30Z").0,
        1
    );

    let undated = three_minutes(false);
    undated.output("touch -d 2026-01-01T00:02:00Z perf.data");
    assert_eq!(undated.leaves(MIDDLE), ["two 1"]);
    assert!(undated
        .run(&format!("framewalk report {MIDDLE}"))
        .2
        .contains("has no date"));
}

#[test]
fn a_span_holds_for_both_sides_of_a_comparison() {
    let place = three_minutes(true);
    place.output("cp perf.data old.data");
    assert_eq!(
        place.leaves(&format!("{MIDDLE} --diff old.data")),
        ["two 1 1"]
    );
    let before = "--diff perf.data --old-until 2026-01-01T00:00:30Z";
    assert_eq!(
        place.leaves(&format!("{MIDDLE} {before}")),
        ["one 1 0", "two 0 1"]
    );
}

#[test]
fn a_part_of_a_recording_is_the_one_that_perf_takes() {
    let place = three_minutes(true);
    assert_eq!(place.leaves("--time 25%-75%"), ["two 1"]);
    assert_eq!(place.leaves("--time 25%/4"), ["three 1"]);
    let range = "--time 1767225630,1767225720.5";
    let by_perf = format!("perf script -G -F ip,sym {range} | awk '{{ print $2, 1 }}' | sort");
    assert_eq!(place.leaves(range), ["three 1", "two 1"]);
    assert_eq!(place.output(&by_perf), "three 1\ntwo 1\n");
    let (status, _, errors) =
        place.run("framewalk report --pprof a.pb.gz; framewalk report --time 10% a.pb.gz");
    assert!(status == 1 && errors.contains("use --since"), "{errors}");
}

#[test]
fn wall_time_has_the_part_of_a_wait_that_is_in_the_span() {
    let place = Place::new();
    let app = place.program("app");
    let mut recording = Recording::of(&[("cpu-clock", CPU_CLOCK), ("off-cpu", (1, 3))]);
    (recording.time, recording.period) = (NEW_YEAR, SECOND);
    recording.exec(&app);
    recording.list_build_id(&app);
    recording.event = 1;
    recording.sample(&[app.at("one"), app.at("_start")]);
    // The next record is a microsecond after this.
    recording.time = NEW_YEAR + 40 * SECOND - 1000;
    recording.wake();
    recording.event = 0;
    recording.sample(&[app.at("two"), app.at("_start")]);
    recording.save(&place, "perf.data");
    assert_eq!(
        place.folded(&format!("--wall {MIDDLE} --pprof a.pb.gz")),
        ["app;_start;one 10000000000", "app;_start;two 1000000000"]
    );
    assert!(place
        .output("go tool pprof -top a.pb.gz")
        .contains(" of 11s total"));
}
