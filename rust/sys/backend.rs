// SPDX-License-Identifier: GPL-2.0

//! Being the kernel's `unwind_user` backend.

use super::{
    inode_map::InodeMap,
    mm::{Mapping, MmId},
    rcu_map::InRcu,
    sample::{self, Sample},
};
use crate::{state::State, unwind::Address};
use core::{
    marker::PhantomData,
    ptr::{self, NonNull},
    sync::atomic::{AtomicPtr, Ordering},
};
use kernel::{
    bindings,
    error::to_result,
    fs::File,
    prelude::*,
    sync::{rcu, Arc, ArcBorrow},
};

/// The callbacks of `struct unwind_user_backend`.
pub(crate) trait Backend: Send + Sync + 'static {
    /// What it keeps about a file.
    type File: Send + Sync + 'static;

    /// Its files. They are removed with their inodes, and unused ones under memory pressure.
    fn files(&self) -> &InodeMap<Self::File>;

    /// Stores return addresses and counts them, or names an address to fault in. Any context.
    fn walk(&self, sample: &Sample<'_>, entries: &mut [u64]) -> Result<usize, Address>;

    /// `mm` takes over from `old`, by fork or exec. May sleep.
    fn mm_inherit(&self, mm: MmId, old: MmId, exec: bool);

    /// `mm` is gone. Must not sleep.
    fn mm_exit(&self, mm: MmId);

    /// A part of `file` has become executable. Returns whether to call [`Self::file_load`]. Must
    /// not sleep.
    fn file_mapped(&self, file: &File, mapping: &Mapping, rcu: InRcu<'_>) -> bool;

    /// The task that made `mapping` is about to return to user mode. May sleep.
    fn file_load(&self, file: &File, mapping: &Mapping);
}

/// The `B` of the one `Registration<B>`, or null. The C callbacks have no argument for it.
static INSTANCE: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// Keeps a backend registered. Drop it only when the module exits.
///
/// # Invariants
///
/// `INSTANCE` points into `backend`, and `callbacks` and `shrinker` are registered.
pub(crate) struct Registration<B: Backend> {
    backend: Arc<B>,
    callbacks: KBox<bindings::unwind_user_backend>,
    shrinker: Option<NonNull<bindings::shrinker>>,
}

// SAFETY: Any thread may unregister, and `B` is `Send` and `Sync`.
unsafe impl<B: Backend> Send for Registration<B> {}
// SAFETY: It has no methods that take `&self`.
unsafe impl<B: Backend> Sync for Registration<B> {}

impl<B: Backend> Registration<B> {
    pub(crate) fn new(backend: Arc<B>, module: &'static ThisModule) -> Result<Self> {
        let callbacks = bindings::unwind_user_backend {
            walk: Some(Callbacks::<B>::walk),
            mm_inherit: Some(Callbacks::<B>::mm_inherit),
            mm_exit: Some(Callbacks::<B>::mm_exit),
            file_mapped: Some(Callbacks::<B>::file_mapped),
            file_load: Some(Callbacks::<B>::file_load),
            inode_gone: Some(Callbacks::<B>::inode_gone),
            owner: module.as_ptr(),
        };
        let callbacks = KBox::new(callbacks, GFP_KERNEL)?;

        let instance = Arc::as_ptr(&backend).cast_mut().cast();
        let claim = INSTANCE.compare_exchange(
            ptr::null_mut(),
            instance,
            Ordering::AcqRel,
            Ordering::Relaxed,
        );
        claim.map_err(|_| EBUSY)?;
        // SAFETY: `callbacks` and `INSTANCE` stay valid until `drop` has unregistered them.
        to_result(unsafe { bindings::unwind_user_register_backend(&*callbacks) })
            .inspect_err(|_| INSTANCE.store(ptr::null_mut(), Ordering::Relaxed))?;
        // SAFETY: `inode_gone` is registered, and `drop` clears the flag in time.
        unsafe { backend.files().set_watching(true) };

        let mut this = Self {
            backend,
            callbacks,
            shrinker: None,
        };
        // SAFETY: The name is a format string that takes no arguments.
        let shrinker = unsafe { bindings::shrinker_alloc(0, c"framewalk".as_char_ptr()) };
        this.shrinker = Some(NonNull::new(shrinker).ok_or(ENOMEM)?);

        // SAFETY: The shrinker is valid, and not yet known to anybody else.
        unsafe {
            (*shrinker).count_objects = Some(Callbacks::<B>::count_objects);
            (*shrinker).scan_objects = Some(Callbacks::<B>::scan_objects);
            bindings::shrinker_register(shrinker);
        }
        Ok(this)
    }
}

impl<B: Backend> Drop for Registration<B> {
    fn drop(&mut self) {
        // SAFETY: It came from shrinker_alloc(), or is null. This waits for its callbacks.
        unsafe { bindings::shrinker_free(self.shrinker.map_or(ptr::null_mut(), NonNull::as_ptr)) };
        // SAFETY: The backend stays registered for another grace period.
        unsafe { self.backend.files().set_watching(false) };
        rcu::synchronize_rcu();
        // SAFETY: They are registered by the type invariants.
        unsafe { bindings::unwind_user_unregister_backend(&*self.callbacks) };
        INSTANCE.store(ptr::null_mut(), Ordering::Relaxed);
        rcu::synchronize_rcu();
    }
}

/// The backend, while it is registered.
pub(crate) fn registered() -> Option<Arc<State>> {
    let _guard = rcu::read_lock();
    let instance = NonNull::new(INSTANCE.load(Ordering::Acquire))?;
    // SAFETY: `State` is this module's only backend. Its registration holds a reference until a
    // grace period after it has cleared `INSTANCE`.
    Some(unsafe { ArcBorrow::from_raw(instance.cast::<State>().as_ptr()) }.into())
}

/// The functions that C calls. Each may be called only as the callback of its name, and only while
/// a `Registration<B>` has it registered.
struct Callbacks<B>(PhantomData<B>);

#[allow(clippy::missing_safety_doc, reason = "the type has it for all")]
impl<B: Backend> Callbacks<B> {
    /// # Safety
    ///
    /// The caller is one of the callbacks, and `'a` ends with it.
    #[inline(always)]
    unsafe fn backend<'a>() -> &'a B {
        // SAFETY: By the invariants of `Registration`. `file_load` can outlast the unregistering
        // of a backend, but pins the module, whose exit is the only place for that.
        unsafe { &*INSTANCE.load(Ordering::Relaxed).cast() }
    }

    unsafe extern "C" fn walk(request: *mut bindings::unwind_user_walk) {
        // SAFETY: This is the callback, with its argument.
        unsafe {
            sample::serve(request, |sample, entries| {
                Self::backend().walk(sample, entries)
            })
        }
    }

    unsafe extern "C" fn mm_inherit(
        mm: *mut bindings::mm_struct,
        old: *mut bindings::mm_struct,
        exec: bool,
    ) {
        // SAFETY: This is a callback.
        unsafe { Self::backend() }.mm_inherit(MmId(mm.addr()), MmId(old.addr()), exec);
    }

    unsafe extern "C" fn mm_exit(mm: *mut bindings::mm_struct) {
        // SAFETY: This is a callback.
        unsafe { Self::backend() }.mm_exit(MmId(mm.addr()));
    }

    unsafe extern "C" fn file_mapped(
        file: *mut bindings::file,
        mapping: *const bindings::unwind_user_mapping,
    ) -> bool {
        // SAFETY: This is a callback. It runs under RCU, with arguments that are valid until it
        // returns. The file's position is never used.
        unsafe {
            let (file, mapping) = (File::from_raw_file(file), Mapping::from_raw(&*mapping));
            Self::backend().file_mapped(file, &mapping, InRcu::assume())
        }
    }

    unsafe extern "C" fn file_load(
        file: *mut bindings::file,
        mapping: *const bindings::unwind_user_mapping,
    ) {
        // SAFETY: This is a callback, with arguments that are valid until it returns. The file's
        // position is never used.
        unsafe {
            Self::backend().file_load(File::from_raw_file(file), &Mapping::from_raw(&*mapping))
        }
    }

    unsafe extern "C" fn inode_gone(inode: *mut bindings::inode) {
        // SAFETY: This is a callback.
        unsafe { Self::backend() }.files().inode_gone(inode);
    }

    unsafe extern "C" fn count_objects(
        _: *mut bindings::shrinker,
        _: *mut bindings::shrink_control,
    ) -> c_ulong {
        // SAFETY: This is a callback.
        unsafe { Self::backend() }.files().len()
    }

    unsafe extern "C" fn scan_objects(
        _: *mut bindings::shrinker,
        control: *mut bindings::shrink_control,
    ) -> c_ulong {
        // SAFETY: This is a callback, with an argument that is valid until it returns.
        unsafe { Self::backend().files().shrink((*control).nr_to_scan) }
    }
}
