// SPDX-License-Identifier: GPL-2.0

//! What the kernel asks of the module, and how its callbacks find the module.

use super::{
    inode_map::InodeMap,
    mm::{MappedRange, MmId, Object},
    rcu_map::InRcu,
    sample::Sample,
};
use crate::unwind::Address;
use core::{
    mem::ManuallyDrop,
    ptr,
    sync::atomic::{AtomicPtr, Ordering},
};
use kernel::{fs::File, prelude::*, sync::Arc};

/// What the kernel asks of the module, and tells it.
pub(crate) trait Backend: Send + Sync + Sized + 'static {
    /// What it keeps about a file.
    type File: Send + Sync + 'static;

    /// An open file of `/dev/framewalk`. It is dropped when the file is closed.
    type Device: Send + Sync + 'static;
    #[cfg(FRAMEWALK_STOCK)]
    const ON_CHANGE_OF_MAPPINGS: fn(MmId);

    /// The device is being opened. May sleep.
    fn open(this: Arc<Self>) -> Result<Self::Device>;

    /// Serves an ioctl. May sleep.
    fn ioctl(device: &Self::Device, cmd: u32, arg: usize) -> Result<isize>;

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
    fn file_mapped(&self, file: &File, mapping: &MappedRange, rcu: InRcu<'_>) -> bool;

    /// The task that made `mapping` is about to return to user mode. May sleep.
    fn file_load(&self, file: &File, mapping: &MappedRange);

    /// Mappings of `object` are of the vDSO `image`. It can be told more than once. May sleep.
    fn vdso_found(&self, object: Object, image: &'static [u8]);
}

/// The `B` of the one `Registration<B>`, or null. The C callbacks have no argument for it.
///
/// The registration sets it before it registers any callback, and clears it after the last has
/// returned. Meanwhile it points into an `Arc<B>` that the registration owns.
pub(super) static INSTANCE: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// # Safety
///
/// The caller is a callback that a `Registration<B>` has registered, or pins the module, whose exit
/// is the only place to drop that. `'a` ends with the caller.
#[inline(always)]
pub(super) unsafe fn instance<'a, B: Backend>() -> &'a B {
    // SAFETY: By the safety requirements the registration exists, so `INSTANCE` points to its `B`.
    unsafe { &*INSTANCE.load(Ordering::Relaxed).cast() }
}

/// Has the backend open the device.
///
/// # Safety
///
/// The caller is a callback that a `Registration<B>` has registered.
pub(super) unsafe fn open<B: Backend>() -> Result<B::Device> {
    let instance = INSTANCE.load(Ordering::Relaxed).cast::<B>();
    // SAFETY: By the safety requirements the registration exists, so `INSTANCE` points into its
    // `Arc<B>`. That reference is only borrowed.
    let borrowed = ManuallyDrop::new(unsafe { Arc::from_raw(instance) });
    B::open(Arc::clone(&borrowed))
}
