// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Giving each executable mapping of a running process a private table.

use crate::{Address, Binary, DebugFiles, Device, Error, Mapping, Process, Result, Text};
use framewalk_unwind::{self as unwind, Segment};
use object::{Object, ObjectSegment};
use std::{collections::HashSet, fs};

/// The bytes that must be equal for anonymous memory to count as a copy of a file's code.
const SAMPLE: u64 = 256;

/// Which mappings to register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// All of them.
    Everything,
    /// Those with a `.debug_frame` that the kernel cannot read by itself.
    DebugFrames,
}

/// What was given to the module for a mapping.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Registered {
    /// The file that the code is from. For a copy on huge pages, that is not the mapping's.
    pub file: Text,
    /// The names of the sections. If there are none, nothing was registered.
    pub sections: Vec<&'static str>,
    /// Where `.debug_frame` is from, if it is compressed or separate.
    pub debug_file: Option<Text>,
}

/// What became of one executable mapping.
#[derive(Debug)]
#[non_exhaustive]
pub struct Registration {
    /// The mapping.
    pub mapping: Mapping,
    /// `None` if it does not hold the code of any ELF file.
    pub outcome: Result<Option<Registered>>,
}

/// Registers the unwind sections of each executable mapping of `process`, one mapping for each
/// step of the iterator.
///
/// ```no_run
/// use framewalk::{register, DebugFiles, Device, Process, Supply};
///
/// let (device, process, debug) = (Device::open()?, Process::open(1234)?, DebugFiles::default());
/// for done in register(&device, &process, &debug, Supply::Everything)? {
///     println!("{}: {:?}", done.mapping.path, done.outcome);
/// }
/// # Ok::<(), framewalk::Error>(())
/// ```
pub fn register<'a>(
    device: &'a Device,
    process: &'a Process,
    debug: &'a DebugFiles,
    supply: Supply,
) -> Result<impl ExactSizeIterator<Item = Registration> + 'a> {
    let (mut registrar, code) = Registrar::new(device, process, debug, supply)?;
    Ok(code.into_iter().map(move |mapping| registrar.step(mapping)))
}

/// The same for the mappings that `is_wanted`, which is asked just before each is looked at.
pub fn register_some<'a>(
    device: &'a Device,
    process: &'a Process,
    debug: &'a DebugFiles,
    supply: Supply,
    is_wanted: impl FnMut(&Mapping) -> bool + 'a,
) -> Result<impl Iterator<Item = Registration> + 'a> {
    let (mut registrar, code) = Registrar::new(device, process, debug, supply)?;
    let wanted = code.into_iter().filter(is_wanted);
    Ok(wanted.map(move |mapping| registrar.step(mapping)))
}

struct Registrar<'a> {
    device: &'a Device,
    process: &'a Process,
    debug: &'a DebugFiles,
    supply: Supply,
    all: Vec<Mapping>,
    program: Text,
    /// Where each mapped file may have its code, and at what load bias. Found when first needed.
    copies: Option<Vec<(Mapping, Segment, u64)>>,
}

impl<'a> Registrar<'a> {
    /// Also returns the executable mappings.
    fn new(
        device: &'a Device,
        process: &'a Process,
        debug: &'a DebugFiles,
        supply: Supply,
    ) -> Result<(Self, Vec<Mapping>)> {
        let all = process.mappings()?;
        if all.is_empty() {
            return Err(Error::NoSuchProcess(process.pid()));
        }
        // The kernel emulates the vsyscall page, which is no mapping.
        let is_code =
            |mapping: &&Mapping| mapping.executable && mapping.path.as_bytes() != b"[vsyscall]";
        let code = all.iter().filter(is_code).cloned().collect();
        let program = fs::read_link(process.proc("exe")).unwrap_or_default();
        let registrar = Self {
            device,
            process,
            debug,
            supply,
            all,
            program: program.as_path().into(),
            copies: None,
        };
        Ok((registrar, code))
    }

    fn step(&mut self, mapping: Mapping) -> Registration {
        let outcome = self.register(&mapping);
        Registration { mapping, outcome }
    }

    fn register(&mut self, mapping: &Mapping) -> Result<Option<Registered>> {
        let own = match self.own_binary(mapping) {
            Err(Error::BadFile {
                error: unwind::Error::NotElf,
                ..
            }) => None,
            result => result?,
        };
        let own = own.and_then(|binary| Some((load_bias(&binary, mapping)?, binary)));
        let Some((bias, mut binary)) = own.or_else(|| self.copied_binary(mapping)) else {
            return Ok(None);
        };

        let is_main = *binary.path() == self.program;
        let debug_file = self
            .debug
            .supply(&mut binary, Some(self.process), is_main)?;
        let mut done = Registered {
            file: binary.path().clone(),
            sections: Vec::new(),
            debug_file,
        };
        if self.supply == Supply::DebugFrames && done.debug_file.is_none() {
            return Ok(Some(done));
        }

        let sections = binary.sections()?;
        let mut placed = sections.borrowed();
        for (kind, section) in sections
            .iter()
            .filter(|(_, section)| !section.bytes.is_empty())
        {
            placed.get_mut(kind).address = section.address.plus(bias);
            done.sections.push(kind.name());
        }
        if !done.sections.is_empty() {
            let code = mapping.addresses.clone();
            match self
                .device
                .set_sections(self.process, code, Some(binary.machine()), &placed)
            {
                Err(Error::Refused {
                    errno: libc::ENODATA | libc::EOPNOTSUPP,
                    ..
                }) => done.sections.clear(),
                result => result?,
            }
        }
        Ok(Some(done))
    }

    fn own_binary(&self, mapping: &Mapping) -> Result<Option<Binary>> {
        let path = mapping.path.clone();
        if mapping.inode != 0 {
            Binary::new(
                self.process.open_mapped(mapping)?,
                path,
                Some(mapping.offsets()),
            )
            .map(Some)
        } else if path.as_bytes() == b"[vdso]" {
            let image = self
                .process
                .read(mapping.addresses.start, mapping.size() as usize)?;
            Binary::from_bytes(&image, path).map(Some)
        } else {
            Ok(None)
        }
    }

    /// The file whose code has been copied to where it was mapped, as is done to get huge pages.
    fn copied_binary(&mut self, mapping: &Mapping) -> Option<(u64, Binary)> {
        let (process, all) = (self.process, &self.all);
        let open =
            |of: &Mapping| Binary::new(process.open_mapped(of).ok()?, of.path.clone(), None).ok();
        let copies = self.copies.get_or_insert_with(|| {
            let mut seen = HashSet::new();
            let files = all
                .iter()
                .filter(|other| other.inode != 0 && seen.insert(other.inode));
            files
                .filter_map(|other| Some(possible_code(&open(other)?, other)))
                .flatten()
                .collect()
        });
        copies.iter().find_map(|(other, code, bias)| {
            let start = mapping.addresses.start.minus(*bias).max(code.address);
            let rest = code
                .tail(start)
                .filter(|_| start.plus(*bias) < mapping.addresses.end)?;
            let length = rest.size.min(SAMPLE) as usize;
            let binary = open(other)?;
            let is_copy = binary.read(rest.offset, length).ok()?
                == process.read(start.plus(*bias), length).ok()?;
            is_copy.then_some((*bias, binary))
        })
    }
}

/// The distance from `binary`'s link-time addresses to those in its executable `mapping`.
fn load_bias(binary: &Binary, mapping: &Mapping) -> Option<u64> {
    let mapped = mapping.offsets();
    // Two segments can share a page of the file.
    let overlap = |s: &&Segment| {
        s.offset
            .plus(s.size)
            .min(mapped.end)
            .0
            .saturating_sub(s.offset.max(mapped.start).0)
    };
    let segment = binary.code().iter().max_by_key(overlap)?;
    Some(
        mapping
            .origin()
            .plus(segment.offset.0)
            .since(segment.address),
    )
}

/// `binary`'s code with each load bias that agrees with `mapping`, which can be of any segment.
fn possible_code(binary: &Binary, mapping: &Mapping) -> Vec<(Mapping, Segment, u64)> {
    let Some(parsed) = binary.parsed() else {
        return Vec::new();
    };
    let bias = |offset: u64, address: u64| mapping.origin().plus(offset).since(Address(address));
    let biases: HashSet<_> = parsed
        .segments()
        .map(|s| bias(s.file_range().0, s.address()))
        .collect();
    let with_code = |bias| {
        binary
            .code()
            .iter()
            .map(move |&code| (mapping.clone(), code, bias))
    };
    biases.into_iter().flat_map(with_code).collect()
}
