// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Taking the samples of a span of time.

use crate::{
    place::Place,
    recording::{Recording, SECOND},
};

/// 2026-01-01T00:00:00Z.
const NEW_YEAR: u64 = 1_767_225_600 * SECOND;

/// It has a sample in `one`, then one in `two` a minute later, and then one in `three`.
fn three_minutes(has_date: bool) -> Place {
    let place = Place::new();
    let app = place.program("app");
    let mut recording = Recording::of(&[("cpu-clock", crate::recording::CPU_CLOCK)]);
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
