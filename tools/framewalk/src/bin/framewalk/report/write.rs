// SPDX-License-Identifier: GPL-2.0

//! Writing profiles in the formats that are asked for, with a file for each event.

use super::{firefox, flame};
use crate::{
    cli::{Format, Formats},
    files::unusable,
    output::Output,
    pprof,
    profile::{Profile, Set},
    samples,
};
use framewalk::{Error, Result, Text};
use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

/// Refuses to write over one of `taken`, or over any recording.
fn check_target(path: &Path, taken: &[&Path]) -> std::result::Result<(), &'static str> {
    let inode = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let absolute = |path: &Path| std::path::absolute(path).ok();
    let is_same =
        |it: &&Path| absolute(it) == absolute(path) || (path.is_file() && inode(it) == inode(path));
    if taken.iter().any(is_same) {
        return Err("is named twice, and would be written over");
    }
    let mut start = [0; 8];
    let read = path
        .is_file()
        .then(|| File::open(path)?.read_exact_at(&mut start, 0));
    if read.is_some_and(|it| it.is_ok()) && samples::is_perf(&start) {
        return Err("is a recording, and would be written over; name the file to write");
    }
    Ok(())
}

/// Refuses to write over a recording, or two formats into one file.
pub fn check_targets(formats: &Formats, inputs: &[&Path]) -> std::result::Result<(), String> {
    let mut taken = inputs.to_vec();
    taken.retain(|it| *it != Path::new("-"));
    for (_, path) in formats.wanted() {
        check_target(path, &taken).map_err(|why| format!("{} {why}", Text::from(path)))?;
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
    inputs: &[&Path],
    profiles: &[Profile],
    old: Option<&[Profile]>,
    title: &Text,
    out: &mut Output,
) -> Result<Vec<Text>> {
    let mut written = Vec::new();
    let mut taken = inputs.to_vec();
    taken.extend(formats.wanted().map(|(_, path)| path));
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
                let path = beside(named, &event);
                check_target(&path, &taken).map_err(|why| unusable(&path, why))?;
                path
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

#[cfg(test)]
#[test]
fn a_further_file_spares_an_input() {
    let directory = tempfile::tempdir().unwrap();
    let input = directory.path().join("app.faults.txt");
    fs::write(&input, "kept").unwrap();
    let formats = Formats {
        folded: Some(directory.path().join("app.txt")),
        ..Default::default()
    };
    let profiles = ["cycles", "faults"].map(|event| Profile {
        event: event.into(),
        ..Default::default()
    });
    let mut out = Output::new(true);
    assert!(write_files(&formats, &[&input], &profiles, None, &"".into(), &mut out).is_err());
    assert_eq!(fs::read(input).unwrap(), b"kept");
}
