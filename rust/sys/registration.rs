// SPDX-License-Identifier: GPL-2.0

//! The order in which the backend's callbacks are registered, and unregistered.

use super::{
    backend::{instance, Backend, INSTANCE},
    code, port, shim,
};
use core::{
    ptr::{self, NonNull},
    sync::atomic::Ordering,
};
use kernel::{
    bindings,
    error::to_result,
    prelude::*,
    sync::{rcu, Arc},
};

/// Stands for the registered handler that tells walks which code an NMI has interrupted.
struct NmiWatch;

impl Drop for NmiWatch {
    fn drop(&mut self) {
        // SAFETY: One is made only once the handler is registered.
        unsafe { shim::framewalk_unwatch_nmis() };
    }
}

/// Keeps a backend registered. Drop it only when the module exits, or fails to load.
///
/// # Invariants
///
/// `INSTANCE` points into `backend` for as long as `hooks`, `shrinker` or `node` is registered.
pub(crate) struct Registration<B: Backend> {
    backend: Arc<B>,
    _nmis: NmiWatch,
    hooks: Option<port::Hooks>,
    shrinker: *mut bindings::shrinker,
    node: Option<port::Node<B>>,
}

// SAFETY: Any thread may unregister, and `B` is `Send` and `Sync`.
unsafe impl<B: Backend> Send for Registration<B> {}
// SAFETY: Its one method that takes `&self` can be called by any thread.
unsafe impl<B: Backend> Sync for Registration<B> {}

impl<B: Backend> Registration<B> {
    pub(crate) fn new(backend: Arc<B>) -> Result<Self> {
        let instance = Arc::as_ptr(&backend).cast_mut().cast();
        let claim = INSTANCE.compare_exchange(
            ptr::null_mut(),
            instance,
            Ordering::AcqRel,
            Ordering::Relaxed,
        );
        claim.map_err(|_| EBUSY)?;
        // SAFETY: Only the holder of `INSTANCE` comes here, so the shim's handler is not
        // registered.
        to_result(unsafe { shim::framewalk_watch_nmis() })?;
        let mut this = Self {
            backend,
            _nmis: NmiWatch,
            hooks: None,
            shrinker: ptr::null_mut(),
            node: None,
        };
        // SAFETY: `INSTANCE` is a `B`, and stays valid until `drop` has dropped the hooks.
        this.hooks = Some(unsafe { port::Hooks::register::<B>() }?);
        // SAFETY: The hooks tell of inodes, and `drop` clears the flag a grace period before they
        // go.
        unsafe { this.backend.files().set_watching(true) };

        // SAFETY: `INSTANCE` stays valid until `drop` has freed the shrinker.
        this.shrinker = unsafe { shim::framewalk_add_shrinker(Some(count::<B>), Some(scan::<B>)) };
        NonNull::new(this.shrinker).ok_or(ENOMEM)?;

        // It comes last, since an open file would outlive a module that fails to load.
        // SAFETY: `INSTANCE` stays valid until `drop` has dropped the node.
        this.node = Some(unsafe { port::Node::register() }?);
        Ok(this)
    }

    /// Lets tasks sleep inside the module, whose loading must not fail from here on.
    pub(crate) fn commit(&self) {
        code::commit(&*self.backend);
    }
}

impl<B: Backend> Drop for Registration<B> {
    fn drop(&mut self) {
        self.node = None;
        // SAFETY: The shrinker came from the shim, or is null. This waits for its callbacks.
        unsafe { shim::framewalk_remove_shrinker(self.shrinker) };
        // SAFETY: The hooks stay registered for another grace period.
        unsafe { self.backend.files().set_watching(false) };
        rcu::synchronize_rcu();
        self.hooks = None;
        INSTANCE.store(ptr::null_mut(), Ordering::Relaxed);
    }
}

/// # Safety
///
/// It is called as a callback of the shrinker of a `Registration<B>`.
unsafe extern "C" fn count<B: Backend>(
    _: *mut bindings::shrinker,
    _: *mut bindings::shrink_control,
) -> c_ulong {
    // SAFETY: The registration frees its shrinker before it clears `INSTANCE`.
    unsafe { instance::<B>() }.files().len()
}

/// # Safety
///
/// It is called as a callback of the shrinker of a `Registration<B>`.
unsafe extern "C" fn scan<B: Backend>(
    _: *mut bindings::shrinker,
    control: *mut bindings::shrink_control,
) -> c_ulong {
    // SAFETY: The registration frees its shrinker before it clears `INSTANCE`, and the kernel keeps
    // `control` valid during the call.
    unsafe {
        instance::<B>()
            .files()
            .shrink(shim::framewalk_to_scan(control))
    }
}
