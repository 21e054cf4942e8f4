// SPDX-License-Identifier: GPL-2.0

//! Having perf read the recordings that only it can: those with copies of the stack or branches
//! in place of callchains, with counters in their samples, or in several files.

use crate::{
    names::demangle,
    profile::{intern, name, Amount, Frame, Name, Profile, Stack, Walk, KERNEL},
};
use std::{
    io::{self, BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

/// A whole stack has one of these among its two outermost frames. The last may have no name.
const ENTRIES: [&str; 6] = [
    "_start",
    "_dl_start",
    "__libc_start_main",
    "start_thread",
    "__clone",
    "runtime.goexit",
];

/// The profile of each of `events`, which are names and units.
pub fn read(path: &Path, events: &[(Name, Name)]) -> io::Result<Vec<Profile>> {
    let mut perf = Command::new("perf");
    perf.args("script -f --no-inline --no-demangle -F comm,period,event,ip,sym,dso -i".split(' '));
    let mut perf = perf.arg(path).stdout(Stdio::piped()).spawn()?;
    let profile = |(event, unit)| Profile {
        event,
        unit,
        ..Default::default()
    };
    let mut profiles: Vec<_> = events.iter().cloned().map(profile).collect();
    let mut sample = Vec::new();
    for line in perf
        .stdout
        .take()
        .into_iter()
        .flat_map(|it| BufReader::new(it).split(b'\n'))
    {
        match line?.trim_ascii() {
            [] => _ = add(&mut profiles, &std::mem::take(&mut sample)),
            line => sample.push(name(line)),
        }
    }
    let status = perf.wait()?;
    status
        .success()
        .then_some(profiles)
        .ok_or(io::Error::other(status.to_string()))
}

/// Takes `THREAD PERIOD EVENT:`, and then `ADDRESS FUNCTION (FILE)` from the innermost on.
fn add(profiles: &mut [Profile], lines: &[Name]) -> Option<()> {
    let (head, lines) = lines.split_first()?;
    let (rest, event) = head.strip_suffix(':')?.rsplit_once(' ')?;
    let (thread, period) = rest.trim_end().rsplit_once(' ')?;
    let profile = profiles.iter_mut().find(|it| *it.event == *event)?;
    let frame = |line: &Name| {
        let rest = line.split_once(' ')?.1.strip_suffix(')')?;
        let (function, file) = rest.split_at(rest.rfind(" (/").or(rest.rfind(" ("))?);
        let is_kernel = file.contains("[kernel.") || file.contains("/modules/");
        let mut frame = Frame {
            function: demangle(function.split("@@").next()?.as_bytes()),
            file: if is_kernel { KERNEL } else { &file[2..] }.into(),
            ..Default::default()
        };
        if function == "[unknown]" {
            frame.function = frame.stand_in();
        }
        Some(frame)
    };
    let frames: Vec<_> = lines.iter().rev().filter_map(frame).collect();
    let is_entry = |frame: &Frame| ENTRIES.iter().any(|it| frame.function.starts_with(it));
    let stack = Stack {
        labels: intern(
            &mut profile.labels,
            &[("thread".into(), thread.trim_end().into())].into(),
        ),
        walk: match frames.first().is_none_or(Frame::is_kernel) {
            true => Walk::None,
            false if frames.iter().take(2).any(is_entry) => Walk::Whole,
            false => Walk::Broken,
        },
        frames: frames
            .iter()
            .map(|it| intern(&mut profile.frames, it))
            .collect(),
    };
    profile.add(
        stack,
        Amount {
            samples: 1,
            weight: period.parse().ok()?,
        },
    );
    Some(())
}
