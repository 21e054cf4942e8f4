// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names of files as distributions and toolchains make them.

use crate::{
    place::{Place, Program, BASE},
    recording::Recording,
};
use framewalk::Process;
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

/// Records a sample at each address of a program.
fn sample(place: &Place, program: &Program, addresses: impl IntoIterator<Item = u64>) {
    let mut recording = Recording::running(program);
    addresses.into_iter().for_each(|it| recording.sample(&[it]));
    recording.list_build_id(program);
    recording.save(place, "perf.data");
}

/// The functions of each stack, without its roots and its weight.
fn stacks(place: &Place, arguments: &str) -> Vec<String> {
    let functions = |line: &String| {
        line.split_once("app;")
            .unwrap()
            .1
            .rsplit_once(' ')
            .unwrap()
            .0
            .to_owned()
    };
    place.folded(arguments).iter().map(functions).collect()
}

#[test]
fn a_stripped_function_is_known_by_its_unwind_entry() {
    let place = Place::new();
    let app = place.program("app");
    place.output("objcopy --only-keep-debug app app.debug; strip app");
    let (one, two) = (app.at("one"), app.at("two"));
    sample(&place, &app, [one, one + 2, two]);
    let named = |address, weight| format!("[app+{:#x}] {weight}", address - 1 - BASE);
    assert_eq!(place.leaves(""), [named(one, 2), named(two, 1)]);
    let text = place.output("framewalk report");
    assert!(
        text.contains("frames without names: 100.0% app\n") && text.contains("--debug-file"),
        "{text}"
    );
    assert_eq!(place.report("")["unnamed"][0]["weight"], 3);

    assert_eq!(place.leaves("--debug-file app.debug"), ["one 2", "two 1"]);
    // A stored profile gets them too, but not from another build.
    place.output("framewalk report --pprof a.pb.gz");
    assert_eq!(
        place.leaves("a.pb.gz --debug-file app.debug"),
        ["one 2", "two 1"]
    );
    place.output("mv app stripped");
    place.build("app", "other functions", "");
    assert_eq!(place.leaves("a.pb.gz"), [named(one, 2), named(two, 1)]);
    place.output("mv stripped app");

    assert!(!place
        .output("framewalk report --debug-file app.debug")
        .contains("without names"));
}

#[test]
fn a_label_names_only_code_that_is_in_no_function() {
    let place = Place::new();
    place.write(
        "app.s",
        ".type f, @function; f: nop; inside: nop; nop; .size f, 3; outside: nop; nop",
    );
    place.output("gcc -shared -nostdlib -o app app.s");
    let app = place.program("app");
    sample(&place, &app, [app.at("inside"), app.at("outside")]);
    assert_eq!(place.leaves(""), ["f 1", "outside 1"]);
}

#[test]
fn mini_debug_info_adds_to_the_dynamic_symbols() {
    let place = Place::new();
    place.build(
        "app",
        "exported inner",
        "-Wl,--export-dynamic-symbol=exported",
    );
    let app = place.program("app");
    place.output(
        "objcopy --only-keep-debug app mini; objcopy -S -K inner mini; xz mini
        strip app; objcopy --add-section .gnu_debugdata=mini.xz app",
    );
    sample(&place, &app, [app.at("exported"), app.at("inner")]);
    assert_eq!(place.leaves(""), ["exported 1", "inner 1"]);
}

#[test]
fn the_vdso_has_the_inner_functions_of_its_debug_file() {
    let (place, process) = (Place::new(), Process::current());
    let mappings = process.mappings().unwrap();
    let vdso = mappings
        .iter()
        .find(|it| it.path.as_bytes() == b"[vdso]")
        .unwrap();
    place.write(
        "vdso",
        process
            .read(vdso.addresses.start, vdso.size() as usize)
            .unwrap(),
    );
    place.output("objcopy --add-symbol inner=.text:0,function,local vdso vdso.debug");
    let mut recording = Recording::running(&place.program("app"));
    recording.map("[vdso]".as_ref(), [BASE, vdso.size(), 0]);
    recording.sample(&[place.program("vdso.debug").at("inner")]);
    recording.save(&place, "perf.data");
    assert_eq!(place.leaves("--debug-file vdso.debug"), ["inner 1"]);
}

#[test]
fn stubs_have_the_names_of_their_functions() {
    let place = Place::new();
    // A function whose address is taken too gets a stub of another kind.
    let source = "int first(), second(), taken(); void *address() { return taken; }
        int calls() { return first() + second() + taken(); }";
    place.write("stubs.c", source);
    let builds = [
        ("", "-fcf-protection=none"),
        ("", "-fcf-protection -Wl,-z,ibtplt"),
        ("", "-fuse-ld=lld"),
        (
            "",
            "-fuse-ld=lld -fcf-protection -nostdlib -Wl,-z,force-ibt",
        ),
        ("", "-fuse-ld=mold"),
        ("aarch64-linux-gnu-", "-Wl,-z,separate-code"),
        (
            "aarch64-linux-gnu-",
            "-mbranch-protection=standard -Wl,-z,pac-plt,-z,separate-code",
        ),
    ];
    for (prefix, flags) in builds {
        let calls = place.output(&format!(
            "{prefix}gcc -shared -fPIC {flags} -o app stubs.c
            {prefix}objdump -d --no-show-raw-insn --disassemble=calls app | awk '$2 == \"call\" || $2 == \"bl\" {{ print $3 }}'
            {prefix}strip app"
        ));
        let mut recording = Recording::running(&place.program("app"));
        for target in calls
            .lines()
            .map(|it| BASE + u64::from_str_radix(it, 16).unwrap())
        {
            recording.sample(&[target]);
            recording.sample(&[target + 4]);
            recording.period *= 2;
        }
        recording.save(&place, "perf.data");
        assert_eq!(
            place.leaves(""),
            ["first@plt 2", "second@plt 4", "taken@plt 8"],
            "{flags}"
        );
    }
}

#[test]
fn split_debug_information_is_found() {
    let place = Place::new();
    let source = "volatile int sink; static inline void burn(void) { sink = 1; }
        void work(void) { burn(); } int getpid(void); int main(int count) { return getpid() + count; }";
    place.write("app.c", source);
    place.output("gcc -O2 -fcf-protection=none -g -gsplit-dwarf -o app app.c");
    let app = place.program("app");
    sample(&place, &app, [app.at("work")]);
    assert_eq!(stacks(&place, ""), ["work;burn"]);
    // Another build's file is left at the path.
    place.output("mkdir -p root/$PWD; mv *.dwo root/$PWD; gcc -O2 -g -gsplit-dwarf -Dburn=other -o app app.c; rm app");
    place.write("app", &app.bytes);
    sample(&place, &app, [app.at("work")]);
    assert_eq!(stacks(&place, ""), ["work"]);
    assert_eq!(stacks(&place, "--root root"), ["work;burn"]);

    place.output("gcc -O2 -fcf-protection=none -gdwarf-4 -gsplit-dwarf -o app app.c; dwp -o app.dwp *.dwo; rm -r *.dwo root");
    let app = place.program("app");
    sample(&place, &app, [app.at("work")]);
    assert_eq!(stacks(&place, ""), ["work;burn"]);
    place.output("mkdir -p root/$PWD; mv app app.dwp root/$PWD");
    assert_eq!(stacks(&place, "--root root"), ["work;burn"]);

    // dwz moves the names that two programs share into a third file.
    place.output(
        "gcc -O2 -fcf-protection=none -g -o app app.c; cp app twin; rm -r root/*
        dwz -m root/common.debug -M /common.debug app twin",
    );
    let app = place.program("app");
    sample(&place, &app, [app.at("work")]);
    assert_eq!(stacks(&place, "--root root"), ["work;burn"]);
}

#[test]
fn a_stripped_go_program_has_the_names_and_lines_of_its_dwarf() {
    let place = Place::new();
    place.write(
        "main.go",
        "package main
        var sink int
        func inner(n int) { sink += n * n }
        func outer(n int) { for i := 0; i < n; i++ { inner(i) } }
        //go:noinline
        func work(n int) { outer(n); sink /= n }
        func main() { work(3) }",
    );
    for mode in ["exe", "pie", "pie -ldflags=-linkmode=external"] {
        place.output(&format!("go build -buildmode={mode} -o app main.go"));
        let app = place.program("app");
        let (work, exit) = (app.at("main.work"), app.at("runtime.goexit.abi0"));
        let mut recording = Recording::running(&app);
        (work..work + 48).for_each(|it| recording.sample(&[it, exit + 1]));
        recording.list_build_id(&app);
        recording.save(&place, "perf.data");
        let answer = || {
            let lines = place.report("--list '^main[.]' --pprof a.pb.gz")["functions"].to_string();
            let starts =
                place.output("go tool pprof -raw a.pb.gz | grep -o 'main[.].* s=.*' | sort -u");
            lines.replace(".abi0", "") + &starts
        };
        let by_dwarf = answer();
        place.output("strip app");
        assert!(
            ["main.inner", "sink += n * n", "main.go:3:0 s=3"]
                .iter()
                .all(|it| by_dwarf.contains(it)),
            "{by_dwarf}"
        );
        assert_eq!(answer(), by_dwarf);
        assert_eq!(place.report("")["whole_samples"], 48);
    }
}

/// Starts a server that answers every request with `file`, and returns its URL.
fn serve(file: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = BufReader::new(&stream).lines().map_while(Result::ok);
            request.find(String::is_empty);
            let length = file.len();
            let head =
                format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
            stream
                .write_all(&[head.as_bytes(), &file].concat())
                .unwrap();
        }
    });
    url
}

/// gdb and perf share the cache, and each later run would trust the wrong file.
#[test]
fn debuginfod_must_send_the_build_that_was_asked_for() {
    let place = Place::new();
    let app = place.program("app");
    place.build("other", "other functions", "");
    place.output("objcopy --only-keep-debug app right; strip app");
    sample(&place, &app, [app.at("one")]);
    let report_with = |file| {
        let url = serve(fs::read(place.path(file)).unwrap());
        place.output(&format!(
            "unset {{http,https,all}}_proxy {{HTTP,HTTPS,ALL}}_PROXY
            DEBUGINFOD_URLS={url} DEBUGINFOD_CACHE_PATH=fetched framewalk report --folded - 2>&1"
        ))
    };
    let said = report_with("other");
    assert!(said.contains("another build id"), "{said}");
    assert_eq!(place.output("find fetched -type f"), "");
    let said = report_with("right");
    assert!(said.contains(";one 1"), "{said}");
}
