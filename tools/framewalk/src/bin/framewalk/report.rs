// SPDX-License-Identifier: GPL-2.0

//! `report`: from recordings and collected profiles to text, or to the files of other tools.

mod firefox;
mod flame;
mod text;
mod write;

pub use text::show;
pub use write::{check_targets, write_files, wrote};

use crate::{
    cli, collect,
    files::unusable,
    names::Finder,
    output::{Output, Status},
    pprof,
    profile::{label, since_epoch, Labels, Profile, OFF_CPU},
    samples,
};
use framewalk::{Error, Result, Text};
use std::{
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

/// The functions and paths that are shown by default.
pub const TOP: usize = 10;

pub fn report(options: cli::Report, out: &mut Output) -> Result<Status> {
    let (formats, inputs) = (&options.formats, &options.inputs);
    let all: Vec<_> = inputs.iter().chain(&options.diff).map(|it| &**it).collect();
    if let Err(message) = check_targets(formats, &all) {
        return Ok(out.usage(&message));
    }
    out.to_stderr = formats.use_stdout();
    for root in &options.root {
        fs::read_dir(root).map_err(Error::on(root))?;
    }
    let mut finder = Finder::new(options.debug.places()?);
    (finder.roots, finder.wants_inlined) = (options.root, !options.no_inline);
    let mut reader = Reader {
        finder,
        span: options.since.map_or(0, since_epoch)..options.until.map_or(u64::MAX, since_epoch),
        only: options.only,
        wants_timeline: formats.firefox.is_some(),
    };
    let profiles = reader.read_all(inputs, out)?;
    // The old recording is from another time.
    reader.span = 0..u64::MAX;
    let old = (options.diff.as_ref())
        .map(|path| pair(&profiles, reader.read_all(&[path.clone()], out)?, path));
    let old = old.transpose()?;

    let title = Text::from(inputs[0].as_path());
    let files = write_files(formats, &all, &profiles, old.as_deref(), &title, out)?;
    let top = if options.top == 0 {
        usize::MAX
    } else {
        options.top
    };
    let top = if files.is_empty() || out.json { top } else { 0 };
    for (index, profile) in profiles.iter().enumerate() {
        match &old {
            Some(old) => text::compare(&old[index], profile, top, out)?,
            None => show(profile, top, out)?,
        }
    }
    if !out.json {
        out.raw(wrote(&files).as_bytes())?;
    }
    Ok(Status::OK)
}

struct Reader {
    finder: Finder,
    /// In nanoseconds since the epoch.
    span: Range<u64>,
    only: Vec<(String, String)>,
    wants_timeline: bool,
}

impl Reader {
    fn read_all(&self, inputs: &[PathBuf], out: &mut Output) -> Result<Vec<Profile>> {
        let mut profiles = Vec::new();
        for input in inputs {
            if !input.is_dir() || input.join("data").is_file() {
                merge(&mut profiles, self.read(input, out)?);
                continue;
            }
            for path in collect::profiles_in(input, &self.span)? {
                match self.read(&path, out) {
                    Ok(more) => merge(&mut profiles, more),
                    // The collector has made room meanwhile.
                    Err(_) if !path.exists() => {}
                    Err(error @ Error::Permission { .. }) => return Err(error),
                    Err(error) => out.note("warning", &format!("{error}; it is left out")),
                }
            }
        }
        profiles.retain(|profile| !profile.stacks.is_empty());
        if profiles.is_empty() {
            let is_filtered = self.span != (0..u64::MAX) || !self.only.is_empty();
            let which = if is_filtered {
                " of that time and with those labels"
            } else {
                ""
            };
            return Err(unusable(&inputs[0], format!("it has no samples{which}")));
        }
        Ok(profiles)
    }

    fn read(&self, path: &Path, out: &mut Output) -> Result<Vec<Profile>> {
        out.working(format!("reading {}", Text::from(path)));
        let mut start = [0; 2];
        let file = path.is_file().then(|| File::open(path).ok()).flatten();
        let mut profiles = match file.filter(|it| it.read_exact_at(&mut start, 0).is_ok()) {
            _ if path == Path::new("-") => {
                samples::read_stream(io::stdin(), path, self.wants_timeline)?
                    .name(&self.finder, out)
            }
            Some(file) if start == pprof::MAGIC => {
                vec![pprof::read(file).map_err(Error::on(path))?]
            }
            _ => samples::read_file(path, self.wants_timeline)?.name(&self.finder, out),
        };
        profiles.retain(|it| it.end >= self.span.start && it.start < self.span.end);
        let is_wanted = |labels: &Labels| {
            let has = |(key, value): &(String, String)| {
                label(labels, key).is_some_and(|it| **it == **value)
            };
            self.only.iter().all(has)
        };
        for profile in profiles.iter_mut().filter(|_| !self.only.is_empty()) {
            let all = std::mem::replace(profile, profile.emptied());
            profile.merge(&all, is_wanted);
        }
        Ok(profiles)
    }
}

/// Adds each of `more` to the profile of its event.
pub fn merge(profiles: &mut Vec<Profile>, more: Vec<Profile>) {
    for new in more {
        match profiles
            .iter_mut()
            .find(|it| (&it.event, &it.unit) == (&new.event, &new.unit))
        {
            Some(profile) => profile.merge(&new, |_| true),
            None => profiles.push(new),
        }
    }
}

/// The old profile to compare each new one with.
fn pair(new: &[Profile], old: Vec<Profile>, path: &Path) -> Result<Vec<Profile>> {
    // Processor time has several names, and an event can have modifiers.
    let kind = |profile: &Profile| match profile.event.rsplit_once(':') {
        _ if profile.is_time() && *profile.event != *OFF_CPU => pprof::CPU.into(),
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
