// SPDX-License-Identifier: GPL-2.0

//! pprof files, made and read without the command's own code.

use anyhow::Result;
use flate2::{write::GzEncoder, Compression};
use prost::Message;
use std::{fs, io::Write, time::Duration, time::SystemTime};

/// The weight of each sample that is written.
pub const PERIOD: u64 = 1_000_000_000 / 19;

/// The strings are indices in `strings`.
#[derive(Message)]
pub struct Pprof {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    /// Each has an id and a name.
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Pair>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    pub time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<Pair>,
    #[prost(uint64, tag = "12")]
    period: u64,
}

/// A type and a unit, a key and a value, or a function and a line.
#[derive(Clone, Copy, Message)]
struct Pair(
    #[prost(uint64, tag = "1")] u64,
    #[prost(uint64, tag = "2")] u64,
);

#[derive(Message)]
pub struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    pub values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Pair>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Pair>,
}

impl Pprof {
    /// The functions of a sample, from the innermost on. Ids must count from 1.
    pub fn functions<'a>(&'a self, sample: &'a Sample) -> impl Iterator<Item = &'a str> {
        let locations = sample.locations.iter();
        let lines = locations.flat_map(|&id| &self.locations[id as usize - 1].lines);
        lines.map(|line| &*self.strings[self.functions[line.0 as usize - 1].1 as usize])
    }

    /// The labels of a sample that have a text.
    pub fn labels<'a>(&'a self, sample: &'a Sample) -> impl Iterator<Item = (String, String)> + 'a {
        let string = |index: u64| self.strings[index as usize].clone();
        (sample.labels.iter().filter(|it| it.1 != 0)).map(move |it| (string(it.0), string(it.1)))
    }

    fn add_string(&mut self, text: &str) -> u64 {
        self.strings.push(text.into());
        self.strings.len() as u64 - 1
    }

    /// A function whose name ends in `_[k]` is the kernel's.
    fn add_location(&mut self, function: &str) -> u64 {
        let (name, mapping) = match function.strip_suffix("_[k]") {
            Some(name) => (name, 2),
            None => (function, u64::from(function != "[broken stacks]")),
        };
        let (id, name) = (self.locations.len() as u64 + 1, self.add_string(name));
        self.functions.push(Pair(id, name));
        let lines = vec![Pair(id, 0)];
        self.locations.push(Location { id, mapping, lines });
        id
    }
}

/// Writes a profile into `profiles`, as the first release of `framewalk profiles 1` did, and
/// returns its path. Each stack is a line of `report --folded` with a count of samples, and starts
/// with its process.
pub fn store_version_1(
    age: Duration,
    suffix: &str,
    stacks: &[(impl AsRef<str>, u64)],
) -> Result<String> {
    let start = (SystemTime::UNIX_EPOCH.elapsed()? - age).as_millis() as u64;
    let strings = ",samples,count,cpu,nanoseconds,/app,[kernel],host,old,process";
    let mut pprof = Pprof {
        strings: strings.split(',').map(Into::into).collect(),
        sample_types: vec![Pair(1, 2), Pair(3, 4)],
        period_type: Some(Pair(3, 4)),
        period: PERIOD,
        mappings: vec![Mapping { id: 1, file: 5 }, Mapping { id: 2, file: 6 }],
        time_nanos: start * 1_000_000,
        duration_nanos: 15_000_000_000,
        ..Default::default()
    };
    for (stack, count) in stacks {
        let (process, functions) = stack.as_ref().split_once(';').unwrap();
        let sample = Sample {
            locations: functions
                .rsplit(';')
                .map(|it| pprof.add_location(it))
                .collect(),
            values: vec![*count, count * PERIOD],
            labels: vec![Pair(7, 8), Pair(9, pprof.add_string(process))],
        };
        pprof.samples.push(sample);
    }
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(&pprof.encode_to_vec())?;
    let path = format!("profiles/{start}-{}{suffix}.pb.gz", start + 15_000);
    fs::create_dir_all("profiles")?;
    fs::write("profiles/format", "framewalk profiles 1\n")?;
    fs::write(&path, packed.finish()?)?;
    Ok(path)
}
