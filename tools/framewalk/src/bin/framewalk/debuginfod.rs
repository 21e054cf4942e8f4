// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Fetching files by build id from the servers in `DEBUGINFOD_URLS`, into the cache that gdb and
//! perf use too.

use crate::{http, output::Output};
use framewalk::DebugFiles;
use framewalk_profile::files;
use std::{
    env,
    error::Error,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{
        atomic::{AtomicBool, Ordering},
        LazyLock,
    },
    time::Duration,
};

/// For so long, an empty file in the cache says that no server has the real one.
const MISS: Duration = Duration::from_secs(600);

/// Each server's URL, and whether it has failed.
static SERVERS: LazyLock<Vec<(String, AtomicBool)>> = LazyLock::new(|| {
    let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
    // The list can also hold settings, such as `ima:ignore`.
    let urls = urls
        .split_whitespace()
        .filter(|url| !url.starts_with("ima:"));
    urls.map(|url| (url.trim_end_matches('/').into(), false.into()))
        .collect()
});

/// Adds the servers, if there are any, to the places that `debug` searches.
pub fn with_servers(debug: DebugFiles) -> DebugFiles {
    match SERVERS.is_empty() {
        true => debug,
        false => debug.fetching(|id| fetch(id, "debuginfo")),
    }
}

fn cache() -> Option<PathBuf> {
    let set = |name| {
        env::var_os(name)
            .filter(|it| !it.is_empty())
            .map(PathBuf::from)
    };
    let caches = set("XDG_CACHE_HOME").or_else(|| Some(set("HOME")?.join(".cache")));
    set("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches?.join("debuginfod_client")))
}

/// The path of the `debuginfo` or the `executable` with a build id.
pub fn fetch(id: &[u8], kind: &str) -> Option<PathBuf> {
    SERVERS.first()?;
    let name = format!("{}/{kind}", hex::encode(id));
    let path = cache()?.join(&name);
    match path.metadata() {
        Ok(meta) if meta.len() != 0 => return Some(path),
        Ok(meta) if meta.modified().ok()?.elapsed().is_ok_and(|age| age < MISS) => return None,
        _ => {}
    }
    for (server, has_failed) in SERVERS.iter().filter(|it| !it.1.load(Ordering::Relaxed)) {
        match download(&format!("{server}/buildid/{name}"), id, &path) {
            Ok(true) => return Some(path),
            Ok(false) => {}
            Err(error) if !has_failed.swap(true, Ordering::Relaxed) => {
                let text = format!("no more debug files are fetched from {server}: {error}");
                Output::new(false).note("warning", &text);
            }
            Err(_) => {}
        }
    }
    if !SERVERS.iter().any(|it| it.1.load(Ordering::Relaxed)) {
        let _ = fs::write(path, "");
    }
    None
}

/// Returns whether the server has the file.
fn download(url: &str, id: &[u8], path: &Path) -> Result<bool, Box<dyn Error>> {
    let directory = path.parent().unwrap_or(path);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    let timeout = env::var("DEBUGINFOD_TIMEOUT")
        .ok()
        .and_then(|it| it.parse().ok());
    let timeout = Some(Duration::from_secs(timeout.unwrap_or(90))).filter(|it| !it.is_zero());
    // A plain server can redirect to one with TLS.
    let client = http::client(true)
        .timeout_recv_response(timeout)
        .timeout_per_read(timeout);
    let response = match client.build().new_agent().get(url).call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(false),
        response => response?,
    };
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    io::copy(&mut response.into_body().into_reader(), &mut file)?;
    if files::build_id(file.as_file()).as_deref() != Some(id) {
        return Err("it has sent a file with another build id".into());
    }
    file.persist(path)?;
    Ok(true)
}
