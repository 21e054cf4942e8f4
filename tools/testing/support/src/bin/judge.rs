// SPDX-License-Identifier: GPL-2.0

//! Judges rust/unwind on this machine, or the module in the guest.

use anyhow::{ensure, Result};
use clap::Parser;
use framewalk_testing::{
    judge::{
        workloads::{judge_workload, Window, HELD_OUT, WITH_CFI, WITH_FRAME_POINTERS},
        Judge, Start, Unwinder, Verdict,
    },
    subjects,
};
use std::process::Command;

/// Single-steps programs, and compares the unwinder's stacks with the true ones.
#[derive(Parser)]
struct Options {
    /// Each is judged from exec and in mid-run [default: all but find, sed and bash]
    #[arg(value_parser = [&WITH_CFI[..], &WITH_FRAME_POINTERS, &HELD_OUT].concat())]
    workloads: Vec<String>,
    /// The instructions in a window
    #[arg(short, long, default_value_t = 20_000)]
    steps: u64,
    /// Print the first N misses of each program in full, one for each address that is to blame
    #[arg(short, long, default_value_t = 0, value_name = "N")]
    misses: usize,
    /// Name every function that has a miss, and not only the worst
    #[arg(short, long)]
    all: bool,
    /// Give the unwinder no tables
    #[arg(short, long)]
    blank: bool,
    /// In the guest, judge the module. With --blank, the workloads are then copies with no sections
    #[arg(short, long)]
    kernel: bool,
    /// Judge the command from where it stops itself, or else from where it is after this much
    /// processor time, in hundredths of a second, and not from exec
    #[arg(long, value_name = "TICKS", requires = "command")]
    mid_run: Option<u64>,
    /// A command to judge in place of the workloads
    #[arg(last = true, conflicts_with = "workloads")]
    command: Vec<String>,
}

impl Options {
    fn report(&self, name: &str, verdict: &Verdict) {
        match self.all {
            true => println!("{name}: {verdict:#}"),
            false => println!("{name}: {verdict}"),
        }
        for (_, example) in verdict.examples.iter().take(self.misses) {
            print!("{example}");
        }
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    ensure!(options.steps != 0, "a window needs at least one step");
    let judge = Judge {
        unwinder: match (options.kernel, options.blank) {
            (true, _) => Unwinder::Kernel,
            (false, true) => Unwinder::HostedWithoutTables,
            (false, false) => Unwinder::Hosted,
        },
        steps: options.steps,
        examples: options.misses,
    };
    // A step that wakes another CPU takes several times as long.
    framewalk_testing::pin(rustix::thread::sched_getcpu())?;

    if let [program, arguments @ ..] = &options.command[..] {
        let start = options.mid_run.map_or(Start::Exec, Start::MidRun);
        let verdict = judge.window(Command::new(program).args(arguments), start)?;
        options.report(program, &verdict);
        return Ok(());
    }
    let mut names: Vec<&str> = options.workloads.iter().map(String::as_str).collect();
    if names.is_empty() {
        names = [&WITH_CFI[..], &WITH_FRAME_POINTERS].concat();
    }
    let (mut all, directory) = (Verdict::default(), tempfile::tempdir()?);
    let copies = (options.kernel && options.blank).then(|| directory.path());
    for name in names {
        let verdict = judge_workload(&judge, name, Window::BOTH, &subjects(), copies)?;
        options.report(name, &verdict);
        all.merge(verdict);
    }
    println!("all: {}", all.summary());
    Ok(())
}
