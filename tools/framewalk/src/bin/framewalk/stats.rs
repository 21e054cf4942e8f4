// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `stats`.

use crate::{
    child::{self, Outcome},
    cli,
    depth::DeepStacks,
    output::{despite_closed_pipe, share, Output, Status, BOLD},
};
use framewalk::{Device, End, Process, Result, Sampler, WalkLog, Walks};
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap, sync::atomic::Ordering, thread, time::Duration};

const SAMPLES_PER_SECOND: u64 = 499;
/// The places that are shown to a person.
const BREAKS: usize = 10;

pub fn stats(options: &cli::Stats, out: &mut Output) -> Result<Status> {
    let device = match options.watch.is_none() && options.command.is_empty() {
        true => Device::open()?,
        false => Device::load()?,
    };
    if let Some(seconds) = options.watch {
        return watch(seconds, out);
    }
    if !options.command.is_empty() {
        let _depth = DeepStacks::ask();
        device.attach_while_open(Some(&Process::current()))?;
        let (mut log, _sampler) = (WalkLog::start(true)?, Sampler::start(SAMPLES_PER_SECOND)?);
        let mut command = child::command(&options.command);
        return match child::supervise(&mut command, |_| (), || log.poll())? {
            Outcome::Ended(status) => despite_closed_pipe(show(&log.take()?, out)).map(|()| status),
            Outcome::NotStarted(status) => Ok(status),
        };
    }

    let totals = device.stats()?;
    out.item(&WithShare::new(&totals, &totals.walks), || {
        let mut text = summary(&totals.walks, &totals.frames);
        if totals.ended(End::Complete) < totals.all_walks() {
            text += "\n\nTo see where stacks break: `framewalk stats -- COMMAND`, or \
                `framewalk stats --watch` beside a profiler.";
        }
        text
    })?;
    Ok(Status::OK)
}

fn watch(seconds: u32, out: &mut Output) -> Result<Status> {
    let interrupted = child::catch_interrupts()?;
    let mut log = WalkLog::start(false)?;
    while !interrupted.load(Ordering::Relaxed) {
        for _ in (0..u64::from(seconds) * 10).take_while(|_| !interrupted.load(Ordering::Relaxed)) {
            thread::sleep(Duration::from_millis(100));
            log.poll()?;
        }
        show(&log.take()?, out)?;
    }
    Ok(Status::OK)
}

/// A report, with the share of whole stacks in per cent.
#[derive(Serialize)]
pub struct WithShare<'a, T> {
    whole: Option<f64>,
    #[serde(flatten)]
    report: &'a T,
}

impl<'a, T> WithShare<'a, T> {
    pub fn new(report: &'a T, walks: &BTreeMap<&str, u64>) -> Self {
        let (whole, all) = whole_of(walks);
        Self {
            whole: (all != 0).then(|| 100.0 * whole as f64 / all as f64),
            report,
        }
    }
}

fn whole_of(walks: &BTreeMap<&str, u64>) -> (u64, u64) {
    (
        walks.get(End::Complete.name()).copied().unwrap_or(0),
        walks.values().sum(),
    )
}

/// The line that says how many stacks were whole.
pub fn headline(walks: &BTreeMap<&str, u64>) -> String {
    match whole_of(walks) {
        (_, 0) => "no stacks were walked".into(),
        (whole, all) => {
            let text = format!(
                "{BOLD}{} of stacks were whole{BOLD:#} ({whole} of {all})",
                share(whole, all)
            );
            match walks.get(End::Uncertain.name()) {
                None | Some(0) => text,
                Some(&more) => format!(
                    "{text}, and {} look so but may lack frames",
                    share(more, all)
                ),
            }
        }
    }
}

fn summary(walks: &BTreeMap<&str, u64>, frames: &BTreeMap<&str, u64>) -> String {
    let mut text = headline(walks);
    for (title, counts) in [
        ("walks by how they ended", walks),
        ("frames by method", frames),
    ] {
        let mut rows: Vec<_> = counts.iter().filter(|(_, &count)| count != 0).collect();
        rows.sort_by_key(|(_, &count)| Reverse(count));
        if !rows.is_empty() {
            text += &format!("\n\n{BOLD}{title}{BOLD:#}");
        }
        for (name, &count) in rows {
            text += &format!(
                "\n{count:>12} {:>7}  {name}",
                share(count, counts.values().sum())
            );
        }
    }
    text
}

fn show(walks: &Walks, out: &mut Output) -> Result {
    out.item(&WithShare::new(walks, &walks.walks), || {
        let mut text = summary(&walks.walks, &walks.frames);
        if !walks.breaks.is_empty() {
            text += &format!("\n\n{BOLD}where stacks broke{BOLD:#}");
        }
        for place in walks.breaks.iter().take(BREAKS) {
            let file = if place.path.as_bytes().is_empty() {
                &"[no known file]".into()
            } else {
                &place.path
            };
            let function = place
                .function
                .as_ref()
                .map_or(String::new(), |name| format!("{name} in "));
            let of_all = share(place.walks, walks.walks.values().sum());
            text += &format!(
                "\n{:>12} {of_all:>7}  {function}{file}: {}\n{:22}{}",
                place.walks, place.reason, "", place.cure
            );
        }
        text + "\n"
    })
}
