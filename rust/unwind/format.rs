// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The decoders. Each turns a format's sections into rows, and knows nothing of tables.

mod cfi;
mod context;
mod ehabi;
mod sframe;

pub(super) use self::cfi::eh_frame_address;
pub use self::context::Context;
use self::context::Functions;
use super::{
    address,
    env::{self, Env},
    error::{self, Result},
    limits, machine, reader,
    row::{self, Sink},
    rule::{self, Format},
    section::{self, SectionKind, Sections},
    sort,
};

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
