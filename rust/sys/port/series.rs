// SPDX-License-Identifier: GPL-2.0

//! Being the kernel's `unwind_user` backend.

use crate::sys::{
    backend::{self, instance, Backend},
    code,
    mm::{Access, MmId},
    pid::{self, Pid, Target},
    sample::{self, WalkRequest},
    shim, uapi,
    user::narrow,
};
use core::{marker::PhantomData, slice};
use kernel::{
    bindings,
    error::to_result,
    fs::File,
    miscdevice::{MiscDevice, MiscDeviceOptions, MiscDeviceRegistration},
    prelude::*,
};

pub(crate) fn get_target(pidfd: i32, access: Access) -> Result<Target> {
    // SAFETY: The kernel checks the descriptor, and returns a reference to a pid or an error.
    let checked_thread = || unsafe {
        Pid::from_raw(bindings::unwind_user_check_access(pidfd, access == Access::Modify).cast())
    };
    // The thread can end, and another thread can put another process behind the descriptor.
    pid::checked_target(checked_thread, |thread| {
        let is_same = checked_thread()?.as_ptr() == thread.as_ptr();
        is_same.then_some(()).ok_or(EAGAIN)
    })
}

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
pub(crate) struct Hooks(KBox<bindings::unwind_user_backend>);

impl Hooks {
    /// # Safety
    ///
    /// [`instance`] gives a `B` until this is dropped.
    pub(crate) unsafe fn register<B: Backend>() -> Result<Self> {
        let callbacks = bindings::unwind_user_backend {
            walk: Some(Callbacks::<B>::walk),
            mm_inherit: Some(Callbacks::<B>::mm_inherit),
            mm_exit: Some(Callbacks::<B>::mm_exit),
            inode_gone: Some(Callbacks::<B>::inode_gone),
            code_mapped: Some(Callbacks::<B>::code_mapped),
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
        // SAFETY: The shim only sleeps, which the module's exit and its failed start may do.
        unsafe { shim::framewalk_wait_for_task_work() };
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
        let request = WalkRequest {
            regs: raw.regs.cast(),
            compat: raw.ws == 4,
            at_function_start: raw.at_function_start,
            may_fault: raw.may_fault,
        };
        // SAFETY: `Hooks` is registered, so `instance` is valid.
        let backend = unsafe { instance::<B>() };
        // SAFETY: The kernel calls this under RCU, with preemption and page faults off, and with
        // the current task's registers.
        match unsafe { sample::serve(request, entries, |sample, free| backend.walk(sample, free)) }
        {
            Ok(count) => raw.nr = count as u32,
            Err(fault) => raw.fault_addr = narrow(fault.0),
        }
    }

    unsafe extern "C" fn mm_inherit(
        mm: *mut bindings::mm_struct,
        old: *mut bindings::mm_struct,
        exec: bool,
    ) {
        // SAFETY: `Hooks` is registered, so `instance` is valid.
        unsafe { instance::<B>() }.mm_inherit(MmId(mm.addr()), MmId(old.addr()), exec);
    }

    unsafe extern "C" fn mm_exit(mm: *mut bindings::mm_struct) {
        // SAFETY: `Hooks` is registered, so `instance` is valid.
        unsafe { instance::<B>() }.mm_exit(MmId(mm.addr()));
    }

    unsafe extern "C" fn code_mapped(vma: *mut bindings::vm_area_struct) {
        // SAFETY: `Hooks` is registered, and the kernel holds the mmap lock of `vma`.
        unsafe { code::mapped::<B>(vma.cast()) }
    }

    unsafe extern "C" fn inode_gone(inode: *mut bindings::inode) {
        // SAFETY: `Hooks` is registered, so `instance` is valid.
        unsafe { instance::<B>() }.files().inode_gone(inode);
    }
}

/// Keeps `/dev/framewalk` registered.
pub(crate) struct Node<B: Backend>(
    #[allow(dead_code, reason = "it is kept to be dropped")]
    Pin<KBox<MiscDeviceRegistration<Misc<B>>>>,
);

impl<B: Backend> Node<B> {
    /// # Safety
    ///
    /// [`instance`] gives a `B` until this is dropped.
    pub(crate) unsafe fn register() -> Result<Self> {
        let options = MiscDeviceOptions { name: c"framewalk" };
        KBox::pin_init(MiscDeviceRegistration::register(options), GFP_KERNEL).map(Self)
    }
}

struct Misc<B>(PhantomData<B>);

#[vtable]
impl<B: Backend> MiscDevice for Misc<B> {
    type Ptr = KBox<B::Device>;

    fn open(_file: &File, _misc: &MiscDeviceRegistration<Self>) -> Result<Self::Ptr> {
        // SAFETY: Only a `Node<B>` registers this, and `misc_deregister()` waits for it.
        let device = unsafe { backend::open::<B>() }?;
        Ok(KBox::new(device, GFP_KERNEL_ACCOUNT)?)
    }

    fn ioctl(device: &B::Device, _file: &File, cmd: u32, arg: usize) -> Result<isize> {
        B::ioctl(device, cmd, arg)
    }
}
