// SPDX-License-Identifier: GPL-2.0

//! `framewalk collect`.

use crate::{
    cgroup::Cgroup,
    eventually,
    profiles::{fold, totals, weight_of},
    script::{assert_outcome, json, subject_line},
    server::{self, Request, Server},
    subject::command,
    Skip,
};
use anyhow::{ensure, Context, Result};
use framewalk_testing::shell;
use serde_json::Value;
use std::{
    collections::{BTreeMap, HashSet},
    fs,
    io::{BufRead, BufReader, Lines},
    process::{Child, ChildStdout, Command, Stdio},
    sync::{
        atomic::{AtomicU16, Ordering},
        Arc,
    },
};

tests![
    profiles_and_spans,
    cgroups_and_containers,
    cap_and_sigkill,
    full_disk,
    the_unit,
    push,
    push_passes_what_cannot_be_read,
    push_waits_within_the_cap
];

/// A process that is killed when this is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn busy() -> Result<Running> {
    let child = command("profiled first=1000000").spawn()?;
    rustix::process::setpriority_process(Some(rustix::process::Pid::from_child(&child)), 19)?;
    Ok(Running(child))
}

/// It writes into `profiles` each second, and its warnings into `said`.
struct Collector {
    process: Running,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Collector {
    fn start(options: &str) -> Result<Self> {
        // Its PATH has no perf.
        let mut collect = Command::new(shell("command -v framewalk")?.trim());
        collect
            .args("collect --json -d profiles --interval 1".split(' '))
            .args(options.split_whitespace());
        collect
            .env("PATH", "/nowhere")
            .env("SSL_CERT_FILE", "server.pem");
        let mut child = collect
            .stdout(Stdio::piped())
            .stderr(fs::File::create("said")?)
            .spawn()?;
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Ok(Self {
            process: Running(child),
            lines,
        })
    }

    /// What it says of its next profile.
    fn next(&mut self) -> Result<Value> {
        let line = self
            .lines
            .next()
            .with_context(|| fs::read_to_string("said").unwrap())?;
        Ok(serde_json::from_str(&line?)?)
    }

    /// Reads on until one of its counters is at least `least`.
    fn until(&mut self, counter: &str, least: u64) -> Result<()> {
        eventually(counter, || {
            Ok(self.next()?["counters"][counter].as_u64() >= Some(least))
        })
    }

    /// Returns its counters.
    fn stop(mut self) -> Result<BTreeMap<String, u64>> {
        shell(&format!("kill {}", self.process.0.id()))?;
        let last: Value = serde_json::from_str(&self.lines.last().context("no totals")??)?;
        ensure!(self.process.0.wait()?.success(), "it has failed");
        Ok(serde_json::from_value(last["counters"].clone())?)
    }
}

/// The names of the profiles. They must be whole, and there must be no stray file.
fn stored() -> Result<Vec<String>> {
    let listed =
        shell("cd profiles; for file in *.gz; do [ ! -e $file ] || gzip -t $file; done; ls -A")?;
    let others = ["format", "counters.json", "filler"];
    let names: Vec<_> = listed
        .lines()
        .filter(|it| !others.contains(it))
        .map(String::from)
        .collect();
    assert!(
        names.iter().all(|name| name.ends_with(".pb.gz")),
        "{listed}"
    );
    Ok(names)
}

fn samples(arguments: &str) -> Result<u64> {
    Ok(totals(&json(&format!("framewalk report --json {arguments}"))?).0)
}

fn profiles_and_spans() -> Result<()> {
    let (_older, mut collector) = (busy()?, Collector::start("-F 49")?);
    collector.next()?;
    assert_outcome(
        "framewalk collect -d profiles",
        1,
        &["another `framewalk collect`"],
    );
    // This one, and its file, are gone before the profile is written.
    shell(&format!(
        "cp {} brief; ./brief second=700 jit=500; rm brief",
        subject_line("profiled").replace("</dev/null", "")
    ))?;
    let counters = collector.stop()?;
    let names = stored()?;
    assert_eq!(
        (names.len() as u64, counters["dropped_unwritten"]),
        (counters["written"], 0)
    );
    assert_eq!(
        fs::read_to_string("profiles/format")?,
        "framewalk profiles 1\n"
    );
    assert_eq!(
        json("framewalk status --json")?["module"]["all_attached"],
        false
    );

    let host = shell("uname -n")?;
    let folded = fold(&format!("profiles --only 'host={}'", host.trim()))?;
    let brief = fold("profiles --only process=brief")?;
    assert!(
        weight_of(&folded, ";main;shop::work<1>;shop::leaf<1>") > 0,
        "{folded}"
    );
    for part in [
        "brief;_start;",
        ";main;shop::work<2>;shop::leaf<2>",
        ";main;jit;generated",
    ] {
        assert!(
            weight_of(&brief, part) > 0 && !brief.contains("leaf<1>"),
            "{part} in {brief}"
        );
    }

    let each = names
        .iter()
        .map(|name| samples(&format!("profiles/{name}")));
    let each = each.collect::<Result<Vec<_>>>()?;
    assert_eq!(samples("profiles --since 1h")?, each.iter().sum::<u64>());
    let times = names[1]
        .trim_end_matches(".pb.gz")
        .split('-')
        .map(str::parse::<f64>);
    let middle = times.sum::<Result<f64, _>>()? / 2000.0;
    let middle = shell(&format!("date -u -d @{middle:.3} +%FT%T.%3NZ"))?;
    assert_eq!(
        samples(&format!("profiles --until {middle}"))?,
        each[0] + each[1]
    );
    assert_eq!(
        samples(&format!("profiles --since {middle}"))?,
        each[1..].iter().sum::<u64>()
    );
    assert_outcome(
        "framewalk report profiles --until 1h",
        1,
        &["no samples of that time"],
    );
    assert_outcome(
        "echo framewalk profiles 2 > profiles/format; framewalk report profiles",
        1,
        &["its format is"],
    );
    Ok(())
}

fn cgroups_and_containers() -> Result<()> {
    let symbols = fs::read_to_string("/proc/kallsyms")?;
    symbols
        .contains(" perf_cgroup_css_alloc")
        .then_some(())
        .ok_or(Skip("CONFIG_CGROUP_PERF"))?;
    let (older, id) = (Cgroup::new("old.service")?, "c0".repeat(32));
    let _busy = Running(older.holding(command("profiled first=1000000"))?.spawn()?);
    let mut collector = Collector::start("-F 49")?;
    collector.next()?;
    let newer = Cgroup::new(&format!("docker-{id}.scope"))?;
    let mut inside = Command::new("unshare");
    let script = "mount -t tmpfs none /root; cp $0 /root/app; /root/app second=1000";
    inside
        .args(["-m", "sh", "-ec", script])
        .arg(crate::subject::path("profiled"));
    ensure!(
        newer.holding(inside)?.status()?.success(),
        "the container has failed"
    );
    drop(newer);
    collector.stop()?;

    let contained = fold(&format!(
        "profiles --only container={id} --only cgroup=/docker-{id}.scope"
    ))?;
    assert!(
        weight_of(&contained, ";shop::leaf<2>") > 0 && !contained.contains("leaf<1>"),
        "{contained}"
    );
    let service = fold("profiles --only cgroup=/old.service")?;
    assert!(
        weight_of(&service, ";shop::leaf<1>") > 0 && !service.contains("leaf<2>"),
        "{service}"
    );
    Ok(())
}

fn cap_and_sigkill() -> Result<()> {
    shell("mkdir profiles; echo mine > profiles/filler")?;
    let mut collector = Collector::start("--max-size 12KiB")?;
    collector.until("expired", 1)?;
    drop(collector);
    assert!((1..=3).contains(&stored()?.len()));

    // The kernel kills it in the middle of a write, as abruptly as by SIGKILL.
    let (before, _busy) = (stored()?, busy()?);
    let limited = "ulimit -c 0; prlimit --fsize=100 framewalk collect -d profiles \
        --interval 1 --duration 60 >/dev/null; exit $?";
    assert_outcome(limited, 128 + libc::SIGXFSZ, &[]);
    assert_eq!(stored()?, before);

    let mut collector = Collector::start("--max-size 12KiB")?;
    collector.next()?;
    let counters = collector.stop()?;
    assert_eq!(
        counters["written"] - counters["expired"],
        stored()?.len() as u64
    );
    let sizes = stored()?
        .into_iter()
        .map(|name| fs::metadata(format!("profiles/{name}")).unwrap().len());
    assert!(sizes.sum::<u64>() <= 12 << 10 && fs::exists("profiles/filler")?);
    Ok(())
}

fn full_disk() -> Result<()> {
    shell("mkdir profiles; mount -t tmpfs -o size=256k none profiles")?;
    let test = || {
        let mut collector = Collector::start("")?;
        collector.next()?;
        shell("! cat /dev/zero > profiles/filler")?;
        collector.until("dropped_unwritten", 2)?;
        let kept = stored()?.len() as u64;
        fs::remove_file("profiles/filler")?;
        collector.until("written", kept + 1)?;
        let counters = collector.stop()?;
        assert_eq!(stored()?.len() as u64, counters["written"]);
        assert!(fs::read_to_string("said")?.contains("No space left on device"));
        assert_eq!(
            json("cat profiles/counters.json")?["dropped_unwritten"],
            counters["dropped_unwritten"]
        );
        Ok(())
    };
    let result = test();
    shell("umount -l profiles").and(result)
}

fn the_unit() -> Result<()> {
    let unit = include_str!("../../../../../framewalk/system/framewalk-collect.service");
    let setting = |name| {
        unit.lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
    };
    let start = setting("ExecStart=").replace("@BINDIR@/", "");
    let state = format!("/var/lib/{}", setting("StateDirectory="));
    let script = format!("mount -t tmpfs none /var; {start}; stat -c %a {state}; ls {state}");
    let said = shell(&format!(
        "OPTIONS='--duration 1' unshare -m sh -ec '{script}'"
    ))?;
    assert!(
        said.contains("1 written") && said.contains("\n700\n") && said.contains(".pb.gz"),
        "{said}"
    );
    Ok(())
}

/// A series of a push: its labels, and its profiles in base 64.
type Series = (BTreeMap<String, String>, Vec<String>);

/// The series of a well-formed request. This and `pyroscope` follow the server's documentation.
fn series(request: &Request) -> Option<Vec<Series>> {
    let body: Value = serde_json::from_slice(&request.body).ok()?;
    let text = |value: &Value| value.as_str().filter(|it| !it.is_empty()).map(String::from);
    let series = body["series"]
        .as_array()
        .filter(|it| !it.is_empty())?
        .iter()
        .map(|series| {
            let labels = series["labels"]
                .as_array()?
                .iter()
                .map(|it| text(&it["name"]).zip(text(&it["value"])));
            let labels: BTreeMap<_, _> = labels.collect::<Option<_>>()?;
            let samples = series["samples"].as_array()?.iter();
            let samples = samples.map(|it| {
                text(&it["ID"])
                    .filter(|id| id.len() == 36)
                    .and(text(&it["rawProfile"]))
            });
            let is_named =
                labels.get("__name__")? == "process_cpu" && labels.contains_key("service_name");
            is_named.then_some((labels, samples.collect::<Option<_>>()?))
        });
    series.collect()
}

/// The status for a request, behind a proxy that wants `authorization`.
fn pyroscope(request: &Request, authorization: &str) -> u16 {
    let has = |name: &str, value: &str| request.headers.get(name).is_some_and(|it| it == value);
    match (&*request.method, &*request.target) {
        _ if !has("authorization", authorization) || !has("x-scope-orgid", "team") => 401,
        _ if !has("content-type", "application/json") => 415,
        ("POST", "/push.v1.PusherService/Push") => series(request).map_or(400, |_| 200),
        _ => 404,
    }
}

fn push() -> Result<()> {
    server::tls().and_then(|_| Ok(fs::rename("server.pem", "other.pem")?))?;
    let server = Server::start(Some(server::tls()?), |it| {
        (pyroscope(it, "Basic dXNlcjpwYSBzcw=="), b"{}".into())
    })?;
    let options = format!("--push {} --tenant team --credentials secret", server.url);
    assert_outcome(
        &format!("framewalk collect {options}"),
        2,
        &["secret: No such file"],
    );
    fs::write("secret", "user:wrong\n")?;
    let _busy = busy()?;
    assert_outcome(
        &format!("SSL_CERT_FILE=other.pem framewalk collect -d profiles --duration 1 {options}"),
        0,
        &["cannot push", "certificate", "1 waiting"],
    );
    assert!(server.requests().is_empty());

    let mut collector = Collector::start(&options)?;
    eventually("it is refused", || {
        Ok(server.requests().iter().any(|it| it.status == 401))
    })?;
    fs::write("secret", "\u{feff}user:pa ss\r\n")?;
    collector.until("sent", 3)?;
    let counters = collector.stop()?;
    assert_eq!(
        (counters["sent"], counters["waiting"]),
        (counters["written"], 0)
    );

    // The server has got each sample once, with its labels.
    let taken = server.requests().into_iter().filter(|it| it.status == 200);
    let (mut own, host) = (String::new(), shell("uname -n")?);
    for (index, (labels, profiles)) in taken.flat_map(|it| series(&it).unwrap()).enumerate() {
        assert_eq!(labels["host"], host.trim());
        fs::write(format!("{index}.got"), &profiles[0])?;
        if labels["process"] == "profiled" && labels["service_name"] == "profiled" {
            own += &format!(" {index}.got.gz");
        }
    }
    let decode = "open(it + '.gz', 'wb').write(binascii.a2b_base64(open(it).read()))";
    shell(&format!(
        "python3 -S -c \"import binascii, sys\nfor it in sys.argv[1:]: {decode}\" *.got"
    ))?;
    assert_eq!(samples("*.got.gz")?, samples("profiles")?);
    assert_eq!(samples(&own)?, samples("profiles --only process=profiled")?);
    assert!(weight_of(&fold(&own)?, ";shop::leaf<1>") > 0);
    assert!(!fs::read_to_string("said")?.contains("wrong"));
    Ok(())
}

fn push_passes_what_cannot_be_read() -> Result<()> {
    let server = Server::start(None, |_| (200, b"{}".into()))?;
    // Root may read any file, but no directory.
    fs::create_dir_all("profiles/1-2.unsent.pb.gz")?;
    let _busy = busy()?;
    let mut collector = Collector::start(&format!("--push {}", server.url))?;
    collector.until("dropped_rejected", 1)?;
    let counters = collector.stop()?;
    assert!(counters["sent"] > 0 && counters["dropped_rejected"] == 1);
    let said = fs::read_to_string("said")?;
    assert!(
        said.contains("1-2.unsent.pb.gz will not be sent") && said.contains("Is a directory"),
        "{said}"
    );
    Ok(())
}

fn push_waits_within_the_cap() -> Result<()> {
    // First it hangs up, then it is overloaded, then it rejects all, and at last just one.
    let (stage, rejected) = (Arc::new(AtomicU16::new(0)), std::sync::OnceLock::new());
    let now = stage.clone();
    let server = Server::start(None, move |request| {
        match now.fetch_add(1, Ordering::Relaxed) {
            0 => (0, Vec::new()),
            1 => (503, Vec::new()),
            2 | 3 => (400, b"{\"code\":\"invalid_argument\"}".into()),
            _ if *rejected.get_or_init(|| request.body.clone()) == request.body => {
                (400, Vec::new())
            }
            _ => (pyroscope(request, "Bearer token"), b"{}".into()),
        }
    })?;
    fs::write("secret", "token")?;
    let _busy = busy()?;
    let options = format!(
        "--max-size 16KiB --push {} --tenant team --credentials secret",
        server.url
    );
    let mut collector = Collector::start(&options)?;
    collector.until("sent", 2)?;
    let counters = collector.stop()?;
    assert!(
        counters["dropped_unsent"] > 0 && counters["dropped_rejected"] <= 1,
        "{counters:?}"
    );
    let fates = ["sent", "waiting", "dropped_unsent", "dropped_rejected"].map(|it| counters[it]);
    assert_eq!(fates.iter().sum::<u64>(), counters["written"]);
    assert!(stored()?.len() <= 4);

    let requests = server.requests();
    let pauses =
        [(0, 1), (1, 2), (3, 4)].map(|(a, b)| (requests[b].time - requests[a].time).as_secs());
    assert!(
        pauses[0] >= 1 && pauses[1] >= 2 && pauses[2] >= 4,
        "{pauses:?}"
    );
    let taken: Vec<_> = requests
        .iter()
        .filter(|it| it.status == 200)
        .map(|it| &it.body)
        .collect();
    assert_eq!(taken.len() as u64, counters["sent"]);
    assert_eq!(taken.iter().collect::<HashSet<_>>().len(), taken.len());
    let refusals = requests[4..].iter().filter(|it| it.status == 400).count();
    assert_eq!(counters["dropped_rejected"], u64::from(refusals == 2));
    Ok(())
}
