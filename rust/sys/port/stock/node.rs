// SPDX-License-Identifier: GPL-2.0

//! `/dev/framewalk`.

use crate::sys::{
    backend::{self, Backend},
    gfp, shim,
};
use core::{marker::PhantomData, ptr};
use kernel::{error::to_result, prelude::*};

/// Keeps the node registered. There can be only one.
pub(crate) struct Node<B>(PhantomData<B>);

impl<B: Backend> Node<B> {
    /// # Safety
    ///
    /// [`backend::instance`] gives a `B` until this is dropped.
    pub(crate) unsafe fn register() -> Result<Self> {
        let callbacks = shim::framewalk_node {
            open: Some(Self::open),
            ioctl: Some(Self::ioctl),
            release: Some(Self::release),
        };
        // SAFETY: The shim copies the callbacks, and an open file pins the module.
        to_result(unsafe { shim::framewalk_add_node(&callbacks) }).map(|()| Self(PhantomData))
    }

    /// Returns a leaked `KBox<B::Device>`, or an errno as a pointer.
    ///
    /// # Safety
    ///
    /// It is called as the registered node's `open`.
    unsafe extern "C" fn open() -> *mut c_void {
        // SAFETY: The node is registered, and `misc_deregister()` waits for this call.
        match unsafe { backend::open::<B>() }.and_then(|device| Ok(KBox::new(device, gfp())?)) {
            Ok(device) => KBox::into_raw(device).cast(),
            Err(error) => ptr::without_provenance_mut(error.to_errno() as usize),
        }
    }

    /// # Safety
    ///
    /// `device` came from `open`, and has not been released.
    unsafe extern "C" fn ioctl(device: *mut c_void, cmd: c_uint, arg: c_ulong) -> c_long {
        // SAFETY: By the safety requirements.
        let result = B::ioctl(unsafe { &*device.cast() }, cmd, arg);
        result.unwrap_or_else(|error| error.to_errno() as c_long)
    }

    /// # Safety
    ///
    /// `device` came from `open`, and is not used again.
    unsafe extern "C" fn release(device: *mut c_void) {
        // SAFETY: By the safety requirements.
        drop(unsafe { KBox::from_raw(device.cast::<B::Device>()) });
    }
}

impl<B> Drop for Node<B> {
    fn drop(&mut self) {
        // SAFETY: A `Node` is made only once the shim has registered it.
        unsafe { shim::framewalk_remove_node() };
    }
}
