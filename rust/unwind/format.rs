// SPDX-License-Identifier: GPL-2.0

//! The decoders. Each turns a format's sections into rows, and knows nothing of tables.

mod cfi;
mod ehabi;
mod sframe;

pub(super) use self::cfi::eh_frame_address;
use super::{
    address::{self, Address},
    env::{self, Budget, Buffer, Env},
    error::{self, Result},
    limits,
    machine::{self, Machine},
    reader,
    rule::{self, Format, Sink},
    section::{self, SectionKind, Sections},
    sort::sort_by_key,
};
use core::ops::Range;

/// What the decoders of one build share.
pub struct Context<E> {
    /// The machine that the code is for.
    pub machine: Machine,
    /// The code of interest, at most 4 GiB. Functions outside it are skipped.
    pub code: Range<Address>,
    /// The work that is left.
    pub budget: Budget<E>,
}

/// Gives `sink` the rows that `sections` hold in `format`.
///
/// A section that is damaged yields what can be read before the error is returned.
pub fn decode<E: Env>(
    format: Format,
    sections: &Sections<&[u8]>,
    context: &mut Context<E>,
    sink: &mut impl Sink,
) -> Result {
    let main = *sections.get(SectionKind::main_of(format));
    if main.bytes.is_empty() {
        return Ok(());
    }
    match format {
        Format::EhFrame if E::decodes(Format::EhFrame) => {
            let header = *sections.get(SectionKind::EhFrameHdr);
            cfi::decode(format, main, header, context, sink)
        }
        Format::DebugFrame if E::decodes(Format::DebugFrame) => {
            cfi::decode(format, main, Default::default(), context, sink)
        }
        Format::SFrame if E::decodes(Format::SFrame) => sframe::decode(main, context, sink),
        Format::Ehabi if E::decodes(Format::Ehabi) => {
            ehabi::decode(main, *sections.get(SectionKind::Extab), context, sink)
        }
        _ => Ok(()),
    }
}

/// A section's functions, which it may list in any order.
struct Functions<E: Env>(E::Vec<(u32, u32)>);

impl<E: Env> Functions<E> {
    fn new() -> Self {
        Self(Default::default())
    }

    /// Notes the function at `code`, under a number by which its decoder finds it again.
    #[inline]
    fn add(&mut self, context: &mut Context<E>, code: &Range<Address>, entry: u32) -> Result {
        context.budget.spend(1)?;
        let start = code.start.max(context.code.start);
        if start < code.end.min(context.code.end) {
            self.0
                .push((start.since(context.code.start) as u32, entry))?;
        }
        Ok(())
    }

    /// The functions' numbers, in order of address.
    fn sorted(&mut self) -> Result<impl Iterator<Item = u32> + '_> {
        sort_by_key::<E>(&mut self.0)?;
        Ok(self.0.iter().map(|&(_, entry)| entry))
    }
}
