// SPDX-License-Identifier: GPL-2.0

//! The time that a walk takes.

use crate::{
    fastest,
    peers::{FramePointers, Framehop, Framewalk, Libdw, Libunwind, Unwinder},
    stacks::{made, recorded, Workload},
};
use anyhow::{ensure, Result};
use framewalk_testing::{figure::cell, judge::workloads, shell, subjects};
use std::{hint::black_box, process::Command};

pub const NAMES: [&str; 5] = [
    "framewalk",
    "framehop",
    "libunwind",
    "libdw",
    "frame pointers",
];

/// A workload's name, and the nanoseconds per frame of each of [`NAMES`].
pub type Row = (&'static str, [f64; 5]);

fn chains(unwinder: &mut dyn Unwinder, workload: &Workload) -> Vec<Vec<u64>> {
    let walk = |(index, stack)| {
        let mut entries = vec![0; workload.depth];
        let count = unwinder.walk(index, stack, &mut entries);
        entries[..count].to_vec()
    };
    workload.stacks.iter().enumerate().map(walk).collect()
}

fn tables(workload: &Workload) -> [Box<dyn Unwinder + '_>; 4] {
    [
        Box::new(Framewalk::new(workload)),
        Box::new(Framehop::new(workload)),
        Box::new(Libunwind::new(workload)),
        Box::new(Libdw::new(workload)),
    ]
}

fn measure(mut workload: Workload) -> Result<Row> {
    // Only stacks for which all give the same frames are timed.
    let results = tables(&workload).map(|mut unwinder| chains(&mut *unwinder, &workload));
    let all = workload.stacks.len();
    let mut agreed = (0..all).map(|i| results.iter().all(|chains| chains[i] == results[0][i]));
    workload.stacks.retain(|_| agreed.next().unwrap());
    let differing = results.each_ref().map(|chains| {
        chains
            .iter()
            .zip(&results[0])
            .filter(|(a, b)| a != b)
            .count()
    });
    ensure!(
        workload.stacks.len() * 10 >= all * 9,
        "{}: of {all} stacks, {differing:?} differ",
        workload.name
    );

    let mut unwinders = Vec::from(tables(&workload));
    let expected = chains(&mut *unwinders[0], &workload);
    unwinders.push(Box::new(FramePointers::new(&workload, &expected)));
    ensure!(chains(&mut *unwinders[4], &workload) == expected);

    let workload = &workload;
    let timed = unwinders.iter_mut().map(|unwinder| {
        let mut entries = vec![0; workload.depth];
        move || {
            workload
                .stacks
                .iter()
                .enumerate()
                .for_each(|(i, stack)| _ = black_box(unwinder.walk(i, stack, &mut entries)))
        }
    });
    let mut timed: Vec<_> = timed.collect();
    let times = fastest(
        8,
        &mut timed
            .iter_mut()
            .map(|f| f as &mut dyn FnMut())
            .collect::<Vec<_>>(),
    );

    let frames: usize = expected.iter().map(Vec::len).sum();
    let row: [f64; 5] = std::array::from_fn(|i| times[i] / frames as f64);
    let cells: Vec<_> = row.iter().map(|time| format!("{time:>15.1}")).collect();
    println!(
        "{:9}{}   {} of {all} stacks agree, {} frames each",
        workload.name,
        cells.concat(),
        expected.len(),
        frames / expected.len()
    );
    Ok((workload.name, row))
}

pub fn run() -> Result<Vec<Row>> {
    println!(
        "\nNanoseconds per frame\n{:9}{}",
        "",
        NAMES.map(|name| format!("{name:>15}")).concat()
    );
    let function = "int f$i(int *a, int n) { int s = 0; for (int j = 0; j < n; j++) s += a[j] > $i ? a[j] * j : a[j / 2]; return s; }";
    let cc1 = shell(&format!("for i in $(seq 5000); do echo \"{function}\"; done > /tmp/input.c; gcc -print-prog-name=cc1"))?;
    let mut cc1 = Command::new(cc1.trim());
    cc1.args([
        "-quiet",
        "-nostdinc",
        "-O2",
        "/tmp/input.c",
        "-o",
        "/dev/null",
    ]);

    let mut rows = vec![
        measure(made("hot", 40, 64)?)?,
        measure(made("wide", 4000, 512)?)?,
    ];
    for (name, command) in [
        ("python3", workloads::command("python3", &subjects())),
        ("cc1", cc1),
        ("Rust", workloads::command("rust", &subjects())),
    ] {
        rows.push(measure(recorded(name, command)?)?);
    }

    println!();
    for &(name, [ours, framehop, libunwind, libdw, frame_pointers]) in &rows {
        let figure = |column| cell("walk", name, column);
        let target = match name {
            "hot" => 5.0,
            "wide" => 25.0,
            _ => 3.0,
        };
        figure("Nanoseconds a frame").is(ours);
        let fastest = framehop.min(libunwind).min(libdw);
        figure("Speed against the fastest peer").at_least(fastest / ours, target);
        if name == "hot" {
            figure("Time against frame pointers").at_most(ours / frame_pointers, 2.5);
        }
    }
    Ok(rows)
}
