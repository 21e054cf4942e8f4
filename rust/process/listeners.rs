// SPDX-License-Identifier: GPL-2.0

//! The open files of the device that have asked for notes.

use super::{
    attachment::Lease,
    recipes::{Recipe, Recipes},
    ring::Ring,
};
use crate::sys::{
    gfp,
    rcu_map::{InRcu, RcuMap},
    reader::Reader,
};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use kernel::{prelude::*, sync::Arc};

/// Each walk looks at all of them, so there is a limit.
const MOST: usize = 64;
/// The part of that limit that ordinary users cannot take.
const KEPT_FOR_PRIVILEGED: usize = 16;

pub(crate) struct Listener {
    /// It hears of the processes that this has attached.
    pub(crate) lease: Arc<Lease>,
    pub(crate) reader: Reader,
    pub(crate) ring: Ring,
}

pub(crate) struct Listeners {
    by_lease: RcuMap<Listener, 2>,
    recipes: RcuMap<Recipes, 2>,
    count: AtomicUsize,
}

fn key(lease: &Arc<Lease>) -> usize {
    Arc::as_ptr(lease).addr()
}

impl Listeners {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            by_lease: RcuMap::new()?,
            recipes: RcuMap::new()?,
            count: AtomicUsize::new(0),
        })
    }

    /// Any context.
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    /// Any context.
    #[inline]
    pub(crate) fn iter<'a>(&'a self, rcu: InRcu<'a>) -> impl Iterator<Item = &'a Listener> {
        self.by_lease.iter(rcu).map(|(_, listener)| listener)
    }

    pub(crate) fn get(&self, lease: &Arc<Lease>) -> Option<Arc<Listener>> {
        self.by_lease.get_owned(key(lease))
    }

    /// Gives `lease` a ring of so many `bytes`. Fails with `EBUSY` if it has one, or at the limit.
    pub(crate) fn add(&self, lease: &Arc<Lease>, reader: Reader, bytes: usize) -> Result {
        let limit = match reader.is_privileged() {
            true => MOST,
            false => MOST - KEPT_FOR_PRIVILEGED,
        };
        let one_more = |count: usize| (count < limit).then_some(count.wrapping_add(1));
        self.count
            .fetch_update(Relaxed, Relaxed, one_more)
            .map_err(|_| EBUSY)?;
        let insert = || {
            let listener = Listener {
                lease: lease.clone(),
                reader,
                ring: Ring::new(bytes)?,
            };
            let is_new = self
                .by_lease
                .insert(key(lease), Arc::new(listener, gfp())?)?;
            is_new.then_some(()).ok_or(EBUSY)
        };
        insert().inspect_err(|_| _ = self.count.fetch_sub(1, Relaxed))
    }

    /// Any context.
    #[inline]
    pub(crate) fn recipes_of<'a>(
        &'a self,
        listener: &Listener,
        rcu: InRcu<'a>,
    ) -> Option<&'a Recipes> {
        self.recipes.get(key(&listener.lease), rcu).map(|it| &**it)
    }

    /// Gives a listener `recipe`, and drops those of its others that are not `current` any more.
    pub(crate) fn set_recipe(
        &self,
        listener: &Listener,
        recipe: &Arc<Recipe>,
        is_current: impl Fn(&Recipe) -> bool,
    ) -> Result {
        let change = |old: Option<&Arc<Recipes>>| {
            let recipes = Recipes::with(old.map(|old| &**old), recipe, &is_current)?;
            Ok(Arc::new(recipes, gfp())?)
        };
        self.recipes.update(key(&listener.lease), change).map(drop)
    }

    pub(crate) fn remove(&self, lease: &Arc<Lease>) {
        self.recipes.remove(key(lease));
        if self.by_lease.remove(key(lease)) {
            self.count.fetch_sub(1, Relaxed);
        }
    }
}
