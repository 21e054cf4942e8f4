// SPDX-License-Identifier: GPL-2.0

//! The size of tables, and the time and memory that building them takes.

use crate::fastest;
use anyhow::Result;
use framewalk::{Binary, Machine, SectionKind};
use framewalk_testing::{cfi::EhFrame, figure::cell, shell};
use framewalk_unwind::{compile, hosted::Hosted, Options};
use gimli::{BaseAddresses, CieOrFde, UnwindContext, UnwindSection};
use object::{Object, ObjectSection};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Counts the bytes in use. As in the kernel, growing a buffer takes both its sizes for a moment.
struct Counting {
    now: AtomicUsize,
    peak: AtomicUsize,
}

#[global_allocator]
static HEAP: Counting = Counting {
    now: AtomicUsize::new(0),
    peak: AtomicUsize::new(0),
};

// SAFETY: All requests go to the system's allocator as they are.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.peak.fetch_max(
            self.now.fetch_add(layout.size(), Relaxed) + layout.size(),
            Relaxed,
        );
        System.alloc(layout)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.now.fetch_sub(layout.size(), Relaxed);
        System.dealloc(pointer, layout);
    }
}

/// The result of `f`, and the most memory that it took.
fn with_peak<R>(f: impl FnOnce() -> R) -> (R, f64) {
    let before = HEAP.now.load(Relaxed);
    HEAP.peak.store(before, Relaxed);
    (f(), (HEAP.peak.load(Relaxed) - before) as f64)
}

fn iterate_with_gimli(bytes: &[u8], address: u64) -> gimli::Result<()> {
    let (section, bases) = (
        gimli::EhFrame::new(bytes, gimli::LittleEndian),
        BaseAddresses::default().set_eh_frame(address),
    );
    let (mut entries, mut context) = (section.entries(&bases), UnwindContext::new());
    while let Some(entry) = entries.next()? {
        if let CieOrFde::Fde(partial) = entry {
            let fde = partial.parse(gimli::EhFrame::cie_from_offset)?;
            let mut rows = fde.rows(&section, &bases, &mut context)?;
            while let Ok(Some(row)) = rows.next_row() {
                black_box(row);
            }
        }
    }
    Ok(())
}

fn file(name: &str, path: &str) -> Result<()> {
    let (binary, bytes) = (Binary::open(path.as_ref())?, std::fs::read(path)?);
    let header = object::File::parse(&*bytes)?
        .section_by_name(".eh_frame_hdr")
        .map_or(0, |section| section.size());
    let sections = binary.sections()?;
    let eh_frame = sections.get(SectionKind::EhFrame);
    let build = || {
        compile::<Hosted>(
            binary.machine(),
            binary.code(),
            &sections.borrowed(),
            Options::default(),
        )
        .unwrap()
    };
    let (table, peak) = with_peak(build);
    let times = fastest(
        10,
        &mut [&mut || drop(black_box(build())), &mut || {
            iterate_with_gimli(&eh_frame.bytes, eh_frame.address.0).unwrap()
        }],
    );

    let (size, input) = (
        table.bytes() as f64,
        (eh_frame.bytes.len() as u64 + header) as f64,
    );
    let figure = |column| cell("tables", name, column);
    figure("Rows").is(table.summary().rows.into());
    figure("Size").at_most(size / input, 0.5);
    figure("Time to build").at_most(times[0] / times[1], 1.0);
    figure("Peak memory").at_most(peak / size, 4.0);
    Ok(())
}

/// Nanoseconds and bytes per row, for a table of so many.
fn per_row(rows: u64) -> (f64, f64) {
    let instructions =
        b"\x41\x0e\x10\x86\x02\x44\x0e\x18\x83\x03\x44\x0e\x40\x60\x0e\x18\x41\x0e\x10\x41\x0e\x08";
    // In an order that has to be sorted.
    let starts = (0..rows / 8).map(|i| 64 + 64 * (i * 7919 % (rows / 8)));
    let section = starts.fold(EhFrame::new(Machine::X86_64), |section, start| {
        section.fde(start, 48, instructions)
    });
    let (table, peak) = with_peak(|| section.table(Machine::X86_64).unwrap());
    assert_eq!(u64::from(table.summary().rows), rows);
    (
        fastest(
            1,
            &mut [&mut || drop(black_box(section.table(Machine::X86_64)))],
        )[0] / rows as f64,
        peak / rows as f64,
    )
}

pub fn run() -> Result<()> {
    file("libc", "/usr/lib/x86_64-linux-gnu/libc.so.6")?;
    file("python3", "/usr/bin/python3")?;
    file("cc1", shell("gcc -print-prog-name=cc1")?.trim())?;
    file("libLLVM", "/usr/lib/x86_64-linux-gnu/libLLVM.so.19.1")?;

    let growth = [100_000, 1_000_000, 10_000_000].map(per_row);
    let figure = |column| cell("tables", "A row of 0.1, 1, 10 million", column);
    let list = |values: [f64; 3]| values.map(|value| format!("{value:.0}")).join(", ");
    figure("Time to build").says(list(growth.map(|it| it.0)) + " ns");
    figure("Peak memory").says(list(growth.map(|it| it.1)) + " bytes");
    Ok(())
}
