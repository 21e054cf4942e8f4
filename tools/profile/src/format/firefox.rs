// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The Firefox Profiler's format, which has each sample on its thread's timeline.

use super::gzip::gzip;
use crate::profile::{label, Frame, Map, Moment, Profile, Set, MILLISECOND};
use fxprof_processed_profile::{
    self as fx, CategoryColor, CpuDelta, FrameFlags, FrameInfo, ReferenceTimestamp,
    SamplingInterval, Timestamp, WeightType,
};
use serde_json::{json, Value};
use std::io;

/// The crate that writes the format has no source files or lines. So it is given the index of each
/// frame for its name, and this puts the real functions into a thread that it has written.
fn add_functions(thread: &mut Value, profile: &Profile) -> Option<()> {
    let cell = |column: &Value, row: &Value| Some(column.get(row.as_u64()? as usize)?.clone());
    let (mut functions, mut of_frames, mut lines) = (Set::default(), Vec::new(), Vec::new());
    for function in thread["frameTable"]["func"].as_array()? {
        let name = cell(
            &thread["stringArray"],
            &cell(&thread["funcTable"]["name"], function)?,
        )?;
        let frame = match name.as_str()?.parse::<usize>() {
            Ok(index) => profile.frames[index].clone(),
            Err(_) => Frame {
                function: name.as_str()?.into(),
                ..Default::default()
            },
        };
        of_frames.push(
            functions
                .insert_full((frame.function, frame.source, frame.start_line))
                .0,
        );
        lines.push(Some(frame.line).filter(|&it| it != 0));
    }
    let (mut strings, count) = (Set::default(), functions.len());
    let mut string = |text| strings.insert_full(text).0;
    let names = Vec::from_iter(functions.iter().map(|it| string(&*it.0)));
    let sources = Vec::from_iter(
        functions
            .iter()
            .map(|it| (!it.1.is_empty()).then(|| string(&*it.1))),
    );
    thread["funcTable"] = json!({
        "length": count,
        "name": names,
        "fileName": sources,
        "lineNumber": Vec::from_iter(functions.iter().map(|it| Some(it.2).filter(|&it| it != 0))),
        "columnNumber": vec![Value::Null; count],
        "isJS": vec![false; count],
        "relevantForJS": vec![false; count],
        "resource": vec![-1; count],
    });
    thread["frameTable"]["func"] = json!(of_frames);
    thread["frameTable"]["line"] = json!(lines);
    thread["stringArray"] = Value::from_iter(strings);
    Some(())
}

pub fn write(profile: &Profile, title: &str, is_packed: bool) -> io::Result<Vec<u8>> {
    let (total, has_waits) = (profile.total(), profile.has_waits());
    let period = total
        .weight
        .checked_div(total.samples)
        .filter(|_| profile.is_time() && !has_waits);
    let mut written = fx::Profile::new(
        &format!("{}: {title}", profile.event),
        ReferenceTimestamp::from_millis_since_unix_epoch(profile.start as f64 / MILLISECOND as f64),
        SamplingInterval::from_nanos(period.unwrap_or(MILLISECOND)),
    );
    written.set_symbolicated(true);
    let user = written.add_category("User", CategoryColor::Yellow);
    let kernel = written.add_category("Kernel", CategoryColor::Orange);

    // A pprof file has no times, so there each stack comes once, for all its samples.
    let is_timed = profile.timeline.len() as u64 == total.samples;
    let timed = profile
        .timeline
        .iter()
        .filter(|_| is_timed)
        .map(|&moment| (moment, 1));
    let untimed = (0..).zip(&profile.stacks).filter(|_| !is_timed);
    let untimed = untimed.map(|(index, (stack, amount))| {
        // Nor has it ids, so each set of labels stands for a process.
        let id = stack.labels + 1;
        let moment = Moment {
            time: profile.start.saturating_add(index.into()),
            weight: amount.weight,
            pid: id,
            tid: id,
            stack: index,
        };
        (moment, amount.samples)
    });
    let mut samples: Vec<_> = timed.chain(untimed).collect();
    samples.sort_by_key(|(moment, _)| moment.time);

    let (mut processes, mut threads, mut stacks) = (Map::default(), Map::default(), Map::default());
    // Weights are whole milliseconds. What is left of one wait goes to the next with its stack.
    let mut left = vec![MILLISECOND / 2; profile.stacks.len()];
    for (moment, count) in samples {
        let Some((stack, _)) = profile.stacks.get_index(moment.stack as usize) else {
            continue;
        };
        let time = Timestamp::from_nanos_since_reference(moment.time.saturating_sub(profile.start));
        let process_name = label(profile.labels_of(stack), "process").map_or("all", |it| it);
        let process = *(processes.entry((moment.pid, process_name)))
            .or_insert_with(|| written.add_process(process_name, moment.pid, time));
        let thread = *threads.entry((process, moment.tid)).or_insert_with(|| {
            let thread = written.add_thread(process, moment.tid, time, moment.pid == moment.tid);
            if has_waits {
                written.set_thread_samples_weight_type(thread, WeightType::TracingMs);
            }
            thread
        });
        let handle = *stacks.entry((thread, moment.stack)).or_insert_with(|| {
            written.set_thread_name(thread, profile.owner(stack).unwrap_or(process_name));
            let roots = [stack.walk.root(), stack.walk.reason()]
                .into_iter()
                .flatten();
            let frames = (stack.frames.iter().zip(profile.frames_of(stack))).map(|(index, it)| {
                (
                    index.to_string(),
                    if it.is_kernel() { kernel } else { user },
                )
            });
            let frames =
                roots
                    .map(|it| (it.to_owned(), user))
                    .chain(frames)
                    .map(|(function, category)| FrameInfo {
                        frame: fx::Frame::Label(written.intern_string(&function)),
                        category_pair: category.into(),
                        flags: FrameFlags::empty(),
                    });
            let frames: Vec<_> = frames.collect();
            written.intern_stack_frames(thread, frames.into_iter())
        });
        let mut weight = count;
        if has_waits {
            let left = &mut left[moment.stack as usize];
            let waited = left.saturating_add(moment.weight);
            (weight, *left) = (waited / MILLISECOND, waited % MILLISECOND);
        }
        let cpu = period.map_or(CpuDelta::ZERO, |_| CpuDelta::from_nanos(moment.weight));
        written.add_sample(
            thread,
            time,
            handle,
            cpu,
            weight.try_into().unwrap_or(i32::MAX),
        );
    }
    let mut written = serde_json::to_value(written)?;
    for thread in written["threads"].as_array_mut().into_iter().flatten() {
        add_functions(thread, profile).ok_or(io::ErrorKind::InvalidData)?;
    }
    let json = serde_json::to_vec(&written)?;
    if is_packed {
        gzip(&json)
    } else {
        Ok(json)
    }
}
