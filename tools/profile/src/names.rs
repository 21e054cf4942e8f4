// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The functions at the sites of some code, and whether a stack that ends there is whole.

mod demangle;
mod elf;
mod ends;
mod finder;
mod go;
mod image;
mod inlined;
mod jit;
mod kept;
mod kernel;
mod perf_cache;
mod plt;
mod stripped;
mod supplier;
mod symbols;
mod symtab;

pub(crate) use demangle::demangle;
pub use finder::Finder;
pub use kept::Kept;
pub use supplier::Supplier;

use crate::{
    code::{Code, CodeId, MappedBy, MappedFile, Place, Site, Sites},
    files,
    origin::Origin,
    profile::{name, Frame, Map, Name, KERNEL},
};
use elf::Elf;
use jit::Jit;
use kernel::Kernel;
use std::{
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    sync::{
        atomic::{AtomicUsize, Ordering},
        Arc, Mutex, PoisonError, Weak,
    },
    thread,
};

/// The files that are read at once. Each can have much debug information.
const THREADS: usize = 4;
/// The files that are warned of by name.
const WARNINGS: usize = 5;

/// Where the names of some code come from.
pub enum Names {
    Elf(Arc<Elf>),
    Kernel(Kernel),
    /// Perf maps, which are read anew by each call of [`Self::places`], since they grow.
    Jit(Jit),
    /// There are none. A reason is worth a warning.
    Missing(Option<String>),
}

/// Each mapping of a file without a build id is another piece of code, but while the file is
/// unchanged they share what has been read of it.
fn load_file(
    mapped: &MappedFile,
    mapped_by: &MappedBy,
    finder: &Finder,
    origin: &Origin,
    wants_ends: bool,
) -> Result<Arc<Elf>, String> {
    type Version = ([u64; 4], [bool; 3]);
    static LOADED: Mutex<Vec<(Version, Weak<Elf>)>> = Mutex::new(Vec::new());
    let loaded = || LOADED.lock().unwrap_or_else(PoisonError::into_inner);

    let file = finder.file(mapped, mapped_by, origin)?;
    let meta = file.metadata().map_err(|error| error.to_string())?;
    let version = (
        [meta.dev(), meta.ino(), meta.len(), files::changed_at(&meta)],
        [wants_ends, finder.wants_names, finder.wants_inlined],
    );
    let known = loaded()
        .iter()
        .filter(|it| it.0 == version)
        .find_map(|it| it.1.upgrade());
    if let Some(elf) = known {
        return Ok(elf);
    }
    let elf = Arc::new(Elf::load(
        file,
        &mapped.path,
        mapped_by,
        finder,
        wants_ends,
    )?);
    let mut loaded = loaded();
    loaded.retain(|it| it.1.strong_count() != 0);
    loaded.push((version, Arc::downgrade(&elf)));
    Ok(elf)
}

impl Names {
    /// Without `wants_ends`, no site is outermost.
    pub fn load(
        code: &Code,
        mapped_by: &MappedBy,
        finder: &Finder,
        origin: &Origin,
        wants_ends: bool,
    ) -> Self {
        let loaded = match code {
            Code::File(file) if finder.wants_names || wants_ends => {
                let path = name(file.path.as_os_str().as_bytes());
                load_file(file, mapped_by, finder, origin, wants_ends)
                    .map(Self::Elf)
                    .map_err(|why| Some(format!("{path} has no names: {why}")))
            }
            Code::File(file) => {
                // A later report will want it.
                finder.kept_file(file, origin);
                Err(None)
            }
            _ if !finder.wants_names => Err(None),
            Code::Vdso { is_32_bit } if origin.kernel.is_running() => Elf::vdso(*is_32_bit, finder)
                .map(|elf| Self::Elf(elf.into()))
                .ok_or(None),
            Code::Kernel => Kernel::load(origin)
                .map(Self::Kernel)
                .map_err(|why| Some(format!("the kernel's frames have no names: {why}"))),
            Code::Jit(lineage) => Ok(Self::Jit(Jit::open(lineage, origin, &finder.roots))),
            _ => Err(None),
        };
        loaded.unwrap_or_else(Self::Missing)
    }

    /// Why there are no names, if that is worth saying.
    fn into_warning(self) -> Option<String> {
        match self {
            Self::Missing(why) => why,
            Self::Jit(jit) => jit.refusal,
            _ => None,
        }
    }

    /// The place at each site. One without a function is named after its file.
    pub fn places(&self, sites: &Sites) -> Vec<Place> {
        let all: Vec<Site> = sites.indices.keys().copied().collect();
        let generated = match self {
            Self::Jit(jit) => jit.functions(&all),
            _ => None,
        };
        let mut unnamed = Frame {
            file: match &sites.code {
                Code::Kernel | Code::KernelSymbol(_) => KERNEL.into(),
                Code::Vdso { .. } => "[vdso]".into(),
                Code::File(file) => name(file.path.as_os_str().as_bytes()),
                Code::Jit(_) if generated.is_some() => "[jit]".into(),
                Code::Jit(_) | Code::Unknown => "[unknown]".into(),
            },
            ..Default::default()
        };
        unnamed.function = unnamed.stand_in();
        let functions: Vec<Option<Name>> = match (self, &sites.code) {
            (Self::Elf(elf), _) => return elf.places(&all, &unnamed),
            (Self::Kernel(kernel), _) => all.iter().map(|it| kernel.function(it.offset)).collect(),
            (_, Code::KernelSymbol(symbol)) => vec![Some(symbol.clone()); all.len()],
            _ => generated.unwrap_or_else(|| vec![None; all.len()]),
        };
        let place = |function: Option<Name>| Place {
            frames: vec![Frame {
                function: function
                    .filter(|it| !it.is_empty())
                    .unwrap_or(unnamed.function.clone()),
                ..unnamed.clone()
            }],
            is_outermost: false,
        };
        functions.into_iter().map(place).collect()
    }
}

/// The places of all sites of a recording.
pub(crate) fn name_all(
    all: &Map<CodeId, Sites>,
    finder: &Finder,
    origin: &Origin,
    warn: &mut dyn FnMut(String),
) -> Vec<Vec<Place>> {
    let next = AtomicUsize::new(0);
    let name_next = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        let (_, sites) = all.get_index(index)?;
        let names = Names::load(
            &sites.code,
            &sites.mapped_by,
            finder,
            origin,
            sites.has_ends,
        );
        Some((index, names.places(sites), names.into_warning()))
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

    let warnings = named
        .iter()
        .filter_map(|it| it.2.as_ref())
        .filter(|_| finder.wants_names);
    let warnings: crate::profile::Set<_> = warnings.collect();
    warnings
        .iter()
        .take(WARNINGS)
        .for_each(|&it| warn(it.clone()));
    if let more @ 1.. = warnings.len().saturating_sub(WARNINGS) {
        warn(format!("{more} more files have no names"));
    }
    named.into_iter().map(|it| it.1).collect()
}
