// SPDX-License-Identifier: GPL-2.0

//! A growable array for the unwinder. The kernel's `Vec` has overflow and bounds checks that end
//! in a panic, and the unwinder's machine code must have none.

use super::gfp;
use core::{
    alloc::Layout,
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
};
use kernel::alloc::{allocator::KVmalloc, AllocError, Allocator, NumaNode};

/// An array in memory that is charged to the caller's cgroup. It can be dropped in softirq context.
///
/// # Invariants
///
/// `start` points to an array of `capacity` elements from `KVmalloc`, or dangles if that takes no
/// memory. The first `len` are initialised.
pub(crate) struct Array<T: Copy> {
    start: NonNull<T>,
    capacity: usize,
    len: usize,
}

// SAFETY: It owns its elements, and has nothing else.
unsafe impl<T: Copy + Send> Send for Array<T> {}
// SAFETY: As above.
unsafe impl<T: Copy + Sync> Sync for Array<T> {}

impl<T: Copy> Default for Array<T> {
    fn default() -> Self {
        Self {
            start: NonNull::dangling(),
            capacity: 0,
            len: 0,
        }
    }
}

impl<T: Copy> Array<T> {
    #[inline]
    fn layout(capacity: usize) -> Result<Layout, AllocError> {
        Layout::array::<T>(capacity).map_err(|_| AllocError)
    }

    /// Makes room for `capacity` elements in all.
    #[inline(never)]
    pub(crate) fn reserve(&mut self, capacity: usize) -> Result<(), AllocError> {
        if capacity > self.capacity {
            let (layout, old_layout) = (Self::layout(capacity)?, Self::layout(self.capacity)?);
            let (old, any) = (Some(self.start.cast()), NumaNode::NO_NODE);
            // SAFETY: By the type invariants, that is the allocation and its layout.
            let start = unsafe { KVmalloc::realloc(old, layout, old_layout, gfp(), any) }?;
            (self.start, self.capacity) = (start.cast(), capacity);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn push(&mut self, value: T) -> Result<(), AllocError> {
        if self.len == self.capacity {
            self.reserve(self.len.checked_mul(2).ok_or(AllocError)?.max(4))?;
        }
        // SAFETY: There is room for another element.
        unsafe { self.start.add(self.len).write(value) };
        self.len = self.len.wrapping_add(1);
        Ok(())
    }

    /// Appends up to `count` copies of `value`, as far as there is room.
    #[inline]
    pub(crate) fn fill_up(&mut self, count: usize, value: T) {
        let end = self.len.saturating_add(count).min(self.capacity);
        for index in self.len..end {
            // SAFETY: It is below the capacity.
            unsafe { self.start.add(index).write(value) };
        }
        self.len = end;
    }
}

impl<T: Copy> Deref for Array<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: By the type invariants.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Copy> DerefMut for Array<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: By the type invariants.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T: Copy> Drop for Array<T> {
    fn drop(&mut self) {
        if let Ok(layout) = Self::layout(self.capacity) {
            // SAFETY: By the type invariants, that is the allocation and its layout.
            unsafe { KVmalloc::free(self.start.cast(), layout) };
        }
    }
}
