// SPDX-License-Identifier: GPL-2.0

//! The `framewalk` command, as far as it needs the module. The rest is tested on the host.

use crate::{
    chain::assert_part_of,
    eventually,
    kernel::{self, KERNEL},
    profiles::{recorded, weight_of},
    script::{assert_outcome, framewalk_on, json, outcome, subject_line, QUICKLY},
    server::Server,
    subject::{command, path, Subject, CHAIN, EXACT_CHAIN},
    user::AS_NOBODY,
};
use anyhow::Result;
use framewalk::Device;
use framewalk_testing::{module, shell};
use serde_json::Value;
use std::{fs, process::Command};

tests![
    run_passes_on_status_and_signals,
    status,
    stats,
    stats_watch,
    record,
    record_what_is_running,
    record_into_a_pipe,
    record_finds_the_command,
    record_shows_each_event,
    record_counts_its_own,
    debug_files_for_what_is_started,
    debug_files_from_debuginfod,
    errors,
    loads_the_module,
    cures_for_a_missing_module,
    odd_names
];

fn run_passes_on_status_and_signals() -> Result<()> {
    assert_eq!(
        outcome("framewalk run -- sh -c 'echo $0; exit 42' --json")?,
        (42, "--json\n".into())
    );
    assert_eq!(
        outcome("framewalk run -- sleep 100 & sleep 1; kill -TERM $!; wait $!")?.0,
        143
    );
    assert_eq!(
        outcome("framewalk run -- yes | head -n 1; echo ${PIPESTATUS[0]}")?.1,
        "y\n141\n"
    );
    assert_eq!(outcome("framewalk run -- /no/such/program")?.0, 127);
    assert_eq!(outcome("framewalk run -- /etc")?.0, 126);
    Ok(())
}

fn status() -> Result<()> {
    let mut subject = Subject::start("chain")?;
    subject.sample()?;
    let text = shell("framewalk status")?;
    assert!(
        text.starts_with(&format!("kernel    {}\nmodule    loaded\n", kernel::kind()))
            && text.contains("\nlacks     deferred: ") != kernel::has("deferred")
            && text.contains("(chain)")
            && !text.contains('\x1b'),
        "{text}"
    );

    let all = json("framewalk status --json")?;
    assert_eq!(all["attached"][0]["pid"], subject.child.id());
    assert_eq!(all["patched"], !KERNEL.stock);
    // On ARM, `check` finds more rules for the C library in its debug file.
    let file = if crate::ARM { "/chain" } else { "/libc.so.6" };
    let is_file = |table: &&Value| table["path"].as_str().unwrap().ends_with(file);
    let table = all["tables"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_file)
        .unwrap();
    let checked = json(&format!("framewalk check --json {}", table["path"]))?;
    assert_eq!(
        (&table["rows"], &table["formats"]),
        (&checked["rows"], &checked["formats"])
    );

    let one: Value = serde_json::from_str(&framewalk_on("status --json", &subject)?)?;
    assert_eq!(
        (&one["attached"], one["tables"].as_array().unwrap().len()),
        // On ARM, a program with unwind tables needs libgcc.
        (&true.into(), 4 + usize::from(crate::ARM))
    );
    assert!(shell("framewalk status $$")?.contains("is not attached"));
    Ok(())
}

fn stats() -> Result<()> {
    assert!(shell("framewalk stats")?.starts_with("no stacks were walked"));
    let good = json(&format!(
        "framewalk stats --json -- {}",
        subject_line(&format!("{EXACT_CHAIN} 100"))
    ))?;
    assert!(
        good["whole"].as_f64().unwrap() > 80.0
            && good["frames"][crate::USUAL.name()].as_u64().unwrap() > 100,
        "{good}"
    );
    assert!(
        json("framewalk stats --json")?["walks"]["complete"].as_u64()
            >= good["walks"]["complete"].as_u64()
    );

    // On arm64 the C library's frame pointer leads past code without rules, so no walk breaks.
    let cures = [
        ("chain-zlib", "`framewalk attach PID`"),
        ("chain-build-id", "debug package"),
    ];
    for (program, cure) in cures.into_iter().filter(|_| crate::X86) {
        let bad = json(&format!(
            "framewalk stats --json -- {}",
            subject_line(&format!("{program} 100"))
        ))?;
        let worst = &bad["breaks"][0];
        assert!(
            worst["path"].as_str().unwrap().ends_with(program)
                && worst["cure"].as_str().unwrap().contains(cure),
            "{bad}"
        );
        assert_eq!(
            (&worst["function"], &worst["reason"]),
            (&"inner".into(), &"no_rule".into())
        );
    }
    assert_eq!(fs::read_dir("/sys/kernel/tracing/instances")?.count(), 0);
    Ok(())
}

fn stats_watch() -> Result<()> {
    let text = shell(&format!(
        "framewalk stats --watch 1 > watched & until [ -s watched ]; do sleep 0.2; done
        framewalk run -- perf record -q -N -o perf.data -g -e raw_syscalls:sys_enter \
        --filter 'id == 4000' {}
        kill $!; wait $!; cat watched",
        subject_line("assembly unsupported")
    ))?;
    assert!(
        text.contains(&format!(
            "irreducible in {}: unsupported_rule",
            path("assembly").display()
        )),
        "{text}"
    );
    assert_eq!(fs::read_dir("/sys/kernel/tracing/instances")?.count(), 0);
    Ok(())
}

fn record() -> Result<()> {
    let text = shell(&format!(
        "framewalk record -N -F 299 --flamegraph out.svg -o 'my data' -- {}",
        subject_line("chain 100")
    ))?;
    assert!(text.contains("% of stacks were whole"), "{text}");
    let picture = fs::read_to_string("out.svg")?;
    assert!([
        "<svg",
        "<title>inner (",
        "<title>outer (",
        "<title>_start ("
    ]
    .iter()
    .all(|part| picture.contains(part)));

    let report = json("framewalk record --json -q -N -a -- sh -c 'exit 0'")?;
    assert!(
        report["walks"]["complete"].as_u64().unwrap() > 0,
        "{report}"
    );
    assert_eq!(
        json("framewalk status --json")?["module"]["all_attached"],
        false
    );
    assert_eq!(outcome("framewalk record -q -N -- sh -c 'exit 9'")?.0, 9);
    Ok(())
}

fn record_what_is_running() -> Result<()> {
    let mut subject = Subject::spawn(command("chain-debuglink"))?;
    assert_part_of(&subject.next()?, CHAIN)?;
    let pid = subject.child.id();
    shell(&format!("framewalk record -q -N -p {pid} -- true"))?;
    subject.expect_all(&[CHAIN])?;

    let mut subject = Subject::spawn(command("loader first threaded"))?;
    let pid = subject.sample()?.pid;
    let tid = shell(&format!("ls /proc/{pid}/task | grep -vx {pid}"))?;
    let status = shell(&format!(
        "framewalk record -q -N -t {} -- framewalk status --json {pid} | sed -n 1p",
        tid.trim()
    ))?;
    assert_eq!(serde_json::from_str::<Value>(&status)?["attached"], true);
    Ok(())
}

fn record_into_a_pipe() -> Result<()> {
    let stacks = shell(&format!(
        "framewalk record -N -F 299 -o - -- {} 2> said > data; perf script -i - < data",
        subject_line("chain 100")
    ))?;
    assert!(stacks.contains(" outer+"), "{stacks}");
    assert!(fs::read_to_string("said")?.contains("% of stacks were whole"));
    assert!(!String::from_utf8_lossy(&fs::read("data")?).contains("were whole"));
    assert_eq!(
        outcome("framewalk record --flamegraph x.svg -o - -- true")?.0,
        2
    );
    Ok(())
}

fn record_finds_the_command() -> Result<()> {
    fs::write("list", "b\na\n")?;
    shell(&format!(
        "framewalk record {QUICKLY} -F 99 sort -o list list"
    ))?;
    assert_eq!(fs::read_to_string("list")?, "a\nb\n");
    assert!(fs::read("perf.data")?.starts_with(b"PERFILE2"));

    assert_outcome(
        "framewalk record --newer sort -o list list",
        2,
        &["put -- before the command"],
    );
    assert_outcome(
        "framewalk record --folded perf.data true",
        2,
        &["written over"],
    );
    assert_eq!(fs::read_to_string("list")?, "a\nb\n");
    Ok(())
}

fn record_shows_each_event() -> Result<()> {
    let events = "-e cpu-clock:u -e page-faults/period=1/u --flamegraph out.svg --folded out.txt";
    let summary = json(&format!(
        "framewalk record --json {QUICKLY} -F 199 {events} {}",
        subject_line("profiled first=200")
    ))?;
    let faults = [
        "out.page-faults-period-1-u.svg",
        "out.page-faults-period-1-u.txt",
    ];
    assert_eq!(
        summary["files"],
        serde_json::json!(["out.svg", faults[0], "out.txt", faults[1]])
    );
    let (time, other) = (
        fs::read_to_string("out.svg")?,
        fs::read_to_string(faults[0])?,
    );
    assert!(time.contains(">cpu-clock:u: ") && time.contains("<title>shop::count ("));
    assert!(other.contains(">page-faults/period=1/u: ") && other.contains("<title>dl_main ("));
    let samples = shell("perf script -G -F event | grep -c page-faults")?;
    assert_eq!(
        weight_of(&fs::read_to_string(faults[1])?, ""),
        samples.trim().parse::<u64>()?
    );
    Ok(())
}

fn record_counts_its_own() -> Result<()> {
    let own = |line: &str| -> Result<(u64, u64)> {
        let summary = json(&format!(
            "framewalk record --json {QUICKLY} -e cpu-clock:u -F 99 {}",
            subject_line(line)
        ))?;
        let counts = summary["walks"].as_object().unwrap().values();
        let all = counts.filter_map(Value::as_u64).sum();
        assert_eq!(all, recorded("perf.data")?.0, "{summary}");
        Ok((summary["walks"]["complete"].as_u64().unwrap(), all))
    };
    // Another profiler, with many more stacks, of a program that has no rules.
    let before = Device::open()?.stats()?.all_walks();
    let other = std::thread::spawn(|| {
        let _sampler = framewalk::Sampler::start(499)?;
        let busy = command("chain-bare 1000000")
            .stdin(std::process::Stdio::null())
            .spawn()?;
        Ok::<_, anyhow::Error>((_sampler, busy))
    });
    let (_sampler, mut busy) = other.join().unwrap()?;
    let counted = own("profiled first=500");
    busy.kill().and_then(|()| busy.wait())?;
    let (whole, all) = counted?;
    assert!(Device::open()?.stats()?.all_walks() - before > 2 * all);
    assert!(all > 10 && whole * 10 >= all * 9, "{whole} of {all}");
    Ok(())
}

/// Runs a subject whose two probes are in code with a debug file. The second must be whole.
fn gets_its_rules(script: &str, chain: &str) -> Result<()> {
    let mut bash = Command::new("bash");
    bash.args(["-c", script]).current_dir(path(""));
    let mut subject = Subject::spawn(bash)?;
    let process = framewalk::Process::open(subject.sample()?.pid)?;
    eventually("the rules are supplied", || {
        let tables = Device::open()?.tables(&process)?.tables;
        // On ARM the C library gets some too.
        let mut private = tables.iter().filter(|table| table.private);
        Ok(private.any(|table| table.path.to_string().contains("/chain-")))
    })?;
    subject.expect_all(&[chain])
}

fn debug_files_for_what_is_started() -> Result<()> {
    gets_its_rules("exec framewalk run -- ./chain-debuglink", CHAIN)?;
    let loaded = "inner middle outer load …";
    let later = "sh -c 'sleep 0.2; ./profiled nap=200 load=./chain-split.so; true'";
    gets_its_rules(&format!("exec framewalk run -- {later}"), loaded)?;
    let data = std::env::current_dir()?.join("perf.data");
    gets_its_rules(
        &format!("exec framewalk record {QUICKLY} -F 9 -o {data:?} -- {later} >/dev/null"),
        loaded,
    )?;

    // The helper is no child of the command, holds none of its files, and ends with it.
    let script = "import os\ntry: os.wait()\nexcept ChildProcessError: print('alone')";
    assert_eq!(
        shell(&format!("framewalk run -- python3 -S -c \"{script}\""))?,
        "alone\n"
    );
    let holders = "exec framewalk run -- sh -c 'exec 7>&-; ls -l /proc/*/fd/ 2>&1' 7>held";
    let (_, held) = outcome(holders)?;
    assert!(
        held.contains("/proc/1/fd/:") && !held.contains("/held"),
        "{held}"
    );
    eventually("the helpers end", || {
        Ok(outcome("grep -qa 'framewalk.follo[w]' /proc/*/cmdline")?.0 != 0)
    })
}

fn debug_files_from_debuginfod() -> Result<()> {
    let debug = fs::read(path("chain-build-id.debug"))?;
    let server = Server::start(None, move |request| match &*request.target {
        "/buildid/c0ffee/debuginfo" => (200, debug.clone()),
        _ => (404, Vec::new()),
    })?;
    let cache = std::env::current_dir()?.join("cache");
    let setting = format!(
        "DEBUGINFOD_URLS={}/ DEBUGINFOD_CACHE_PATH={cache:?}",
        server.url
    );
    for _ in 0..2 {
        gets_its_rules(
            &format!("{setting} exec framewalk run -- ./chain-build-id"),
            CHAIN,
        )?;
    }
    let asked = server.requests();
    assert_eq!(
        asked
            .iter()
            .filter(|it| it.target.contains("c0ffee"))
            .count(),
        1
    );
    assert!(cache.join("c0ffee/debuginfo").exists());
    Ok(())
}

fn errors() -> Result<()> {
    assert_outcome("framewalk attach 999999", 5, &["no such process: 999999"]);
    assert_outcome("framewalk register 0", 5, &["no such process"]);
    assert_outcome(
        &format!("{AS_NOBODY} framewalk status"),
        4,
        &["no permission", "udev rule"],
    );
    shell("chmod 666 /dev/framewalk")?;
    assert_outcome(
        &format!("{AS_NOBODY} framewalk attach 1"),
        4,
        &["no permission", "ptrace"],
    );
    assert_outcome(
        &format!("{AS_NOBODY} framewalk attach --all"),
        4,
        &["CAP_SYS_ADMIN"],
    );
    assert_outcome(
        &format!("{AS_NOBODY} bash -c 'framewalk register $$ && framewalk status $$ && true'"),
        0,
        &["libc.so.6 (private"],
    );

    module::reload("max_user_kb=16")?;
    assert_outcome("framewalk attach $$", 7, &["limit reached", "max_user_kb"]);
    assert_outcome("framewalk register $$", 7, &["limit reached"]);
    Ok(())
}

fn loads_the_module() -> Result<()> {
    module::unload()?;
    let header = format!("kernel    {}\nmodule    not loaded", kernel::kind());
    assert_outcome("framewalk status", 3, &[&header, "modprobe framewalk"]);
    let script = format!("{AS_NOBODY} framewalk run -- true");
    assert_outcome(&script, 3, &["not loaded", "`modprobe framewalk` as root"]);
    assert!(!fs::exists("/dev/framewalk")?);
    assert!(shell("framewalk run -- framewalk status")?.contains("module    loaded"));
    Ok(())
}

/// Each machine is mocked in a mount namespace, by what it has in `/lib/modules` and of DKMS.
fn cures_for_a_missing_module() -> Result<()> {
    module::unload()?;
    let (modules, dkms) = ("/lib/modules/$(uname -r)", "/var/lib/dkms/framewalk");
    for (directories, is_patched, cure) in [
        (String::new(), false, "load it on the host"),
        (modules.into(), true, "install framewalk-module-"),
        (modules.into(), false, "install the package framewalk-dkms"),
        (format!("{modules} {dkms}"), false, "install linux-headers-"),
        (
            format!("{modules}/build {dkms}"),
            false,
            "framewalk/module install",
        ),
    ] {
        let symbol = ["0 T other", "0 T unwind_user_register_backend"][usize::from(is_patched)];
        let script = format!(
            "unshare -m sh -ec 'echo {symbol} > symbols; mount --bind symbols /proc/kallsyms
            for top in /lib/modules /var; do mount -t tmpfs none $top; done
            mkdir -p . {directories}; framewalk run -- true'"
        );
        assert_outcome(&script, 3, &["not loaded", cure]);
    }
    Ok(())
}

fn odd_names() -> Result<()> {
    use std::os::unix::ffi::OsStrExt;
    let name = std::ffi::OsStr::from_bytes(b"./a b\x1b[1m\xff\"$(x)");
    fs::copy(path("chain"), name)?;
    let mut subject = Subject::spawn(crate::subject::attached(Command::new(name))?)?;
    subject.sample()?;
    for verb in ["register", "attach", "status"] {
        let text = framewalk_on(verb, &subject)?;
        assert!(text.contains(r#"a b\u{1b}[1m\xff"$(x)"#), "{text}");
        let values = framewalk_on(&format!("{verb} --json"), &subject)?;
        assert!(
            values
                .lines()
                .all(|line| serde_json::from_str::<Value>(line).is_ok())
                && values.contains("a b\\u001b[1m\u{fffd}")
        );
    }
    Ok(())
}
