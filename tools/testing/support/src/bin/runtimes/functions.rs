// SPDX-License-Identifier: GPL-2.0

//! The bounds of a workload's functions, found without the unwinder's decoders.

use crate::space::Space;
use framewalk::{Address, SectionKind, Symbols};
use framewalk_testing::code::Code;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian,
    UnwindContext, UnwindSection, X86_64,
};
use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    ops::Range,
    rc::Rc,
};

/// The size of the largest function that is known only by its symbol.
const LARGEST: u64 = 1 << 16;

/// What one file says. Its addresses are those of link time.
#[derive(Default)]
struct File {
    eh_frame: Vec<u8>,
    bases: BaseAddresses,
    /// In order of address.
    fdes: Vec<(Range<u64>, usize)>,
    symbols: OnceCell<Symbols>,
}

impl File {
    fn new(code: &Code) -> Option<Self> {
        let sections = code.binary.as_ref()?.sections().ok()?;
        let section = sections.get(SectionKind::EhFrame);
        let mut file = Self {
            eh_frame: section.bytes.clone(),
            bases: BaseAddresses::default().set_eh_frame(section.address.0),
            ..Self::default()
        };
        let (section, mut fdes) = (file.section(), Vec::new());
        let mut entries = section.entries(&file.bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry {
                let fde = partial.parse(EhFrame::cie_from_offset).ok()?;
                fdes.push((fde.initial_address()..fde.end_address(), fde.offset()));
            }
        }
        fdes.sort_by_key(|(bounds, _)| bounds.start);
        file.fdes = fdes;
        Some(file)
    }

    fn section(&self) -> EhFrame<EndianSlice<'_, LittleEndian>> {
        EhFrame::new(&self.eh_frame, LittleEndian)
    }

    fn fde(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let after = self.fdes.partition_point(|fde| fde.0.start <= address);
        self.fdes[..after].last().filter(|fde| address < fde.0.end)
    }
}

pub struct Functions<'a> {
    space: &'a Space,
    /// By the start of their mapping.
    files: RefCell<HashMap<u64, Rc<File>>>,
}

impl<'a> Functions<'a> {
    pub fn new(space: &'a Space) -> Self {
        let files = RefCell::default();
        Self { space, files }
    }

    /// The file at `address`, and the link-time address there.
    fn locate(&self, address: u64) -> Option<(&Code, Rc<File>, u64)> {
        let code = self.space.codes.at(Address(address))?;
        let linked = (code.binary.as_ref()?).address_of(code.offset(Address(address)))?;
        let mut files = self.files.borrow_mut();
        let file = files
            .entry(code.mapping.addresses.start.0)
            .or_insert_with(|| File::new(code).unwrap_or_default().into());
        Some((code, file.clone(), linked.0))
    }

    /// The function at `address`, by the perf map, an FDE or a symbol.
    pub fn bounds(&self, address: u64) -> Option<Range<u64>> {
        if let Some((bounds, _)) = self.space.generated(address) {
            return Some(bounds);
        }
        let (code, file, linked) = self.locate(address)?;
        let by_symbol = || {
            let binary = code.binary.as_ref()?;
            let symbols = file.symbols.get_or_init(|| binary.symbols());
            let name = symbols.at(Address(linked))?;
            let start = symbols.named(&name.to_string())?.start.0;
            // Assembly often gives a symbol no size.
            let is_past = |at: &u64| symbols.at(Address(*at)).as_ref() != Some(&name);
            let end = (linked..start + LARGEST).find(is_past)?;
            (start <= linked).then_some(start..end)
        };
        let bounds = file.fde(linked).map(|fde| fde.0.clone());
        let (bounds, bias) = (bounds.or_else(by_symbol)?, address - linked);
        Some(bounds.start + bias..bounds.end + bias)
    }

    /// Whether the CFI says that sp points at the return address, as it does at a tail call.
    pub fn is_frameless(&self, address: u64) -> bool {
        let find = || {
            let (_, file, linked) = self.locate(address)?;
            let (section, mut context) = (file.section(), UnwindContext::new());
            let offset = EhFrameOffset(file.fde(linked)?.1);
            let fde = section.fde_from_offset(&file.bases, offset, EhFrame::cie_from_offset);
            let row = (fde.ok()?)
                .unwind_info_for_address(&section, &file.bases, &mut context, linked)
                .ok()?;
            let (register, offset) = (X86_64::RSP, 8);
            Some(*row.cfa() == CfaRule::RegisterAndOffset { register, offset })
        };
        find().unwrap_or(false)
    }
}
