// SPDX-License-Identifier: GPL-2.0

//! `perf record --call-graph dwarf`, at the ticks of our own timers.
//!
//! perf samples the signal with which a tick stops its thread. The user registers and the stack are
//! those of the tick, and so the same truth serves.

use crate::{sampler::Batch, space::Space};
use anyhow::{ensure, Context, Result};
use framewalk_testing::output;
use std::{
    collections::{HashMap, VecDeque},
    io::{Read, Write},
    process::{Child, Command, Stdio},
};
use tempfile::TempDir;

const RECORD: &str = "record -q -N -B -m 1024 --call-graph dwarf --user-callchains --no-bpf-event \
    -e signal:signal_generate --filter sig==5 -D -1 --control fd:0,1 -o perf.data -p";
const SCRIPT: &str = "script -i perf.data --no-inline -F tid,ip,dso";

pub struct Recording {
    perf: Child,
    directory: TempDir,
}

fn perf(arguments: &str, directory: &TempDir) -> Command {
    let mut perf = Command::new("perf");
    perf.args(arguments.split(' ')).current_dir(directory);
    perf
}

/// The address in a line of `perf script`, which gives an offset if the code has a file.
fn address(space: &Space, line: &str) -> Option<u64> {
    let (number, file) = line.trim().strip_suffix(')')?.split_once(" (")?;
    let number = u64::from_str_radix(number.trim(), 16).ok()?;
    let mut mappings = space.codes.0.iter().map(|code| &code.mapping);
    let mapping = mappings.find(|mapping| {
        mapping.path.as_bytes() == file.as_bytes()
            && number.wrapping_sub(mapping.offset) < mapping.size()
    });
    Some(mapping.map_or(number, |mapping| mapping.origin().plus(number).0))
}

impl Recording {
    pub fn start(pid: u32) -> Result<Self> {
        let directory = TempDir::new()?;
        let mut perf = perf(RECORD, &directory);
        perf.arg(pid.to_string());
        let perf = perf.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut recording = Self { perf, directory };
        recording.tell("enable\n")?;
        Ok(recording)
    }

    fn tell(&mut self, command: &str) -> Result<()> {
        let pipes = self.perf.stdin.as_mut().zip(self.perf.stdout.as_mut());
        let (commands, answers) = pipes.context("no pipes")?;
        commands.write_all(command.as_bytes())?;
        (answers.read_exact(&mut [0; b"ack\n\0".len()])).context("perf record has failed")
    }

    /// Returns perf's chain for each sample of `batch`.
    pub fn finish(mut self, space: &Space, batch: &Batch) -> Result<Vec<Vec<u64>>> {
        self.tell("stop\n")?;
        self.perf.wait()?;
        let script = output(&mut perf(SCRIPT, &self.directory))?;

        // By offset, since perf does not tell two mappings of one file apart.
        let mut recorded = HashMap::<(u32, u64), VecDeque<_>>::new();
        let mut count = 0;
        for record in script.split("\n\n") {
            let mut lines = record.trim().lines();
            let Some(Ok(tid)) = lines.next().map(|line| line.trim().parse()) else {
                continue;
            };
            count += 1;
            let mut chain: Vec<_> = lines.filter_map(|line| address(space, line)).collect();
            // perf ends some chains with -1, and gives each caller as the last byte of its call.
            chain.retain(|&address| address != u64::MAX);
            chain.iter_mut().skip(1).for_each(|address| *address += 1);
            if let Some(&pc) = chain.first() {
                recorded
                    .entry((tid, space.offset(pc)))
                    .or_default()
                    .push_back(chain);
            }
        }
        let ticks = batch.ticks.len();
        ensure!(count >= ticks, "perf has {count} of {ticks} samples");

        let mut chains = vec![Vec::new(); batch.samples.len()];
        for &(tid, pc, sample) in &batch.ticks {
            let chain = recorded
                .get_mut(&(tid, space.offset(pc)))
                .and_then(VecDeque::pop_front);
            if let Some(sample) = sample {
                // Where its unwinder cannot even start, perf gives no frame at all.
                chains[sample] = chain.unwrap_or(vec![pc]);
            }
        }
        Ok(chains)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let _ = self.perf.kill();
        let _ = self.perf.wait();
    }
}
