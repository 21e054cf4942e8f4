// SPDX-License-Identifier: GPL-2.0

//! Reading what `perf record` has written.

use super::{
    framing::{Layout, WholeRecords, PIPE_HEADER},
    script, Code, Identity, Owner, Samples, Tally,
};
use crate::{
    files::unusable,
    names::{Finder, RecordedKernel},
    output::Output,
    profile::{name, since_epoch, Labels, Map, Name, Profile, NANOSECONDS, OFF_CPU},
};
use framewalk::{Error, Result, Text};
use linux_perf_data::{
    linux_perf_event_reader::{
        constants::PERF_RECORD_MISC_MMAP_BUILD_ID, AttrFlags, HardwareEventId, PerfEventType,
        RawEventRecord, RecordType, SampleFormat, SamplingPolicy, SoftwareCounterType,
    },
    AttributeDescription, DsoKey, PerfFileReader, PerfFileRecord,
};
use std::{
    cell::Cell,
    fs::File,
    io::{BufReader, Read, Seek},
    path::Path,
    time::SystemTime,
};

const BUFFER: usize = 256 << 10;
const CUT: &str = "it is truncated, or perf was killed; these are the samples that it holds";

/// A recording, whose code has no names yet.
pub struct Recording {
    path: Text,
    samples: Samples,
    /// The name and the unit of each event.
    events: Vec<(Name, Name)>,
    kernel: RecordedKernel,
    /// Unless each mapping has its build id, perf has listed them by path.
    build_ids: Map<Text, Vec<u8>>,
    /// When its last record was made, in nanoseconds since the epoch.
    end: u64,
    warnings: Vec<String>,
    /// It is of a kind that only perf can read in full.
    needs_perf: bool,
}

/// Whether a file that starts so is perf's.
pub fn is_perf(start: &[u8]) -> bool {
    start.starts_with(&PIPE_HEADER[..8])
}

fn damaged(path: &Path, error: impl std::fmt::Display) -> Error {
    unusable(
        path,
        format!("its header is damaged or cut short ({error})"),
    )
}

/// Reads a file, or the directory that `perf record` makes with `--kcore` or `--threads`.
pub fn read_file(path: &Path, wants_timeline: bool) -> Result<Recording> {
    let file = File::open(if path.is_dir() {
        path.join("data")
    } else {
        path.into()
    });
    let mut file = BufReader::with_capacity(BUFFER, file.map_err(Error::on(path))?);
    let meta = file.get_ref().metadata().map_err(Error::on(path))?;
    let mut header = [0; 16];
    let is_file = meta.is_file() && file.read_exact(&mut header).is_ok() && is_perf(&header);
    let mut recording = if !is_file || header == *PIPE_HEADER {
        let _ = file.rewind();
        read_stream(file, path, wants_timeline)?
    } else {
        let layout = Layout::read(&mut file).map_err(|error| damaged(path, error))?;
        if layout.is_complete(&mut file).map_err(Error::on(path))? {
            file.rewind().map_err(Error::on(path))?;
            let reader = PerfFileReader::parse_file(file).map_err(|error| damaged(path, error))?;
            read(reader, path, wants_timeline)?
        } else {
            let records = layout.records(file).map_err(|error| damaged(path, error))?;
            read_records(records, path, wants_timeline, true)?
        }
    };
    recording.needs_perf |= path.join("data.0").exists();
    recording.end = meta.modified().map_or(recording.end, since_epoch);
    Ok(recording)
}

/// Reads what `perf record -o -` writes.
pub fn read_stream(stream: impl Read, path: &Path, wants_timeline: bool) -> Result<Recording> {
    let (mut stream, mut header) = (BufReader::with_capacity(BUFFER, stream), Vec::new());
    (&mut stream)
        .take(16)
        .read_to_end(&mut header)
        .map_err(Error::on(path))?;
    let why = match &header[..] {
        header if header == PIPE_HEADER => {
            return read_records(stream, path, wants_timeline, false)
        }
        [] => "it is empty",
        header if header.starts_with(b"2ELIFREP") => "it is from a big-endian machine",
        header if is_perf(header) && header.len() < 16 => "its header is cut short",
        header if is_perf(header) => {
            "give this recording as a file; only `perf record -o -` streams"
        }
        _ => "it is neither a recording by `perf record` nor a pprof profile",
    };
    Err(unusable(path, why))
}

fn read_records(
    mut records: impl Read,
    path: &Path,
    timeline: bool,
    is_cut: bool,
) -> Result<Recording> {
    let ends_early = Cell::new(false);
    let records = WholeRecords::new(&mut records as &mut dyn Read, &ends_early);
    let reader = PerfFileReader::parse_pipe(records).map_err(|error| damaged(path, error))?;
    let mut recording = read(reader, path, timeline)?;
    recording
        .warnings
        .extend((is_cut || ends_early.get()).then(|| CUT.into()));
    Ok(recording)
}

/// Its name and unit. A truncated file has lost the names.
fn describe(event: &AttributeDescription) -> (Name, Name) {
    use {HardwareEventId::*, PerfEventType::*, SoftwareCounterType::*};
    let has_switches = event.attr.flags.contains(AttrFlags::CONTEXT_SWITCH);
    let usual = match event.attr.type_ {
        Hardware(CpuCycles, _) => "cycles".into(),
        Software(CpuClock) => "cpu-clock".into(),
        Software(TaskClock) => "task-clock".into(),
        Software(PageFaults) => "page-faults".into(),
        Software(ContextSwitches) if has_switches => OFF_CPU.into(),
        Hardware(kind, _) => format!("{kind:?}"),
        Software(kind) => format!("{kind:?}"),
        Tracepoint(id) => format!("tracepoint-{id}"),
        _ => "event".into(),
    };
    let event_name = name(event.name().unwrap_or(&usual));
    let is_time =
        matches!(event.attr.type_, Software(CpuClock | TaskClock)) || *event_name == *OFF_CPU;
    (
        event_name,
        if is_time { NANOSECONDS } else { "count" }.into(),
    )
}

fn read(reader: PerfFileReader<impl Read>, path: &Path, wants_timeline: bool) -> Result<Recording> {
    let (mut file, mut records) = (reader.perf_file, reader.record_iter);
    let attributes = file.event_attributes().to_vec();
    let events: Vec<_> = attributes.iter().map(describe).collect();
    let mut samples = Samples {
        wants_timeline,
        ..Default::default()
    };
    for (event, (event_name, _)) in attributes.iter().map(|it| &it.attr).zip(&events) {
        let period = match event.sampling_policy {
            SamplingPolicy::Period(period) => period.get(),
            _ => 1,
        };
        let has_user_stacks = event.sample_format.contains(SampleFormat::CALLCHAIN)
            && !event.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER);
        samples.tallies.push(Tally::new(
            period,
            has_user_stacks,
            **event_name == *OFF_CPU,
        ));
    }

    let has = |format| {
        attributes
            .iter()
            .any(|it| it.attr.sample_format.contains(format))
    };
    let is_in_place_of_chain = |it: &AttributeDescription| {
        it.attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER)
            && (it.attr.sample_format)
                .intersects(SampleFormat::STACK_USER | SampleFormat::BRANCH_STACK)
    };
    let needs_perf = has(SampleFormat::READ) || attributes.iter().any(is_in_place_of_chain);

    let (mut warnings, mut malformed) = (Vec::new(), 0);
    // The parser would take counters for a callchain.
    while !has(SampleFormat::READ) {
        match records.next_record(&mut file) {
            Ok(Some(PerfFileRecord::EventRecord { attr_index, record })) => {
                let is_taken = is_sound(&record) && samples.take(attr_index, &record, 0).is_ok();
                malformed += u64::from(!is_taken);
            }
            Ok(Some(PerfFileRecord::UserRecord(_))) => {}
            Ok(None) => break,
            Err(error) => {
                warnings.push(format!(
                    "it is damaged ({error}); these are the samples before that"
                ));
                break;
            }
        }
    }
    samples.finish();
    warnings
        .extend((malformed != 0).then(|| format!("{malformed} malformed records were skipped")));
    let lost = samples.lost;
    warnings
        .extend((lost != 0).then(|| format!("perf lost {lost} records; record with a larger -m")));
    for (tally, (event, _)) in samples.tallies.iter().zip(&events) {
        if !tally.has_user_stacks && !tally.is_empty() && !needs_perf {
            warnings.push(format!("{event} has no user callchains; record with -g"));
        }
    }

    let mut kernel = RecordedKernel {
        text: samples.tasks.kernel.clone(),
        build_id: samples.tasks.kernel_build_id.clone(),
        release: file.os_release().ok().flatten().map(Into::into),
    };
    let mut listed = file.build_ids().unwrap_or_default();
    kernel.build_id = kernel
        .build_id
        .or(listed.remove(&DsoKey::Kernel).map(|it| it.build_id));
    Ok(Recording {
        path: path.into(),
        samples,
        events,
        kernel,
        build_ids: listed
            .into_values()
            .map(|it| (it.path[..].into(), it.build_id))
            .collect(),
        end: since_epoch(SystemTime::now()),
        warnings,
        needs_perf,
    })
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

impl Recording {
    /// Tells files by their listed build ids. In containers, one path can be several files.
    fn use_build_ids(&mut self, finder: &Finder) {
        let mut inodes = Map::default();
        for sites in self.samples.sites.values() {
            if let Code::File(path, identity) = &sites.code {
                let inode = identity.inode();
                if *inodes.entry(path).or_insert(inode) != inode
                    || finder.kept.get(path, identity).is_some()
                {
                    self.build_ids.swap_remove(path);
                }
            }
        }
        for sites in self.samples.sites.values_mut() {
            if let Code::File(path, identity @ (Identity::Inode(..) | Identity::Unknown)) =
                &mut sites.code
            {
                if let Some(id) = self.build_ids.get(path) {
                    *identity = Identity::BuildId(id.clone());
                }
            }
        }
    }

    fn name_here(&mut self, finder: &Finder, out: &mut Output) -> Vec<Profile> {
        self.use_build_ids(finder);
        let places = finder.name_all(&self.samples.sites, &self.kernel, out);
        let labels = |it: &Owner| -> Labels {
            let (process, thread) = (it.process.clone(), it.thread.clone());
            [("process".into(), process), ("thread".into(), thread)].into()
        };
        self.samples.name(places, labels)
    }

    /// The profile of each event that has samples.
    pub fn name(mut self, finder: &Finder, out: &mut Output) -> Vec<Profile> {
        let by_perf = self.needs_perf.then(|| match self.path.as_path() {
            path if path.is_file() || path.is_dir() => script::read(path, &self.events),
            _ => Err(std::io::Error::other("it is no file")),
        });
        if let Some(Err(error)) = &by_perf {
            let kinds = "--call-graph dwarf or lbr, --threads or :S";
            let text = format!(
                "only perf can read all of a recording with {kinds}, and that has failed: {error}"
            );
            self.warnings.push(text);
        }
        let mut profiles = by_perf
            .and_then(|it| it.ok())
            .unwrap_or_else(|| self.name_here(finder, out));

        let (first, last) = self.samples.span.unwrap_or_default();
        let dated = |time: u64| {
            self.end
                .saturating_sub(last.saturating_sub(time.max(first)))
        };
        for (profile, event) in profiles.iter_mut().zip(self.events) {
            (profile.event, profile.unit) = event;
            (profile.start, profile.end) = (dated(first), self.end);
            for moment in &mut profile.timeline {
                moment.time = dated(moment.time);
            }
            if profile.stacks.is_empty() && !profile.event.to_lowercase().starts_with("dummy") {
                self.warnings
                    .push(format!("{} has no samples", profile.event));
            }
        }
        for warning in &self.warnings {
            out.note("warning", &format!("{}: {warning}", self.path));
        }
        profiles.retain(|profile| !profile.stacks.is_empty());
        profiles
    }
}
