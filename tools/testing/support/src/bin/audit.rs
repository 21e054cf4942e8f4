// SPDX-License-Identifier: GPL-2.0

//! `audit OBJDUMP MODULE COLUMN`: checks the module's machine code for panics and for its use of
//! stack, which it prints as figures for that column of the manual's table.

use anyhow::{ensure, Result};
use framewalk_testing::{figure::cell, output};
use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
};

/// The bytes of stack that the module may take.
struct Bounds {
    /// The rest is for the entry code, perf and a BPF program.
    sample: u64,
    /// Below a table build can come a file system, reclaim and a sample.
    task: u64,
}

/// A task's stack has 16 KiB, and x86's for NMIs has 8.
const WIDE: Bounds = Bounds {
    sample: 4096,
    task: 5120,
};
/// On 32-bit ARM, every stack has 8 KiB.
const NARROW: Bounds = Bounds {
    sample: 3584,
    task: 4096,
};
/// The only recursion is in dropping the tree of private tables. One of this height has 5 million
/// nodes.
const TREE_HEIGHT: u64 = 32;
/// All that the sample path may call outside the module. None of it allocates, locks or sleeps.
const MAY_CALL: [&str; 26] = [
    "pv_ops",
    "mas_walk",
    "__rcu_read_",
    "__x86_",
    // A kernel's hardening adds these two to the C. They run only once a bug has struck.
    "__stack_chk_fail",
    "__ubsan_handle_",
    "vma_snapshot_current",
    "local_clock",
    "__task_pid_nr_ns",
    "get_cpu_entry_area",
    "sched_clock",
    "unwind_user_return_address",
    "__get_user_",
    "__aeabi_idiv",
    "__do_div64",
    "ktime_get_mono_fast_ns",
    "rcu_read_unlock_strict",
    "bcmp",
    "memcmp",
    "memcpy",
    "memset",
    "memmove",
    "__SCT__tp_func",
    "__traceiter",
    "srcu",
    "preempt_schedule",
];

#[derive(Default)]
struct Function {
    frame: u64,
    recurses: bool,
    callees: BTreeSet<String>,
}

/// The bytes of stack that an instruction takes.
fn pushed(instruction: &str) -> Option<u64> {
    let number = |text: &str| {
        text.strip_prefix("0x")
            .map_or(text.parse(), |hex| u64::from_str_radix(hex, 16))
            .ok()
    };
    // On ARM, objdump adds a comment after `@`.
    match (instruction.split('@').next()?)
        .split([' ', '\t', ','])
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()[..]
    {
        ["push", register] if !register.starts_with('{') => Some(8),
        ["push" | "push.w", ref registers @ ..]
        | ["stmdb" | "stmfd", "sp!", ref registers @ ..] => Some(4 * registers.len() as u64),
        // GCC gives 128 as the opposite of -128, which is shorter.
        ["sub", bytes, "%rsp"] => {
            number(bytes.strip_prefix('$')?).filter(|&bytes| bytes as i64 > 0)
        }
        ["add", "$0xffffffffffffff80", "%rsp"] => Some(128),
        ["sub" | "sub.w" | "subw", "sp", "sp", bytes] | ["sub", "sp", bytes] => {
            number(bytes.strip_prefix('#')?)
        }
        ["sub", "sp", "sp", pages, "lsl", "#12"] => Some(number(pages.strip_prefix('#')?)? << 12),
        [.., "[sp", bytes] => number(bytes.strip_prefix("#-")?.strip_suffix("]!")?),
        _ => None,
    }
}

/// Each line of the listing, with the section that it is in.
fn lines(listing: &str) -> impl Iterator<Item = (&str, &str)> {
    listing.lines().scan("", |section, line| {
        if let Some(name) = line.strip_prefix("Disassembly of section ") {
            *section = name.trim_end_matches(':');
        }
        Some((*section, line))
    })
}

/// The address and name of the function that `line` starts.
fn label(line: &str) -> Option<(i64, &str)> {
    let (address, name) = line.strip_suffix(">:")?.split_once(" <")?;
    Some((i64::from_str_radix(address, 16).ok()?, name))
}

/// The functions, by section and address.
struct Labels<'a>(BTreeMap<(&'a str, i64), &'a str>);

impl<'a> Labels<'a> {
    fn new(listing: &'a str) -> Self {
        let entry = |(section, line)| label(line).map(|(at, name)| ((section, at), name));
        Self(lines(listing).filter_map(entry).collect())
    }

    /// The function that a branch's relocation names. One in another section, as cold functions
    /// are, can be given as an offset. A table of jumps is no function.
    fn target(&self, relocation: &'a str) -> Option<&'a str> {
        let symbol = relocation.split('\t').next_back()?;
        if !symbol.starts_with('.') {
            return Some(symbol.trim_end_matches("-0x4"));
        }
        let (section, addend) = symbol.split_at(symbol.find(['+', '-']).unwrap_or(symbol.len()));
        let addend = i64::from_str_radix(&addend.replace("0x", ""), 16).unwrap_or(0);
        // x86 counts from the end of the instruction.
        let at = addend + if relocation.contains("R_X86") { 4 } else { 0 };
        let (_, name) = self
            .0
            .range((section, 0)..=(section, at.max(0)))
            .next_back()?;
        Some(name)
    }
}

fn functions(listing: &str) -> BTreeMap<String, Function> {
    let (mut all, mut current) = (BTreeMap::<String, Function>::new(), "");
    let (labels, mut lines) = (Labels::new(listing), listing.lines().peekable());
    // Of two functions with one name, the larger counts.
    let mut frame = 0;
    while let Some(line) = lines.next() {
        if let Some((_, name)) = label(line) {
            // The return address.
            (current, frame) = (name, 8);
        }
        let Some((_, instruction)) = line.split_once(":\t") else {
            continue;
        };
        let function = all.entry(current.into()).or_default();
        frame += pushed(instruction).unwrap_or(0);
        function.frame = function.frame.max(frame);

        let relocation = lines.next_if(|next| next.contains(": R_"));
        let calls = instruction.starts_with("call") || instruction.starts_with("bl\t");
        // x86's `bt` tests a bit.
        let branches = instruction.starts_with(['j', 'b']) && !instruction.starts_with("bt");
        let local = || {
            let name = instruction.split_once(" <")?.1.strip_suffix('>');
            name.filter(|name| !name.contains("+0x"))
        };
        match relocation.map_or_else(local, |relocation| labels.target(relocation)) {
            // x86 tests a feature of the processor there, and jumps back.
            Some(".altinstr_aux") => {}
            // The part of a function that GCC has moved away jumps back into the rest.
            Some(name) if !calls && current.strip_suffix(".cold") == Some(name) => {}
            Some(name) if name == current => function.recurses |= calls,
            Some(name) if calls || branches => _ = function.callees.insert(name.into()),
            _ => {}
        }
    }
    all
}

/// The deepest chain of calls from `name`, and its bytes. Adds all that is reached to `reached`.
fn deepest<'a>(
    all: &'a BTreeMap<String, Function>,
    name: &'a str,
    reached: &mut BTreeMap<&'a str, u64>,
    path: &mut Vec<&'a str>,
) -> Result<u64> {
    ensure!(!path.contains(&name), "recursion in {path:#?}");
    if let Some(&bytes) = reached.get(name) {
        return Ok(bytes);
    }
    path.push(name);
    let mut below = 0;
    for callee in all.get(name).iter().flat_map(|function| &function.callees) {
        below = below.max(deepest(all, callee, reached, path)?);
    }
    path.pop();
    let bytes = match all.get(name) {
        Some(function) if function.recurses => {
            ensure!(
                name.contains("framewalk::process::ranges::Node"),
                "recursion in {name}"
            );
            below + function.frame * TREE_HEIGHT
        }
        function => below + function.map_or(0, |function| function.frame),
    };
    reached.insert(name, bytes);
    Ok(bytes)
}

fn main() -> Result<()> {
    let [_, objdump, module, column] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: audit OBJDUMP MODULE COLUMN");
    };
    let listing = output(Command::new(objdump).args(["-drC", "--no-show-raw-insn", module]))?;
    let all = functions(&listing);
    let bounds = match listing.contains("file format elf32") {
        true => NARROW,
        false => WIDE,
    };

    // Elsewhere the module uses the kernel's `Vec`, whose checks cannot fail but stay in the code.
    let mut unwinder = BTreeMap::new();
    let is_unwinder = |name: &&String| {
        name.trim_start_matches('<')
            .starts_with("framewalk::unwind::")
    };
    for name in all.keys().filter(is_unwinder) {
        deepest(&all, name, &mut unwinder, &mut Vec::new())?;
    }
    // What the module has a copy of has been followed above. Any other part of `core` may panic.
    let is_panic = |name: &&String| {
        name.starts_with("core::") && !name.contains("::fmt::") && !all.contains_key(*name)
    };
    let callees = |name: &&str| {
        all.get(*name)
            .into_iter()
            .flat_map(|function| &function.callees)
    };
    let panicking: Vec<_> = unwinder
        .keys()
        .filter_map(|name| Some((name, callees(name).find(is_panic)?)))
        .collect();
    ensure!(
        unwinder.len() > 40 && panicking.is_empty(),
        "these can panic: {panicking:#?}"
    );

    // The backend's callback, or the hooks on a stock kernel.
    let is_entry = |name: &&String| {
        (name.contains("Callbacks") && name.ends_with("::walk"))
            || name.starts_with("framewalk::sys::port::stock::walk::for_")
    };
    let (mut reached, mut bytes) = (BTreeMap::new(), 0);
    for entry in all.keys().filter(is_entry) {
        bytes = bytes.max(deepest(&all, entry, &mut reached, &mut Vec::new())?);
    }
    cell("stack", "The sample path", column).at_most(bytes as f64, bounds.sample as f64);
    ensure!(reached.len() > 20 && bytes <= bounds.sample, "{reached:#?}");

    let is_foreign = |name: &&&str| {
        !all.contains_key(**name) && !MAY_CALL.iter().any(|allowed| name.contains(allowed))
    };
    let foreign: Vec<_> = reached.keys().filter(is_foreign).collect();
    ensure!(foreign.is_empty(), "the sample path calls {foreign:?}");

    let mut reached = BTreeMap::new();
    for name in all.keys() {
        deepest(&all, name, &mut reached, &mut Vec::new())?;
    }
    let most = reached.values().copied().max().unwrap_or(0);
    cell("stack", "Any other path", column).at_most(most as f64, bounds.task as f64);
    reached.retain(|_, bytes| *bytes > bounds.task / 2);
    ensure!(most <= bounds.task, "{reached:#?}");
    Ok(())
}
