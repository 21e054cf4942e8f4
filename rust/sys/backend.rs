// SPDX-License-Identifier: GPL-2.0

//! Being the kernel's walker of user stacks.

use super::{
    inode_map::InodeMap,
    mm::{Mapping, MmId, Object},
    port,
    rcu_map::InRcu,
    sample::Sample,
    shim,
};
use crate::{state::State, unwind::Address};
use core::{
    mem::ManuallyDrop,
    ptr::{self, NonNull},
    sync::atomic::{AtomicPtr, Ordering},
};
use kernel::{
    bindings,
    fs::File,
    prelude::*,
    sync::{rcu, Arc},
};

/// What the kernel asks of the module, and tells it.
pub(crate) trait Backend: Send + Sync + 'static {
    /// What it keeps about a file.
    type File: Send + Sync + 'static;

    /// Its files. They are removed with their inodes, and unused ones under memory pressure.
    fn files(&self) -> &InodeMap<Self::File>;

    /// Stores return addresses and counts them, or names an address to fault in. Any context.
    fn walk(&self, sample: &Sample<'_>, entries: &mut [u64]) -> Result<usize, Address>;

    /// `mm` takes over from `old`, by fork or exec. Must not sleep.
    fn mm_inherit(&self, mm: MmId, old: MmId, exec: bool);

    /// `mm` is gone. Must not sleep.
    fn mm_exit(&self, mm: MmId);

    /// A part of `file` has become executable. Returns whether to call [`Self::file_load`]. Must
    /// not sleep.
    fn file_mapped(&self, file: &File, mapping: &Mapping, rcu: InRcu<'_>) -> bool;

    /// The task that made `mapping` is about to return to user mode. May sleep.
    fn file_load(&self, file: &File, mapping: &Mapping);

    /// Mappings of `object` are of the vDSO `image`. It can be told more than once. May sleep.
    fn vdso_found(&self, object: Object, image: &'static [u8]);
}

/// The `B` of the one `Registration<B>`, or null. The C callbacks have no argument for it.
static INSTANCE: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// Keeps a backend registered. Drop it only when the module exits, or fails to load.
///
/// # Invariants
///
/// `INSTANCE` points into `backend`, and `hooks` and `shrinker` are registered.
pub(crate) struct Registration<B: Backend> {
    backend: Arc<B>,
    hooks: Option<port::Hooks>,
    shrinker: *mut bindings::shrinker,
}

// SAFETY: Any thread may unregister, and `B` is `Send` and `Sync`.
unsafe impl<B: Backend> Send for Registration<B> {}
// SAFETY: Its one method that takes `&self` can be called by any thread.
unsafe impl<B: Backend> Sync for Registration<B> {}

impl<B: Backend> Registration<B> {
    pub(crate) fn new(backend: Arc<B>, module: &'static ThisModule) -> Result<Self> {
        let instance = Arc::as_ptr(&backend).cast_mut().cast();
        let claim = INSTANCE.compare_exchange(
            ptr::null_mut(),
            instance,
            Ordering::AcqRel,
            Ordering::Relaxed,
        );
        claim.map_err(|_| EBUSY)?;
        let mut this = Self {
            backend,
            hooks: None,
            shrinker: ptr::null_mut(),
        };
        // SAFETY: `INSTANCE` is a `B`, and stays valid until `drop` has dropped the hooks.
        this.hooks = Some(unsafe { port::Hooks::register::<B>(module) }?);
        // SAFETY: The hooks tell of inodes, and `drop` clears the flag in time.
        unsafe { this.backend.files().set_watching(true) };

        // SAFETY: `INSTANCE` stays valid until `drop` has freed the shrinker.
        this.shrinker = unsafe { shim::framewalk_add_shrinker(Some(count::<B>), Some(scan::<B>)) };
        NonNull::new(this.shrinker).map(|_| this).ok_or(ENOMEM)
    }

    /// Lets tasks sleep inside the module, whose loading must not fail from here on.
    pub(crate) fn commit(&self) {
        port::commit(&*self.backend);
    }
}

impl<B: Backend> Drop for Registration<B> {
    fn drop(&mut self) {
        // SAFETY: It came from the shim, or is null. This waits for its callbacks.
        unsafe { shim::framewalk_remove_shrinker(self.shrinker) };
        // SAFETY: The hooks stay registered for another grace period.
        unsafe { self.backend.files().set_watching(false) };
        rcu::synchronize_rcu();
        self.hooks = None;
        INSTANCE.store(ptr::null_mut(), Ordering::Relaxed);
        rcu::synchronize_rcu();
    }
}

/// The backend, while it is registered.
pub(crate) fn registered() -> Option<Arc<State>> {
    let _guard = rcu::read_lock();
    let instance = NonNull::new(INSTANCE.load(Ordering::Acquire))?;
    // SAFETY: `State` is this module's only backend. Its registration holds a reference until a
    // grace period after it has cleared `INSTANCE`, and that reference is only borrowed.
    let borrowed = ManuallyDrop::new(unsafe { Arc::from_raw(instance.cast::<State>().as_ptr()) });
    Some(Arc::clone(&borrowed))
}

/// # Safety
///
/// The caller is a callback that a `Registration<B>` has registered, or pins the module, whose exit
/// is the only place to drop that. `'a` ends with the caller.
#[inline(always)]
pub(super) unsafe fn instance<'a, B: Backend>() -> &'a B {
    // SAFETY: By the invariants of `Registration`.
    unsafe { &*INSTANCE.load(Ordering::Relaxed).cast() }
}

/// # Safety
///
/// It is called as the shrinker's callback.
unsafe extern "C" fn count<B: Backend>(
    _: *mut bindings::shrinker,
    _: *mut bindings::shrink_control,
) -> c_ulong {
    // SAFETY: This is a callback.
    unsafe { instance::<B>() }.files().len()
}

/// # Safety
///
/// It is called as the shrinker's callback.
unsafe extern "C" fn scan<B: Backend>(
    _: *mut bindings::shrinker,
    control: *mut bindings::shrink_control,
) -> c_ulong {
    // SAFETY: This is a callback, with an argument that is valid until it returns.
    unsafe {
        instance::<B>()
            .files()
            .shrink(shim::framewalk_to_scan(control))
    }
}
