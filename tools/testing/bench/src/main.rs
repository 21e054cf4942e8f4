// SPDX-License-Identifier: GPL-2.0

//! The benchmarks that run on the host: rust/unwind, the code that the module runs, beside its
//! peers.

mod building;
mod chart;
mod peers;
mod stacks;
mod walking;

use anyhow::Result;
use framewalk_testing::figure::cell;
use std::time::Instant;

/// The calls in one turn.
const PASSES: usize = 8;

/// The least nanoseconds that each function takes. They take turns, so that noise hits all alike.
pub fn fastest(rounds: usize, functions: &mut [&mut dyn FnMut()]) -> Vec<f64> {
    let mut best = vec![f64::MAX; functions.len()];
    for _ in 0..rounds {
        for (function, best) in functions.iter_mut().zip(&mut best) {
            // The one before has emptied the caches, and the last level takes some passes to fill.
            for _ in 0..PASSES {
                let start = Instant::now();
                function();
                *best = best.min(start.elapsed().as_nanos() as f64);
            }
        }
    }
    best
}

fn main() -> Result<()> {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix("model name\t: "));
    cell("host", "Processor", "The host").says(model.unwrap_or("unknown"));
    cell("host", "Its threads", "The host").says(std::thread::available_parallelism()?);
    let rows = walking::run()?;
    if let Some(path) = std::env::args().nth(1) {
        std::fs::write(path, chart::draw(&rows))?;
    }
    building::run()
}
