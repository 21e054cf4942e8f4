// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `collect`: sample the machine, and store a profile for each interval.

mod cgroups;
mod counters;
mod credentials;
mod delivery;
mod disk;
mod machine;
mod namer;
mod parts;
mod push;
mod pyroscope;
mod store;

use crate::{
    child, cli, cover,
    depth::DeepStacks,
    notes,
    output::{bytes, Output, Status},
};
use delivery::Courier;
use disk::Disk;
use framewalk::{Device, Error, Result, Text};
use framewalk_profile::{format::pprof, verdict::Verdict, whole_file::sudo_caller};
use machine::Machine;
use push::Pusher;
use pyroscope::Server;
use serde_json::json;
use std::{
    io::IsTerminal,
    path::Path,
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
    let directory = &options.directory;
    let caller = sudo_caller().filter(|_| directory != Path::new(cli::SYSTEM_PROFILES));
    let disk = Disk::open(directory, caller).map_err(Error::on(directory))?;
    let store = Arc::new(Store::open(disk, options.max_size.0, server.is_some())?);
    // This must outlive the machine's events.
    let depth = DeepStacks::ask();
    let mut cure_for_depth = Some(depth.cure());
    notes::attach(&device, None, out)?;
    cover::warn_of_pending(&device.shared_tables()?, out);
    let mut machine = Machine::start(device, options, depth.frames, out)?;
    let pusher = server.map(|server| Pusher::start(Courier::new(server, store.clone())));
    if !out.json {
        let directory = Text::from(directory.as_path());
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
        if let Some(cure) = cure_for_depth.take_if(|_| profile.samples_that(Verdict::Cut) != 0) {
            out.note("warning", &cure);
        }
        let added = store.add(&profile, pprof::write(&profile, None), lost);
        if let Err(error) = &added {
            out.note("warning", &format!("a profile is dropped: {error}"));
        }
        pusher.iter().for_each(Pusher::wake);

        let (samples, (path, size)) = (profile.total().samples, added.ok().unzip());
        let value = json!({
            "file": path, "bytes": size, "samples": samples, "counters": store.counters(),
            "languages": machine.language_counts(),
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
    drop(machine);
    if let Some(pusher) = pusher {
        pusher.finish();
    }
    let counters = store.counters();
    out.item(&json!({ "counters": counters }), || counters.to_string())?;
    Ok(Status::OK)
}
