// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel's functions, from kallsyms.

use super::{
    demangle::demangle,
    perf_cache,
    symbols::{Symbol, Symbols},
};
use crate::{
    origin::Origin,
    profile::{intern, name, Name, Set, KERNEL},
};
use std::{
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
};

/// kallsyms has no sizes. No function is longer than this.
const MAX_FUNCTION: u32 = 128 << 10;
/// The code of a module starts and ends at a multiple of this.
const PAGE: u64 = 4096;
/// What kallsyms gives as the module of a BPF program.
const BPF: &str = "bpf";

pub struct Kernel {
    symbols: Symbols,
    /// After a reboot: the recorded addresses of the kernel without its modules, and how far it has
    /// moved.
    moved: Option<(Range<u64>, u64)>,
    /// The addresses of the recorded modules that are no longer there.
    unloaded: Vec<Range<u64>>,
    /// In order: where the code of a module or of the kernel itself starts, and its frames' file.
    files: Vec<(u64, Name)>,
}

impl Kernel {
    pub(super) fn load(origin: &Origin) -> Result<Self, &'static str> {
        let recorded = &origin.kernel;
        let running = recorded
            .is_running()
            .then(|| File::open("/proc/kallsyms").ok());
        let saved = recorded.build_id.as_ref();
        let saved = saved.and_then(|id| File::open(perf_cache::path(id, "kallsyms")?).ok());
        let why = match running {
            Some(_) => "/proc/kallsyms hides its addresses; run as root",
            None => "the recording is of another kernel",
        };
        let mut lists = running.flatten().into_iter().chain(saved);
        lists
            .find_map(|list| Self::read(BufReader::with_capacity(64 << 10, list), origin))
            .ok_or(why)
    }

    fn read(mut list: impl BufRead, origin: &Origin) -> Option<Self> {
        // The kernel's own code is module 0, and the first name is empty.
        let (mut symbols, mut text, mut modules) =
            (Vec::new(), vec![0], Set::from_iter([String::new()]));
        let (mut line, mut moved) = (String::new(), None);
        while let Ok(1..) = list.read_line(&mut line) {
            let mut fields = line.split_ascii_whitespace();
            let start = u64::from_str_radix(fields.next()?, 16).ok()?;
            let (kind, function) = (fields.next()?, fields.next()?);
            let module = fields.next().map(|it| it.trim_matches(['[', ']']));
            if let Some((range, _, then)) =
                origin.kernel.text.as_ref().filter(|it| *it.1 == *function)
            {
                moved = (*then != 0 && *then != start)
                    .then(|| (range.clone(), start.wrapping_sub(*then)));
            }
            // Each function can have padding before it, with a symbol of its own. Those with a
            // dollar sign mark ARM code, Thumb code and data.
            let is_function = !function.starts_with("__pfx_") && !function.starts_with('$');
            if "tTwW".contains(kind) && start != 0 && is_function {
                // A recording names its own BPF programs. Today's may have taken their places.
                let is_named = module != Some(BPF) || origin.recorded.is_none();
                let symbol = Symbol {
                    start,
                    size: MAX_FUNCTION,
                    name: if is_named { text.len() as u32 } else { 0 },
                    is_global: kind == "T",
                };
                symbols.push((
                    symbol,
                    module.map_or(0, |it| intern(&mut modules, &it.to_owned())),
                ));
                text.extend_from_slice(function.as_bytes());
                text.push(0);
            }
            line.clear();
        }
        symbols.sort_by_key(|it| it.0.start);

        // What follows the last function of a module is not that function's.
        let mut loaded = Set::default();
        for run in symbols
            .chunk_by_mut(|a, b| a.1 == b.1)
            .filter(|it| it[0].1 != 0)
        {
            loaded.insert((run[0].0.start / PAGE, &*modules[run[0].1 as usize]));
            let (last, module) = run.last_mut()?;
            if modules[*module as usize] != BPF {
                last.size = (PAGE - last.start % PAGE) as u32;
            }
        }
        let recorded = &origin.kernel.modules;
        let unloaded = recorded
            .iter()
            .filter(|(range, name)| !loaded.contains(&(range.start / PAGE, &**name)));
        // The recorded size includes the module's data, so it can reach over the next module.
        let unloaded = unloaded.map(|(range, _)| {
            let later = recorded
                .iter()
                .map(|it| it.0.start)
                .filter(|&it| it > range.start);
            range.start..later.fold(range.end, u64::min)
        });
        let unloaded = unloaded.collect();
        let files =
            symbols
                .chunk_by(|a, b| a.1 == b.1)
                .map(|run| match &*modules[run[0].1 as usize] {
                    "" | BPF => (run[0].0.start, KERNEL.into()),
                    module => (run[0].0.start, name(format!("{KERNEL}/[{module}]"))),
                });
        let files = files.collect();
        text.shrink_to_fit();
        let symbols: Vec<_> = symbols.into_iter().map(|it| it.0).collect();
        let symbols = (!symbols.is_empty()).then(|| Symbols::new(symbols, text))?;
        Some(Self {
            symbols,
            moved,
            unloaded,
            files,
        })
    }

    /// The function at an address, and the file of its frames.
    pub(super) fn function(&self, address: u64) -> Option<(Name, &Name)> {
        let address = match &self.moved {
            Some((own, distance)) => own
                .contains(&address)
                .then(|| address.wrapping_add(*distance))?,
            None if self.unloaded.iter().any(|it| it.contains(&address)) => return None,
            None => address,
        };
        let symbol = self.symbols.at(address).filter(|it| !it.is_empty())?;
        let file = self.files[..self.files.partition_point(|it| it.0 <= address)].last()?;
        Some((demangle(symbol), &file.1))
    }
}

#[cfg(test)]
#[test]
fn no_function_lends_its_name_to_other_code() {
    use crate::origin::Clock;
    let list = "1000 T own\na010 t first\t[kept]\na100 t last\t[kept]\n\
        c000 t bpf_prog_new\t[bpf]\ne000 t newer\t[other]\n";
    let mut origin = Origin::default();
    let names = |origin: &Origin| {
        let kernel = Kernel::read(list.as_bytes(), origin).unwrap();
        [0x1010, 0xa020, 0xa200, 0xb010, 0xc010, 0xe010].map(|it| {
            kernel
                .function(it)
                .map_or("?".into(), |it| it.0)
                .to_string()
        })
    };
    assert_eq!(
        names(&origin),
        ["own", "first", "last", "?", "bpf_prog_new", "newer"]
    );
    let kernel = Kernel::read(list.as_bytes(), &origin).unwrap();
    assert_eq!(
        [0x1010, 0xa020].map(|it| &**kernel.function(it).unwrap().1),
        ["[kernel]", "[kernel]/[kept]"]
    );
    origin.recorded = Some((Clock::monotonic(), 0..0));
    origin.kernel.modules = vec![
        (0xa000..0xf000, "kept".into()),
        (0xe000..0xf000, "gone".into()),
    ];
    assert_eq!(names(&origin), ["own", "first", "last", "?", "?", "?"]);
}
