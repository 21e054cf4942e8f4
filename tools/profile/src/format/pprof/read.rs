// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading a pprof profile, whoever has written it.

use super::{
    marks::{self, Author},
    messages,
};
use crate::profile::{intern, name, Amount, Frame, Name, Position, Profile, Stack};
use flate2::read::MultiGzDecoder;
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, Read};

/// The most that a profile may take once it is unpacked.
const MAX_SIZE: u64 = 256 << 20;

/// Whether an unpacked file starts as a profile does: with a type of value, which is field 1 and
/// holds two small numbers. Go's runtime puts its time or the type of its period first.
pub fn is_start(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0x0a | 0x5a, 4..=8, 0x08, ..] | [0x48, 0x80..=0xff, 0x80..=0xff, ..]
    )
}

pub fn read(file: impl Read) -> io::Result<Profile> {
    let mut bytes = Vec::new();
    MultiGzDecoder::new(file)
        .take(MAX_SIZE + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_SIZE {
        return Err(io::Error::other("it unpacks to more than 256 MiB"));
    }
    let message = messages::Profile::decode(&bytes[..]).ok();
    if message
        .iter()
        .flat_map(|it| &it.samples)
        .flat_map(|it| &it.values)
        .any(|&it| it < 0)
    {
        return Err(io::Error::other(
            "it is the difference of two profiles; give those to --diff",
        ));
    }
    if message
        .as_ref()
        .is_some_and(|it| frame_count(it) > MAX_SIZE)
    {
        return Err(io::Error::other("it has more than 268 million frames"));
    }
    let profile = message.as_ref().and_then(convert);
    profile.ok_or(io::Error::other("it is gzipped, but no pprof profile"))
}

/// The frames of all samples. A location can stand for many, and be named many times.
fn frame_count(message: &messages::Profile) -> u64 {
    let lines = |it: &messages::Location| (it.id, it.lines.len() as u64);
    let lines: FxHashMap<_, _> = message.locations.iter().map(lines).collect();
    let ids = message.samples.iter().flat_map(|it| &it.location_ids);
    ids.filter_map(|id| lines.get(id)).sum()
}

/// The first releases left no comment. Their files are known by having no addresses, and a process
/// or a thread for every sample.
fn author(message: &messages::Profile, strings: &[Name]) -> Author {
    let is = |index: i64, texts: &[&str]| {
        let text = usize::try_from(index).ok().and_then(|it| strings.get(it));
        text.is_some_and(|it| texts.contains(&&**it))
    };
    let has_owner = |it: &messages::Sample| {
        it.labels
            .iter()
            .any(|it| is(it.key, &["process", "thread"]))
    };
    let is_bare = |it: &messages::Mapping| it.has_inline_frames && it.memory_limit == 0;
    if message
        .comments
        .iter()
        .any(|&it| is(it, &[marks::HAS_VERDICTS]))
    {
        Author::Framewalk
    } else if !message.mappings.is_empty()
        && message.mappings.iter().all(is_bare)
        && message.samples.iter().all(has_owner)
    {
        Author::GuessingFramewalk
    } else {
        Author::Other
    }
}

fn position(mapping: &messages::Mapping, address: u64) -> Option<Position> {
    let in_file = |address: u64| {
        mapping
            .file_offset
            .checked_add(address.checked_sub(mapping.memory_start)?)
    };
    let (offset, segment) = (
        in_file(address)?,
        mapping.file_offset..in_file(mapping.memory_limit)?,
    );
    segment
        .contains(&offset)
        .then(|| Position::new(offset, segment))
}

fn convert(message: &messages::Profile) -> Option<Profile> {
    let strings: Vec<Name> = message.strings.iter().map(name).collect();
    let string = |index: i64| strings.get(usize::try_from(index).ok()?).cloned();
    let author = author(message, &strings);
    let types = &message.sample_types;
    let preferred = types
        .iter()
        .position(|it| it.kind == message.default_sample_type);
    let weighed = preferred.or(types.len().checked_sub(1))?;
    let counted = types
        .iter()
        .position(|it| string(it.unit).as_deref() == Some("count"));
    let start = message.time_nanos.max(0) as u64;
    let mut profile = Profile {
        event: string(types[weighed].kind)?,
        unit: string(types[weighed].unit)?,
        start,
        end: start + message.duration_nanos.max(0) as u64,
        ..Default::default()
    };

    let mappings: FxHashMap<_, _> = message.mappings.iter().map(|it| (it.id, it)).collect();
    let functions: FxHashMap<_, _> = message.functions.iter().map(|it| (it.id, it)).collect();
    let mut locations = FxHashMap::default();
    for location in &message.locations {
        let mapping = mappings.get(&location.mapping_id);
        let [file, build_id] = mapping
            .map_or([0; 2], |it| [it.file, it.build_id])
            .map(string);
        let (file, build_id) = file.zip(build_id)?;
        // Another profiler's address may be that after a call, which can be in the next function.
        let position = mapping
            .filter(|_| author == Author::Framewalk)
            .and_then(|it| position(it, location.address));
        let mut frames = Vec::new();
        for line in location.lines.iter().rev() {
            let function = functions.get(&line.function_id)?;
            frames.push(Frame {
                function: string(function.name)?,
                file: file.clone(),
                build_id: build_id.clone(),
                source: string(function.source)?,
                line: line.line as u32,
                start_line: function.start_line as u32,
                is_inlined: !frames.is_empty(),
                position,
            });
        }
        if frames.is_empty() {
            frames.push(Frame {
                function: "[unknown]".into(),
                file,
                ..Default::default()
            });
        }
        let frames: Vec<_> = frames
            .iter()
            .map(|it| intern(&mut profile.frames, it))
            .collect();
        locations.insert(location.id, frames);
    }

    for sample in &message.samples {
        let mut frames = Vec::new();
        for id in sample.location_ids.iter().rev() {
            frames.extend_from_slice(locations.get(id)?);
        }
        let outermost = [0, 1].map(|it| frames.get(it).map(|&it| &profile.frames[it as usize]));
        let has_label = |key: &str| {
            sample
                .labels
                .iter()
                .any(|it| string(it.key).as_deref() == Some(key))
        };
        let (walk, marks) = marks::walk(author, outermost, has_label);
        let frames = frames[marks..].into();
        let labels = sample.labels.iter().filter(|it| it.text != 0);
        let mut labels = labels
            .map(|it| string(it.key).zip(string(it.text)))
            .collect::<Option<Vec<_>>>()?;
        labels.sort();
        let labels = intern(&mut profile.labels, &labels.into());
        let amount = Amount {
            samples: counted
                .map_or(Some(&1), |it| sample.values.get(it))?
                .unsigned_abs(),
            weight: sample.values.get(weighed)?.unsigned_abs(),
        };
        profile.add(
            Stack {
                labels,
                walk,
                frames,
            },
            amount,
        );
    }
    Some(profile)
}

#[cfg(test)]
#[test]
fn a_small_file_of_very_many_frames_is_refused() {
    let message = messages::Profile {
        locations: vec![messages::Location {
            id: 1,
            lines: (0..20_000).map(|_| Default::default()).collect(),
            ..Default::default()
        }],
        samples: vec![messages::Sample {
            location_ids: vec![1; 20_000],
            ..Default::default()
        }],
        ..Default::default()
    };
    let error = read(&crate::format::gzip::gzip(&message.encode_to_vec()).unwrap()[..]).err();
    assert!(error.unwrap().to_string().contains("million frames"));
}
