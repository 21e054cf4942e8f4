// SPDX-License-Identifier: GPL-2.0

//! Data about files that does not keep them alive, and so never blocks an unmount.

use super::{
    mm::Object,
    rcu_map::{InRcu, RcuMap, MANY},
    shim,
};
use core::sync::atomic::{
    AtomicBool, AtomicIsize, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};
use kernel::{bindings, fs::File, prelude::*, sync::Arc};

/// A map from inodes to `Arc<V>`, whose entries go with their inodes.
///
/// # Invariants
///
/// While `watching` is set, each key is the address of an inode that has not been destroyed: the
/// backend's registration removes its entry first, under the bucket's lock.
pub(crate) struct InodeMap<V: Send + Sync + 'static> {
    map: RcuMap<V>,
    watching: AtomicBool,
    len: AtomicIsize,
    /// The bucket at which the shrinker goes on.
    hand: AtomicUsize,
}

impl<V: Send + Sync + 'static> InodeMap<V> {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            map: RcuMap::new()?,
            watching: AtomicBool::new(false),
            len: AtomicIsize::new(0),
            hand: AtomicUsize::new(0),
        })
    }

    /// # Safety
    ///
    /// [`Self::inode_gone`] is called for every watched inode from before the first call with
    /// `true`, until a grace period after the call with `false`. It is never set to `true` again.
    pub(super) unsafe fn set_watching(&self, watching: bool) {
        self.watching.store(watching, Release);
    }

    #[inline]
    pub(super) fn inode_gone(&self, inode: *mut bindings::inode) {
        if self.map.remove(inode.addr()) {
            self.len.fetch_add(-1, Relaxed);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed).try_into().unwrap_or(0)
    }

    /// The entry of what a mapping maps. Any context.
    #[inline]
    pub(crate) fn get<'a>(&'a self, object: Object, rcu: InRcu<'a>) -> Option<&'a Arc<V>> {
        self.map.get(object.0, rcu)
    }

    /// A reference of one's own to that.
    pub(crate) fn get_owned(&self, object: Object) -> Option<Arc<V>> {
        self.map.get_owned(object.0)
    }

    /// Runs `f` on the entry of a file that is mapped. If there is one, [`Self::shrink`] will see
    /// the mapping and leave the entry alone. Does not sleep.
    pub(crate) fn with_mapped<R>(&self, file: &File, f: impl FnOnce(Option<&Arc<V>>) -> R) -> R {
        self.map.with_locked(Object::of_file(file).0, f)
    }

    /// As [`RcuMap::update`].
    pub(crate) fn update(
        &self,
        file: &File,
        mut change: impl FnMut(Option<&Arc<V>>) -> Result<Arc<V>>,
    ) -> Result<Arc<V>> {
        if !self.watching.load(Acquire) {
            return Err(ENODEV);
        }
        // SAFETY: The file is valid, and holds a reference to its inode.
        unsafe { shim::framewalk_watch_inode(shim::framewalk_file_inode(file.as_ptr())) };

        let mut is_new = false;
        let value = self.map.update(Object::of_file(file).0, |old| {
            is_new = old.is_none();
            change(old)
        })?;
        self.len.fetch_add(is_new.into(), Relaxed);
        Ok(value)
    }

    /// As [`RcuMap::for_each`].
    pub(crate) fn for_each(&self, f: impl FnMut(&V) -> Result) -> Result {
        self.map.for_each(f)
    }

    /// Looks at about `count` entries, in at most one round, and removes those of files that
    /// nobody maps. Returns how many it removed.
    pub(crate) fn shrink(&self, count: usize) -> usize {
        let (mut seen, mut removed) = (0usize, 0usize);
        let start = self.hand.load(Relaxed);
        for bucket in Iterator::chain(start..MANY, 0..start) {
            if seen >= count {
                self.hand.store(bucket, Relaxed);
                break;
            }
            let here = self.map.remove_in(bucket, |inode, _| {
                seen = seen.wrapping_add(1);
                if !self.watching.load(Acquire) {
                    return false;
                }
                // SAFETY: By the type invariants the inode is valid: the bucket is locked, inside
                // the RCU critical section in which `watching` was seen.
                !unsafe { shim::framewalk_inode_is_mapped(inode as *mut _) }
            });
            removed = removed.wrapping_add(here);
        }
        self.len.fetch_sub(removed as isize, Relaxed);
        removed
    }
}
