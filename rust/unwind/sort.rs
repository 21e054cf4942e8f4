// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A sort that takes linear time, pauses, and unlike `core`'s has no way to panic.

use super::{
    env::{pause_at, Buffer, Env},
    error::Result,
};

/// Sorts (key, value) pairs by key. Pairs with equal keys keep their order.
pub(super) fn sort_by_key<E: Env>(pairs: &mut E::Vec<(u32, u32)>) -> Result {
    if pairs.is_sorted_by_key(|pair| pair.0) {
        return Ok(());
    }

    let mut spare = E::Vec::filled(pairs.len(), (0, 0))?;
    let mut next = E::Vec::filled(256, 0u32)?;
    for shift in [0, 8, 16, 24] {
        let digit = |pair: &(u32, u32)| usize::from(pair.0.wrapping_shr(shift) as u8);

        next.fill(0);
        for pair in pairs.iter() {
            if let Some(count) = next.get_mut(digit(pair)) {
                *count = count.wrapping_add(1);
            }
        }
        let mut total = 0u32;
        for slot in next.iter_mut() {
            total = total.wrapping_add(core::mem::replace(slot, total));
        }
        for (i, pair) in pairs.iter().enumerate() {
            pause_at::<E>(i)?;
            if let Some(position) = next.get_mut(digit(pair)) {
                if let Some(slot) = spare.get_mut(*position as usize) {
                    *slot = *pair;
                }
                *position = position.wrapping_add(1);
            }
        }
        core::mem::swap(pairs, &mut spare);
    }
    Ok(())
}
