// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading the inputs of `report`, and taking the samples that are asked for.

use crate::{
    directory,
    output::{unusable, Output, Status},
};
use framewalk::{Error, Result, Text};
use framewalk_profile::{
    filter::Filter,
    format::pprof,
    names::{name_later, Finder},
    profile::{label, merge, wall_time, Labels, Profile},
    recording::TimeRange,
    Recording,
};
use std::{
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

const ALWAYS: Range<u64> = 0..u64::MAX;

pub struct Reader {
    pub finder: Finder,
    /// In nanoseconds since the epoch.
    pub span: Range<u64>,
    pub range: Option<TimeRange>,
    pub only: Vec<(String, String)>,
    pub filter: Filter,
    pub wants_timeline: bool,
    pub wants_wall_time: bool,
    /// A failure, once a file of a directory has been left out.
    pub status: Status,
}

fn open_pprof(path: &Path) -> Option<File> {
    let file = (path != Path::new("-") && path.is_file()).then(|| File::open(path).ok())??;
    let mut start = [0; 2];
    (file.read_exact_at(&mut start, 0).is_ok() && start == pprof::MAGIC).then_some(file)
}

impl Reader {
    /// The sum of the inputs, as a profile for each event.
    pub fn read_all(&mut self, inputs: &[PathBuf], out: &mut Output) -> Result<Vec<Profile>> {
        let (mut profiles, mut stored) = (Vec::new(), Vec::new());
        for input in inputs {
            let is_collected = input.is_dir() && !input.join("data").is_file();
            if self.range.is_some() && (is_collected || open_pprof(input).is_some()) {
                return Err(unusable(
                    input,
                    "--time takes a recording; use --since and --until",
                ));
            }
            if !is_collected {
                let sum = if open_pprof(input).is_some() {
                    &mut stored
                } else {
                    &mut profiles
                };
                merge(sum, self.read(input, out)?);
                continue;
            }
            for path in directory::profiles_in(input, &self.span)? {
                match self.read(&path, out) {
                    Ok(more) => merge(&mut stored, more),
                    // The collector has made room meanwhile.
                    Err(_)
                        if path
                            .symlink_metadata()
                            .is_err_and(|it| it.kind() == io::ErrorKind::NotFound) => {}
                    Err(error @ Error::Permission { .. }) => return Err(error),
                    Err(error) => {
                        out.note("error", &format!("{error}; it is left out"));
                        self.status = Status::FAILED;
                    }
                }
            }
        }
        stored
            .iter_mut()
            .for_each(|it| name_later(it, &self.finder));
        merge(&mut profiles, stored);
        if self.wants_wall_time {
            let why = "--wall takes a recording by `framewalk record --off-cpu -e cpu-clock`";
            profiles = vec![wall_time(&profiles).ok_or_else(|| unusable(&inputs[0], why))?];
        }
        for profile in profiles.iter_mut().filter(|_| !self.filter.is_empty()) {
            *profile = self.filter.apply(profile);
        }
        profiles.retain(|profile| !profile.stacks.is_empty());
        if profiles.is_empty() {
            let conditions = [
                (self.span != ALWAYS || self.range.is_some(), " of that time"),
                (!self.only.is_empty(), " with those labels"),
                (!self.filter.is_empty(), " that the patterns leave"),
            ];
            let which: String = conditions.iter().filter(|it| it.0).map(|it| it.1).collect();
            return Err(unusable(&inputs[0], format!("it has no samples{which}")));
        }
        // A pprof file has no times for its samples.
        if let Some(it) = profiles
            .iter()
            .find(|it| it.start < self.span.start || it.end > self.span.end)
        {
            let [start, end] = [it.start, it.end].map(|it| {
                humantime::format_rfc3339_seconds(
                    std::time::UNIX_EPOCH + std::time::Duration::from_nanos(it),
                )
            });
            out.note(
                "note",
                &format!(
                    "a pprof profile is taken whole, so the samples are from {start} to {end}"
                ),
            );
        }
        Ok(profiles)
    }

    fn read_recording(&self, path: &Path, out: &mut Output) -> io::Result<Vec<Profile>> {
        let is_narrowed = self.span != ALWAYS;
        let wants_timeline = self.wants_timeline || is_narrowed || self.range.is_some();
        let mut recording = match path == Path::new("-") {
            true => Recording::read_stream(io::stdin(), path, wants_timeline)?,
            false => Recording::read_file(path, wants_timeline)?,
        };
        recording.range = self.range.clone();
        if is_narrowed && !recording.has_date() {
            let path = Text::from(path);
            out.note(
                "warning",
                &format!(
                    "{path} has no date, so it is taken to end when it was last written; \
                `perf record -k mono` dates a recording"
                ),
            );
        }
        let mut profiles = recording.name(&self.finder, &mut |it| out.note("warning", &it))?;
        for profile in profiles.iter_mut().filter(|_| is_narrowed) {
            profile.narrow_to(&self.span);
        }
        Ok(profiles)
    }

    fn read(&self, path: &Path, out: &mut Output) -> Result<Vec<Profile>> {
        out.working(format!("reading {}", Text::from(path)));
        let profiles = match open_pprof(path) {
            Some(file) => pprof::read(file).map(|it| vec![it]),
            None => self.read_recording(path, out),
        };
        let mut profiles = profiles.map_err(Error::on(path))?;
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
