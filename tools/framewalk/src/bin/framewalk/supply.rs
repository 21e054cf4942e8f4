// SPDX-License-Identifier: GPL-2.0

//! Giving attached processes the `.debug_frame`s that the kernel cannot read by itself.
//!
//! Any user can have mapped a file that never answers, so the files are read in a thread that can be
//! left behind.

use crate::output::Output;
use framewalk::{DebugFiles, Device, Error, Mapping, Process, Registration, Result, Supply, Text};
use std::{
    collections::HashSet,
    sync::{
        mpsc::{self, RecvTimeoutError, Sender},
        Arc, Mutex, MutexGuard, PoisonError,
    },
    thread,
    time::Duration,
};

/// How long one file and its debug file may take.
const PATIENCE: Duration = Duration::from_secs(20);

/// Some code in some view of the files.
type Key = ([u64; 3], Text, u64, u64);

enum Step {
    Begins(Text),
    Done(Registration),
    Failed(Error),
}

pub struct Supplier {
    pub device: Device,
    pub debug: DebugFiles,
    /// The code that has no debug file, or has not answered.
    passed: Mutex<HashSet<Key>>,
}

impl Supplier {
    pub fn new(device: Device, debug: DebugFiles) -> Arc<Self> {
        Arc::new(Self {
            device,
            debug,
            passed: Mutex::default(),
        })
    }

    fn passed(&self) -> MutexGuard<'_, HashSet<Key>> {
        self.passed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn look_into(&self, process: &Process, steps: &Sender<Step>) -> Result {
        let view = process.view_of_files()?;
        let key = |mapping: &Mapping| (view, mapping.path.clone(), mapping.inode, mapping.offset);
        let is_new = |m: &Mapping| m.executable && m.inode != 0 && !self.passed().contains(&key(m));
        if !process.mappings()?.iter().any(is_new) {
            return Ok(());
        }
        let tables = self.device.tables(process)?.tables;
        let stalled = tables.iter().filter(|table| table.pending);
        let stalled: HashSet<_> = stalled.map(|table| table.start).collect();
        let is_wanted = |mapping: &Mapping| {
            !stalled.contains(&mapping.addresses.start.0)
                && (mapping.inode == 0 || self.passed().insert(key(mapping)))
                && steps.send(Step::Begins(mapping.path.clone())).is_ok()
        };
        let (device, debug) = (&self.device, &self.debug);
        for done in
            framewalk::register_some(device, process, debug, Supply::DebugFrames, is_wanted)?
        {
            match &done.outcome {
                Ok(None) => continue,
                Ok(Some(registered)) if registered.debug_file.is_none() => continue,
                _ => self.passed().remove(&key(&done.mapping)),
            };
            let _ = steps.send(Step::Done(done));
        }
        Ok(())
    }

    /// Returns the mappings of `process` that have been given one.
    pub fn supply(
        self: &Arc<Self>,
        process: &Process,
        out: &mut Output,
    ) -> Result<Vec<Registration>> {
        let (this, same, (sender, steps)) = (self.clone(), process.try_clone()?, mpsc::channel());
        let look = move || {
            let looked = this.look_into(&same, &sender);
            looked.or_else(|error| sender.send(Step::Failed(error)))
        };
        let spawned = thread::Builder::new().spawn(move || drop(look()));
        spawned.map_err(Error::on("a thread"))?;

        let (mut supplied, mut file) = (Vec::new(), Text::from("its root"));
        loop {
            match steps.recv_timeout(PATIENCE) {
                Ok(Step::Begins(path)) => file = path,
                Ok(Step::Failed(error)) => return Err(error),
                Ok(Step::Done(done)) => match &done.outcome {
                    Ok(_) => supplied.push(done),
                    // The kernel has read the file itself, so all that is lost is a debug file.
                    Err(
                        error @ (Error::BadDebugFile { .. }
                        | Error::Limit(_)
                        | Error::Refused { .. }),
                    ) => out.note("warning", &format!("{}: {error}", done.mapping.path)),
                    Err(_) => {}
                },
                Err(RecvTimeoutError::Disconnected) => return Ok(supplied),
                Err(RecvTimeoutError::Timeout) => {
                    let pid = process.pid();
                    let text =
                        format!("{file} does not answer; process {pid} gets no more debug files");
                    out.note("warning", &text);
                    return Ok(supplied);
                }
            }
        }
    }

    /// The same, where a process that cannot be looked into is no reason to stop.
    pub fn offer(self: &Arc<Self>, process: &Process, out: &mut Output) -> Vec<Registration> {
        self.supply(process, out).unwrap_or_else(|error| {
            if !matches!(error, Error::NoSuchProcess(_)) {
                out.note("warning", &format!("no debug files looked for: {error}"));
            }
            Vec::new()
        })
    }
}
