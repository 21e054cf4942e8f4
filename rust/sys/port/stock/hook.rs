// SPDX-License-Identifier: GPL-2.0

//! Hooks on the kernel's functions, and what to tell the user when one cannot be had.

use crate::sys::shim;
use core::ptr::NonNull;
use kernel::{error::from_err_ptr, prelude::*};

/// Gets a call's first two arguments. Returns null, or a function to run in place of the kernel's.
/// It must not sleep.
type Callback = unsafe extern "C" fn(*mut c_void, *mut c_void) -> *const c_void;

#[derive(Clone, Copy)]
pub(super) struct Hook {
    name: &'static CStr,
    callback: Callback,
    may_use_kprobe: bool,
}

impl Hook {
    pub(super) fn new(name: &'static CStr, callback: Callback) -> Self {
        Self {
            name,
            callback,
            may_use_kprobe: false,
        }
    }

    /// For a function that some kernels build without ftrace's call. It never runs in an NMI.
    pub(super) fn or_kprobe(self) -> Self {
        Self {
            may_use_kprobe: true,
            ..self
        }
    }

    fn name(&self) -> &'static str {
        self.name.to_str().unwrap_or_default()
    }
}

/// # Invariants
///
/// It came from `framewalk_add_hooks`.
pub(super) struct Group(NonNull<c_void>);

impl Group {
    /// # Safety
    ///
    /// Each callback can take its function's calls until the group is dropped, and returns null.
    pub(super) unsafe fn watching<const N: usize>(hooks: &[Hook; N]) -> Result<Self> {
        // SAFETY: By the safety requirements.
        unsafe { Self::new(hooks, false) }
    }

    /// A function can have only one such hook, and a live patch is one.
    ///
    /// # Safety
    ///
    /// The callback can take the function's calls until the group is dropped. What it returns has
    /// the function's type, and pins the module if it sleeps.
    pub(super) unsafe fn replacing(hook: Hook) -> Result<Self> {
        // SAFETY: By the safety requirements.
        unsafe { Self::new(&[hook], true) }
    }

    /// # Safety
    ///
    /// The callbacks are as [`Self::replacing`] requires if `redirects`, else as
    /// [`Self::watching`].
    unsafe fn new<const N: usize>(hooks: &[Hook; N], redirects: bool) -> Result<Self> {
        const { assert!(N != 0 && N <= shim::FRAMEWALK_MAX_HOOKS as usize) };
        let raw = hooks.map(|hook| shim::framewalk_hook {
            name: hook.name.as_ptr().cast(),
            callback: Some(hook.callback),
            may_use_kprobe: hook.may_use_kprobe,
        });
        let mut culprit = 0;
        // SAFETY: The array has `N` valid hooks.
        let group =
            unsafe { shim::framewalk_add_hooks(raw.as_ptr(), N as u32, redirects, &mut culprit) };
        let group = from_err_ptr(group).inspect_err(|&error| {
            let missing = hooks.get(culprit as usize);
            let why = match (missing, error) {
                (_, ENOMEM) => "there is no memory",
                (Some(_), _) => "it is inlined, renamed or not traceable in this kernel",
                (None, EBUSY) if redirects => "a live patch or another module holds it",
                // Those that only watch are registered first.
                (None, EBUSY) => "ftrace is off; set the sysctl kernel.ftrace_enabled to 1",
                (None, _) => "ftrace has refused",
            };
            let name = missing.or(hooks.first()).map_or("", Hook::name);
            pr_err!("cannot hook {name}: {why} ({error:?})\n");
        });
        // modprobe takes ENOENT for a symbol that the module could not be linked to.
        let group = group.map_err(|error| if error == ENOENT { ENODEV } else { error })?;
        NonNull::new(group).map(Self).ok_or(ENOMEM)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // SAFETY: By the type invariants.
        unsafe { shim::framewalk_remove_hooks(self.0.as_ptr()) };
    }
}
