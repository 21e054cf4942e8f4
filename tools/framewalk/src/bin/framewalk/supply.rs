// SPDX-License-Identifier: GPL-2.0

//! Giving attached processes the `.debug_frame`s that the kernel cannot read by itself.

use crate::output::Output;
use framewalk::{DebugFiles, Device, Error, Mapping, Process, Registration, Result, Supply, Text};
use std::collections::HashSet;

pub struct Supplier<'a> {
    device: &'a Device,
    debug: &'a DebugFiles,
    /// The code that has none in some view of the files. A process with nothing else is passed over.
    plain: HashSet<([u64; 3], Text, u64, u64)>,
}

impl<'a> Supplier<'a> {
    pub fn new(device: &'a Device, debug: &'a DebugFiles) -> Self {
        Self {
            device,
            debug,
            plain: HashSet::new(),
        }
    }

    /// Returns the mappings of `process` that have been given one.
    pub fn supply(&mut self, process: &Process, out: &mut Output) -> Result<Vec<Registration>> {
        let mut supplied = Vec::new();
        let view = process.view_of_files()?;
        let key = |mapping: &Mapping| (view, mapping.path.clone(), mapping.inode, mapping.offset);
        let is_new = |m: &Mapping| m.executable && m.inode != 0 && !self.plain.contains(&key(m));
        if !process.mappings()?.iter().any(is_new) {
            return Ok(supplied);
        }
        for done in framewalk::register(self.device, process, self.debug, Supply::DebugFrames)? {
            match &done.outcome {
                Ok(Some(registered)) if registered.debug_file.is_some() => supplied.push(done),
                Ok(_) => _ = self.plain.insert(key(&done.mapping)),
                // The kernel has read the file itself, so all that is lost is a debug file.
                Err(
                    error @ (Error::BadDebugFile { .. } | Error::Limit(_) | Error::Refused { .. }),
                ) => out.note("warning", &format!("{}: {error}", done.mapping.path)),
                Err(_) => {}
            }
        }
        Ok(supplied)
    }

    /// The same, where a process that cannot be looked into is no reason to stop.
    pub fn offer(&mut self, process: &Process, out: &mut Output) -> Vec<Registration> {
        self.supply(process, out).unwrap_or_else(|error| {
            if !matches!(error, Error::NoSuchProcess(_)) {
                out.note("warning", &format!("no debug files looked for: {error}"));
            }
            Vec::new()
        })
    }
}
