// SPDX-License-Identifier: GPL-2.0

//! `audit OBJDUMP MODULE`: checks the module's machine code for panics and for its use of stack.

use anyhow::{ensure, Context, Result};
use framewalk_testing::output;
use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
};

/// The NMI stack has 8 KiB. This leaves the rest to the entry code, perf and a BPF program.
const STACK_LIMIT: u64 = 4096;
/// All that the sample path may call outside the module. None of it allocates, locks or sleeps.
const MAY_CALL: [&str; 9] = [
    "unwind_user_find_mapping",
    "unwind_user_return_address",
    "memcpy",
    "memset",
    "memmove",
    "__SCT__tp_func",
    "__traceiter",
    "srcu",
    "preempt_schedule_notrace",
];

#[derive(Default)]
struct Function {
    frame: u64,
    callees: BTreeSet<String>,
}

/// The bytes of stack that an instruction takes.
fn pushed(instruction: &str) -> Option<u64> {
    let number = |text: &str| {
        text.strip_prefix("0x")
            .map_or(text.parse(), |hex| u64::from_str_radix(hex, 16))
            .ok()
    };
    match instruction
        .split([' ', '\t', ','])
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()[..]
    {
        ["push", _] => Some(8),
        ["sub", bytes, "%rsp"] => number(bytes.strip_prefix('$')?),
        ["sub", "sp", "sp", bytes] => number(bytes.strip_prefix('#')?),
        ["sub", "sp", "sp", pages, "lsl", "#12"] => Some(number(pages.strip_prefix('#')?)? << 12),
        [.., "[sp", bytes] => number(bytes.strip_prefix("#-")?.strip_suffix("]!")?),
        _ => None,
    }
}

fn functions(listing: &str) -> BTreeMap<String, Function> {
    let (mut all, mut current) = (BTreeMap::<String, Function>::new(), String::new());
    let mut lines = listing.lines().peekable();
    while let Some(line) = lines.next() {
        if let Some((_, name)) = line
            .strip_suffix(">:")
            .and_then(|line| line.split_once(" <"))
        {
            current = name.into();
            // The return address.
            all.entry(current.clone()).or_default().frame = 8;
        }
        let (Some((_, instruction)), Some(function)) =
            (line.split_once(":\t"), all.get_mut(&current))
        else {
            continue;
        };
        function.frame += pushed(instruction).unwrap_or(0);
        let relocation = lines
            .next_if(|next| next.contains(": R_"))
            .and_then(|next| next.split('\t').next_back());
        // x86's `bt` tests a bit.
        let branches = instruction.starts_with(['j', 'b']) && !instruction.starts_with("bt");
        if branches || instruction.starts_with("call") {
            let local = || {
                instruction
                    .split_once(" <")?
                    .1
                    .strip_suffix('>')
                    .filter(|name| !name.contains("+0x"))
            };
            let target = relocation
                .map(|symbol| symbol.trim_end_matches("-0x4"))
                .or_else(local);
            function.callees.extend(
                target
                    .filter(|&name| name != current && !name.starts_with('.'))
                    .map(String::from),
            );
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
    let bytes = below + all.get(name).map_or(0, |function| function.frame);
    reached.insert(name, bytes);
    Ok(bytes)
}

fn main() -> Result<()> {
    let [_, objdump, module] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: audit OBJDUMP MODULE");
    };
    let all = functions(&output(Command::new(objdump).args([
        "-drC",
        "--no-show-raw-insn",
        module,
    ]))?);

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

    let entry = all
        .keys()
        .find(|name| name.contains("Callbacks") && name.ends_with("::walk"))
        .context("no walk callback")?;
    let mut reached = BTreeMap::new();
    let bytes = deepest(&all, entry, &mut reached, &mut Vec::new())?;
    println!("no panic in the {} functions of the unwinder; the sample path takes {bytes} bytes of stack", unwinder.len());
    ensure!(reached.len() > 20 && bytes <= STACK_LIMIT, "{reached:#?}");

    let is_foreign = |name: &&&str| {
        !all.contains_key(**name) && !MAY_CALL.iter().any(|allowed| name.contains(allowed))
    };
    let foreign: Vec<_> = reached.keys().filter(is_foreign).collect();
    ensure!(foreign.is_empty(), "the sample path calls {foreign:?}");
    Ok(())
}
