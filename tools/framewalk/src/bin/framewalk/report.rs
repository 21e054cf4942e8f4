// SPDX-License-Identifier: GPL-2.0

//! `report`: from recordings and collected profiles to text, or to the files of other tools.

mod firefox;
mod flame;
mod text;

pub use text::show;

use crate::{
    cli::{self, Format, Formats},
    collect,
    files::unusable,
    names::Finder,
    output::{Output, Status},
    pprof,
    profile::{label, Labels, Profile, Set},
    samples::{self, since_epoch},
};
use framewalk::{Error, Result, Text};
use std::{
    fs::{self, File},
    io::{self, Write},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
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
    let old = options
        .diff
        .map(|path| pair(&profiles, reader.read_all(&[path.clone()], out)?, &path));
    let old = old.transpose()?;

    let title = Text::from(inputs[0].as_path());
    let files = write_files(formats, &profiles, old.as_deref(), &title, out)?;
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
        _ if profile.is_time() && *profile.event != *crate::profile::OFF_CPU => pprof::CPU.into(),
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

/// Refuses to write over a recording, or two formats into one file.
pub fn check_targets(formats: &Formats, inputs: &[&Path]) -> std::result::Result<(), String> {
    let inode = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let absolute = |path: &Path| std::path::absolute(path).ok();
    let mut taken: Vec<_> = inputs
        .iter()
        .copied()
        .filter(|it| *it != Path::new("-"))
        .collect();
    for (_, path) in formats.wanted() {
        let is_same = |it: &&Path| {
            absolute(it) == absolute(path) || (path.is_file() && inode(it) == inode(path))
        };
        if taken.iter().any(is_same) {
            return Err(format!(
                "{} is named twice, and would be written over",
                Text::from(path)
            ));
        }
        let mut start = [0; 8];
        let read = path
            .is_file()
            .then(|| File::open(path)?.read_exact_at(&mut start, 0));
        if read.is_some_and(|it| it.is_ok()) && start == *b"PERFILE2" {
            return Err(format!(
                "{} is a recording, and would be written over; name the file to write",
                Text::from(path)
            ));
        }
        taken.push(path);
    }
    Ok(())
}

/// `app.svg` becomes `app.EVENT.svg`.
fn beside(path: &Path, event: &str) -> PathBuf {
    let is_packed = path.extension().is_some_and(|it| it == "gz");
    let inner = if is_packed {
        path.with_extension("")
    } else {
        path.into()
    };
    let mut name = inner.file_stem().unwrap_or_default().to_owned();
    for part in [event.as_ref()]
        .into_iter()
        .chain(inner.extension())
        .chain(is_packed.then_some("gz".as_ref()))
    {
        name.push(".");
        name.push(part);
    }
    path.with_file_name(name)
}

/// Writes a file for each format and event, and returns their names.
pub fn write_files(
    formats: &Formats,
    profiles: &[Profile],
    old: Option<&[Profile]>,
    title: &Text,
    out: &mut Output,
) -> Result<Vec<Text>> {
    let mut written = Vec::new();
    for (format, named) in formats.wanted() {
        let is_stdout = named == Path::new("-");
        if profiles.is_empty() || (is_stdout && profiles.len() > 1) {
            let why = if profiles.is_empty() {
                "there are no samples to write"
            } else {
                "each event needs a file; give a name"
            };
            return Err(unusable(named, why));
        }
        let mut events = Set::default();
        for (index, profile) in profiles.iter().enumerate() {
            let mut event = profile
                .event
                .replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
            event = event.trim_matches('-').into();
            while !events.insert(event.clone()) {
                event += "_";
            }
            let path = if index == 0 {
                named.into()
            } else {
                beside(named, &event)
            };
            out.working(format!("writing {}", Text::from(path.as_path())));
            let old = old.map(|old| &old[index]);
            let bytes = match format {
                Format::Flamegraph => flame::draw(profile, old, title),
                Format::Folded => Ok(flame::fold(profile, old).into_bytes()),
                Format::Pprof => pprof::write(profile, old),
                Format::Firefox => firefox::write(
                    profile,
                    title,
                    path.extension().is_some_and(|it| it == "gz"),
                ),
            };
            let write = |bytes: Vec<u8>| match is_stdout {
                true => io::stdout()
                    .write_all(&bytes)
                    .and_then(|()| io::stdout().flush()),
                false => fs::write(&path, bytes),
            };
            bytes.and_then(write).map_err(Error::on(&path))?;
            written.push(path.as_path().into());
        }
    }
    Ok(written)
}

/// A line for each file.
pub fn wrote(files: &[Text]) -> String {
    let files = files.iter().filter(|file| file.as_bytes() != b"-");
    files.fold(String::new(), |lines, file| {
        lines + &format!("wrote {file}\n")
    })
}

#[cfg(test)]
#[test]
fn further_files_have_the_same_stem() {
    for (named, further) in [
        ("a/b.c.svg", "a/b.c.x.svg"),
        ("b.pb.gz", "b.x.pb.gz"),
        ("b", "b.x"),
    ] {
        assert_eq!(beside(named.as_ref(), "x"), Path::new(further));
    }
}
