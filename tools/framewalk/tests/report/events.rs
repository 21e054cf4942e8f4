// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which profile a sample goes into, and which function it counts for.

use crate::{
    place::Place,
    recording::{Recording, KERNEL, PAGE_FAULTS, USER},
};

#[test]
fn the_kinds_of_core_are_one_profile() {
    let place = Place::new();
    let app = place.program("app");
    // The high half of the config has the type of the PMU.
    let mut recording = Recording::of(&[
        ("cpu_atom/cycles/P", (0, 10 << 32)),
        ("cpu_core/cycles/P", (0, 4 << 32)),
        ("page-faults", PAGE_FAULTS),
    ]);
    recording.exec(&app);
    for (event, function) in ["one", "two", "three"].into_iter().enumerate() {
        (recording.event, recording.period) = (event, 10 + event as u64);
        recording.sample(&[app.at(function), app.at("_start")]);
    }
    recording.save(&place, "perf.data");
    let events: Vec<_> = place
        .reports("--folded a.txt")
        .iter()
        .map(|it| it["event"].clone())
        .collect();
    assert_eq!(
        place.output("cat a.txt"),
        "app;_start;one 10\napp;_start;two 11\n"
    );
    assert_eq!(
        place.output("cat a.page-faults.txt"),
        "app;_start;three 12\n"
    );
    assert_eq!(events, ["cycles:P", "page-faults"]);
}

#[test]
fn own_time_goes_to_the_precise_instruction() {
    let place = Place::new();
    let app = place.program("app");
    let [one, two, three, main, start] =
        ["one", "two", "three", "main", "_start"].map(|it| app.at(it));
    let mut recording = Recording::running(&app);
    let samples = [
        // The interrupt has landed in the same function, in a callee, in the caller, in the kernel.
        (one, vec![USER, one + 1, main, start]),
        (two, vec![USER, one, two + 1, main, start]),
        (three, vec![USER, main, start]),
        (
            one,
            vec![KERNEL, 0xffff_ffff_8100_0000, USER, one + 1, main, start],
        ),
    ];
    for (ip, chain) in samples {
        recording.precise_sample(ip, &chain);
        recording.period *= 2;
    }
    recording.save(&place, "perf.data");
    let expected = [
        "app;_start;main;one 9",
        "app;_start;main;three 4",
        "app;_start;main;two 2",
    ];
    assert_eq!(place.folded(""), expected);
    let by_perf = "perf report --stdio -q -g none --no-children -F period,sym | awk 'NF { print $3, $1 }' | sort";
    assert_eq!(
        place.output(by_perf).lines().collect::<Vec<_>>(),
        place.leaves("")
    );
}
