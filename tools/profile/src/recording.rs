// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From what `perf record` has written to a profile for each event.

mod events;
mod framing;
mod open;
mod parse;
mod script;
mod time_range;

pub use open::is_perf;
pub use time_range::TimeRange;

use crate::{
    annex::Annex,
    cgroup,
    names::{name_all, names_to_save, Finder},
    profile::{merge, name, Labels, Profile},
    samples::Owner,
};
use parse::{Input, Parsed};
use std::{
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// Adds to the annex for a recording the names of those of `finder`'s kept files that a later
/// report would not find.
pub fn save_names(path: &Path, annex: &mut Annex, finder: &Finder) -> io::Result<()> {
    let mappings = Annex {
        files: annex.files.clone(),
        processes: annex.processes.clone(),
        ..Default::default()
    };
    let parsed = open::file(path, Some(mappings), false)?;
    annex.names = names_to_save(parsed.samples.sites(), finder, &parsed.origin);
    Ok(())
}

/// A recording whose code has no names yet.
pub struct Recording {
    path: PathBuf,
    parsed: Parsed,
    wants_timeline: bool,
    /// Only the samples in it are taken. That takes the timeline.
    pub range: Option<TimeRange>,
}

impl Recording {
    /// Reads a file, or the directory that `perf record` makes with `--kcore` or `--threads`.
    pub fn read_file(path: &Path, wants_timeline: bool) -> io::Result<Self> {
        let parsed = open::file(path, None, wants_timeline)?;
        Ok(Self {
            path: path.into(),
            range: None,
            parsed,
            wants_timeline,
        })
    }

    /// Reads what `perf record -o -` writes. `title` stands for it in messages.
    pub fn read_stream(stream: impl Read, title: &Path, wants_timeline: bool) -> io::Result<Self> {
        let input = Input {
            annex: Annex::default(),
            modified: None,
            wants_timeline,
        };
        let parsed = open::stream(stream, input)?;
        Ok(Self {
            path: title.into(),
            range: None,
            parsed,
            wants_timeline,
        })
    }

    /// Whether it says when it was made. Else it is taken to end when its file was last written.
    pub fn has_date(&self) -> bool {
        self.parsed.origin.is_exact()
    }

    fn name_by_perf(&mut self) -> io::Result<Vec<Profile>> {
        let profiles = match self.path.is_file() || self.path.is_dir() {
            true => script::read(&self.path, &self.parsed.events, self.wants_timeline),
            false => Err(io::Error::other("it is no file")),
        };
        let profiles = profiles.map_err(|error| {
            let kinds = "--call-graph dwarf or lbr, --threads or :S";
            io::Error::other(format!(
                "only perf can read a recording with {kinds}, and that has failed: {error}"
            ))
        })?;
        let times = profiles
            .iter()
            .flat_map(|it| &it.timeline)
            .map(|it| it.time);
        if let Some((first, last)) = times.clone().min().zip(times.max()) {
            self.parsed.origin.widen(first..last);
        }
        Ok(profiles)
    }

    fn name_here(&mut self, finder: &Finder, warn: &mut dyn FnMut(String)) -> Vec<Profile> {
        let Parsed {
            samples,
            origin,
            cgroups,
            ..
        } = &mut self.parsed;
        let places = name_all(samples.sites(), finder, origin, warn);
        samples.name(
            places,
            finder.wants_interpreter_frames,
            |it: &Owner| -> Labels {
                let (process, thread) = (it.process.clone(), it.thread.clone());
                let own = [("process".into(), process), ("thread".into(), thread)];
                cgroup::labels(cgroups.get(&it.cgroup).cloned())
                    .chain(own)
                    .collect()
            },
        )
    }

    /// The profile of each event that has samples.
    pub fn name(
        mut self,
        finder: &Finder,
        warn: &mut dyn FnMut(String),
    ) -> io::Result<Vec<Profile>> {
        let mut named = match self.parsed.needs_perf {
            true => self.name_by_perf()?,
            false => self.name_here(finder, warn),
        };
        let Parsed {
            events,
            origin,
            mut warnings,
            ..
        } = self.parsed;
        let times = named.iter().flat_map(|it| &it.timeline).map(|it| it.time);
        let sampled = times.clone().min().zip(times.max());
        let span = self
            .range
            .zip(sampled)
            .map(|(range, (first, last))| range.span(first, last));
        for (profile, event) in named.iter_mut().zip(&events) {
            (profile.event, profile.unit) =
                (events::profile_name(event, &events), event.unit.clone());
            (profile.start, profile.end) = (origin.wall_time(0), origin.end());
            for moment in &mut profile.timeline {
                moment.time = origin.wall_time(moment.time);
            }
        }
        let mut profiles = Vec::new();
        merge(&mut profiles, named);
        for profile in profiles.iter().filter(|it| it.stacks.is_empty()) {
            if !profile.event.to_lowercase().contains("dummy") {
                warnings.push(format!("{} has no samples", profile.event));
            }
        }
        if let Some(span) = span {
            let span = origin.wall_time(span.start)..origin.wall_time(span.end);
            profiles.iter_mut().for_each(|it| it.narrow_to(&span));
        }
        for warning in warnings {
            warn(format!(
                "{}: {warning}",
                name(self.path.as_os_str().as_bytes())
            ));
        }
        profiles.retain(|profile| !profile.stacks.is_empty());
        Ok(profiles)
    }
}
