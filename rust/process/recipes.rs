// SPDX-License-Identifier: GPL-2.0

//! The recipes of one open file, and the names that it has been sent.

use crate::{
    sys::{
        array::{Array, Zeroed},
        gfp,
        mm::Object,
        rcu_map::{InRcu, RcuMap},
    },
    tables::version::Version,
    unwind::recipe::Op,
};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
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

pub(crate) struct Recipes {
    by_file: RcuMap<Recipe, 16>,
    count: AtomicUsize,
    /// Some recipe has needed places.
    may_need_places: AtomicBool,
    sent: Zeroed<AtomicU64>,
}

impl Recipes {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            by_file: RcuMap::new()?,
            count: AtomicUsize::new(0),
            may_need_places: AtomicBool::new(false),
            sent: Zeroed::words(NAMES)?,
        })
    }

    /// Any context.
    #[inline]
    pub(crate) fn may_need_places(&self) -> bool {
        self.may_need_places.load(Relaxed)
    }

    /// The recipe for `object`, which may be for contents that it no longer has. Any context.
    #[inline]
    pub(crate) fn get<'a>(&'a self, object: Object, rcu: InRcu<'a>) -> Option<&'a Recipe> {
        self.by_file.get(object.key(), rcu).map(|recipe| &**recipe)
    }

    /// Puts `recipe` in place of its file's, and drops those that are not `current` any more.
    pub(crate) fn set(&self, recipe: Recipe, is_current: impl Fn(&Recipe) -> bool) -> Result {
        let remove = |object: Object| {
            if self.by_file.remove(object.key()) {
                self.count.fetch_sub(1, Relaxed);
            }
        };
        self.by_file.for_each(|old| {
            (!is_current(old)).then(|| remove(old.object));
            Ok(())
        })?;
        self.may_need_places.fetch_or(recipe.needs_places, Relaxed);
        let (key, recipe) = (recipe.object.key(), Arc::new(recipe, gfp())?);
        // Samples go on using the old one until the new one is in its place.
        let replace = |old: Option<&Arc<Recipe>>| old.map(|_| recipe.clone()).ok_or(ENOENT);
        match self.by_file.update(key, replace) {
            Err(ENOENT) => {}
            result => return result.map(drop),
        }
        let one_more = |count: usize| (count < MOST).then_some(count.wrapping_add(1));
        (self.count.fetch_update(Relaxed, Relaxed, one_more)).map_err(|_| EDQUOT)?;
        let inserted = self.by_file.insert(key, recipe);
        if inserted != Ok(true) {
            self.count.fetch_sub(1, Relaxed);
        }
        inserted.map(drop)
    }

    /// The two places for a name. They hold its hash plus the period in which it was sent.
    #[inline]
    fn slots(&self, hash: u64) -> impl Iterator<Item = &AtomicU64> {
        let first = (hash >> 32) as usize % NAMES;
        [first, first ^ 1].into_iter().filter_map(|index| self.sent.get(index))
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
