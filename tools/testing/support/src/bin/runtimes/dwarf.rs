// SPDX-License-Identifier: GPL-2.0

//! `perf record --call-graph dwarf`, at the ticks of our own timers.
//!
//! perf samples the switch away from a thread that has stopped for its tracer, which is state 8.
//! The user registers and the stack are those of the tick, and so the same truth serves.

use crate::sampler::Batch;
use anyhow::{ensure, Context, Result};
use framewalk_testing::output;
use std::{
    collections::{HashMap, VecDeque},
    io::{Read, Write},
    process::{Child, Command, Stdio},
};
use tempfile::TempDir;

const RECORD: &str =
    "record -q -N -B -m 16384 --call-graph dwarf --user-callchains --no-bpf-event \
    -e sched:sched_switch --filter prev_state==8 -D -1 --control fd:0,1 -o perf.data -p";
const SCRIPT: &str = "script -i perf.data --no-inline -F tid,ip,uregs";

pub struct Recording {
    perf: Child,
    directory: TempDir,
}

fn perf(arguments: &str, directory: &TempDir) -> Command {
    let mut perf = Command::new("perf");
    perf.args(arguments.split(' ')).current_dir(directory);
    perf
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
    pub fn finish(mut self, batch: &Batch) -> Result<Vec<Vec<u64>>> {
        self.tell("stop\n")?;
        self.perf.wait()?;
        let script = output(&mut perf(SCRIPT, &self.directory))?;

        let mut recorded = HashMap::<(u32, u64), VecDeque<_>>::new();
        let mut words = script.split_whitespace();
        // A record is its thread, its chain and its registers. The chain is empty where perf fails.
        while let Some(tid) = words.find_map(|word| word.parse().ok()) {
            let hex = |word| u64::from_str_radix(word, 16).ok();
            let mut chain: Vec<_> = words.by_ref().map_while(hex).collect();
            let pc = words.find_map(|word| hex(word.strip_prefix("IP:0x")?));
            let pc = pc.context("a record has no registers")?;
            // perf ends some chains with -1, and gives each caller as the last byte of its call.
            chain.retain(|&address| address != u64::MAX);
            chain.iter_mut().skip(1).for_each(|address| *address += 1);
            chain.resize(chain.len().max(1), pc);
            recorded.entry((tid, pc)).or_default().push_back(chain);
        }

        let (mut chains, mut missing) = (vec![Vec::new(); batch.samples.len()], 0);
        for &(tid, pc, sample) in &batch.ticks {
            let chain = recorded.get_mut(&(tid, pc)).and_then(VecDeque::pop_front);
            if let Some(sample) = sample {
                missing += usize::from(chain.is_none());
                chains[sample] = chain.unwrap_or(vec![pc]);
            }
        }
        // A thread that blocks signals stops later, and elsewhere.
        ensure!(missing * 50 <= chains.len(), "perf lacks {missing} samples");
        Ok(chains)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let _ = self.perf.kill();
        let _ = self.perf.wait();
    }
}
