// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which stacks are called whole, and on whose word.

use crate::{place::Place, recording::Recording};
use framewalk::End;
use framewalk_profile::{annex::Annex, notes::Note};
use serde_json::json;

#[test]
fn the_modules_verdicts_stay_with_the_profile() {
    let place = Place::new();
    let app = place.program("app");
    let (mut recording, mut annex) = (Recording::running(&app), Annex::default());
    let samples = [
        // A guess would be wrong for each but the last, whose note is lost.
        (["one", "two"], Some(End::Complete)),
        (["one", "_start"], Some(End::Uncertain)),
        (["one", "main"], Some(End::DepthLimit)),
        (["two", "_start"], Some(End::NoRule)),
        (["three", "_start"], None),
    ];
    for (functions, end) in samples {
        recording.time += crate::recording::SECOND;
        recording.sample(&functions.map(|it| app.at(it)));
        let (tid, time) = (recording.pid, recording.time + 500);
        annex.notes.extend(end.map(|end| Note {
            tid,
            time,
            end,
            frames: 2,
            language: Default::default(),
        }));
    }
    recording.save(&place, "perf.data");
    let by_perf = || place.output("perf script -F ip,sym");
    let before = by_perf();
    annex.append_to(&place.path("perf.data")).unwrap();
    assert!(before.contains("three") && by_perf() == before);

    let expected = [
        "[broken stacks];app;[no_rule];_start;two 1",
        "[cut stacks];app;main;one 1",
        "[uncertain stacks];app;_start;one 1",
        "app;_start;three 1",
        "app;two;one 1",
    ];
    for input in ["--pprof a.pb.gz", "a.pb.gz"] {
        assert_eq!(place.folded(input), expected);
        let report = place.report(input);
        let walks = json!({ "complete": 1, "depth_limit": 1, "no_rule": 1, "uncertain": 1 });
        assert_eq!(report["walks"], walks);
        let counts =
            ["whole", "broken", "guessed"].map(|it| report[format!("{it}_samples")].clone());
        assert_eq!(counts, [2, 3, 1]);
    }
    let text = place.output("framewalk report");
    for part in [
        "40.0% of stacks are whole",
        "20.0% no_rule",
        "for 1 samples that is a guess",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_full_callchain_is_called_cut() {
    let place = Place::new();
    let app = place.program("app");
    let mut recording = Recording::running(&app);
    recording.sample(&[app.at("one"); 127]);
    recording.sample(&[app.at("two"); 126]);
    recording.sample(&[&[app.at("three"); 126][..], &[app.at("_start")]].concat());
    recording.save(&place, "perf.data");
    let folded = place.folded("");
    let starts = [
        "[broken stacks];app;two;",
        "[cut stacks];app;one;",
        "app;_start;three;",
    ];
    assert_eq!(folded.len(), starts.len(), "{folded:?}");
    assert!(
        folded
            .iter()
            .zip(starts)
            .all(|(line, start)| line.starts_with(start)),
        "{folded:?}"
    );
    let text = place.output("framewalk report");
    assert!(
        text.contains("kernel.perf_event_max_stack") && text.contains("that is a guess"),
        "{text}"
    );
}

/// A field of a protocol buffer that has a short message or text.
fn field(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[(tag << 3) | 2, body.len() as u8], body].concat()
}

/// A profile with 3 samples in `main` and 1 that is broken there, with more for each sample and
/// for the mapping.
fn pprof(place: &Place, sample: &[u8], mapping: &[u8]) {
    let strings = [
        "",
        "samples",
        "count",
        "main",
        "[broken stacks]",
        "/app",
        "process",
        "app",
    ];
    let mut message = field(1, &[0x08, 1, 0x10, 2]);
    message.extend(field(2, &[&[0x08, 1, 0x10, 3], sample].concat()));
    message.extend(field(2, &[&[0x08, 1, 0x08, 2, 0x10, 1], sample].concat()));
    message.extend(field(3, &[&[0x08, 1, 0x28, 5], mapping].concat()));
    for id in [1, 2] {
        message.extend(field(
            4,
            &[&[0x08, id, 0x10, 1][..], &field(4, &[0x08, id])].concat(),
        ));
        message.extend(field(5, &[0x08, id, 0x10, 2 + id]));
    }
    message.extend(strings.iter().flat_map(|it| field(6, it.as_bytes())));
    place.write("a.pb", message);
    place.output("gzip -f a.pb");
}

#[test]
fn another_profilers_stacks_are_not_called_whole() {
    let place = Place::new();
    // Its mapping has addresses.
    pprof(&place, &[], &[0x10, 0x10, 0x18, 0x20]);
    for input in ["a.pb.gz --pprof again.pb.gz", "again.pb.gz"] {
        let report = place.report(input);
        assert_eq!([&report["samples"], &report["whole_samples"]], [4, 0]);
    }
}

#[test]
fn the_first_releases_profiles_keep_their_guesses() {
    let place = Place::new();
    // Each sample has a process, and the mapping has only the flags for names.
    pprof(&place, &field(3, &[0x08, 6, 0x10, 7]), &[0x38, 1, 0x50, 1]);
    assert_eq!(
        place.folded("a.pb.gz"),
        ["[broken stacks];app;main 1", "app;main 3"]
    );
    let report = place.report("a.pb.gz");
    assert_eq!(
        [&report["whole_samples"], &report["guessed_samples"]],
        [3, 4]
    );
}
