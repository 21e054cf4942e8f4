// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A frame gets the name that its code had at the time of the sample, or none.

use crate::{
    place::Place,
    recording::{now, pair, words, Recording, KERNEL, SECOND},
};
use std::fs;

/// Longer than the step of a file's time.
const A_MOMENT: &str = "sleep 0.05";

#[test]
fn a_program_that_is_replaced_in_place_lends_no_names() {
    let place = Place::new();
    place.build("app", "old", "-Wl,--build-id=none");
    place.build("next", "new", "-Wl,--build-id=none");
    let app = place.program("app");
    let mut recording = Recording::running(&app);
    recording.sample(&[app.at("old")]);
    recording.save(&place, "perf.data");
    assert_eq!(place.leaves(""), ["old 1"]);

    place.output(&format!(
        "{A_MOMENT}; touch -d 2020-01-01 next; cp -p next app"
    ));
    (recording.time, recording.period) = (now(), 2);
    recording.exec(&app);
    recording.sample(&[app.at("old")]);
    recording.save(&place, "perf.data");
    assert_eq!(place.leaves(""), ["[app] 1", "new 2"]);
    assert!(place
        .run("framewalk report")
        .2
        .contains("has changed since it was mapped"));
}

#[test]
fn a_program_that_is_rebuilt_before_perf_ends_lends_no_names() {
    let place = Place::new();
    let app = place.program("app");
    let mut recording = Recording::running(&app);
    recording.sample(&[app.at("one")]);
    place.output(A_MOMENT);
    place.build("app", "new", "");
    recording.time = now();
    recording.fork();
    recording.list_build_id(&place.program("app"));
    recording.save(&place, "perf.data");
    assert_eq!(place.leaves(""), ["[app] 1"]);
}

#[test]
fn a_program_that_is_installed_again_keeps_its_names() {
    let place = Place::new();
    let app = place.program("app");
    let mut recording = Recording::running(&app);
    recording.sample(&[app.at("one")]);
    recording.list_build_id(&app);
    recording.save(&place, "perf.data");
    place.output(&format!("{A_MOMENT}; cp app copy; mv copy app"));
    assert_eq!(place.leaves(""), ["one 1"]);
}

#[test]
fn a_listed_build_id_is_not_that_of_every_file_with_its_path() {
    let place = Place::new();
    let first = place.program("app");
    let mut recording = Recording::running(&first);
    recording.sample(&[first.at("one")]);
    // As in a container, another file has had the path all along.
    place.build("other", "new", "");
    place.output("ln app first; ln -f other app; touch -d '1 hour ago' app");
    let second = place.program("app");
    recording.fork();
    recording.exec(&second);
    recording.sample(&[second.at("new")]);
    recording.list_build_id(&second);
    recording.save(&place, "perf.data");
    assert_eq!(place.leaves(""), ["[app] 1", "new 1"]);
}

/// A recording with samples at 0x1000 and 0x2000, and the map of its first process.
fn jit(place: &Place, is_forked: bool, lines: &str) -> tempfile::TempPath {
    static LAST_PID: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let mut recording = Recording::of(&[("cpu-clock", crate::recording::CPU_CLOCK)]);
    recording.pid +=
        64 * std::process::id() + LAST_PID.fetch_add(2, std::sync::atomic::Ordering::Relaxed) + 2;
    let map = format!("/tmp/perf-{}.map", recording.pid);
    recording.exec(&place.program("app"));
    // .NET writes its code through one mapping of a memfd, and runs it through another.
    recording.map(
        "/memfd:doublemapper (deleted)".as_ref(),
        [0x2000, 0x1000, 0x5000],
    );
    fs::write(&map, lines).unwrap();
    if is_forked {
        recording.fork();
    }
    recording.sample(&[0x1000]);
    recording.time += SECOND;
    recording.period = 2;
    recording.sample(&[0x2000]);
    recording.save(place, "perf.data");
    tempfile::TempPath::try_from_path(map).unwrap()
}

#[test]
fn an_address_with_two_names_and_no_times_gets_neither() {
    let place = Place::new();
    let _map = jit(
        &place,
        false,
        "1000 10 first\n2000 10 only\n1000 10 second\n",
    );
    assert_eq!(place.leaves(""), ["[jit] 1", "only 2"]);
}

#[test]
fn mappings_outlast_a_fork_and_not_an_exec() {
    let place = Place::new();
    let app = place.program("app");
    let [address, length, offset] = app.code();
    let (mut recording, distance) = (Recording::running(&app), 1 << 30);
    recording.map(&app.path, [address + distance, length, offset]);
    recording.fork();
    recording.sample(&[app.at("one") + distance]);
    recording.exec(&app);
    recording.period = 2;
    recording.sample(&[app.at("two") + distance]);
    recording.save(&place, "perf.data");
    assert_eq!(place.leaves(""), ["[unknown] 2", "one 1"]);
}

#[test]
fn a_forked_worker_has_its_parents_names() {
    let place = Place::new();
    let _map = jit(&place, true, "1000 10 first\n2000 10 second\n");
    assert_eq!(place.leaves(""), ["first 1", "second 2"]);
}

#[test]
fn the_map_of_another_process_with_the_same_id_is_refused() {
    let place = Place::new();
    let map = jit(&place, false, "1000 10 first\n2000 10 second\n");
    for (time, why) in [
        ("1 hour ago", "an earlier process"),
        ("1 hour", "after the recording"),
    ] {
        place.output(&format!("touch -d '{time}' {}", map.display()));
        assert_eq!(place.leaves(""), ["[unknown] 3"]);
        assert!(place.run("framewalk report").2.contains(why));
        assert_eq!(place.leaves("--root /"), ["first 1", "second 2"]);
    }
}

#[test]
fn a_jitdump_names_code_by_time() {
    let place = Place::new();
    let mut recording = Recording::running(&place.program("app"));
    let start = recording.time;
    let load = |second, index, name: &str| {
        let head = [
            pair(0, 56 + 8 + 16),
            start + second * SECOND,
            0,
            0x1000,
            0x1000,
            16,
            index,
        ];
        [&words(&head), name.as_bytes(), &[0xc3; 16]].concat()
    };
    let dump = [
        words(&[pair(0x4a69_5444, 1), pair(40, 62), 0, start, 0]),
        load(1, 7, "earlier\0"),
        // The first function moves away, and another takes its place.
        words(&[
            pair(1, 64),
            start + 3 * SECOND,
            0,
            0x2000,
            0x1000,
            0x2000,
            16,
            7,
        ]),
        load(3, 8, "another\0"),
        load(5, 9, "partial\0")[..60].into(),
    ];
    place.write("jit-1.dump", dump.concat());
    recording.map(&place.path("jit-1.dump"), [0x9000, 0x1000, 0]);
    for (second, address) in [(2, 0x1008), (4, 0x1008), (4, 0x2008), (6, 0x1008)] {
        recording.time = start + second * SECOND;
        recording.sample(&[address]);
        recording.period *= 2;
    }
    recording.save(&place, "perf.data");
    assert_eq!(place.leaves(""), ["another 10", "earlier 5"]);
}

#[test]
fn a_bpf_program_has_the_name_of_its_time() {
    let place = Place::new();
    let (mut recording, address) = (
        Recording::running(&place.program("app")),
        0xffff_ffff_c000_0000,
    );
    for name in ["bpf_prog_1_first", "bpf_prog_2_second"] {
        recording.kernel_symbol(address, name, false);
        recording.precise_sample(address + 8, &[KERNEL, address + 8]);
        recording.kernel_symbol(address, name, true);
    }
    recording.save(&place, "perf.data");
    assert_eq!(
        place.leaves(""),
        ["bpf_prog_1_first 1", "bpf_prog_2_second 1"]
    );
}

#[test]
fn overloads_are_told_apart() {
    let place = Place::new();
    place.write(
        "app.cc",
        "namespace shop {
            void parse(int) {} void parse(double) {} void alone(int) {}
            void skip(int) {} void skip(char *) {}
            struct Cart { Cart(int); int get(); int get() const; };
            Cart::Cart(int) {} int Cart::get() { return 1; } int Cart::get() const { return 2; }
        }
        int main() {}",
    );
    place.output("g++ -o app app.cc");
    let app = place.program("app");
    let mut recording = Recording::running(&app);
    let symbols = [
        "4shop5parseEi",
        "4shop5parseEd",
        "4shop5aloneEi",
        "4shop4skipEi",
        "4shop4CartC1Ei",
        "K4shop4Cart3getEv",
    ];
    for symbol in symbols {
        recording.sample(&[app.at(&format!("_ZN{symbol}"))]);
    }
    recording.save(&place, "perf.data");
    // A name is the same in every profile, whether the other overload has had samples or not.
    let expected = [
        "shop::Cart::Cart 1",
        "shop::Cart::get() const 1",
        "shop::alone 1",
        "shop::parse(double) 1",
        "shop::parse(int) 1",
        "shop::skip(int) 1",
    ];
    assert_eq!(place.leaves(""), expected);
}
