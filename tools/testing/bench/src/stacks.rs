// SPDX-License-Identifier: GPL-2.0

//! The stacks that are walked: recorded from real programs, or made over real tables.

use anyhow::{Context, Result};
use framewalk::{Address, Binary, Format, Machine};
use framewalk_testing::{
    snapshot::{Bytes, Region},
    tracee::{Registers, Tracee},
};
use framewalk_unwind::{
    hosted::Hosted,
    rule::{Expr, Restore, Rule},
    table::Found,
    FileOffset, Table,
};
use std::{
    ops::Range,
    process::Command,
    time::{Duration, Instant},
};

/// A file as it is mapped.
pub struct Module {
    pub path: String,
    pub bytes: Vec<u8>,
    pub binary: Binary,
    pub table: Table<Hosted>,
    /// From link-time addresses to run-time ones.
    pub bias: u64,
}

impl Module {
    /// `origin` is the address of offset 0 of the file, as its code is mapped.
    fn new(path: &str, origin: Address) -> Result<Self> {
        let binary = Binary::open(path.as_ref())?;
        let bias = origin
            .plus(binary.code()[0].offset.0)
            .since(binary.code()[0].address);
        Ok(Self {
            path: path.into(),
            bytes: std::fs::read(path)?,
            table: binary.table(&Format::ALL)?,
            binary,
            bias,
        })
    }

    pub fn code(&self) -> Range<Address> {
        let segment = self.binary.code()[0];
        segment.address.plus(self.bias)..segment.end().plus(self.bias)
    }

    pub fn region(&self) -> Region<'_> {
        Region {
            code: self.code(),
            origin: self.code().start.minus(self.binary.code()[0].offset.0),
            table: Some(&self.table),
        }
    }
}

pub struct Stack {
    pub registers: Registers,
    pub memory: Bytes,
}

pub struct Workload {
    pub name: &'static str,
    /// In order of address.
    pub modules: Vec<Module>,
    pub stacks: Vec<Stack>,
    /// The return addresses at which a walk stops.
    pub depth: usize,
}

/// Stops a program every few milliseconds, and copies its stack.
pub fn recorded(name: &'static str, mut command: Command) -> Result<Workload> {
    let (tracee, mut stacks) = (Tracee::spawn(&mut command)?, Vec::new());
    for pause in [300].into_iter().chain([2; 300]) {
        let start = Instant::now();
        tracee.run_until(|| Ok(start.elapsed() > Duration::from_millis(pause)))?;
        let registers = tracee.registers()?;
        let stack = tracee
            .process
            .mappings()?
            .into_iter()
            .find(|mapping| mapping.addresses.contains(&registers.sp()));
        // With the red zone, in which an epilogue's rule still has registers.
        let start = registers.sp().minus(128);
        let bytes = tracee.process.read(
            start,
            stack.context("no stack")?.addresses.end.since(start) as usize,
        )?;
        stacks.push(Stack {
            registers,
            memory: Bytes { start, bytes },
        });
    }
    let files = tracee
        .process
        .mappings()?
        .into_iter()
        .filter(|mapping| mapping.executable && mapping.inode != 0);
    let modules = files
        .map(|mapping| Module::new(&mapping.path.to_string(), mapping.origin()))
        .collect::<Result<Vec<_>>>()?;
    stacks.retain(|stack| {
        modules
            .iter()
            .any(|module| module.code().contains(&stack.registers.pc))
    });
    Ok(Workload {
        name,
        modules,
        stacks,
        depth: 512,
    })
}

/// Real return addresses in `module` whose frames are found from sp, with the frames' sizes.
fn call_sites(module: &Module, count: usize, random: &mut fastrand::Rng) -> Vec<(Address, u64)> {
    let (code, mut rule, mut sites) = (module.binary.code()[0], Rule::default(), Vec::new());
    while sites.len() < count {
        let from = (code.offset.0 + random.u64(..code.size)) as usize;
        let Some(call) = module.bytes[from..]
            .iter()
            .position(|&byte| byte == 0xe8)
            .map(|at| from + at)
        else {
            continue;
        };
        let target = (call as i64
            + 5
            + i64::from(i32::from_le_bytes(
                module.bytes[call + 1..call + 5].try_into().unwrap(),
            ))) as u64;
        let found = module.table.find(FileOffset(call as u64 + 4), &mut rule);
        let size = rule.cfa.offset;
        let is_plain = rule.cfa == Expr::reg(Machine::X86_64.sp(), size)
            && rule.ra == Expr::saved_at(-8)
            && rule.get(Machine::X86_64.sp()) == Restore::Same;
        let is_call = module.binary.address_of(FileOffset(target)).is_some();
        if matches!(found, Found::Rule(_)) && is_plain && is_call && (16..=1024).contains(&size) {
            sites.push((module.region().origin.plus(call as u64 + 5), size as u64));
        }
    }
    sites
}

/// Stacks of 32 frames from so many call sites, half in libc and half in libLLVM. As in a real
/// stack, a run of frames stays in one file.
pub fn made(name: &'static str, sites: usize, count: usize) -> Result<Workload> {
    let mut random = fastrand::Rng::with_seed(1);
    let modules = vec![
        Module::new(
            "/usr/lib/x86_64-linux-gnu/libc.so.6",
            Address(0x7000_0000_0000),
        )?,
        Module::new(
            "/usr/lib/x86_64-linux-gnu/libLLVM.so.19.1",
            Address(0x7100_0000_0000),
        )?,
    ];
    let sites: Vec<_> = modules
        .iter()
        .map(|module| call_sites(module, sites / 2, &mut random))
        .collect();
    let stack = |_| {
        let (start, mut bytes, mut frames) = (Address(0x7ff0_0000_0000), Vec::new(), Vec::new());
        for run in 0..4 {
            frames.extend((0..8).map(|_| *random.choice(&sites[run % 2]).unwrap()));
        }
        // It goes on past the limit, where a null word would send a walk looking for another way.
        frames.extend([frames[31]; 2]);
        for pair in frames.windows(2) {
            bytes.resize(bytes.len() + pair[0].1 as usize - 8, 0);
            bytes.extend(pair[1].0 .0.to_le_bytes());
        }
        bytes.resize(bytes.len() + 1024, 0);
        let mut registers = Registers {
            machine: Machine::X86_64,
            general: [0; 32],
            pc: frames[0].0.minus(5),
            thumb: false,
        };
        registers.general[7] = start.0;
        Stack {
            registers,
            memory: Bytes { start, bytes },
        }
    };
    Ok(Workload {
        name,
        stacks: (0..count).map(stack).collect(),
        modules,
        depth: 32,
    })
}
