// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names in a directory of profiles, which `collect` writes and `report` reads. The manual
//! describes its format, which later releases must read.

use crate::output::unusable;
use framewalk::{Error, Result, Text};
use framewalk_profile::profile::MILLISECOND;
use std::{
    fs,
    io::ErrorKind,
    ops::Range,
    path::{Path, PathBuf},
};

pub const FORMAT: &str = "format";
pub const VERSION: &str = "framewalk profiles 1";
const SUFFIX: &str = ".pb.gz";
const UNSENT: &str = ".unsent";

/// A profile's file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub is_unsent: bool,
    /// In milliseconds since the epoch.
    pub start: u64,
    pub end: u64,
}

impl Entry {
    pub fn name(&self) -> String {
        let state = if self.is_unsent { UNSENT } else { "" };
        format!("{}-{}{state}{SUFFIX}", self.start, self.end)
    }

    /// The same profile, once it waits no longer.
    pub fn settled(self) -> Self {
        Self {
            is_unsent: false,
            ..self
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let stem = name.strip_suffix(SUFFIX)?;
        let (start, end) = stem.strip_suffix(UNSENT).unwrap_or(stem).split_once('-')?;
        let entry = Self {
            is_unsent: stem.ends_with(UNSENT),
            start: start.parse().ok()?,
            end: end.parse().ok()?,
        };
        (entry.name() == name).then_some(entry)
    }
}

/// The profiles in a directory, and whether it says its version.
pub fn list(directory: &Path) -> Result<(Vec<Entry>, bool)> {
    let version = match fs::read(directory.join(FORMAT)) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        read => Some(read.map_err(Error::on(directory.join(FORMAT)))?),
    };
    if let Some(other) = version
        .as_ref()
        .filter(|it| it.trim_ascii() != VERSION.as_bytes())
    {
        let other = Text::from(&other.trim_ascii()[..other.trim_ascii().len().min(40)]);
        return Err(unusable(
            directory,
            format!("its format is \"{other}\", and this framewalk knows \"{VERSION}\""),
        ));
    }
    let entries = fs::read_dir(directory)
        .map_err(Error::on(directory))?
        .flatten();
    let mut entries: Vec<_> = entries
        .filter_map(|it| Entry::parse(it.file_name().to_str()?))
        .collect();
    entries.sort();
    Ok((entries, version.is_some()))
}

/// The files whose times, in nanoseconds since the epoch, overlap a span.
pub fn profiles_in(directory: &Path, span: &Range<u64>) -> Result<impl Iterator<Item = PathBuf>> {
    let (mut entries, has_version) = list(directory)?;
    if entries.is_empty() && !has_version {
        return Err(unusable(
            directory,
            "it is no directory of `framewalk collect`",
        ));
    }
    entries.retain(|it| it.end >= span.start / MILLISECOND && it.start <= span.end / MILLISECOND);
    let directory = directory.to_owned();
    Ok(entries.into_iter().map(move |entry| {
        // It may have been sent meanwhile.
        let path = directory.join(entry.name());
        if path.exists() {
            path
        } else {
            directory.join(entry.settled().name())
        }
    }))
}
