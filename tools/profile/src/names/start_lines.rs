// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The line at which a function starts, from DWARF. Compilers that optimise by a profile count the
//! lines of its calls from there.

use super::dwarf::Reader;
use gimli::{
    Abbreviations, AttributeValue, DW_AT_abstract_origin, DW_AT_decl_line, DW_AT_specification,
    DebugInfoOffset, Dwarf, Unit, UnitHeader, UnitOffset,
};
use std::sync::Arc;

/// An inlined call refers to its function, and that to its declaration. No chain is longer than
/// this.
const MAX_REFERENCES: usize = 8;

type OpenUnit<'a> = (UnitHeader<Reader<'a>>, Arc<Abbreviations>);

/// The units of one file, for the references from one to another.
struct Units<'d, 'a> {
    dwarf: &'d Dwarf<Reader<'a>>,
    /// In order. Each gets its abbreviations when it is first needed.
    headers: Vec<(UnitHeader<Reader<'a>>, Option<Arc<Abbreviations>>)>,
}

impl<'d, 'a> Units<'d, 'a> {
    fn new(dwarf: &'d Dwarf<Reader<'a>>) -> Self {
        let mut all = dwarf.units();
        let headers = std::iter::from_fn(|| Some((all.next().ok()??, None))).collect();
        Self { dwarf, headers }
    }

    fn entry(&mut self, offset: DebugInfoOffset) -> Option<(OpenUnit<'a>, UnitOffset)> {
        let after = (self.headers)
            .partition_point(|it| it.0.offset().as_debug_info_offset() <= Some(offset));
        let (header, abbreviations) = self.headers[..after].last_mut()?;
        if abbreviations.is_none() {
            *abbreviations = self.dwarf.abbreviations(header).ok();
        }
        Some((
            (*header, abbreviations.clone()?),
            offset.to_unit_offset(header)?,
        ))
    }
}

pub struct StartLines<'d, 'a> {
    own: Units<'d, 'a>,
    /// Those that dwz has moved into another file.
    supplement: Option<Units<'d, 'a>>,
}

impl<'d, 'a> StartLines<'d, 'a> {
    pub fn new(dwarf: &'d Dwarf<Reader<'a>>) -> Self {
        Self {
            own: Units::new(dwarf),
            supplement: dwarf.sup().map(Units::new),
        }
    }

    /// That of the function or the inlined call at an offset in a unit.
    pub fn of(&mut self, unit: &Unit<Reader<'a>>, offset: UnitOffset) -> Option<u32> {
        let mut next = ((unit.header, unit.abbreviations.clone()), offset);
        // The references of a split unit are to its own file.
        let mut units = unit.dwo_id.is_none().then_some(&mut self.own);
        let mut supplement = self.supplement.as_mut();
        for _ in 0..MAX_REFERENCES {
            let ((header, abbreviations), offset) = &next;
            let entry = header.entry(abbreviations, *offset).ok()?;
            let value = |name| entry.attr_value(name).ok().flatten();
            if let Some(line) = value(DW_AT_decl_line) {
                return line.udata_value()?.try_into().ok();
            }
            next = match value(DW_AT_abstract_origin).or_else(|| value(DW_AT_specification))? {
                AttributeValue::UnitRef(offset) => (next.0.clone(), offset),
                AttributeValue::DebugInfoRef(offset) => units.as_mut()?.entry(offset)?,
                AttributeValue::DebugInfoRefSup(offset) => {
                    units.insert(supplement.take()?).entry(offset)?
                }
                _ => return None,
            };
        }
        None
    }
}
