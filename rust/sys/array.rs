// SPDX-License-Identifier: GPL-2.0

//! Arrays of any size. The kernel's `Vec` has overflow and bounds checks that end in a panic, and
//! the unwinder's machine code must have none.

use super::{shim, worker};
use core::{
    alloc::Layout,
    ops::{Deref, DerefMut},
    ptr::{self, NonNull},
    slice,
    sync::atomic::AtomicU64,
};
use kernel::alloc::AllocError;

/// Room for `count` elements, which is all zeros if `zeroed`. It dangles if that takes no memory.
#[inline]
fn allocate<T>(count: usize, zeroed: bool) -> Result<NonNull<T>, AllocError> {
    let size = Layout::array::<T>(count).map_err(|_| AllocError)?.size();
    if size == 0 {
        return Ok(NonNull::dangling());
    }
    if !worker::may_allocate(size) {
        return Err(AllocError);
    }
    // SAFETY: Any size may be asked for. The allocator aligns to the largest power of two that
    // divides the size, up to a page, and a type's alignment divides its size.
    NonNull::new(unsafe { shim::framewalk_allocate(size, zeroed) }.cast()).ok_or(AllocError)
}

/// # Safety
///
/// `start` came from `allocate` with that `count`, and is not used again.
#[inline]
unsafe fn free<T>(start: NonNull<T>, count: usize) {
    if count != 0 && size_of::<T>() != 0 {
        // SAFETY: By the safety requirements.
        unsafe { shim::framewalk_free(start.as_ptr().cast()) };
    }
}

/// An array in memory that is charged to the caller's cgroup. It can be dropped in softirq context.
///
/// # Invariants
///
/// `start` came from `allocate` for `capacity` elements. The first `len` are initialised.
pub(crate) struct Array<T: Copy> {
    start: NonNull<T>,
    capacity: usize,
    len: usize,
}

// SAFETY: It owns its elements, and has nothing else.
unsafe impl<T: Copy + Send> Send for Array<T> {}
// SAFETY: A shared reference to it gives only shared references to what it owns.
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
    /// Makes room for `capacity` elements in all.
    #[inline(never)]
    pub(crate) fn reserve(&mut self, capacity: usize) -> Result<(), AllocError> {
        if capacity > self.capacity {
            let start = allocate(capacity, false)?;
            // SAFETY: By the type invariants. The new array is larger, and takes the old one's
            // place.
            unsafe {
                ptr::copy_nonoverlapping(self.start.as_ptr(), start.as_ptr(), self.len);
                free(self.start, self.capacity);
            }
            (self.start, self.capacity) = (start, capacity);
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
            // SAFETY: `index` is below the capacity, for which there is room by the type
            // invariants.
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
        // SAFETY: By the type invariants.
        unsafe { free(self.start, self.capacity) };
    }
}

/// An array of a fixed length that starts as all zeros. Its elements are never dropped.
///
/// # Invariants
///
/// `start` came from `allocate` for `len` elements, which are initialised.
pub(crate) struct Zeroed<T> {
    start: NonNull<T>,
    len: usize,
}

// SAFETY: It owns its elements, and has nothing else.
unsafe impl<T: Send> Send for Zeroed<T> {}
// SAFETY: A shared reference to it gives only shared references to what it owns.
unsafe impl<T: Sync> Sync for Zeroed<T> {}

impl<T> Zeroed<T> {
    /// # Safety
    ///
    /// All zeros are a valid `T`.
    pub(super) unsafe fn new(len: usize) -> Result<Self, AllocError> {
        allocate(len, true).map(|start| Self { start, len })
    }
}

impl Zeroed<AtomicU64> {
    pub(crate) fn words(len: usize) -> Result<Self, AllocError> {
        // SAFETY: Zeros are a valid integer.
        unsafe { Self::new(len) }
    }
}

impl<T> Deref for Zeroed<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: By the type invariants.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> Drop for Zeroed<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariants.
        unsafe { free(self.start, self.len) };
    }
}
