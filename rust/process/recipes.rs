// SPDX-License-Identifier: GPL-2.0

//! The recipes of one open file, and the names that it has been sent.

use crate::{
    sys::{
        array::{Array, Zeroed},
        gfp,
        mm::Object,
    },
    tables::version::Version,
    unwind::recipe::Op,
};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use kernel::{prelude::*, sync::Arc};

/// The files that can have a recipe at once.
const MOST: usize = 256;
/// The names that are remembered, in pairs. One that is pushed out is only sent again.
const NAMES: usize = 1 << 15;

pub(crate) struct Recipe {
    /// The file that it is for, and the contents that this then had.
    pub(crate) object: Object,
    pub(crate) version: Arc<Version>,
    pub(crate) ops: Array<Op>,
    pub(crate) seed: u64,
    pub(crate) tag: u32,
    pub(crate) needs_places: bool,
}

/// It never changes, but for the names. It can be dropped in softirq context.
pub(crate) struct Recipes {
    all: KVec<Arc<Recipe>>,
    sent: Arc<Zeroed<AtomicU64>>,
}

impl Recipes {
    /// The `new` recipe, and those of the `old` for other files that are still `current`.
    pub(crate) fn with(
        old: Option<&Self>,
        new: &Arc<Recipe>,
        is_current: impl Fn(&Recipe) -> bool,
    ) -> Result<Self> {
        let others = old.into_iter().flat_map(|old| old.all.iter());
        let others = others.filter(|it| it.object != new.object && is_current(it));
        let mut all = KVec::new();
        for recipe in Iterator::chain(others, [new]) {
            all.push(recipe.clone(), gfp())?;
        }
        if all.len() > MOST {
            return Err(EDQUOT);
        }
        let sent = match old {
            Some(old) => old.sent.clone(),
            None => Arc::new(Zeroed::words(NAMES)?, gfp())?,
        };
        Ok(Self { all, sent })
    }

    /// Any context.
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Recipe> {
        self.all.iter().map(|recipe| &**recipe)
    }

    /// The two places for a name. They hold its hash plus the period in which it was sent.
    #[inline]
    fn slots(&self, hash: u64) -> impl Iterator<Item = &AtomicU64> {
        let first = (hash >> 32) as usize % NAMES;
        [first, first ^ 1]
            .into_iter()
            .filter_map(|index| self.sent.get(index))
    }

    /// Whether a name has been sent in this `period`. Any context.
    #[inline]
    pub(crate) fn was_sent(&self, hash: u64, period: u64) -> bool {
        let mark = hash.wrapping_add(period);
        self.slots(hash).any(|slot| slot.load(Relaxed) == mark)
    }

    /// Any context.
    #[inline]
    pub(crate) fn mark_sent(&self, hash: u64, period: u64) {
        let mut mark = hash.wrapping_add(period);
        for slot in self.slots(hash) {
            mark = slot.swap(mark, Relaxed);
        }
    }
}
