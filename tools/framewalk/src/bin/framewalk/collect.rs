// SPDX-License-Identifier: GPL-2.0

//! `collect`: sample the machine, and store a profile for each interval.

mod cgroups;
mod machine;
mod namer;
mod push;
mod pyroscope;
mod store;

pub use store::profiles_in;

use crate::{
    child, cli, cover,
    output::{bytes, Output, Status},
};
use framewalk::{Device, Result, Text};
use framewalk_profile::format::pprof;
use machine::Machine;
use push::Pusher;
use pyroscope::Server;
use serde_json::json;
use std::{
    io::IsTerminal,
    sync::{atomic::Ordering, Arc},
    time::{Duration, Instant},
};
use store::Store;

/// How soon a sample is looked at, while its process may still lead to its files.
const PACE: Duration = Duration::from_millis(250);

pub fn collect(options: &cli::Collect, out: &mut Output) -> Result<Status> {
    let server = match options
        .push
        .as_ref()
        .map(|url| Server::new(url, options))
        .transpose()
    {
        Ok(server) => server,
        Err(message) => return Ok(out.usage(&message)),
    };
    if options.max_size.0 < store::BLOCK {
        return Ok(out.usage("--max-size has no room for a profile; give a unit, as in 256MiB"));
    }
    let interrupted = child::catch_interrupts()?;
    let device = Device::load()?;
    let store = Arc::new(Store::open(&options.directory, options.max_size.0)?);
    device.attach_while_open(None)?;
    cover::warn_of_pending(&device.shared_tables()?, out);
    let mut machine = Machine::start(options.frequency, out)?;
    let pusher = server.map(|server| Pusher::start(server, store.clone()));
    if !out.json {
        let directory = Text::from(options.directory.as_path());
        out.item(&(), || {
            format!("sampling at {} Hz into {directory}", options.frequency)
        })?;
    }

    let stop = options.duration.map(|duration| Instant::now() + duration);
    let is_over =
        || interrupted.load(Ordering::Relaxed) || stop.is_some_and(|it| Instant::now() >= it);
    let (mut end, mut is_last) = (Instant::now(), false);
    while !is_last {
        end += options.interval;
        // After a pause there is no catching up.
        if end < Instant::now() {
            end = Instant::now() + options.interval;
        }
        end = stop.map_or(end, |stop| end.min(stop));
        while Instant::now() < end && !is_over() {
            machine.sample(PACE.min(end.saturating_duration_since(Instant::now())));
        }
        is_last = is_over();
        let (profile, lost) = machine.take_profile(is_last, out);
        let added = store.add(
            &profile,
            pprof::write(&profile, None),
            lost,
            pusher.is_some(),
        );
        if let Err(error) = &added {
            out.note("warning", &format!("a profile is dropped: {error}"));
        }
        pusher.iter().for_each(Pusher::wake);

        let (samples, (path, size)) = (profile.total().samples, added.ok().unzip());
        let value = json!({
            "file": path, "bytes": size, "samples": samples, "counters": store.counters(),
        });
        if out.json || (path.is_some() && std::io::stdout().is_terminal()) {
            // A reader that has gone does not stop the work.
            let _ = out.item(&value, || {
                format!(
                    "{}: {samples} samples, {}",
                    path.unwrap_or_default(),
                    bytes(size.unwrap_or(0))
                )
            });
        }
    }
    if let Some(pusher) = pusher {
        pusher.finish();
    }
    let counters = store.counters();
    out.item(&json!({ "counters": counters }), || counters.to_string())?;
    Ok(Status::OK)
}
