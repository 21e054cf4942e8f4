// SPDX-License-Identifier: GPL-2.0

//! `START_NOTES` and `READ_NOTES`. They are not inlined, which keeps their locals off the stack of
//! `ATTACH`.

use super::sized::{read_sized, write_sized};
use crate::{
    process::{attachment::Lease, listeners::Listeners},
    sys::{
        reader::Reader,
        uapi::{self, framewalk_read_notes, framewalk_start_notes},
        user,
    },
};
use kernel::{prelude::*, sync::Arc, uaccess::UserSlice};

#[inline(never)]
pub(crate) fn start(listeners: &Listeners, lease: &Arc<Lease>, at: UserPtr, size: usize) -> Result {
    let framewalk_start_notes { flags, size } = read_sized(at, size)?;
    if size > uapi::FRAMEWALK_NOTES_MAX_BYTES {
        return Err(EFBIG);
    }
    let is_ring_size = size.is_power_of_two() && size >= uapi::FRAMEWALK_NOTES_MIN_BYTES;
    if !is_ring_size || flags & !uapi::FRAMEWALK_NOTES_MONOTONIC != 0 {
        return Err(EINVAL);
    }
    let reader = Reader::current(flags & uapi::FRAMEWALK_NOTES_MONOTONIC != 0);
    listeners.add(lease, reader, size as usize)
}

#[inline(never)]
pub(crate) fn read(listeners: &Listeners, lease: &Arc<Lease>, at: UserPtr, size: usize) -> Result {
    let mut request: framewalk_read_notes = read_sized(at, size)?;
    if request.flags != 0 {
        return Err(EINVAL);
    }
    let listener = listeners.get(lease).ok_or(ENODATA)?;
    let room = request.size as usize;
    let mut writer = UserSlice::new(user::pointer(request.buffer), room).writer();
    request.size = listener
        .ring
        .take(room, |bytes| writer.write_slice(bytes))? as u32;
    request.lost = listener.ring.lost();
    write_sized(at, size, &request)
}
