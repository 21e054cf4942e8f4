// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Getting each sample's verdict from the module, for `record` and `collect`.

use crate::{cpus, output::Output};
use framewalk::{abi::FRAMEWALK_NOTES_MAX_BYTES, Device, Result};
use framewalk_profile::notes::Note;

/// Starts the notes of what `device` attaches, with room for so many bytes from each CPU. Returns
/// whether there will be any.
pub fn start(device: &Device, bytes_per_cpu: u32, out: &mut Output) -> bool {
    let started = cpus::online().and_then(|cpus| {
        let bytes = bytes_per_cpu.saturating_mul(cpus.len() as u32);
        device.start_notes(bytes.min(FRAMEWALK_NOTES_MAX_BYTES).next_power_of_two())
    });
    let warn = |error: &_| {
        out.note(
            "warning",
            &format!("stacks will be judged by where they end: {error}"),
        )
    };
    started.inspect_err(warn).is_ok()
}

/// Gives `take` the notes that have come.
pub fn drain(device: &Device, mut take: impl FnMut(Note)) -> Result {
    let read = device.read_notes(|note| {
        take(Note {
            tid: note.tid,
            time: note.time,
            end: note.end,
            frames: note.frames,
        })
    });
    // The samples whose notes are lost are judged by where they end, and `report` says so.
    read.map(drop)
}
