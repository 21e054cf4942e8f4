// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writing a profile for pprof.

use super::{marks, messages};
use crate::{
    format::gzip::gzip,
    profile::{Frame, Profile, Set},
};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io;

const SAMPLES: &str = "samples";
/// The label by which pprof knows the samples that are compared against.
const BASE: (&str, &str) = ("pprof::base", "true");

/// What a location stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Spot<'a> {
    /// A frame and those that are inlined in it, and whether they are the base profile's.
    Frames(&'a [u32], bool),
    /// A frame that tells how a walk ended.
    Mark(&'static str),
}

/// A file, its build id, and the offsets of one of its segments if its frames have positions.
type MappingKey<'a> = (&'a str, &'a str, Option<(u64, u64)>);

fn mapping_key(frame: &Frame) -> MappingKey<'_> {
    (
        &frame.file,
        &frame.build_id,
        frame.position.map(|it| it.segment),
    )
}

/// Where a mapping is said to start. A profile adds up processes that have a file at different
/// addresses, so each mapping gets a range of its own.
fn memory_start(mapping_id: u64) -> u64 {
    mapping_id << 36
}

/// A profile in the making. Each id is one more than an index in a set.
#[derive(Default)]
struct Writer<'a> {
    message: messages::Profile,
    strings: Set<&'a str>,
    mappings: Set<MappingKey<'a>>,
    /// Each name, with its source file and the line at which it starts.
    functions: Set<(&'a str, &'a str, u32)>,
    locations: FxHashMap<Spot<'a>, u64>,
}

fn id_of<T: Eq + std::hash::Hash>(set: &mut Set<T>, value: T) -> u64 {
    set.insert_full(value).0 as u64 + 1
}

impl<'a> Writer<'a> {
    fn string(&mut self, text: &'a str) -> i64 {
        self.strings.insert_full(text).0 as i64
    }

    fn location(&mut self, profile: &'a Profile, spot: Spot<'a>) -> u64 {
        if let Some(&id) = self.locations.get(&spot) {
            return id;
        }
        let mut location = messages::Location {
            id: self.locations.len() as u64 + 1,
            ..Default::default()
        };
        self.locations.insert(spot, location.id);
        let frames = match spot {
            Spot::Frames(frames, _) => frames,
            Spot::Mark(_) => &[],
        };
        for frame in frames.iter().rev().map(|&it| &profile.frames[it as usize]) {
            location.mapping_id = id_of(&mut self.mappings, mapping_key(frame));
            location.address = frame.position.map_or(0, |it| {
                memory_start(location.mapping_id).wrapping_add(it.offset - it.segment.0)
            });
            let function_id = id_of(
                &mut self.functions,
                (&frame.function, &frame.source, frame.start_line),
            );
            location.lines.push(messages::Line {
                function_id,
                line: frame.line.into(),
            });
        }
        if let Spot::Mark(mark) = spot {
            let function_id = id_of(&mut self.functions, (mark, "", 0));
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
            let marks = [stack.walk.reason(), stack.walk.root()]
                .into_iter()
                .flatten();
            let locations = locations
                .rev()
                .map(|it| Spot::Frames(it, is_base))
                .chain(marks.map(Spot::Mark));
            let location_ids = locations.map(|it| self.location(profile, it)).collect();
            let labels = profile.labels_of(stack).iter().map(|it| (&*it.0, &*it.1));
            let labels =
                labels
                    .chain(is_base.then_some(BASE))
                    .map(|(key, value)| messages::Label {
                        key: self.string(key),
                        text: self.string(value),
                        number: 0,
                    });
            let mut labels: Vec<_> = labels.collect();
            let mark = marks::label(stack.walk, profile.frames_of(stack).next());
            labels.extend(mark.map(|key| messages::Label {
                key: self.string(key),
                text: 0,
                number: 1,
            }));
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
    writer.mappings.extend(outermost.map(mapping_key));
    writer.add(profile, false);
    base.inspect(|base| writer.add(base, true));

    let mappings = (1..).zip(std::mem::take(&mut writer.mappings));
    let mappings = mappings.map(|(id, (file, build_id, segment))| messages::Mapping {
        id,
        memory_start: segment.map_or(0, |_| memory_start(id)),
        memory_limit: segment.map_or(0, |(start, end)| memory_start(id).wrapping_add(end - start)),
        file_offset: segment.map_or(0, |it| it.0),
        file: writer.string(file),
        build_id: writer.string(build_id),
        has_functions: true,
        has_inline_frames: true,
    });
    let mappings = mappings.collect();
    let functions = (1..).zip(std::mem::take(&mut writer.functions));
    let functions = functions.map(|(id, (function, source, start_line))| messages::Function {
        id,
        name: writer.string(function),
        source: writer.string(source),
        start_line: start_line.into(),
    });
    let (functions, total) = (functions.collect(), profile.total());
    let comments = vec![writer.string(marks::HAS_VERDICTS)];
    let message = messages::Profile {
        comments,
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
        period: match profile.has_waits() {
            true => 1,
            false => total.weight.checked_div(total.samples).unwrap_or(0) as i64,
        },
        ..writer.message
    };
    gzip(&message.encode_to_vec())
}
