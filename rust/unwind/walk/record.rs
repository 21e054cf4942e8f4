// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding the frame record to which a frame pointer leads, whoever has made it.

use super::{
    address::Address,
    arch::{Arch, Record},
    frame::Frame,
    regions::Regions,
    runtime::go,
    Task,
};

/// Nothing is mapped below this, so a read there would only cost a fault.
pub(super) const LOWEST_STACK: u64 = 4096;

#[inline(always)]
pub(super) fn can_be_at<A: Arch>(fp: u64) -> bool {
    fp >= LOWEST_STACK && fp & A::WORD.wrapping_sub(1) == 0
}

/// The frame record at `fp`, if there can be one, with that address.
pub(super) fn at<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    fp: u64,
) -> Option<(Address, Record)> {
    let task = regions.task;
    let holds_code = |slot: Address| {
        A::read_word(task, slot).is_some_and(|word| regions.resolve(word, slot).is_ok())
    };
    can_be_at::<A>(fp).then(|| (Address(fp), A::record(Address(fp), holds_code)))
}

/// The record that may be `frame`'s, with its address.
#[inline(never)]
pub(super) fn of<A: Arch, T: Task>(
    regions: &mut Regions<'_, A, T>,
    frame: &Frame,
) -> Option<(Address, Record)> {
    let mut found = at(regions, frame.fp_value::<A>(regions.task).ok()?)?;
    if go::is_lent(frame, &found.1) {
        found = at(regions, A::read_word(regions.task, found.1.fp?)?)?;
    }
    Some(found).filter(|(_, record)| !go::is_lent(frame, record))
}
