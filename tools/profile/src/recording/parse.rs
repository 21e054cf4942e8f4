// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Going through the records of a recording.

use super::events::Event;
use crate::{
    annex::Annex,
    cgroup,
    origin::{Clock, Origin},
    profile::{name, Map, Name},
    samples::{RecordedFiles, Samples},
};
use linux_perf_data::{
    linux_perf_event_reader::{
        constants::PERF_RECORD_MISC_MMAP_BUILD_ID, AttrFlags, ClockId, PerfClock, PerfEventAttr,
        RawEventRecord, RecordType, SampleFormat,
    },
    DsoKey, PerfFileReader, PerfFileRecord,
};
use std::{ffi::OsStr, io::Read, os::unix::ffi::OsStrExt};

/// What is known of a recording from outside its records.
pub struct Input {
    pub annex: Annex,
    /// When its file was last written, in nanoseconds since the epoch. A stream is written now.
    pub modified: Option<u64>,
    pub wants_timeline: bool,
}

/// A recording whose code has no names yet.
pub struct Parsed {
    pub samples: Samples,
    pub events: Vec<Event>,
    pub origin: Origin,
    /// The path for each id, if perf was given `--all-cgroups`.
    pub cgroups: Map<u64, Name>,
    /// It is of a kind that only perf can read in full.
    pub needs_perf: bool,
    pub warnings: Vec<String>,
}

/// The parser panics at a build id that is too long.
fn is_sound(record: &RawEventRecord<'_>) -> bool {
    record.record_type != RecordType::MMAP2
        || record.misc & PERF_RECORD_MISC_MMAP_BUILD_ID == 0
        || record
            .data
            .as_slice()
            .get(32)
            .is_some_and(|&length| length <= 20)
}

/// The id of a sample's cgroup, which the parser leaves out. It is found from the sample's end.
fn cgroup_of(record: &RawEventRecord<'_>) -> Option<u64> {
    let format = record.parse_info.sample_format;
    let has_id = format.contains(SampleFormat::CGROUP) && !format.contains(SampleFormat::AUX);
    let body =
        (has_id && record.record_type == RecordType::SAMPLE).then(|| record.data.as_slice())?;
    let later = format & (SampleFormat::DATA_PAGE_SIZE | SampleFormat::CODE_PAGE_SIZE);
    let id = body
        .rchunks_exact(8)
        .nth(later.bits().count_ones() as usize)?;
    Some(u64::from_le_bytes(*id.first_chunk()?))
}

/// Its samples have copies of the stack, or branches, in place of user callchains.
fn is_unwound_by_perf(attr: &PerfEventAttr) -> bool {
    attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER)
        && (attr.sample_format).intersects(SampleFormat::STACK_USER | SampleFormat::BRANCH_STACK)
}

pub fn parse(reader: PerfFileReader<impl Read>, input: Input) -> Parsed {
    let (mut file, mut records) = (reader.perf_file, reader.record_iter);
    let events: Vec<_> = file.event_attributes().iter().map(Event::new).collect();
    let any =
        |test: fn(&PerfEventAttr) -> bool| file.event_attributes().iter().any(|it| test(&it.attr));
    let has_counters = any(|it| it.sample_format.contains(SampleFormat::READ));
    let needs_perf = has_counters || any(is_unwound_by_perf);

    let mut annex = input.annex;
    let is_monotonic = any(|it| matches!(it.clock, PerfClock::ClockId(ClockId::Monotonic)));
    if !is_monotonic {
        annex.notes.clear();
        annex.perf_maps.forget_times();
    }
    let exact_clock = file.clock_data().ok().flatten().map(|it| Clock {
        recorded: it.clockid_time_ns,
        wall: it.wall_clock_ns,
        is_exact: true,
    });
    let clock_by_file = || {
        let last = file.sample_time_range().ok()??.last_sample_time;
        (last != 0).then(|| Clock::ending(last, input.modified))
    };
    let mut build_ids = file.build_ids().unwrap_or_default();
    let kernel_build_id = build_ids.remove(&DsoKey::Kernel).map(|it| it.build_id);
    let files = RecordedFiles {
        build_ids: (build_ids.into_values())
            .map(|it| (OsStr::from_bytes(&it.path).into(), it.build_id))
            .collect(),
        kept_ids: (annex.files.into_iter())
            .filter_map(|it| Some(((it.path, it.inode?.0), it.build_id?)))
            .collect(),
        is_monotonic,
        clock: exact_clock.or_else(clock_by_file),
    };
    let kinds = events.iter().map(|it| it.kind).collect();
    let mut samples = Samples::recorded(kinds, annex.perf_maps, files, input.wants_timeline);
    samples.notes = annex.notes.into_iter().collect();
    samples.notes.languages = annex.languages;
    for process in &annex.processes {
        samples.discover(process, 0);
    }

    let (mut warnings, mut malformed, mut cgroups) = (Vec::new(), 0, Map::default());
    // The parser would take counters for a callchain.
    let mut next = || {
        let record = records.next_record(&mut file)?;
        if let Some(PerfFileRecord::EventRecord { attr_index, record }) = &record {
            if record.record_type == RecordType::CGROUP {
                let body = record.data.as_slice();
                cgroups.extend(cgroup::parse_record(&body).map(|(id, path)| (id, name(path))));
            }
            let cgroup = cgroup_of(record).unwrap_or(0);
            let is_taken = is_sound(record) && samples.take(*attr_index, record, cgroup).is_ok();
            malformed += u64::from(!is_taken);
        }
        Ok::<_, linux_perf_data::Error>(record.is_some())
    };
    let mut has_more = !has_counters;
    while has_more {
        has_more = next().unwrap_or_else(|error| {
            warnings.push(format!(
                "it is damaged ({error}); these are the samples before that"
            ));
            false
        });
    }
    samples.finish();
    warnings
        .extend((malformed != 0).then(|| format!("{malformed} malformed records were skipped")));
    let lost = samples.lost;
    warnings
        .extend((lost != 0).then(|| format!("perf lost {lost} records; record with a larger -m")));
    for (index, event) in events.iter().enumerate() {
        if !event.kind.has_user_stacks && samples.has_samples(index) && !needs_perf {
            warnings.push(format!(
                "{} has no user callchains; record with -g",
                event.name
            ));
        }
    }

    let mut origin = samples.origin().clone();
    origin.saved_names = annex.names.into();
    origin.kernel = samples.kernel().clone();
    origin.kernel.build_id = origin.kernel.build_id.or(kernel_build_id);
    origin.kernel.release = file.os_release().ok().flatten().map(Into::into);
    let (first, last) = samples.span.unwrap_or_default();
    let clock = exact_clock.unwrap_or_else(|| Clock::ending(last, input.modified));
    origin.recorded = Some((clock, first..last));
    Parsed {
        samples,
        events,
        origin,
        cgroups,
        needs_perf,
        warnings,
    }
}
