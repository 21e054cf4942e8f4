// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Giving attached processes the `.debug_frame`s that the kernel cannot read by itself.
//!
//! Any user can have mapped a file that never answers, so the files are read in a thread that can
//! be left behind.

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
    /// Some code has been left out, because the kernel is still reading its file.
    Early,
    Failed(Error),
}

/// What need not be done again.
#[derive(Default)]
pub struct Memory {
    /// The code that has no debug file, or has not answered.
    passed: Mutex<HashSet<Key>>,
    warnings: Mutex<HashSet<String>>,
}

pub struct Supplier {
    pub device: Device,
    pub debug: DebugFiles,
    memory: Arc<Memory>,
    /// Code that has a private table keeps it.
    is_following: bool,
}

impl Supplier {
    pub fn new(device: Device, debug: DebugFiles) -> Arc<Self> {
        Arc::new(Self {
            device,
            debug,
            memory: Arc::default(),
            is_following: false,
        })
    }

    /// One for processes that are looked at again and again.
    pub fn following(device: Device, debug: DebugFiles, memory: Arc<Memory>) -> Arc<Self> {
        Arc::new(Self {
            device,
            debug,
            memory,
            is_following: true,
        })
    }

    fn passed(&self) -> MutexGuard<'_, HashSet<Key>> {
        self.memory
            .passed
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn warn_once(&self, text: String, out: &mut Output) {
        if (self.memory.warnings.lock()).is_ok_and(|mut given| given.insert(text.clone())) {
            out.note("warning", &text);
        }
    }

    fn look_into(&self, process: &Process, steps: &Sender<Step>) -> Result {
        let view = process.view_of_files()?;
        let key = |mapping: &Mapping| (view, mapping.path.clone(), mapping.inode, mapping.offset);
        let is_new = |m: &Mapping| m.executable && m.inode != 0 && !self.passed().contains(&key(m));
        if !process.mappings()?.iter().any(is_new) {
            return Ok(());
        }
        let tables = self.device.tables(process)?.tables;
        if tables.iter().any(|table| table.pending) {
            let _ = steps.send(Step::Early);
        }
        let left_out = tables
            .iter()
            .filter(|it| it.pending || (it.private && self.is_following));
        let left_out: HashSet<_> = left_out.map(|table| table.start).collect();
        let is_wanted = |mapping: &Mapping| {
            !left_out.contains(&mapping.addresses.start.0)
                && match mapping.inode {
                    0 => !self.is_following,
                    _ => self.passed().insert(key(mapping)),
                }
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

    /// Returns the mappings of `process` that have been given a `.debug_frame`.
    pub fn supply(
        self: &Arc<Self>,
        process: &Process,
        out: &mut Output,
    ) -> Result<Vec<Registration>> {
        self.attempt(process, out).map(|(supplied, _)| supplied)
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

    /// Supplies what it can, and returns whether it was too early for more.
    pub fn catch_up(self: &Arc<Self>, process: &Process, out: &mut Output) -> bool {
        self.attempt(process, out)
            .is_ok_and(|(_, is_early)| is_early)
    }

    fn attempt(
        self: &Arc<Self>,
        process: &Process,
        out: &mut Output,
    ) -> Result<(Vec<Registration>, bool)> {
        let (this, same, (sender, steps)) = (self.clone(), process.try_clone()?, mpsc::channel());
        let look = move || {
            let looked = this.look_into(&same, &sender);
            looked.or_else(|error| sender.send(Step::Failed(error)))
        };
        let spawned = thread::Builder::new().spawn(move || drop(look()));
        spawned.map_err(Error::on("a thread"))?;

        let (mut supplied, mut file) = (Vec::new(), Text::from("its root"));
        let mut is_early = false;
        loop {
            match steps.recv_timeout(PATIENCE) {
                Ok(Step::Begins(path)) => file = path,
                Ok(Step::Early) => is_early = true,
                Ok(Step::Failed(error)) => return Err(error),
                Ok(Step::Done(done)) => match &done.outcome {
                    Ok(_) => supplied.push(done),
                    // The kernel has read the file itself, so all that is lost is a debug file.
                    Err(
                        error @ (Error::BadDebugFile { .. }
                        | Error::Limit(_)
                        | Error::Refused { .. }),
                    ) => self.warn_once(format!("{}: {error}", done.mapping.path), out),
                    Err(_) => {}
                },
                Err(RecvTimeoutError::Disconnected) => return Ok((supplied, is_early)),
                Err(RecvTimeoutError::Timeout) => {
                    let pid = process.pid();
                    let text =
                        format!("{file} does not answer; process {pid} gets no more debug files");
                    out.note("warning", &text);
                    return Ok((supplied, false));
                }
            }
        }
    }
}
