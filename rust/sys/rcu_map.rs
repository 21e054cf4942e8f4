// SPDX-License-Identifier: GPL-2.0

//! A hash map that can be read in NMI.
//!
//! Values are immutable; a writer replaces one with a changed copy. Its locks are the innermost,
//! and nothing is allocated or freed under them, so they can be taken in reclaim.

use super::{array::Zeroed, gfp, gfp_atomic, lock, shim, task};
use core::{
    cell::UnsafeCell,
    marker::PhantomData,
    mem::MaybeUninit,
    ptr::{self, NonNull},
    // The module uses these throughout. Unlike the kernel's, their loads are inlined without
    // link-time optimisation. They only ever meet each other, so the two memory models do not mix.
    sync::atomic::{AtomicBool, AtomicPtr, Ordering},
};
use kernel::{
    alloc::Flags,
    bindings,
    prelude::*,
    sync::{rcu, Arc},
};

/// The buckets of a map that has an entry for each file or process.
pub(super) const MANY: usize = 1 << 14;

/// Spreads keys over `BUCKETS`, a power of two from 2 on.
#[inline(always)]
pub(crate) fn hash<const BUCKETS: usize>(key: usize) -> usize {
    let bits = const { u64::BITS - BUCKETS.ilog2() };
    (key as u64)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .wrapping_shr(bits) as usize
}

/// Proof of being inside an RCU read-side critical section for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct InRcu<'a>(PhantomData<&'a *mut ()>);

impl<'a> InRcu<'a> {
    pub(crate) fn new(_guard: &'a rcu::Guard) -> Self {
        Self(PhantomData)
    }

    /// # Safety
    ///
    /// The caller holds the RCU read lock throughout `'a`.
    pub(super) unsafe fn assume() -> Self {
        Self(PhantomData)
    }
}

#[repr(C)]
struct Node<V> {
    /// A `struct rcu_head`.
    rcu: UnsafeCell<MaybeUninit<[usize; 2]>>,
    next: AtomicPtr<Node<V>>,
    key: usize,
    value: Arc<V>,
}

/// A map from words to `Arc<V>`. A value can be dropped in softirq context.
///
/// # Invariants
///
/// Each bucket is a list of leaked `KBox<Node<V>>`, changed only under the bucket's lock. A node
/// that is unlinked is freed after a grace period.
pub(crate) struct RcuMap<V: Send + Sync + 'static, const BUCKETS: usize = MANY> {
    buckets: Zeroed<AtomicPtr<Node<V>>>,
    /// Some node may be waiting for its grace period.
    has_unlinked: AtomicBool,
}

impl<V: Send + Sync + 'static, const BUCKETS: usize> RcuMap<V, BUCKETS> {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: Zeros are a null pointer.
        let buckets = unsafe { Zeroed::new(BUCKETS) }?;
        let has_unlinked = AtomicBool::new(false);
        Ok(Self {
            buckets,
            has_unlinked,
        })
    }

    #[inline]
    fn bucket_of(&self, key: usize) -> usize {
        hash::<BUCKETS>(key)
    }

    /// The nodes of a bucket, each with the link that points to it.
    #[inline]
    fn nodes<'a>(
        &'a self,
        bucket: usize,
        _rcu: InRcu<'a>,
    ) -> impl Iterator<Item = (&'a AtomicPtr<Node<V>>, &'a Node<V>)> {
        let mut link = self.buckets.get(bucket);
        core::iter::from_fn(move || {
            let from = link?;
            // SAFETY: By the type invariants, a node that is reached under RCU stays valid until
            // the critical section ends.
            let node = unsafe { from.load(Ordering::Acquire).as_ref() }?;
            link = Some(&node.next);
            Some((from, node))
        })
    }

    /// The value for `key`. Any context.
    #[inline]
    pub(crate) fn get<'a>(&'a self, key: usize, rcu: InRcu<'a>) -> Option<&'a Arc<V>> {
        let mut nodes = self.nodes(self.bucket_of(key), rcu);
        nodes
            .find(|(_, node)| node.key == key)
            .map(|(_, node)| &node.value)
    }

    /// All keys and values. Any context.
    #[inline]
    pub(crate) fn iter<'a>(&'a self, rcu: InRcu<'a>) -> impl Iterator<Item = (usize, &'a V)> {
        // With `flat_map`, its users get symbols whose names are too long for objtool.
        let (mut nodes, mut buckets) = (self.nodes(0, rcu), 1..BUCKETS);
        core::iter::from_fn(move || loop {
            match nodes.next() {
                Some((_, node)) => return Some((node.key, &*node.value)),
                None => nodes = self.nodes(buckets.next()?, rcu),
            }
        })
    }

    /// A reference of one's own to the value for `key`.
    pub(crate) fn get_owned(&self, key: usize) -> Option<Arc<V>> {
        self.get(key, InRcu::new(&rcu::read_lock())).cloned()
    }

    /// Runs `f` with the bucket locked.
    fn locked<R>(&self, bucket: usize, f: impl FnOnce(InRcu<'_>) -> R) -> R {
        let guard = rcu::read_lock();
        lock::with(bucket, || f(InRcu::new(&guard)))
    }

    /// Runs `f` on the value for `key`, which cannot be replaced or removed meanwhile.
    pub(crate) fn with_locked<R>(&self, key: usize, f: impl FnOnce(Option<&Arc<V>>) -> R) -> R {
        self.locked(self.bucket_of(key), |rcu| f(self.get(key, rcu)))
    }

    /// Unlinks the node that `link` points to, and puts `replacement` in its place.
    ///
    /// # Safety
    ///
    /// `link` is in a bucket whose lock the caller holds, and points to a node. `replacement` is
    /// that node's successor, or a leaked node that points to it.
    unsafe fn unlink(&self, link: &AtomicPtr<Node<V>>, replacement: *mut Node<V>) {
        /// # Safety
        ///
        /// `head` is in a leaked `Node<V>` that no reader can reach.
        unsafe extern "C" fn free<V>(head: *mut bindings::callback_head) {
            // SAFETY: `head` is the first field of a leaked node, which no reader can still reach.
            drop(unsafe { KBox::from_raw(head.cast::<Node<V>>()) });
        }
        // It is written once, since every walk reads this cache line.
        if !self.has_unlinked.load(Ordering::Relaxed) {
            self.has_unlinked.store(true, Ordering::Relaxed);
        }
        let old = link.load(Ordering::Relaxed);
        link.store(replacement, Ordering::Release);
        // SAFETY: The node is unlinked, so this happens once. The map's drop waits for the
        // callback, so its code is still there.
        unsafe { shim::framewalk_call_rcu(old.cast(), Some(free::<V>)) };
    }

    /// Removes the entries of a bucket for which `doomed`, called under its lock, says so.
    /// Returns how many.
    pub(crate) fn remove_in(
        &self,
        bucket: usize,
        mut doomed: impl FnMut(usize, &V) -> bool,
    ) -> usize {
        let Some(mut link) = self.buckets.get(bucket) else {
            return 0;
        };
        if link.load(Ordering::Relaxed).is_null() {
            return 0;
        }
        self.locked(bucket, |_| {
            let mut removed = 0usize;
            // SAFETY: By the type invariants, nodes are valid while the bucket is locked.
            while let Some(node) = unsafe { link.load(Ordering::Relaxed).as_ref() } {
                if doomed(node.key, &node.value) {
                    // SAFETY: The bucket is locked, and the successor takes the node's place.
                    unsafe { self.unlink(link, node.next.load(Ordering::Relaxed)) };
                    removed = removed.wrapping_add(1);
                } else {
                    link = &node.next;
                }
            }
            removed
        })
    }

    /// Removes the entry for `key`, and returns whether there was one. Does not sleep.
    #[inline]
    pub(crate) fn remove(&self, key: usize) -> bool {
        self.remove_in(self.bucket_of(key), |found, _| found == key) != 0
    }

    /// Gives `key` a value if it has none, and returns whether that was so.
    pub(crate) fn insert(&self, key: usize, value: Arc<V>) -> Result<bool> {
        let is_new = self.get(key, InRcu::new(&rcu::read_lock())).is_none();
        Ok(is_new && self.replace(key, None, value, gfp())?)
    }

    /// As [`Self::insert`], without sleeping.
    pub(crate) fn insert_atomic(&self, key: usize, value: Arc<V>) -> Result<bool> {
        self.replace(key, None, value, gfp_atomic())
    }

    /// Gives `key` the value that `change` makes of its present one, and returns it. `change` may
    /// sleep, and runs again if another writer has come first.
    pub(crate) fn update(
        &self,
        key: usize,
        mut change: impl FnMut(Option<&Arc<V>>) -> Result<Arc<V>>,
    ) -> Result<Arc<V>> {
        loop {
            let seen = self.get_owned(key);
            let value = change(seen.as_ref())?;
            if seen.as_ref().is_some_and(|seen| Arc::ptr_eq(seen, &value))
                || self.replace(key, seen.as_ref(), value.clone(), gfp())?
            {
                return Ok(value);
            }
            task::pause()?;
        }
    }

    /// Gives `key` a value if it still has `expected`, and returns whether it had.
    fn replace(
        &self,
        key: usize,
        expected: Option<&Arc<V>>,
        value: Arc<V>,
        flags: Flags,
    ) -> Result<bool> {
        let (rcu, next) = (UnsafeCell::new(MaybeUninit::zeroed()), AtomicPtr::default());
        let new = KBox::new(
            Node {
                rcu,
                next,
                key,
                value,
            },
            flags,
        )?;
        let bucket = self.bucket_of(key);
        let head = self.buckets.get(bucket).ok_or(EINVAL)?;

        let refused = self.locked(bucket, |rcu| {
            match (
                self.nodes(bucket, rcu).find(|(_, node)| node.key == key),
                expected,
            ) {
                (None, None) => {
                    new.next
                        .store(head.load(Ordering::Relaxed), Ordering::Relaxed);
                    head.store(KBox::into_raw(new), Ordering::Release);
                }
                (Some((link, old)), Some(expected)) if Arc::ptr_eq(&old.value, expected) => {
                    new.next
                        .store(old.next.load(Ordering::Relaxed), Ordering::Relaxed);
                    // SAFETY: The bucket is locked, and `new` points to the successor of `old`.
                    unsafe { self.unlink(link, KBox::into_raw(new)) };
                }
                _ => return Some(new),
            }
            None
        });
        Ok(refused.is_none())
    }

    /// Calls `f`, which may sleep, on the values that are in the map throughout, and perhaps on
    /// others.
    pub(crate) fn for_each(&self, mut f: impl FnMut(&V) -> Result) -> Result {
        for bucket in 0..BUCKETS {
            let mut from = Some(0);
            while let Some(lowest) = from {
                let guard = rcu::read_lock();
                let nodes = self.nodes(bucket, InRcu::new(&guard)).map(|(_, node)| node);
                let next = nodes
                    .filter(|node| node.key >= lowest)
                    .min_by_key(|node| node.key);
                let Some((key, value)) = next.map(|node| (node.key, node.value.clone())) else {
                    break;
                };
                drop(guard);
                f(&value)?;
                from = key.checked_add(1);
            }
        }
        Ok(())
    }
}

impl<V: Send + Sync + 'static, const BUCKETS: usize> Drop for RcuMap<V, BUCKETS> {
    fn drop(&mut self) {
        for bucket in self.buckets.iter() {
            let mut next = bucket.swap(ptr::null_mut(), Ordering::Relaxed);
            while let Some(node) = NonNull::new(next) {
                // SAFETY: It is a leaked node by the type invariants. Readers borrow the map, so
                // there are none.
                let node = unsafe { KBox::from_raw(node.as_ptr()) };
                next = node.next.load(Ordering::Relaxed);
                let _ = task::pause();
            }
        }
        if *self.has_unlinked.get_mut() {
            rcu::rcu_barrier();
        }
    }
}
