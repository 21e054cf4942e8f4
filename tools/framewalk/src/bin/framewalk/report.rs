// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `report`: from recordings and collected profiles to text, or to the files of other tools.

mod answers;
mod options;
mod read;
mod text;
mod unnamed;
mod write;

pub use options::{Formats, Options, TOP};
pub use text::show;
pub use write::{check_targets, write_files, wrote};

use crate::{
    names,
    output::{unusable, Output, Status},
};
use framewalk::{Error, Result, Text};
use framewalk_profile::{
    filter::Filter,
    profile::{since_epoch, Profile, CPU},
};
use read::Reader;
use std::{fs, ops::Range, path::Path, time::SystemTime};

/// In nanoseconds since the epoch.
fn span(since: Option<SystemTime>, until: Option<SystemTime>) -> Range<u64> {
    since.map_or(0, since_epoch)..until.map_or(u64::MAX, since_epoch)
}

pub fn report(options: Options, out: &mut Output) -> Result<Status> {
    let (formats, inputs) = (&options.formats, &options.inputs);
    let all: Vec<_> = inputs.iter().chain(&options.diff).map(|it| &**it).collect();
    if let Err(message) = check_targets(formats, &all) {
        return Ok(out.usage(&message));
    }
    out.to_stderr = formats.use_stdout();
    for root in options.root.iter().chain(&options.source_path) {
        fs::read_dir(root).map_err(Error::on(root))?;
    }
    let mut finder = names::finder(options.debug.places()?);
    (finder.roots, finder.wants_inlined) = (options.root, !options.no_inline);
    finder.wants_positions = formats.pprof.is_some();
    finder.wants_interpreter_frames = formats.interpreter_frames;
    let mut reader = Reader {
        finder,
        range: options.time,
        span: span(options.since, options.until),
        only: options.only,
        wants_wall_time: options.wall,
        filter: Filter {
            focus: options.focus,
            ignore: options.ignore,
            hide: options.hide,
        },
        wants_timeline: formats.firefox.is_some(),
        status: Status::OK,
    };
    let profiles = reader.read_all(inputs, out)?;
    if options.old_since.or(options.old_until).is_some() {
        reader.span = span(options.old_since, options.old_until);
    }
    let old = (options.diff.as_ref())
        .map(|path| pair(&profiles, reader.read_all(&[path.clone()], out)?, path));
    let old = old.transpose()?;

    let title = Text::from(inputs[0].as_path());
    let files = write_files(formats, &all, &profiles, old.as_deref(), &title, out)?;
    let sources = &options.source_path;
    let top = if options.top == 0 {
        usize::MAX
    } else {
        options.top
    };
    // Whoever asks for a file does not want the usual lists.
    let listed = if files.is_empty() || out.json { top } else { 0 };
    for (index, profile) in profiles.iter().enumerate() {
        match (&old, &options.peek, &options.list) {
            (Some(old), ..) => text::compare(&old[index], profile, listed, out)?,
            (_, Some(pattern), _) => answers::peek(profile, pattern, sources, top, out)?,
            (.., Some(pattern)) => answers::list(profile, pattern, sources, top, out)?,
            _ if options.tags => answers::tags(profile, top, out)?,
            _ => show(profile, listed, out)?,
        }
    }
    if !out.json {
        out.raw(wrote(&files).as_bytes())?;
    }
    Ok(reader.status)
}

/// The old profile to compare each new one with.
fn pair(new: &[Profile], old: Vec<Profile>, path: &Path) -> Result<Vec<Profile>> {
    // Processor time has several names, and an event can have modifiers.
    let kind = |profile: &Profile| match profile.event.rsplit_once(':') {
        _ if profile.is_time() && !profile.has_waits() => CPU.into(),
        Some((event, modifiers)) if modifiers.len() < 4 => event.to_owned(),
        _ => profile.event.to_string(),
    };
    let partner = |new: &Profile| {
        let same = old.iter().find(|it| it.event == new.event);
        let found = same.or_else(|| old.iter().find(|it| kind(it) == kind(new)));
        found.cloned().ok_or_else(|| {
            unusable(
                path,
                format!("it has no samples of {} to compare with", new.event),
            )
        })
    };
    new.iter().map(partner).collect()
}
