// SPDX-License-Identifier: GPL-2.0

//! Counted references, and RCU.

use crate::alloc::{AllocError, Flags, KBox};
use core::{
    mem::offset_of,
    ops::Deref,
    ptr::NonNull,
    sync::atomic::{fence, AtomicU64, Ordering},
};

struct Counted<T> {
    /// It is too wide to overflow.
    references: AtomicU64,
    value: T,
}

/// # Invariants
///
/// It points to a leaked `KBox`, and is one of its `references`.
pub struct Arc<T>(NonNull<Counted<T>>);

// SAFETY: Any thread that has one can borrow the value, or be the one to drop it.
unsafe impl<T: Send + Sync> Send for Arc<T> {}
// SAFETY: A shared one can be cloned, which gives its thread what `Send` would.
unsafe impl<T: Send + Sync> Sync for Arc<T> {}

impl<T> Arc<T> {
    pub fn new(value: T, flags: Flags) -> Result<Self, AllocError> {
        let references = AtomicU64::new(1);
        let counted = KBox::into_raw(KBox::new(Counted { references, value }, flags)?);
        NonNull::new(counted).map(Self).ok_or(AllocError)
    }

    fn counted(&self) -> &Counted<T> {
        // SAFETY: By the type invariants.
        unsafe { self.0.as_ref() }
    }

    pub fn as_ptr(this: &Self) -> *const T {
        // SAFETY: By the type invariants.
        unsafe { &raw const (*this.0.as_ptr()).value }
    }

    pub unsafe fn from_raw(value: *const T) -> Self {
        // SAFETY: The caller has the pointer from an `Arc`, and gives up a reference.
        Self(unsafe {
            let counted = value.byte_sub(offset_of!(Counted<T>, value));
            NonNull::new_unchecked(counted.cast_mut().cast())
        })
    }

    pub fn ptr_eq(this: &Self, other: &Self) -> bool {
        this.0 == other.0
    }

    #[inline(never)]
    fn free(&mut self) {
        fence(Ordering::Acquire);
        // SAFETY: The last reference is being dropped.
        drop(unsafe { KBox::from_raw(self.0.as_ptr()) });
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        self.counted().references.fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl<T> Drop for Arc<T> {
    fn drop(&mut self) {
        if self.counted().references.fetch_sub(1, Ordering::Release) == 1 {
            self.free();
        }
    }
}

pub mod aref {
    use core::{ops::Deref, ptr::NonNull};

    pub unsafe trait AlwaysRefCounted {
        fn inc_ref(&self);
        unsafe fn dec_ref(this: NonNull<Self>);
    }

    /// # Invariants
    ///
    /// It owns a reference to the object.
    pub struct ARef<T: AlwaysRefCounted>(NonNull<T>);

    // SAFETY: Any thread can use the object, and drop a reference to it.
    unsafe impl<T: AlwaysRefCounted + Send + Sync> Send for ARef<T> {}
    // SAFETY: A shared one can be cloned, which gives its thread what `Send` would.
    unsafe impl<T: AlwaysRefCounted + Send + Sync> Sync for ARef<T> {}

    impl<T: AlwaysRefCounted> ARef<T> {
        pub unsafe fn from_raw(object: NonNull<T>) -> Self {
            Self(object)
        }
    }

    impl<T: AlwaysRefCounted> From<&T> for ARef<T> {
        fn from(object: &T) -> Self {
            object.inc_ref();
            Self(object.into())
        }
    }

    impl<T: AlwaysRefCounted> Clone for ARef<T> {
        fn clone(&self) -> Self {
            Self::from(&**self)
        }
    }

    impl<T: AlwaysRefCounted> Deref for ARef<T> {
        type Target = T;

        fn deref(&self) -> &T {
            // SAFETY: By the type invariants.
            unsafe { self.0.as_ref() }
        }
    }

    impl<T: AlwaysRefCounted> Drop for ARef<T> {
        fn drop(&mut self) {
            // SAFETY: By the type invariants.
            unsafe { T::dec_ref(self.0) };
        }
    }
}

pub mod rcu {
    use crate::bindings;
    use core::marker::PhantomData;

    /// # Invariants
    ///
    /// Its task, which it cannot leave, holds the read lock.
    pub struct Guard(PhantomData<*mut ()>);

    pub fn read_lock() -> Guard {
        // SAFETY: Any context may take the read lock, and the guard releases it.
        unsafe { bindings::framewalk_rcu_read_lock() };
        Guard(PhantomData)
    }

    impl Drop for Guard {
        fn drop(&mut self) {
            // SAFETY: By the type invariants.
            unsafe { bindings::framewalk_rcu_read_unlock() };
        }
    }

    pub fn synchronize_rcu() {
        // SAFETY: It only sleeps, and touches no memory of the caller.
        unsafe { bindings::framewalk_synchronize_rcu() };
    }

    pub fn rcu_barrier() {
        // SAFETY: It only sleeps, and touches no memory of the caller.
        unsafe { bindings::framewalk_rcu_barrier() };
    }
}
