// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The events of a recording: their names, their units, and what their samples hold.

use crate::{
    profile::{name, Name, NANOSECONDS, OFF_CPU},
    samples::EventKind,
};
use linux_perf_data::{
    linux_perf_event_reader::{
        AttrFlags, HardwareEventId, PerfEventAttr, PerfEventType, SampleFormat, SamplingPolicy,
        SoftwareCounterType,
    },
    AttributeDescription,
};

/// How the names of the PMUs start of which a processor can have one for each kind of core.
const CORE_PMUS: [&str; 7] = [
    "cpu_core",
    "cpu_atom",
    "cpu_lowpower",
    "armv7_",
    "armv8_",
    "armv9_",
    "apple_",
];

pub struct Event {
    /// As perf has it.
    pub name: Name,
    pub unit: Name,
    pub kind: EventKind,
}

/// A truncated file has lost the names.
fn usual_name(attr: &PerfEventAttr) -> String {
    use {HardwareEventId::*, PerfEventType::*, SoftwareCounterType::*};
    match attr.type_ {
        Hardware(CpuCycles, _) => "cycles".into(),
        Software(CpuClock) => "cpu-clock".into(),
        Software(TaskClock) => "task-clock".into(),
        Software(PageFaults) => "page-faults".into(),
        Software(ContextSwitches) if attr.flags.contains(AttrFlags::CONTEXT_SWITCH) => {
            OFF_CPU.into()
        }
        Hardware(kind, _) => format!("{kind:?}"),
        Software(kind) => format!("{kind:?}"),
        Tracepoint(id) => format!("tracepoint-{id}"),
        _ => "event".into(),
    }
}

impl Event {
    pub fn new(event: &AttributeDescription) -> Self {
        use SoftwareCounterType::{CpuClock, TaskClock};
        let attr = &event.attr;
        let name = event.name().map_or_else(|| name(usual_name(attr)), name);
        let is_off_cpu = *name == *OFF_CPU;
        let is_clock = matches!(attr.type_, PerfEventType::Software(CpuClock | TaskClock));
        let kind = EventKind {
            period: match attr.sampling_policy {
                SamplingPolicy::Period(period) => period.get(),
                _ => 1,
            },
            has_user_stacks: attr.sample_format.contains(SampleFormat::CALLCHAIN)
                && !attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER),
            is_off_cpu,
            max_depth: match attr.sample_max_stack {
                0 => EventKind::USUAL_DEPTH,
                depth => depth.into(),
            },
        };
        let unit = if is_clock || is_off_cpu {
            NANOSECONDS
        } else {
            "count"
        }
        .into();
        Self { name, unit, kind }
    }
}

/// The PMU of `cpu_core/cycles/P`, and the name by which a user asks for it, `cycles:P`.
fn on_one_kind_of_core(event: &str) -> Option<(&str, String)> {
    let (pmu, rest) = event.split_once('/')?;
    let (counter, modifiers) = rest.rsplit_once('/')?;
    // A counter's number means something else on each kind of core.
    let is_named = !counter.split(',').next()?.contains('=');
    let name = match modifiers.trim_start_matches(':') {
        "" => counter.into(),
        modifiers => format!("{counter}:{modifiers}"),
    };
    (is_named && CORE_PMUS.iter().any(|it| pmu.starts_with(it))).then_some((pmu, name))
}

/// The name of the profile that an event's samples go into. On a hybrid processor perf opens an
/// event for each kind of core, and those are one profile.
pub fn profile_name(event: &Event, all: &[Event]) -> Name {
    let others = all.iter().filter_map(|it| on_one_kind_of_core(&it.name));
    match on_one_kind_of_core(&event.name) {
        Some((pmu, name)) if { others }.any(|it| it.0 != pmu && it.1 == name) => name.into(),
        _ => event.name.clone(),
    }
}

#[cfg(test)]
#[test]
fn the_spellings_of_an_event_on_one_kind_of_core() {
    let name = |event| on_one_kind_of_core(event).map(|it| it.1);
    for event in [
        "cpu_core/cycles/P",
        "cpu_atom/cycles:P/",
        "armv8_cortex_a53/cycles/:P",
    ] {
        assert_eq!(name(event).as_deref(), Some("cycles:P"));
    }
    for event in ["cpu_core/event=0x3c/", "uncore_imc_0/reads/", "cycles"] {
        assert_eq!(name(event), None);
    }
}
