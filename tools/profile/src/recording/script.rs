// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Having perf read the recordings that only it can: those with copies of the stack or branches
//! in place of callchains, with counters in their samples, or in several files.

use super::events::Event;
use crate::{
    names::demangle_all,
    profile::{intern, name, Amount, Frame, Moment, Name, Profile, Stack, KERNEL},
    verdict::{Verdict, Walk},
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

/// The profile of each event.
pub fn read(path: &Path, events: &[Event], wants_timeline: bool) -> io::Result<Vec<Profile>> {
    let mut perf = Command::new("perf");
    perf.args("script -f --no-inline --no-demangle --max-stack 8192 --ns -F".split(' '));
    let time = if wants_timeline { ",time" } else { "" };
    perf.arg(format!("comm,period,event,ip,sym,dso{time}"));
    let mut perf = perf.arg("-i").arg(path).stdout(Stdio::piped()).spawn()?;
    let profile = |event: &Event| Profile {
        event: event.name.clone(),
        ..Default::default()
    };
    let mut profiles: Vec<_> = events.iter().map(profile).collect();
    if let Some(text) = perf.stdout.take() {
        add_all(&mut profiles, BufReader::new(text))?;
    }
    let status = perf.wait()?;
    status
        .success()
        .then_some(profiles)
        .ok_or(io::Error::other(status.to_string()))
}

/// A callchain has a line with a tab for each frame. Without one, the pc follows the event's name.
fn add_all(profiles: &mut [Profile], text: impl BufRead) -> io::Result<()> {
    let marks: Vec<_> = (profiles.iter().map(|it| format!(" {}: ", it.event))).collect();
    let mut sample = Vec::new();
    for line in text.split(b'\n') {
        let line = line?;
        let text = name(line.trim_ascii());
        if line.starts_with(b"\t") {
            sample.push(text);
            continue;
        }
        add(profiles, &std::mem::take(&mut sample));
        let end_of_head = |mark: &String| Some(text.find(mark)? + mark.len());
        let (head, pc) = text.split_at(marks.iter().find_map(end_of_head).unwrap_or(text.len()));
        sample.extend(
            [head, pc]
                .map(str::trim)
                .into_iter()
                .filter(|it| !it.is_empty())
                .map(Name::from),
        );
    }
    add(profiles, &sample);
    profiles.iter_mut().for_each(demangle);
    Ok(())
}

fn demangle(profile: &mut Profile) {
    let names = demangle_all(
        profile.frames.iter().map(|it| it.function.as_bytes()),
        |_, _| false,
    );
    let demangled = |frame: &Frame| {
        vec![Frame {
            function: names[frame.function.as_bytes()].clone(),
            ..frame.clone()
        }]
    };
    profile.replace_frames(profile.frames.iter().map(demangled).collect());
}

/// Takes `THREAD [TIME:] PERIOD EVENT:`, and then `ADDRESS FUNCTION (FILE)` from the innermost on.
fn add(profiles: &mut [Profile], lines: &[Name]) -> Option<()> {
    let (head, lines) = lines.split_first()?;
    let (rest, event) = head.strip_suffix(':')?.rsplit_once(' ')?;
    let (thread, period) = rest.trim_end().rsplit_once(' ')?;
    let timed = || {
        let (thread, time) = thread.trim_end().strip_suffix(':')?.rsplit_once(' ')?;
        Some((thread, Some(time.replace('.', "").parse().ok()?)))
    };
    let (thread, time) = timed().unwrap_or((thread, None));
    let profile = profiles.iter_mut().find(|it| *it.event == *event)?;
    let frame = |line: &Name| {
        let rest = line.split_once(' ')?.1.strip_suffix(')')?;
        let (function, file) = rest.split_at(rest.rfind(" (/").or(rest.rfind(" ("))?);
        let is_kernel = file.contains("[kernel.") || file.contains("/modules/");
        let mut frame = Frame {
            function: function.split("@@").next()?.into(),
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
            true => Walk::Unknown,
            false if frames.iter().take(2).any(is_entry) => Walk::Guessed(Verdict::Whole),
            false => Walk::Guessed(Verdict::Broken),
        },
        frames: frames
            .iter()
            .map(|it| intern(&mut profile.frames, it))
            .collect(),
    };
    // Each set of labels stands for a thread.
    let (id, weight) = (stack.labels + 1, period.parse().ok()?);
    let stack = profile.add(stack, Amount { samples: 1, weight });
    profile.timeline.extend(time.map(|time| Moment {
        time,
        weight,
        pid: id,
        tid: id,
        stack,
    }));
    Some(())
}

#[cfg(test)]
#[test]
fn samples_with_and_without_callchains() {
    let mut profiles = [Profile {
        event: "cpu-clock".into(),
        ..Default::default()
    }];
    let text = "app 5 cpu-clock: \n\t 10 _Z1fi (/app)\n\t 20 _start (/app)\n\n   \
        app 7 cpu-clock:  10 _Z1fi (/app)\n   app  2.000000003: 7 cpu-clock:  30 _Z1fd (/app)\n";
    add_all(&mut profiles, text.as_bytes()).unwrap();
    let [profile] = profiles;
    let names: Vec<_> = profile.frames.iter().map(|it| &*it.function).collect();
    assert_eq!(names, ["_start", "f(int)", "f(double)"]);
    assert_eq!(
        (
            profile.total().samples,
            profile.total().weight,
            profile.frames.len()
        ),
        (3, 19, 3)
    );
    assert_eq!(
        (profile.labels.len(), profile.timeline[0].time),
        (1, 2_000_000_003)
    );
}
