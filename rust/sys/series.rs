// SPDX-License-Identifier: GPL-2.0

//! Being the kernel's `unwind_user` backend.

#[cfg(FRAMEWALK_FIRST_SERIES)]
mod first;
#[cfg(not(FRAMEWALK_FIRST_SERIES))]
mod present;

use super::{
    backend::{instance, Backend},
    mm::MmId,
    narrow,
    sample::{self, Request},
    uapi,
    user::Device,
};
use crate::unwind::Address;
use core::{marker::PhantomData, slice};
#[cfg(FRAMEWALK_FIRST_SERIES)]
use first as version;
use kernel::{
    bindings,
    error::to_result,
    fs::File,
    miscdevice::{MiscDevice, MiscDeviceOptions, MiscDeviceRegistration},
    prelude::*,
};
#[cfg(not(FRAMEWALK_FIRST_SERIES))]
use present as version;

pub(super) use bindings::unwind_user_return_address as return_address;
pub(super) use version::{commit, find_mapping, get_mm};

pub(crate) fn kernel_flags() -> u32 {
    if cfg!(CONFIG_UNWIND_USER) {
        0
    } else {
        uapi::FRAMEWALK_KERNEL_NO_DEFERRED
    }
}

/// # Invariants
///
/// The callbacks are registered.
pub(super) struct Hooks(KBox<bindings::unwind_user_backend>);

impl Hooks {
    /// # Safety
    ///
    /// [`instance`] gives a `B` until this is dropped.
    pub(super) unsafe fn register<B: Backend>(module: &'static ThisModule) -> Result<Self> {
        let callbacks = bindings::unwind_user_backend {
            walk: Some(Callbacks::<B>::walk),
            mm_inherit: Some(Callbacks::<B>::mm_inherit),
            mm_exit: Some(Callbacks::<B>::mm_exit),
            inode_gone: Some(Callbacks::<B>::inode_gone),
            ..version::code_callbacks::<B>(module)
        };
        let callbacks = KBox::new(callbacks, GFP_KERNEL)?;
        // SAFETY: `callbacks` stays valid until `drop` has unregistered it.
        to_result(unsafe { bindings::unwind_user_register_backend(&*callbacks) })?;
        Ok(Self(callbacks))
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        // SAFETY: They are registered by the type invariants.
        unsafe { bindings::unwind_user_unregister_backend(&*self.0) };
    }
}

/// The functions that C calls. Each may be called only as the callback of its name, and only while
/// `Hooks` has it registered.
struct Callbacks<B>(PhantomData<B>);

#[allow(clippy::missing_safety_doc, reason = "the type has it for all")]
impl<B: Backend> Callbacks<B> {
    unsafe extern "C" fn walk(raw: *mut bindings::unwind_user_walk) {
        // SAFETY: The request is valid, and this callback's alone.
        let raw = unsafe { &mut *raw };
        // SAFETY: So is its callchain, whose entries have 64 bits.
        let entries =
            unsafe { slice::from_raw_parts_mut(raw.entries.cast(), raw.max_entries as usize) };
        let Some((&mut ip, free)) = entries.split_first_mut() else {
            return;
        };
        let request = Request {
            regs: raw.regs.cast(),
            ip: Address(ip),
            compat: raw.ws == 4,
            at_function_start: raw.at_function_start,
            may_fault: raw.may_fault,
        };
        // SAFETY: This is the callback, which runs in the context that `serve` asks for.
        match unsafe { sample::serve(instance::<B>(), request, free) } {
            Ok(count) => raw.nr = (count as u32).wrapping_add(1),
            Err(fault) => raw.fault_addr = narrow(fault.0),
        }
    }

    unsafe extern "C" fn mm_inherit(
        mm: *mut bindings::mm_struct,
        old: *mut bindings::mm_struct,
        exec: bool,
    ) {
        // SAFETY: This is a callback.
        unsafe { instance::<B>() }.mm_inherit(MmId(mm.addr()), MmId(old.addr()), exec);
    }

    unsafe extern "C" fn mm_exit(mm: *mut bindings::mm_struct) {
        // SAFETY: This is a callback.
        unsafe { instance::<B>() }.mm_exit(MmId(mm.addr()));
    }

    unsafe extern "C" fn inode_gone(inode: *mut bindings::inode) {
        // SAFETY: This is a callback.
        unsafe { instance::<B>() }.files().inode_gone(inode);
    }
}

/// Keeps `/dev/framewalk` registered.
pub(crate) struct Node<D: Device>(
    #[allow(dead_code, reason = "it is kept to be dropped")]
    Pin<KBox<MiscDeviceRegistration<Misc<D>>>>,
);

impl<D: Device> Node<D> {
    pub(crate) fn register() -> Result<Self> {
        let options = MiscDeviceOptions { name: c"framewalk" };
        KBox::pin_init(MiscDeviceRegistration::register(options), GFP_KERNEL).map(Self)
    }
}

struct Misc<D>(PhantomData<D>);

#[vtable]
impl<D: Device> MiscDevice for Misc<D> {
    type Ptr = KBox<D>;

    fn open(_file: &File, _misc: &MiscDeviceRegistration<Self>) -> Result<KBox<D>> {
        Ok(KBox::new(D::open()?, GFP_KERNEL_ACCOUNT)?)
    }

    fn ioctl(device: &D, _file: &File, cmd: u32, arg: usize) -> Result<isize> {
        device.ioctl(cmd, arg)
    }
}
