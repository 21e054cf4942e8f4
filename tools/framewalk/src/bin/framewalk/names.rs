// SPDX-License-Identifier: GPL-2.0

//! The functions at the sites of some code, and whether a stack that ends there is whole.

mod elf;
mod ends;
mod finder;
mod inlined;
mod jit;
mod kept;
mod kernel;
mod symbols;

pub use finder::Finder;
pub use kept::Kept;
pub use kernel::RecordedKernel;
pub use symbols::demangle;

use crate::{
    output::Output,
    profile::{name, Frame, Map, Name, KERNEL},
    samples::{Code, CodeId, Sites, Witness},
};
use elf::Elf;
use kernel::Kernel;
use std::{
    fs::File,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

/// The files that are read at once. Each can have much debug information.
const THREADS: usize = 4;
/// The files that are warned of by name.
const WARNINGS: usize = 5;

/// What is known of a site.
#[derive(Clone, Default)]
pub struct Place {
    /// Its function, and then those that are inlined there.
    pub frames: Vec<Frame>,
    pub is_outermost: bool,
}

/// Where the names of some code come from.
pub enum Names {
    Elf(Box<Elf>),
    Kernel(Kernel),
    /// A perf map.
    Jit(File),
    /// There are none. A reason is worth a warning.
    Missing(Option<String>),
}

impl Names {
    /// Without `wants_ends`, no site is outermost.
    pub fn load(
        code: &Code,
        witness: &Witness,
        finder: &Finder,
        kernel: &RecordedKernel,
        wants_ends: bool,
    ) -> Self {
        let is_wanted = finder.wants_names || wants_ends;
        let loaded = match code {
            Code::File(path, identity) if is_wanted => (finder.file(path, identity, witness))
                .and_then(|file| Elf::load(file, path, witness, finder, wants_ends))
                .map(|elf| Self::Elf(elf.into()))
                .map_err(|why| Some(format!("{path} has no names: {why}"))),
            Code::Vdso { is_32_bit } if finder.wants_names && kernel.is_running() => {
                Elf::vdso(*is_32_bit)
                    .map(|elf| Self::Elf(elf.into()))
                    .ok_or(None)
            }
            Code::Kernel if finder.wants_names => Kernel::load(kernel)
                .map(Self::Kernel)
                .map_err(|why| Some(format!("the kernel's frames have no names: {why}"))),
            Code::Jit { pid, .. } if finder.wants_names => {
                jit::open(*pid, &finder.roots).map(Self::Jit).ok_or(None)
            }
            _ => Err(None),
        };
        loaded.unwrap_or_else(Self::Missing)
    }

    /// The place at each offset. One without a function is named after its file.
    pub fn places(&self, code: &Code, offsets: &[u64]) -> Vec<Place> {
        let functions: Vec<Option<Name>> = match self {
            Self::Elf(elf) => offsets.iter().map(|&it| elf.function(it)).collect(),
            Self::Kernel(kernel) => offsets.iter().map(|&it| kernel.function(it)).collect(),
            Self::Jit(map) => jit::functions(map, offsets),
            Self::Missing(_) => vec![None; offsets.len()],
        };
        let mut unnamed = Frame {
            file: match code {
                Code::Kernel => KERNEL.into(),
                Code::Vdso { .. } => "[vdso]".into(),
                Code::File(path, _) => name(path.as_bytes()),
                Code::Jit { .. } if matches!(self, Self::Jit(_)) => "[jit]".into(),
                Code::Jit { .. } | Code::Unknown => "[unknown]".into(),
            },
            ..Default::default()
        };
        unnamed.function = unnamed.stand_in();
        let place = |(&offset, function): (&u64, Option<Name>)| Place {
            frames: vec![Frame {
                function: function
                    .filter(|it| !it.is_empty())
                    .unwrap_or(unnamed.function.clone()),
                ..unnamed.clone()
            }],
            is_outermost: matches!(self, Self::Elf(elf) if elf.is_outermost(offset)),
        };
        let mut places: Vec<_> = offsets.iter().zip(functions).map(place).collect();
        if let Self::Elf(elf) = self {
            elf.add_inlined(offsets, &mut places);
        }
        places
    }
}

impl Finder {
    /// The places of all sites of a recording.
    pub fn name_all(
        &self,
        all: &Map<CodeId, Sites>,
        kernel: &RecordedKernel,
        out: &mut Output,
    ) -> Vec<Vec<Place>> {
        let next = AtomicUsize::new(0);
        let name_next = || {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let (_, sites) = all.get_index(index)?;
            let names = Names::load(&sites.code, &sites.witness, self, kernel, sites.has_ends);
            let offsets: Vec<_> = sites.offsets.keys().copied().collect();
            let places = names.places(&sites.code, &offsets);
            let warning = match names {
                Names::Missing(why) => why,
                _ => None,
            };
            Some((index, places, warning))
        };
        let mut named: Vec<_> = thread::scope(|scope| {
            let work = || std::iter::from_fn(name_next).collect::<Vec<_>>();
            let threads = [(); THREADS].map(|()| scope.spawn(work));
            let join = |it: thread::ScopedJoinHandle<'_, _>| {
                it.join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            threads.into_iter().flat_map(join).collect()
        });
        named.sort_by_key(|it| it.0);

        let mut warnings = named
            .iter()
            .filter_map(|it| it.2.as_ref())
            .filter(|_| self.wants_names);
        warnings
            .by_ref()
            .take(WARNINGS)
            .for_each(|it| out.note("warning", it));
        if let more @ 1.. = warnings.count() {
            out.note("warning", &format!("{more} more files have no names"));
        }
        named.into_iter().map(|it| it.1).collect()
    }
}
