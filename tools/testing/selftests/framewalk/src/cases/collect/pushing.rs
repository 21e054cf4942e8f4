// SPDX-License-Identifier: GPL-2.0

//! The tests of `collect --push`.

use super::{
    collector::{busy, samples, stored, Collector},
    pprof::store_version_1,
    pyroscope::Pyroscope,
};
use crate::{
    eventually,
    script::assert_outcome,
    server::{self, Server},
};
use anyhow::Result;
use framewalk_testing::shell;
use rustls::ServerConfig;
use std::{
    fs,
    sync::{
        atomic::{AtomicU16, Ordering},
        Arc, Mutex,
    },
    time::Duration,
};

const MINUTE: Duration = Duration::from_secs(60);

fn start(
    tls: Option<Arc<ServerConfig>>,
    pyroscope: Pyroscope,
) -> Result<(Server, Arc<Mutex<Pyroscope>>)> {
    let pyroscope = Arc::new(Mutex::new(pyroscope));
    let same = pyroscope.clone();
    let server = Server::start(tls, move |request| same.lock().unwrap().answer(request))?;
    Ok((server, pyroscope))
}

/// The options for a server, with the credentials in the file `secret`.
fn options(server: &Server) -> String {
    format!("--push {} --tenant team --credentials secret", server.url)
}

pub fn push() -> Result<()> {
    server::tls().and_then(|_| Ok(fs::rename("server.pem", "other.pem")?))?;
    let (server, pyroscope) = start(
        Some(server::tls()?),
        Pyroscope::new("Basic dXNlcjpwYSBzcw=="),
    )?;
    let options = options(&server);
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
    let (pyroscope, host, all) = (
        pyroscope.lock().unwrap(),
        shell("uname -n")?,
        samples("profiles")?,
    );
    assert_eq!(
        (
            pyroscope.query(&[("host", host.trim())], ""),
            pyroscope.received()
        ),
        (all, all)
    );
    let own = [("process", "profiled"), ("service_name", "profiled")];
    assert_eq!(
        pyroscope.query(&own, ""),
        samples("profiles --only process=profiled")?
    );
    assert!(pyroscope.query(&own, ";main;shop::work<1>") > 0);
    assert!(!fs::read_to_string("said")?.contains("wrong"));
    Ok(())
}

pub fn push_within_the_servers_limits() -> Result<()> {
    let mut limited = Pyroscope::new("Bearer token");
    (limited.burst, limited.max_series) = (60_000.0, 3);
    let (server, pyroscope) = start(None, limited)?;
    fs::write("secret", "token")?;
    // More stacks than a profile may have, and more bytes than may come at once.
    let large = Vec::from_iter((0..4100).map(|it| (format!("a;f{it}"), 1)));
    let deep = [(format!("a;{}innermost", "outer;".repeat(1020)), 1)];
    let many = ["a", "b", "c", "d", "e"].map(|process| (format!("{process};main"), 2));
    let too_old = store_version_1(120 * MINUTE, ".unsent", &many)?;
    let of_many_series = store_version_1(4 * MINUTE, ".unsent", &many)?;
    let others = [
        too_old,
        store_version_1(3 * MINUTE, ".unsent", &large)?,
        store_version_1(2 * MINUTE, ".unsent", &deep)?,
        store_version_1(MINUTE, ".unsent", &[("a;main", 3)])?,
    ];
    let is_settled = |path: &String| fs::exists(path.replace(".unsent", "")).unwrap();

    let options = options(&server) + " --interval 1h";
    let collector = Collector::start(&options)?;
    eventually("the others are through", || {
        Ok(others.iter().all(is_settled))
    })?;
    let counters = collector.stop()?;
    assert!(!is_settled(&of_many_series) && counters["dropped_rejected"] == 1);
    assert!(fs::read_to_string("said")?.contains("max_global_series_per_tenant"));

    pyroscope.lock().unwrap().max_series = 5000;
    let collector = Collector::start(&options)?;
    eventually("the rest is sent", || Ok(is_settled(&of_many_series)))?;
    assert_eq!(collector.stop()?["waiting"], 0);
    let (pyroscope, old) = (pyroscope.lock().unwrap(), [("host", "old")]);
    assert_eq!(pyroscope.query(&old, ""), 10 + 4100 + 1 + 3);
    assert_eq!(pyroscope.query(&old, ";innermost"), 1);
    assert_eq!(pyroscope.received(), samples("profiles")? - 10);
    assert_eq!(shell("find profiles -name '*.sent-parts'")?, "");
    Ok(())
}

pub fn push_passes_what_cannot_be_read() -> Result<()> {
    let server = Server::start(None, |_| (200, b"{}".into()))?;
    // Root may read any file, but no directory. The last is the newest, whatever is collected.
    shell(
        "mkdir -p profiles/1-2.unsent.pb.gz; cd profiles; mkfifo 3-4.unsent.pb.gz
        echo damaged > 5-6.unsent.pb.gz; mkdir 9000000000000-9000000000001.unsent.pb.gz",
    )?;
    let _busy = busy()?;
    let mut collector = Collector::start(&format!("--push {}", server.url))?;
    collector.until("dropped_rejected", 4)?;
    let counters = collector.stop()?;
    assert!(counters["sent"] > 0 && counters["dropped_rejected"] == 4);
    let said = fs::read_to_string("said")?;
    assert!(
        said.contains("1-2.unsent.pb.gz will not be sent") && said.contains("Is a directory"),
        "{said}"
    );
    Ok(())
}

pub fn push_waits_within_the_cap() -> Result<()> {
    // First it hangs up, then it is overloaded, and then it works.
    let (count, pyroscope) = (
        AtomicU16::new(0),
        Mutex::new(Pyroscope::new("Bearer token")),
    );
    let server = Server::start(None, move |request| {
        match count.fetch_add(1, Ordering::Relaxed) {
            0 => (0, Vec::new()),
            1 | 2 => (503, Vec::new()),
            _ => pyroscope.lock().unwrap().answer(request),
        }
    })?;
    fs::write("secret", "token")?;
    let _busy = busy()?;
    let mut collector = Collector::start(&format!("--max-size 16KiB {}", options(&server)))?;
    collector.until("sent", 2)?;
    let counters = collector.stop()?;
    assert!(counters["dropped_unsent"] > 0, "{counters:?}");
    let fates = ["sent", "waiting", "dropped_unsent"].map(|it| counters[it]);
    assert_eq!(fates.iter().sum::<u64>(), counters["written"]);
    assert!(stored()?.len() <= 4);
    let requests = server.requests();
    let pauses = [0, 1, 2].map(|it| (requests[it + 1].time - requests[it].time).as_secs());
    assert!(
        pauses[0] >= 1 && pauses[1] >= 2 && pauses[2] >= 4,
        "{pauses:?}"
    );

    // A server that rejects everything is amiss, and nothing is given up for it.
    let server = Server::start(None, |_| (400, Vec::new()))?;
    store_version_1(MINUTE, ".unsent", &[("a;main", 1)])?;
    assert_outcome(
        &format!(
            "framewalk collect -d profiles --duration 1 {}",
            options(&server)
        ),
        0,
        &["cannot push", " 0 rejected"],
    );
    Ok(())
}

pub fn push_keeps_credentials_from_a_proxy() -> Result<()> {
    let (server, pyroscope) = start(None, Pyroscope::new("Bearer token"))?;
    let proxy = Server::start(None, |_| (502, Vec::new()))?;
    fs::write("secret", "token")?;
    store_version_1(MINUTE, ".unsent", &[("a;main", 1)])?;
    let collect = format!(
        "framewalk collect -d profiles --duration 1 {}",
        options(&server)
    );
    shell(&format!("http_proxy={} {collect}", proxy.url))?;
    assert!(proxy.requests().is_empty());
    assert_eq!(pyroscope.lock().unwrap().query(&[("host", "old")], ""), 1);
    Ok(())
}
