// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! DWARF call frame information: DWARF 5, section 6.4, and the LSB's "Exception Frames".

mod entry;
mod expr;
mod pointer;
mod program;

use self::{
    entry::{Cie, Entries, Entry, Fde},
    pointer::{Encoding, Pointers},
    program::{Interpreter, State},
};
use super::{
    address::{self, Address},
    env::{self, Boxed, Buffer, Env},
    error::{self, Error, Result},
    limits,
    machine::{self, Machine},
    reader::{self, Reader},
    row::{self, Sink},
    rule::{self, Format},
    section::{self, Section},
    Context, Functions,
};

/// The start of `.eh_frame_hdr`.
struct Header<'a> {
    eh_frame: Address,
    /// The number of FDEs and the search table, if there is one.
    table: Option<(u64, Encoding, Reader<'a>)>,
    pointers: Pointers<'a>,
}

impl<'a> Header<'a> {
    fn parse(section: Section<&'a [u8]>, machine: Machine) -> Option<Self> {
        let pointers = Pointers { section, machine };
        let mut reader = Reader(section.bytes);
        let [1, start, count, table] = reader.array()? else {
            return None;
        };
        let eh_frame = pointers.read(&mut reader, Encoding(start))?;
        let count = pointers.read(&mut reader, Encoding(count));
        let table = Some(Encoding(table)).filter(|&table| table != Encoding::OMIT);
        Some(Self {
            eh_frame,
            table: count.zip(table).map(|(n, table)| (n.0, table, reader)),
            pointers,
        })
    }
}

/// Where an `.eh_frame_hdr` says that `.eh_frame` is.
pub fn eh_frame_address(header: Section<&[u8]>, machine: Machine) -> Option<Address> {
    Header::parse(header, machine).map(|header| header.eh_frame)
}

#[derive(Clone, Copy)]
struct KnownCie {
    position: u64,
    cie: Cie,
    /// Its instructions are supported.
    supported: bool,
}

struct Decoder<'a, E: Env> {
    entries: Entries<'a>,
    interpreter: Interpreter<'a, E>,
    /// The CIEs used last. Without them, many FDEs over a long CIE would take quadratic time.
    cies: E::Vec<KnownCie>,
    /// The state after the instructions of each.
    initial: E::Vec<State>,
    oldest: usize,
}

impl<'a, E: Env> Decoder<'a, E> {
    const CIES: usize = 16;

    /// The index in `self.cies` of the CIE at `position`, or `None` if it is of an unknown kind.
    #[inline]
    fn cie(&mut self, position: u64, context: &mut Context<E>) -> Result<Option<usize>> {
        match self.cies.iter().position(|cie| cie.position == position) {
            Some(index) => Ok(Some(index)),
            None => self.learn_cie(position, context),
        }
    }

    #[inline(never)]
    fn learn_cie(&mut self, position: u64, context: &mut Context<E>) -> Result<Option<usize>> {
        let Some((cie, instructions)) = self.entries.cie(position)? else {
            return Ok(None);
        };
        let index = self.oldest;
        let (supported, state) = self.interpreter.run_cie(&cie, instructions, context)?;
        state.store::<E>(&mut self.initial, index)?;
        let known = KnownCie {
            position,
            cie,
            supported,
        };
        match self.cies.get_mut(index) {
            Some(slot) => *slot = known,
            None => self.cies.push(known)?,
        }
        self.oldest = index.wrapping_add(1) % Self::CIES;
        Ok(Some(index))
    }

    /// The FDE in `entry`, if it is one and can be read, and the index of its CIE.
    #[inline]
    fn fde(
        &mut self,
        entry: Entry<'a>,
        context: &mut Context<E>,
    ) -> Result<Option<(Fde<'a>, usize)>> {
        let Some(position) = entry.cie else {
            return Ok(None);
        };
        let index = self.cie(position, context)?;
        let Some((index, known)) = index.and_then(|i| Some((i, self.cies.get(i)?))) else {
            return Ok(None);
        };
        Ok(self.entries.fde(entry, &known.cie)?.map(|fde| (fde, index)))
    }

    /// Notes the function at `position`, if any. Returns where the next entry is.
    fn note(
        &mut self,
        position: u64,
        functions: &mut Functions<E>,
        context: &mut Context<E>,
    ) -> Result<Option<u64>> {
        context.budget.spend(1)?;
        let Some(entry) = self.entries.entry(position)? else {
            return Ok(None);
        };
        if let Some((fde, _)) = self.fde(entry, context)? {
            functions.add(context, &fde.code, position as u32)?;
        }
        Ok(Some(entry.next))
    }

    /// Finds the functions: by the search table if there is one, because the section may then run
    /// on into other data.
    fn list(
        &mut self,
        header: Section<&[u8]>,
        functions: &mut Functions<E>,
        context: &mut Context<E>,
    ) -> Result {
        let malformed = self.entries.malformed();
        if !header.bytes.is_empty() {
            let header = Header::parse(header, context.machine).ok_or(malformed)?;
            if let Some((count, encoding, mut table)) = header.table {
                for _ in 0..count {
                    let mut next = || header.pointers.read(&mut table, encoding).ok_or(malformed);
                    let (start, fde) = (next()?, next()?);
                    let position = fde.since(self.entries.pointers.section.address);
                    let position = position.try_into().map_err(|_| malformed)?;
                    functions.add(context, &(start..Address(u64::MAX)), position)?;
                }
                return Ok(());
            }
        }
        let mut position = 0;
        while let Some(next) = self.note(position, functions, context)? {
            position = next;
        }
        Ok(())
    }
}

#[inline(never)]
pub(super) fn decode<E: Env>(
    format: Format,
    section: Section<&[u8]>,
    header: Section<&[u8]>,
    context: &mut Context<E>,
    sink: &mut impl Sink,
) -> Result {
    let entries = Entries {
        format,
        pointers: Pointers {
            section,
            machine: context.machine,
        },
    };
    let mut state = Boxed::<E, State>::new()?;
    let mut decoder = Decoder::<E> {
        entries,
        interpreter: Interpreter::new(entries, state.get()?),
        cies: Default::default(),
        initial: Default::default(),
        oldest: 0,
    };

    let mut functions = Functions::new();
    let listed = decoder.list(header, &mut functions, context);
    if !matches!(listed, Ok(()) | Err(Error::Malformed(_))) {
        return listed;
    }

    for position in functions.sorted()? {
        let entry = entries.entry(position.into())?.ok_or(entries.malformed())?;
        let Some((fde, index)) = decoder.fde(entry, context)? else {
            continue;
        };
        if fde.code.is_empty() || fde.code.end <= context.code.start {
            continue;
        }
        let known = decoder.cies.get(index).ok_or(entries.malformed())?;
        let initial = decoder.initial.get(index).filter(|_| known.supported);
        decoder
            .interpreter
            .run_fde(&known.cie, initial, fde, context, sink)?;
    }
    listed
}
