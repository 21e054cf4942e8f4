// SPDX-License-Identifier: GPL-2.0

//! Acting as an ordinary user.

use rustix::{
    process::{Gid, Uid},
    thread::{self, CapabilitySet, CapabilitySets},
};

pub const NOBODY: u32 = 65534;

/// In a script, runs the command that follows as [`NOBODY`].
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Runs `f` in a thread that is the user `id`, with no capabilities.
pub fn as_user<R: Send>(id: u32, f: impl FnOnce() -> R + Send) -> R {
    let run = || {
        let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
        thread::set_thread_res_gid(gid, gid, gid).unwrap();
        thread::set_thread_res_uid(uid, uid, uid).unwrap();
        f()
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

/// Runs `f` in a thread that is the user `id`, with these capabilities and no others.
pub fn as_user_with<R: Send>(id: u32, kept: CapabilitySet, f: impl FnOnce() -> R + Send) -> R {
    let run = || {
        let sets = CapabilitySets {
            effective: kept,
            permitted: kept,
            inheritable: CapabilitySet::empty(),
        };
        thread::set_capabilities(None, sets).unwrap();
        f()
    };
    // The new thread inherits this setting.
    thread::set_keep_capabilities(true).unwrap();
    let result = as_user(id, run);
    thread::set_keep_capabilities(false).unwrap();
    result
}
