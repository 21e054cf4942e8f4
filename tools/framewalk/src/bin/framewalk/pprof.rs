// SPDX-License-Identifier: GPL-2.0

//! pprof's format: a gzipped protocol buffer.

mod messages;

use crate::profile::{
    intern, name, Amount, Frame, Name, Profile, Set, Stack, Walk, BROKEN, OFF_CPU,
};
use flate2::{read::MultiGzDecoder, write::GzEncoder, Compression};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, Read, Write};

/// How a gzipped file starts.
pub const MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The type of `collect`'s weights.
pub const CPU: &str = "cpu";
const SAMPLES: &str = "samples";
/// The most that a profile may take once it is unpacked.
const MAX_SIZE: u64 = 256 << 20;
/// The label by which pprof knows the samples that are compared against.
const BASE: (&str, &str) = ("pprof::base", "true");

pub fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(bytes)?;
    packed.finish()
}

/// A profile in the making. Each id is one more than an index in a set.
#[derive(Default)]
struct Writer<'a> {
    message: messages::Profile,
    strings: Set<&'a str>,
    mappings: Set<&'a str>,
    functions: Set<(&'a str, &'a str)>,
    /// By a frame, and those that are inlined in it.
    locations: FxHashMap<(bool, &'a [u32]), u64>,
}

fn id_of<T: Eq + std::hash::Hash>(set: &mut Set<T>, value: T) -> u64 {
    set.insert_full(value).0 as u64 + 1
}

impl<'a> Writer<'a> {
    fn string(&mut self, text: &'a str) -> i64 {
        self.strings.insert_full(text).0 as i64
    }

    /// The location of some frames, or with none that of the broken stacks' root.
    fn location(&mut self, profile: &'a Profile, is_base: bool, frames: &'a [u32]) -> u64 {
        if let Some(&id) = self.locations.get(&(is_base, frames)) {
            return id;
        }
        let mut location = messages::Location {
            id: self.locations.len() as u64 + 1,
            ..Default::default()
        };
        self.locations.insert((is_base, frames), location.id);
        for frame in frames.iter().rev().map(|&it| &profile.frames[it as usize]) {
            location.mapping_id = id_of(&mut self.mappings, &frame.file);
            let function_id = id_of(&mut self.functions, (&frame.function, &frame.source));
            location.lines.push(messages::Line {
                function_id,
                line: frame.line.into(),
            });
        }
        if frames.is_empty() {
            let function_id = id_of(&mut self.functions, (BROKEN, ""));
            location.lines.push(messages::Line {
                function_id,
                line: 0,
            });
        }
        self.message.locations.push(location);
        self.locations.len() as u64
    }

    fn add(&mut self, profile: &'a Profile, is_base: bool) {
        let sign = if is_base { -1 } else { 1 };
        for (stack, amount) in &profile.stacks {
            let locations = stack
                .frames
                .chunk_by(|_, &next| profile.frames[next as usize].is_inlined);
            let locations = locations
                .rev()
                .chain((stack.walk == Walk::Broken).then_some(&[][..]));
            let location_ids = locations
                .map(|it| self.location(profile, is_base, it))
                .collect();
            let labels = profile.labels_of(stack).iter().map(|it| (&*it.0, &*it.1));
            let labels =
                labels
                    .chain(is_base.then_some(BASE))
                    .map(|(key, value)| messages::Label {
                        key: self.string(key),
                        text: self.string(value),
                    });
            let labels = labels.collect();
            let values =
                [amount.samples, amount.weight].map(|it| it.min(i64::MAX as u64) as i64 * sign);
            let values = values.into();
            self.message.samples.push(messages::Sample {
                location_ids,
                values,
                labels,
            });
        }
    }
}

/// With a `base`, this is what `pprof -diff_base` would make of the two.
pub fn write(profile: &Profile, base: Option<&Profile>) -> io::Result<Vec<u8>> {
    let mut writer = Writer::default();
    writer.string("");
    let types = [(SAMPLES, "count"), (&*profile.event, &*profile.unit)];
    let types = types.map(|(kind, unit)| messages::ValueType {
        kind: writer.string(kind),
        unit: writer.string(unit),
    });
    // pprof takes the first mapping for the program's.
    let outermost = profile
        .stacks
        .iter()
        .max_by_key(|it| it.1.weight)
        .and_then(|it| profile.frames_of(it.0).next());
    writer.mappings.extend(outermost.map(|frame| &*frame.file));
    writer.add(profile, false);
    base.inspect(|base| writer.add(base, true));

    let mappings = (1..).zip(std::mem::take(&mut writer.mappings));
    let mappings = mappings.map(|(id, file)| messages::Mapping {
        id,
        file: writer.string(file),
        has_functions: true,
        has_inline_frames: true,
    });
    let mappings = mappings.collect();
    let functions = (1..).zip(std::mem::take(&mut writer.functions));
    let functions = functions.map(|(id, (function, source))| messages::Function {
        id,
        name: writer.string(function),
        source: writer.string(source),
    });
    let (functions, total) = (functions.collect(), profile.total());
    let message = messages::Profile {
        sample_types: types.into(),
        mappings,
        functions,
        strings: writer
            .strings
            .iter()
            .map(|it| it.as_bytes().into())
            .collect(),
        time_nanos: profile.start as i64,
        duration_nanos: profile.end.saturating_sub(profile.start) as i64,
        period_type: Some(types[1]),
        period: match *profile.event == *OFF_CPU {
            true => 1,
            false => total.weight.checked_div(total.samples).unwrap_or(0) as i64,
        },
        ..writer.message
    };
    gzip(&message.encode_to_vec())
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

fn convert(message: &messages::Profile) -> Option<Profile> {
    let strings: Vec<Name> = message.strings.iter().map(name).collect();
    let string = |index: i64| strings.get(usize::try_from(index).ok()?).cloned();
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

    let files: FxHashMap<_, _> = message.mappings.iter().map(|it| (it.id, it.file)).collect();
    let functions: FxHashMap<_, _> = message.functions.iter().map(|it| (it.id, it)).collect();
    let mut locations = FxHashMap::default();
    for location in &message.locations {
        let file = string(files.get(&location.mapping_id).copied().unwrap_or(0))?;
        let mut frames = Vec::new();
        for line in location.lines.iter().rev() {
            let function = functions.get(&line.function_id)?;
            frames.push(Frame {
                function: string(function.name)?,
                file: file.clone(),
                source: string(function.source)?,
                line: line.line as u32,
                is_inlined: !frames.is_empty(),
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
        let walk = match frames.first().map(|&it| &profile.frames[it as usize]) {
            Some(root) if *root.function == *BROKEN => Walk::Broken,
            Some(root) if !root.is_kernel() => Walk::Whole,
            _ => Walk::None,
        };
        let frames = frames[usize::from(walk == Walk::Broken)..].into();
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
    let error = read(&gzip(&message.encode_to_vec()).unwrap()[..]).err();
    assert!(error.unwrap().to_string().contains("million frames"));
}
