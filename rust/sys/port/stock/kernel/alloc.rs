// SPDX-License-Identifier: GPL-2.0

//! Boxes and vectors whose allocations can fail.

use crate::bindings;
use core::{
    alloc::Layout,
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
    ptr::{self, NonNull},
    slice,
};

#[derive(Clone, Copy, Debug)]
pub struct AllocError;

/// A `gfp_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Flags(u32);

/// Room for `count` elements, which is never less than a byte.
fn allocate<T>(count: usize, flags: Flags) -> Result<NonNull<T>, AllocError> {
    let layout = Layout::array::<T>(count).map_err(|_| AllocError)?;
    // SAFETY: Any size may be asked for. kmalloc() aligns to the largest power of two that divides
    // the size, as the type's alignment does.
    let memory = unsafe { bindings::framewalk_kmalloc(layout.size().max(layout.align()), flags.0) };
    NonNull::new(memory.cast()).ok_or(AllocError)
}

/// # Invariants
///
/// It points to an initialised `T` from `allocate`.
pub struct KBox<T>(NonNull<T>);

// SAFETY: It owns a `T`, and has nothing else.
unsafe impl<T: Send> Send for KBox<T> {}
// SAFETY: A shared reference to it gives only shared references to what it owns.
unsafe impl<T: Sync> Sync for KBox<T> {}

impl<T> KBox<T> {
    pub fn new(value: T, flags: Flags) -> Result<Self, AllocError> {
        let place = allocate(1, flags)?;
        // SAFETY: There is room for a `T`.
        unsafe { place.write(value) };
        Ok(Self(place))
    }

    pub fn into_raw(this: Self) -> *mut T {
        ManuallyDrop::new(this).0.as_ptr()
    }

    pub unsafe fn from_raw(raw: *mut T) -> Self {
        // SAFETY: The caller has it from `into_raw`.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }
}

impl<T> Deref for KBox<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the type invariants.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Drop for KBox<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariants.
        unsafe {
            self.0.drop_in_place();
            bindings::framewalk_kfree(self.0.as_ptr().cast());
        }
    }
}

/// # Invariants
///
/// Unless `capacity` is 0, `start` came from `allocate` for so many elements. The first `len` are
/// initialised.
pub struct KVec<T> {
    start: NonNull<T>,
    capacity: usize,
    len: usize,
}

// SAFETY: It owns its elements, and has nothing else.
unsafe impl<T: Send> Send for KVec<T> {}
// SAFETY: A shared reference to it gives only shared references to what it owns.
unsafe impl<T: Sync> Sync for KVec<T> {}

impl<T> Default for KVec<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> KVec<T> {
    pub const fn new() -> Self {
        Self {
            start: NonNull::dangling(),
            capacity: 0,
            len: 0,
        }
    }

    pub fn with_capacity(capacity: usize, flags: Flags) -> Result<Self, AllocError> {
        let mut this = Self::new();
        this.reserve(capacity, flags)?;
        Ok(this)
    }

    fn reserve(&mut self, more: usize, flags: Flags) -> Result<(), AllocError> {
        let needed = self.len.checked_add(more).ok_or(AllocError)?;
        if needed > self.capacity {
            let capacity = needed.max(self.capacity.saturating_mul(2));
            let (start, len) = (allocate::<T>(capacity, flags)?, self.len);
            // SAFETY: By the type invariants. The elements move, and the old array forgets them.
            unsafe { ptr::copy_nonoverlapping(self.start.as_ptr(), start.as_ptr(), len) };
            self.len = 0;
            *self = Self {
                start,
                capacity,
                len,
            };
        }
        Ok(())
    }

    pub fn push(&mut self, value: T, flags: Flags) -> Result<(), AllocError> {
        self.reserve(1, flags)?;
        // SAFETY: There is room for another element.
        unsafe { self.start.add(self.len).write(value) };
        self.len = self.len.wrapping_add(1);
        Ok(())
    }
}

impl<T: Clone> KVec<T> {
    pub fn extend_from_slice(&mut self, values: &[T], flags: Flags) -> Result<(), AllocError> {
        self.reserve(values.len(), flags)?;
        let mut values = values.iter();
        values.try_for_each(|value| self.push(value.clone(), flags))
    }
}

impl<T> Deref for KVec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: By the type invariants.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for KVec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: By the type invariants.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T> Drop for KVec<T> {
    fn drop(&mut self) {
        if self.capacity != 0 {
            // SAFETY: By the type invariants.
            unsafe {
                ptr::drop_in_place::<[T]>(&mut **self);
                bindings::framewalk_kfree(self.start.as_ptr().cast());
            }
        }
    }
}
