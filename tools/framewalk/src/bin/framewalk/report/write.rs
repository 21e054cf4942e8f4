// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writing profiles in the formats that are asked for, with a file for each event.

use super::options::Formats;
use crate::{
    directory::{Entry, FORMAT},
    output::{unusable, Output},
};
use framewalk::{Error, Result, Text};
use framewalk_profile::{
    format::Format,
    profile::{Profile, Set},
    recording, whole_file,
};
use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

/// Whether a path is that of a profile that `collect` has stored.
fn is_collected(path: &Path) -> bool {
    let entry = path.file_name().and_then(|it| Entry::parse(it.to_str()?));
    entry.is_some() && path.with_file_name(FORMAT).exists()
}

/// Whether the shell may have made `--pprof *.pb.gz` of a file and the inputs.
fn is_first_of(path: &Path, inputs: &[&Path]) -> bool {
    let is_later = |it: &&Path| {
        (it.parent(), it.extension()) == (path.parent(), path.extension()) && *it > path
    };
    !inputs.is_empty() && inputs.iter().all(is_later)
}

/// Refuses to write over one of `taken`, or over a file that is not an earlier output like this.
fn check_target(path: &Path, format: Format, taken: &[&Path]) -> std::result::Result<(), String> {
    let inode = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let absolute = |path: &Path| std::path::absolute(path).ok();
    let is_same =
        |it: &&Path| absolute(it) == absolute(path) || (path.is_file() && inode(it) == inode(path));
    if taken.iter().any(is_same) {
        return Err("is named twice, and would be written over".into());
    }
    if path == Path::new("-")
        || !path
            .metadata()
            .is_ok_and(|it| it.is_file() && it.len() != 0)
    {
        return Ok(());
    }
    let unreadable = |error| format!("cannot be read, and would be written over: {error}");
    let (file, mut start) = (File::open(path).map_err(unreadable)?, [0; 8]);
    let is_recording = file.read_exact_at(&mut start, 0).is_ok() && recording::is_perf(&start);
    let what = match Format::of(file).map_err(unreadable)? {
        _ if is_recording => "a recording".into(),
        Some(Format::Pprof) if is_collected(path) => "a collected profile".into(),
        Some(found) if found == format => return Ok(()),
        Some(found) => found.noun().into(),
        None => format!("not {}", format.noun()),
    };
    Err(format!(
        "is {what}, and would be written over; name the file to write"
    ))
}

/// Refuses to write over an input or a file of another format, or two formats into one file.
pub fn check_targets(formats: &Formats, inputs: &[&Path]) -> std::result::Result<(), String> {
    let mut taken = inputs.to_vec();
    taken.retain(|it| *it != Path::new("-"));
    for (format, path) in formats.wanted() {
        let shown = Text::from(path);
        check_target(path, format, &taken).map_err(|why| format!("{shown} {why}"))?;
        if format == Format::Pprof && path.is_file() && is_first_of(path, inputs) {
            return Err(format!(
                "{shown} looks like the first of the inputs, and would be written over; \
                name the file to write, or remove it"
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
                check_target(&path, format, &taken).map_err(|why| unusable(&path, why))?;
                path
            };
            out.working(format!("writing {}", Text::from(path.as_path())));
            let old = old.map(|old| &old[index]);
            let bytes = format.render(profile, old, &title.to_string(), &path);
            let write = |bytes: Vec<u8>| match is_stdout {
                true => io::stdout()
                    .write_all(&bytes)
                    .and_then(|()| io::stdout().flush()),
                false => whole_file::write_output(&path, &bytes),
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
    std::fs::write(&input, "kept").unwrap();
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
    assert_eq!(std::fs::read(input).unwrap(), b"kept");
}
