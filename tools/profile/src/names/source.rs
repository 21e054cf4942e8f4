// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Where the names of each kind of code come from.

use super::{elf::Elf, finder::Finder, jit::Jit, kernel::Kernel};
use crate::{
    code::{Code, MappedBy, MappedFile, Place, Site, Sites},
    files,
    origin::Origin,
    profile::{name, Frame, Map, Name, Position, KERNEL},
};
use std::{
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    sync::{Arc, Mutex, PoisonError, Weak},
};

/// The names of one piece of code.
pub enum Names {
    Elf(Arc<Elf>),
    Kernel(Kernel),
    /// Perf maps, which are read anew by each call of [`Self::places`], since they grow.
    Jit(Jit),
    /// Those that `record` has saved of a file that is gone, by offset.
    Saved(Map<u64, Vec<Frame>>),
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

fn saved_names(
    file: &MappedFile,
    finder: &Finder,
    origin: &Origin,
) -> Option<Map<u64, Vec<Frame>>> {
    let mut saved = origin.saved_names.get(&file.at_any_time())?.clone();
    for frames in saved.values_mut().filter(|_| !finder.wants_inlined) {
        frames.truncate(1);
        for it in frames {
            (it.source, it.line, it.start_line) = Default::default();
        }
    }
    Some(saved)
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
                    .or_else(|why| {
                        saved_names(file, finder, origin)
                            .map(Self::Saved)
                            .ok_or(why)
                    })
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
    pub(super) fn into_warning(self) -> Option<String> {
        match self {
            Self::Missing(why) => why,
            Self::Jit(jit) => jit.refusal,
            _ => None,
        }
    }

    /// The place at each site. One without a function is named after its file.
    pub fn places(&self, sites: &Sites, finder: &Finder) -> Vec<Place> {
        let mut places = self.named(sites);
        if finder.wants_positions && matches!(sites.code, Code::File(_) | Code::Vdso { .. }) {
            for (site, place) in sites.indices.keys().zip(&mut places) {
                let position = Some(self.position(site.offset, &sites.mapped_by));
                place
                    .frames
                    .iter_mut()
                    .for_each(|it| it.position = position);
            }
        }
        places
    }

    /// Without the file, a mapping of it stands for the segment.
    fn position(&self, offset: u64, mapped_by: &MappedBy) -> Position {
        let segment = match self {
            Self::Elf(elf) => elf.segment(offset).map(|it| (it.offset.0, it.size)),
            _ => None,
        };
        let MappedBy { addresses, .. } = mapped_by;
        let (start, size) = segment.unwrap_or((mapped_by.offset, addresses.end - addresses.start));
        Position::new(offset, start..start.saturating_add(size))
    }

    fn named(&self, sites: &Sites) -> Vec<Place> {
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
        if let Code::File(MappedFile {
            build_id: Some(id), ..
        }) = &sites.code
        {
            unnamed.build_id = hex::encode(id).into();
        }
        let place = |function: Option<Name>, file: Option<&Name>| Place {
            frames: vec![Frame {
                function: function
                    .filter(|it| !it.is_empty())
                    .unwrap_or(unnamed.function.clone()),
                file: file.unwrap_or(&unnamed.file).clone(),
                ..unnamed.clone()
            }],
            is_outermost: false,
        };
        match (self, &sites.code, generated) {
            (Self::Elf(elf), ..) => elf.places(&all, &unnamed),
            (Self::Saved(saved), ..) => {
                let in_file = |frame: &Frame| Frame {
                    file: unnamed.file.clone(),
                    build_id: unnamed.build_id.clone(),
                    ..frame.clone()
                };
                let found = all.iter().map(|it| match saved.get(&it.offset) {
                    Some(frames) => Place {
                        frames: frames.iter().map(in_file).collect(),
                        is_outermost: false,
                    },
                    None => place(None, None),
                });
                found.collect()
            }
            (Self::Kernel(kernel), ..) => {
                let found = all.iter().map(|it| kernel.function(it.offset).unzip());
                found
                    .map(|(function, file)| place(function, file))
                    .collect()
            }
            (_, Code::KernelSymbol(symbol), _) => {
                vec![place(Some(symbol.clone()), None); all.len()]
            }
            (.., Some(functions)) => functions.into_iter().map(|it| place(it, None)).collect(),
            _ => vec![place(None, None); all.len()],
        }
    }
}
