// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Filters, callers, lines and labels, whose figures must be pprof's.

use crate::{place::Place, recording::Recording};
use serde_json::{json, Value};

/// Each stack weighs twice as much as the one before.
fn recorded() -> Place {
    let place = Place::new();
    place.build("app", "one two three", "-g");
    let app = place.program("app");
    let mut recording = Recording::running(&app);
    for stack in [
        "one main",
        "two one main",
        "two three main",
        "two one two one main",
    ] {
        let chain: Vec<_> = stack
            .split(' ')
            .chain(["_start"])
            .map(|it| app.at(it))
            .collect();
        recording.sample(&chain);
        recording.period *= 2;
    }
    recording.save(&place, "perf.data");
    place
}

#[test]
fn stacks_are_taken_dropped_and_shortened() {
    let place = recorded();
    let stacks = |arguments| {
        place
            .folded(arguments)
            .join(" ")
            .replace("app;_start;main;", "")
    };
    assert_eq!(stacks("--focus three"), "three;two 4");
    assert_eq!(
        stacks("--ignore 'thr+ee' --focus two"),
        "one;two 2 one;two;one;two 8"
    );
    assert_eq!(stacks("--hide '^two$'"), "one 3 one;one 8 three 4");
    assert_eq!(place.report("--focus '/app$'")["weight"], 15);
    assert_eq!(place.run("framewalk report --focus nothing").0, 1);
    assert_eq!(place.run("framewalk report --focus '('").0, 2);
}

#[test]
fn callers_callees_and_lines_count_once_in_a_stack() {
    let place = recorded();
    let two = &place.report("--peek '^two$'")["functions"][0];
    assert_eq!([&two["own"], &two["total"]], [14, 14]);
    let callers = json!([{ "name": "one", "weight": 10 }, { "name": "three", "weight": 4 }]);
    assert_eq!(two["callers"], callers);
    assert_eq!(two["callees"], json!([{ "name": "one", "weight": 8 }]));
    let text = place.output("framewalk report --peek '^two$'");
    assert!(
        text.contains("called by\n  66.6%  one\n  26.6%  three\ncalls\n  53.3%  one"),
        "{text}"
    );
    let text = place.output("framewalk report --list '^one$'");
    assert!(
        text.contains("/app.c\n   6.6%   73.3%      1  void one(void) {}"),
        "{text}"
    );
}

#[test]
fn labels_have_their_totals() {
    let place = recorded();
    let labels = &place.report("--tags")["labels"];
    assert_eq!(labels["thread"], json!([{ "name": "app", "weight": 15 }]));
    assert_eq!(
        labels["library"],
        json!([{ "name": place.path("app"), "weight": 15 }])
    );
    assert!(place
        .output("framewalk report --tags")
        .contains("\nprocess\n 100.0%  app\n"));
}

#[test]
fn source_files_are_found_where_they_are_now() {
    let place = recorded();
    place.output("mkdir moved; mv app.c moved");
    let text = |more| {
        place.report(&format!("--list '^one$' {more}"))["functions"][0]["lines"][0]["text"].clone()
    };
    assert!(text("").is_null());
    assert_eq!(text("--source-path moved"), "void one(void) {}");
}

#[test]
fn a_recording_with_cgroups_has_containers() {
    let place = Place::new();
    let app = place.program("app");
    let mut recording = Recording::running(&app);
    for (cgroup, function) in [("/lxc.payload.web", "one"), ("/cron.service", "two")] {
        recording.enter_cgroup(cgroup);
        recording.sample(&[app.at(function)]);
    }
    recording.save(&place, "perf.data");
    assert_eq!(
        place.report("--tags")["labels"]["container"],
        json!([{ "name": "web", "weight": 1 }])
    );
    assert_eq!(place.leaves("--only cgroup=/cron.service"), ["two 1"]);
}

#[test]
fn pprof_gives_the_same_callers_lines_and_labels() {
    let place = recorded();
    let report = place.report("--peek '^one$' --pprof a.pb.gz");
    let pprof = |arguments: &str, fields: &str| {
        place.output(&format!(
            "go tool pprof -unit=ns {arguments} a.pb.gz | sed 's/ns / /g' | awk '{fields}'"
        ))
    };
    let rows = |lists: &[&Value], keys: [&str; 2]| {
        let rows = lists.iter().flat_map(|it| it.as_array().unwrap());
        String::from_iter(
            rows.map(|it| format!("{} {}\n", it[keys[0]], it[keys[1]]).replace('"', "")),
        )
    };
    let one = &report["functions"][0];
    assert_eq!(
        rows(&[&one["callers"], &one["callees"]], ["name", "weight"]),
        pprof("'-peek=^one$'", "NF == 4 && $3 == \"|\" { print $4, $1 }")
    );
    assert_eq!(
        rows(&[&one["lines"]], ["own", "total"]),
        pprof(
            "-top -lines",
            "$6 == \"one\" && /app.c:1$/ { print $1, $4 }"
        )
    );
    assert_eq!(
        rows(
            &[&place.report("--tags")["labels"]["thread"]],
            ["name", "weight"]
        ),
        pprof("-tags -tagshow=thread", "/%/ { print $NF, $1 + 0 }")
    );
}

#[test]
fn pprof_gives_the_same_figures() {
    let place = recorded();
    place.output("framewalk report --pprof a.pb.gz");
    for filter in [
        "",
        "--focus=three",
        "--ignore=three",
        "--hide=^two$",
        "--focus=one --hide=^one$",
    ] {
        let rows = "awk '$1 ~ /^[0-9]/ { print $6, $1, $4 }' | sort";
        let by_pprof = place.output(&format!(
            "go tool pprof -top -unit=ns {filter} a.pb.gz | sed 's/ns / /g' | {rows}"
        ));
        let report = place.report(filter);
        let functions = report["by_total"].as_array().unwrap().iter();
        let mut ours: Vec<_> = functions
            .map(|it| {
                format!(
                    "{} {} {}",
                    it["function"].as_str().unwrap(),
                    it["own"],
                    it["total"]
                )
            })
            .collect();
        let mut theirs: Vec<_> = by_pprof.lines().collect();
        ours.sort();
        theirs.sort();
        assert_eq!(ours, theirs, "{filter}");
    }
}
