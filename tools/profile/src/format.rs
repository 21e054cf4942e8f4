// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The files that other tools read.

mod firefox;
mod flame;
mod gzip;
pub mod pprof;

use crate::profile::Profile;
use flate2::read::MultiGzDecoder;
use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

/// A file's format is told from so many bytes, which hold the longest folded stack.
const START: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Flamegraph,
    Folded,
    Pprof,
    Firefox,
}

impl Format {
    /// The contents of the file at `path`, for a profile or for its comparison with an older one.
    pub fn render(
        self,
        profile: &Profile,
        old: Option<&Profile>,
        title: &str,
        path: &Path,
    ) -> io::Result<Vec<u8>> {
        match self {
            Self::Flamegraph => flame::draw(profile, old, title),
            Self::Folded => Ok(flame::fold(profile, old).into_bytes()),
            Self::Pprof => pprof::write(profile, old),
            Self::Firefox => firefox::write(
                profile,
                title,
                path.extension().is_some_and(|it| it == "gz"),
            ),
        }
    }

    /// The format of a file, if it has one of these.
    pub fn of(file: File) -> io::Result<Option<Self>> {
        let (mut file, mut start) = (BufReader::new(file), Vec::new());
        let is_packed = file.fill_buf()?.starts_with(&gzip::MAGIC);
        if !is_packed {
            file.take(START).read_to_end(&mut start)?;
        } else if MultiGzDecoder::new(file)
            .take(START)
            .read_to_end(&mut start)
            .is_err()
        {
            return Ok(None);
        }
        let has = |text: &str| {
            start
                .windows(text.len())
                .take(8192)
                .any(|it| it == text.as_bytes())
        };
        Ok(match &start[..] {
            [b'{', ..] if has(r#""meta":"#) && has(r#""categories":"#) => Some(Self::Firefox),
            _ if is_packed => pprof::is_start(&start).then_some(Self::Pprof),
            [b'<', ..] if has("<svg") => has("Flame graph").then_some(Self::Flamegraph),
            _ => flame::is_folded(&start).then_some(Self::Folded),
        })
    }

    /// What a file of this format is called in a message.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Flamegraph => "a flame graph",
            Self::Folded => "a list of folded stacks",
            Self::Pprof => "a pprof profile",
            Self::Firefox => "a Firefox profile",
        }
    }
}
